"""The same exam gives the same result in every layout, file format and spelling."""

import gzip
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examlens.ingest.formats import delimited
from tests.support.exams import read_exam, run_analysis
from tests.support.file_formats import FILE_FORMATS, to_parquet, to_text, to_xlsx


def parse_table(lines):
    return [line.split(",") for line in lines.split()]


RESPONSES = parse_table(
    "id,école,booklet,p1,p2,p3 007,Zoë,1,A,B,BD 008,Müller,2,B,,A 010,Ana,2,AD,C,."
)
ITEMS = parse_table(
    "item_id,key,section,points_wrong q1,A,Álgebra,-0.25 q2,B|C=0.5,Álgebra,0 q3,BD,Leitura,-1"
)
BOOKLETS = parse_table("booklet,position,item_id 1,1,q1 1,2,q2 1,3,q3 2,1,q3 2,2,q2 2,3,q1")
SCORED = parse_table("id,q1,q2,q3 1,1,0,1 2,0,,1 3,1,1,0")


def get_marks_by_examinee(exam):
    """Return each examinee's marks, by item id."""
    marks = np.array(exam.contents.marks)[exam.responses.marks.T].tolist()
    return {
        examinee: dict(zip(exam.responses.item_ids, row, strict=True))
        for examinee, row in zip(exam.responses.ids, marks, strict=True)
    }


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_responses_items_and_booklets_in_every_format(file_format):
    exam = read_exam(
        *map(FILE_FORMATS[file_format], (RESPONSES, ITEMS, BOOKLETS)), attribute_columns=["école"]
    )
    assert get_marks_by_examinee(exam) == {
        "007": {"q1": "A", "q2": "B", "q3": "BD"},
        "008": {"q1": "A", "q2": "", "q3": "B"},
        "010": {"q1": ".", "q2": "C", "q3": "AD"},
    }
    assert next(exam.iter_attribute("école")) == ["Zoë", "Müller", "Ana"]
    assert exam.scheme.get_section_indices() == {"Álgebra": [0, 1], "Leitura": [2]}
    assert run_analysis(exam, steps=["profiles"]).total["score"].tolist() == [3, 0, -0.5]


@pytest.mark.parametrize("file_format", FILE_FORMATS)
def test_scored_answers_in_every_format(file_format):
    assert get_marks_by_examinee(
        read_exam(FILE_FORMATS[file_format](SCORED))
    ) == get_marks_by_examinee(read_exam(to_text(SCORED)))
    assert get_marks_by_examinee(read_exam(to_text(SCORED)))["2"] == {
        "q1": "0",
        "q2": "",
        "q3": "1",
    }


@pytest.mark.parametrize(
    "typed",
    [
        'id,q1,q2\nx,a,"d, b"\n',
        "id,Q1,Q2\nx,A,DB\n",
        "id,q2,q1\nx,B D,\xa0A\n",
        'id, q1, q2\nx, "A", "B,D"\n',
        '"","id","q1","q2"\n"1","x","A","BD"\n',
        ",q1,q2\nx,Ａ,b+d\n",
    ],
)
def test_marks_and_names_as_they_are_typed(typed):
    assert get_marks_by_examinee(read_exam(typed, "Item ID,KEY\nq1,a\nq2,db\n")) == {
        "x": {"q1": "A", "q2": "BD"}
    }


@pytest.mark.parametrize(
    "rows", ["0 1 1\n1 0 1\n", "  0  1  1 \n  1  0  1 \n", "0.0e+00 1.0e+00 1\n1 0 1"]
)
def test_spaces_without_a_header(rows):
    expected = {"1": {"1": "0", "2": "1", "3": "1"}, "2": {"1": "1", "2": "0", "3": "1"}}
    assert get_marks_by_examinee(read_exam(rows, header=False)) == expected


def test_a_space_in_an_answer_string_is_a_blank():
    actual = get_marks_by_examinee(
        read_exam(
            "id,answers\na, 01\nb,1 0\nc,10 \nd, 101 \ne,\n", "item_id\nx\ny\nz\n", layout="string"
        )
    )
    assert [list(sheet.values()) for sheet in actual.values()] == [
        ["", "0", "1"],
        ["1", "", "0"],
        ["1", "0", ""],
        ["1", "0", "1"],
        ["(no cell)"] * 3,
    ]


def test_irregular_rows_in_later_batches_are_read(monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_CHARACTERS", 20_000)
    rows = [
        ["id", "note", "q1"],
        *([f"e{n}", "two\nlines" * (n % 977 == 0), "1"] for n in range(30_000)),
    ]
    exam = read_exam(
        to_text([*rows, ["José", "", "0.0"]]).encode("cp1252"), "item_id\nq1\n", encoding="cp1252"
    )
    assert (exam.contents.examinee_count, get_marks_by_examinee(exam)["José"]) == (
        30_001,
        {"q1": "0"},
    )
    assert exam.responses.attributes["note"][977 * 30] == "two\nlines"


def test_another_encoding_can_be_named():
    exam = read_exam(
        "id,q1\nDvořák,1\n".encode("cp1250"), "item_id,section\nq1,Čeština\n", encoding="cp1250"
    )
    assert (list(get_marks_by_examinee(exam)), list(exam.scheme.get_section_indices())) == (
        ["Dvořák"],
        ["Čeština"],
    )


def test_a_workbook_may_hold_all_the_parts():
    workbook = to_xlsx(Items=ITEMS, Booklets=BOOKLETS, Responses=RESPONSES)
    exam = read_exam(workbook, workbook, workbook, attribute_columns=["école"])
    assert (exam.reading.responses.sheet, exam.reading.items.sheet) == ("Responses", "Items")
    assert get_marks_by_examinee(
        read_exam(to_xlsx(May=SCORED[:2], June=SCORED), sheet="june")
    ).keys() == {
        "1",
        "2",
        "3",
    }


def test_nan_in_parquet_is_an_empty_cell():
    actual = get_marks_by_examinee(
        read_exam(to_parquet([["id", "q1"], [1.0, 1.0], [2.0, float("nan")], [3.0, 0.0]]))
    )
    assert actual == {"1": {"q1": "1"}, "2": {"q1": "(no cell)"}, "3": {"q1": "0"}}


def generate_layouts(ids, item_ids, marks, orders, booklet):
    """Yield (rows, options, whether it needs the booklets file) for each layout of `marks`."""
    examinee_orders = [orders[booklet_entry] for booklet_entry in booklet]
    max_item_count = max(map(len, orders))
    by_position = [
        [row[item] for item in order] for row, order in zip(marks, examinee_orders, strict=True)
    ]
    by_item = [
        [m if i in order else "NP" for i, m in enumerate(row)]
        for row, order in zip(marks, examinee_orders, strict=True)
    ]
    examinees = [
        [examinee, f"B{booklet_entry}"]
        for examinee, booklet_entry in zip(ids, booklet, strict=True)
    ]
    long = [
        (examinee, p, i, row[i])
        for examinee, row, order in zip(examinees, marks, examinee_orders, strict=True)
        for p, i in enumerate(order)
    ]
    long.sort(key=lambda answer: answer[1])
    yield (
        [
            ["id", *item_ids],
            *([examinee, *row] for examinee, row in zip(ids, by_item, strict=True)),
        ],
        {},
        False,
    )
    yield (
        [
            ["id", "item", "mark"],
            *([examinee[0], item_ids[i], mark] for examinee, _, i, mark in long),
        ],
        {"layout": "long"},
        False,
    )
    yield (
        [
            ["id", "booklet", "position", "mark"],
            *([*examinee, str(p + 1), m] for examinee, p, _, m in long),
        ],
        {"layout": "long"},
        True,
    )
    pairs = list(zip(examinees, by_position, strict=True))
    yield (
        [["id", "booklet", "answers"], *([*examinee, "".join(row)] for examinee, row in pairs)],
        {"layout": "string"},
        True,
    )
    header = ["id", "booklet", *(f"p{n}" for n in range(max_item_count))]
    yield (
        [
            header,
            *([*examinee, *row, *[""] * (max_item_count - len(row))] for examinee, row in pairs),
        ],
        {},
        True,
    )
    booklet_entry = (
        [*examinee, *(m.replace("NP", "") for m in row)]
        for examinee, row in zip(examinees, by_item, strict=True)
    )
    yield [["id", "booklet", *item_ids], *booklet_entry], {"answers_by": "item"}, True


@settings(max_examples=25)
@given(st.integers(0, 2**32 - 1), st.integers(2, 60), st.integers(3, 9), st.data())
def test_every_layout_and_format_gives_identical_results(seed, examinees, items, data):
    rng = np.random.default_rng(seed)
    ids, item_ids = [f"{n:03}" for n in range(examinees)], [f"q{n}" for n in range(items)]
    marks = rng.choice(list("AABBC."), (examinees, items)).tolist()
    orders = [rng.permutation(items)[:size].tolist() for size in (items, items, items - 1)]
    booklet = rng.integers(3, size=examinees)
    keys = to_text(
        [["item_id", "key"], *zip(item_ids, rng.choice(list("ABC"), items), strict=True)]
    )
    booklet_rows = [
        [f"B{b}", p + 1, item_ids[i]] for b, order in enumerate(orders) for p, i in enumerate(order)
    ]
    booklets = to_text([BOOKLETS[0], *booklet_rows])
    rules = {"codes": {"not_presented": ["NP"]}, "choices": list("ABC")}

    def compute_results(exam):
        # Only some layouts record a booklet's order.
        analysis = run_analysis(exam, not_reached="blank")
        return (
            analysis.get_scores(0, examinees).to_rows(),
            analysis.result.items,
            analysis.result.summary.sections,
        )

    answers = [
        {item_ids[i]: row[i] for i in orders[booklet_index]}
        for row, booklet_index in zip(marks, booklet, strict=True)
    ]
    document = {
        "examinees": [{"examinee_id": i, "answers": a} for i, a in zip(ids, answers, strict=True)]
    }
    expected = compute_results(
        read_exam(gzip.compress(json.dumps(document).encode()), keys, **rules)
    )
    for rows, options, with_booklets in generate_layouts(ids, item_ids, marks, orders, booklet):
        file_format = FILE_FORMATS[data.draw(st.sampled_from(list(FILE_FORMATS)))]
        assert (
            compute_results(
                read_exam(
                    file_format(rows), keys, booklets if with_booklets else None, **options, **rules
                )
            )
            == expected
        )


@pytest.mark.parametrize(
    "rows",
    [
        "nr,q,score\na,q1,1\n",
        "q,student,score\nq1,a,1\n",
        ",who,item,mark\n0,a,q1,1\n",
        "id,student,item,mark\n1,a,q1,1\n",
    ],
)
def test_long_columns_are_assigned_by_name_and_then_by_order(rows):
    assert get_marks_by_examinee(read_exam(rows, layout="long")) == {"a": {"q1": "1"}}


@pytest.mark.parametrize("by_item", [False, True])
def test_a_long_file_may_have_columns_about_each_answer(by_item, monkeypatch):
    monkeypatch.setattr("examlens.ingest.formats.delimited.BATCH_CHARACTERS", 5000)
    answers = [[f"s{n:04}", f"q{i}", (n + i) % 2, n % 3] for n in range(2000) for i in range(4)]
    answers.sort(key=lambda row: row[by_item])
    header = ["student", "item", "mark", "school"]
    logged = [[number, *row, number % 59] for number, row in enumerate(answers)]
    exam = read_exam(to_text([["id", *header, "seconds"], *logged]), layout="long")
    assert exam.reading.responses.ignored_columns == ["id", "seconds"]
    assert exam.contents == read_exam(to_text([header, *answers]), layout="long").contents
    assert exam.contents.attributes == ["school"]


@pytest.mark.parametrize(
    ("responses", "booklets", "options"),
    [
        ("id,booklet,p2,p3,p1\ns,x,A,B,C\n", "booklet,position,item_id\nx,1,3\nx,2,1\nx,3,2\n", {}),
        ("s,A,B,C\n", None, {"header": False}),
        (",Algebra,,Geometry\nid,1,2,3\ns,A,B,C\n", None, {}),
        ("s CAB\n", None, {"header": False, "layout": "string"}),
    ],
)
def test_numbered_columns_are_matched_by_number(responses, booklets, options):
    exam = read_exam(responses, "item_id,key\n3,C\n1,A\n2,B\n", booklets, **options)
    assert get_marks_by_examinee(exam) == {"s": {"1": "A", "2": "B", "3": "C"}}


def test_without_ids_an_empty_sheet_keeps_its_number():
    assert list(get_marks_by_examinee(read_exam("q1,q2\n1,0\n,\n\n1,1\n"))) == ["1", "3"]


def test_answer_strings_alone_with_spaces_for_blanks():
    actual = get_marks_by_examinee(
        read_exam(" 01\n101\n1 1\n", "item_id\nx\ny\nz\n", header=False, layout="string")
    )
    assert [",".join(sheet.values()) for sheet in actual.values()] == [",0,1", "1,0,1", "1,,1"]
