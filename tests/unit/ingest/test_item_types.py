"""Rated, numeric, text and pretest items, from upload to points."""

import json
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examlens.analysis.planning.plan import plan_analysis
from examlens.analysis.revisions.impact import Change, revise_scheme
from examlens.analysis.scoring.sheet_reader import SheetReader
from examlens.analysis.scoring.totals import compute_totals
from examlens.core.errors import InputError
from examlens.core.limits import Limits
from examlens.exams import coding
from examlens.exams.exam import gather_marks
from examlens.exams.marking import Marking
from examlens.exams.revisions.sheets import SheetChange, correct_sheets
from examlens.exams.uploads.answer_sheets import AnswerSheet
from examlens.schemas.calibration import CalibrationDocument
from examlens.schemas.job_settings import AnalysisSettings
from tests.support.exams import read_exam


def compute_points(exam, scheme=None):
    marking = Marking.from_scheme(
        scheme or exam.scheme, exam.contents.marks, exam.contents.own_marks
    )
    units = marking.sum_score_units(gather_marks(exam, range(len(marking.items))))
    return [Fraction(units_value, marking.denominator) for units_value in units.tolist()]


def read_single_item(item, cells, **options):
    """Read `item` with a choice item that everyone gets wrong, so that no sheet is empty."""
    sheets = [{"examinee_id": n, "answers": {"q": cell, "c": "B"}} for n, cell in enumerate(cells)]
    items = [{"item_id": "q", **item}, {"item_id": "c", "key": "A", "points_wrong": 0}]
    return read_exam(json.dumps({"items": items, "examinees": sheets}), **options)


@settings(max_examples=40, deadline=None)
@given(st.integers(1, 9999), st.none() | st.integers(1, 50), st.data())
def test_a_rated_item_earns_its_mark_exactly(hundredths, points_correct, data):
    marks = data.draw(st.lists(st.integers(0, hundredths), min_size=1, max_size=6))
    item = {"max_score": hundredths / 100, "points_correct": points_correct}
    cells = [f"{mark // 100},{mark % 100:02}" for mark in marks]
    exam = read_single_item(item, [*cells, ""], points={"wrong": -1, "blank": -2})
    max_points = points_correct or Fraction(hundredths, 100)
    assert compute_points(exam) == [*(Fraction(mark, hundredths) * max_points for mark in marks), 0]


@settings(max_examples=40, deadline=None)
@given(st.integers(-50, 50), st.integers(0, 5), st.lists(st.integers(-7, 7), min_size=1))
def test_a_tolerance_is_exact(key, tolerance, errors):
    item = {"type": "numeric", "key": key / 10, "tolerance": tolerance / 10}
    exam = read_single_item(item, [str((key + error) / 10) for error in errors])
    assert compute_points(exam) == [abs(error) <= tolerance for error in errors]


@pytest.mark.parametrize(
    ("kind", "key", "earned"),
    [
        ("numeric", "7", {"007": 1, "7.0": 1, "7,0": 1, "14/2": 1, "70": 0, "7/0": 0, "x": 0}),
        ("numeric", "22|1/3=1/2", {"2²": 0, "2/6": 0.5, "0.3333": 0, "2.2e1": 1}),
        ("text", "Bad|New York=0.5", {"BAD": 1, "dab": 0, " new  YORK": 0.5, "newyork": 0.5}),
        ("text", "a" * 80, {"a" * 80: 1, "a" * 81: 0}),
        ("text", "-|x=1=1", {"-": 1, "X = 1": 1, "x": 0}),
    ],
)
def test_written_answers_are_matched_as_they_were_written(kind, key, earned):
    assert compute_points(read_single_item({"type": kind, "key": key}, earned)) == list(
        earned.values()
    )


@pytest.mark.parametrize("item", [{"type": "numeric", "key": "0"}, {"max_score": 9}])
def test_a_declared_code_does_not_shadow_a_valid_answer(item):
    codes = {"not_presented": ["0", "NA"], "blank": ["9", "99"]}
    exam = read_single_item(item, ["0", "9", "99", "na"], codes=codes)
    marking = Marking.from_scheme(exam.scheme, exam.contents.marks, exam.contents.own_marks)
    counts = {
        name: value[0]
        for name, value in marking.count_outcomes(exam.contents.get_mark_counts()).items()
    }
    assert counts == {"correct": 1, "wrong": 1, "blank": 1, "not_presented": 1}


@pytest.mark.parametrize("cell", ["5", "-1", "A", "1/2"])
def test_an_invalid_rating_is_rejected_with_its_location(cell):
    with pytest.raises(InputError, match="no number from 0 to 4") as raised:
        read_exam(f"id,e\na,1\nb,{cell}\n", "item_id,max_score\ne,4\n")
    assert [(fault.row, fault.column, fault.value) for fault in raised.value.faults] == [
        (3, "e", cell)
    ]


@pytest.mark.parametrize(
    ("columns", "cells", "cause"),
    [
        ("key,max_score", "A,2", "has no key"),
        ("type", "rated", "needs `max_score`"),
        ("type", "text", "needs a `key`"),
        ("type,key", "numeric,seven", "key of a numeric item"),
        ("type,key", "text,x=1", "x=1=1"),
        ("key,tolerance", "A,1", "needs the `type` numeric"),
        ("max_score,points_wrong", "2,-1", "leave `points_wrong` empty"),
    ],
)
def test_contradictory_columns_are_rejected(columns, cells, cause):
    with pytest.raises(InputError, match=f"items, row 2.*{cause}"):
        read_exam("id,q\na,1\n", f"item_id,{columns}\nq,{cells}\n")


def test_a_pretest_item_is_in_no_score_or_count():
    items = "item_id,key,pretest,annulled,topics\na,A,,,x | y\nb,B,true,,\nc,A,true,true,\n"
    exam = read_exam("id,a,b,c\nx,A,B,A\ny,B,A,B\n", items, points={"wrong": -1})
    totals = compute_totals(
        exam, plan_analysis(exam.contents, exam.scheme, AnalysisSettings())
    ).scores
    assert [totals[value].tolist() for value in ("score", "correct", "wrong")] == [
        [1, -1],
        [1, 0],
        [0, 1],
    ]
    assert exam.scheme.items[0].topics == ["x", "y"]
    assert compute_points(
        exam, revise_scheme(exam.scheme, exam.contents, [Change(item_id="b", pretest=False)])
    ) == [2, -2]


def test_a_written_key_can_be_revised():
    exam = read_single_item({"type": "numeric", "key": "1"}, ["1", "2.5", "2.75"])
    change = Change(item_id="q", key="2,4", tolerance=0.1)
    assert compute_points(exam, revise_scheme(exam.scheme, exam.contents, [change])) == [0, 1, 0]
    with pytest.raises(InputError, match="key of a numeric item"):
        revise_scheme(exam.scheme, exam.contents, [Change(item_id="q", key="A")])


def test_many_distinct_answers_are_the_same_in_every_layout(monkeypatch):
    items = "item_id,type,key\nn,numeric,399\nc,,A\n"
    sheets = {f"s{n}": {"n": str(399 - n), "c": "AB"[n % 2]} for n in range(400)}
    wide = "id,n,c\n" + "".join(
        f"{examinee_id},{answers['n']},{answers['c']}\n" for examinee_id, answers in sheets.items()
    )
    exams = [read_exam(wide, items), *read_long_and_json(sheets, items)]
    assert len({exam.contents.data_hash for exam in exams}) == 1
    assert compute_points(exams[1])[:3] == [2, 0, 1]
    monkeypatch.setattr(coding, "MAX_MARK_TABLE", 600)
    with pytest.raises(InputError, match=r"row 302, column n.*more than 300 distinct answers"):
        read_exam(wide, items)


def test_an_answer_string_may_hold_scores():
    exam = read_exam(
        "id,answers\na,A3\nb,B.\n", "item_id,key,max_score\nc,A,\ne,,4\n", layout="string"
    )
    assert compute_points(exam) == [4, 0]


def to_long_csv(sheets):
    rows = (
        f"{examinee_id},{item},{mark}\n"
        for examinee_id, answers in sheets.items()
        for item, mark in answers.items()
    )
    return "id,item_id,answer\n" + "".join(rows)


def read_long_and_json(sheets, items, limits=None):
    document = {
        "examinees": [
            {"examinee_id": examinee_id, "answers": answers}
            for examinee_id, answers in sheets.items()
        ]
    }
    return [
        read_exam(to_long_csv(sheets), items, limits=limits, layout="long"),
        read_exam(json.dumps(document), items, limits=limits),
    ]


def test_a_pool_is_kept_sparse_and_limited_by_its_answers():
    rng, items = np.random.default_rng(0), "item_id\n" + "".join(f"q{n}\n" for n in range(50))
    sheets = {
        f"s{n}": {f"q{i}": rng.integers(2) for i in rng.permutation(50)[:3]} for n in range(40)
    }
    sheets = {
        examinee_id: {item: str(mark) for item, mark in answers.items()}
        for examinee_id, answers in sheets.items()
    }
    exams = read_long_and_json(sheets, items, Limits(max_answers=120))
    assert {type(exam.responses.cells).__name__ for exam in exams} == {"SparseCodeMatrix"}
    assert exams[0].contents == exams[1].contents
    assert compute_points(exams[0]) == [
        sum(map(int, answers.values())) for answers in sheets.values()
    ]
    with pytest.raises(InputError, match="more answers than the limit of 119"):
        read_long_and_json(sheets, items, Limits(max_answers=119))
    with pytest.raises(InputError, match=r"row 122.*duplicate answer of examinee 's0'"):
        read_exam(to_long_csv(sheets) + f"s0,{next(iter(sheets['s0']))},1\n", items, layout="long")


def test_live_sheets_are_read_for_every_type_of_item():
    node = {"a": 1, "b": 0}
    items = [
        {"item_id": "n", "type": "numeric", "key": "7", "proficiency": node},
        {"item_id": "r", "proficiency": node | {"b_steps": [-1, 1]}},
        {"item_id": "s", "key": "C", "booklet_choices": {"x": "CADB"}, "proficiency": node},
        {"item_id": "k", "key": "A", "booklet_keys": {"x": "A", "y": "B"}, "proficiency": node},
    ]
    reader = SheetReader(CalibrationDocument(sections={"all": {"model": "2pl", "items": items}}))

    def score(answers, **attributes):
        sheet = AnswerSheet(examinee_id="a", answers=answers, attributes=attributes)
        marking, marks = reader.read([sheet])
        return marking.sum_score_units(marks)[0] / marking.denominator

    assert score({"n": "14/2", "r": "2", "s": "A", "k": "A"}, booklet="x") == 5
    assert (score({"s": "A"}), score({"s": "C", "k": "Y: B"})) == (0, 2)
    for answers, cause in [({"k": "A"}, "name the sheet's `booklet`"), ({"r": "3"}, "0 to 2")]:
        with pytest.raises(InputError, match=f"examinees.0.answers.*{cause}"):
            score(answers)
    with pytest.raises(InputError, match="booklet 'Z' does not print item 's'"):
        score({"s": "A"}, booklet="z")


@pytest.mark.parametrize("key", ["1,000", "7|1,000=0.5", "-1,000"])
def test_an_ambiguous_key_is_rejected_in_a_revision(key):
    exam = read_single_item({"type": "numeric", "key": "7"}, ["1", "1000"])
    with pytest.raises(InputError, match=r"may be -?1000 or -?1; write") as raised:
        revise_scheme(exam.scheme, exam.contents, [Change(item_id="q", key=key)])
    assert [(fault.field, fault.options) for fault in raised.value.faults] == [
        ("changes.0.key", [])
    ]


@pytest.mark.parametrize(
    ("key", "expected"),
    [("1000", [0, 1]), ("1,0", [1, 0]), ("1.000", [1, 0])],
)
def test_a_revised_key_is_parsed_as_in_an_upload(key, expected):
    exam = read_single_item({"type": "numeric", "key": "7"}, ["1", "1000"])
    revised = revise_scheme(exam.scheme, exam.contents, [Change(item_id="q", key=key)])
    assert compute_points(exam, revised) == expected
    assert (
        compute_points(read_single_item({"type": "numeric", "key": key}, ["1", "1000"])) == expected
    )


@pytest.mark.parametrize("answer", ["1,000", "1.000"])
def test_an_ambiguous_answer_is_rejected_in_live_scoring_and_revisions(answer):
    item = {"type": "numeric", "key": "1000"}
    items = [{"item_id": "q", "proficiency": {"a": 1, "b": 0}, **item}]
    reader = SheetReader(CalibrationDocument(sections={"all": {"model": "2pl", "items": items}}))
    exam = read_single_item(item, ["1"])

    def read_live(text):
        reader.read([AnswerSheet(examinee_id="a", answers={"q": text})])

    def add_late_sheet(text):
        change = SheetChange(examinee_id="a", late=True, answers={"q": text})
        correct_sheets(exam.contents, exam.scheme, [change], {})

    for submit, field in ((read_live, "examinees.0"), (add_late_sheet, "sheets.0")):
        submit("1 000")
        with pytest.raises(InputError, match="may be 1000 or 1; write 1000 or 1") as raised:
            submit(answer)
        (fault,) = raised.value.faults
        assert (fault.field, fault.options) == (f"{field}.answers.q", [])
