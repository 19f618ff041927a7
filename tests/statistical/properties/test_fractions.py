"""Points and credits are read as the intended fractions, and their sums are exact."""

import io
import math
from fractions import Fraction

import numpy as np
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from examlens.analysis.pipeline.live import LiveScorer
from examlens.exams.marking import Marking
from examlens.exams.marks import FIXED_MARKS, infer_fraction, normalize_key, parse_key
from examlens.exams.scheme import Item, Rules, Scheme
from examlens.exams.uploads.answer_sheets import AnswerSheet
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix
from examlens.schemas.calibration import CalibrationDocument
from tests.support.exams import ROOT, read_exam, run_analysis

MARKS = [*FIXED_MARKS, "A", "B", "C"]


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        (-0.333333333, "-1/3"),
        (0.3333, "1/3"),
        (0.6666, "2/3"),
        (0.6666667, "2/3"),
        (0.0833, "1/12"),
        (0.14286, "1/7"),
        (0.016667, "1/60"),
        (333.333333333333, "1000/3"),
        (0.1 + 0.2, "3/10"),
        (0.1 / 0.3, "1/3"),
    ],
)
def test_a_rounded_fraction_is_that_fraction(number, expected):
    assert infer_fraction(number) == Fraction(expected)


@pytest.mark.parametrize(
    "written",
    [
        "0.33",
        "0.333",
        "0.125",
        "0.0625",
        "0.3332",
        "0.33335",
        "0.5001",
        "0.99999",
        "1e-05",
        "0.12345",
        "1000",
    ],
)
def test_any_other_decimal_is_itself(written):
    assert infer_fraction(float(written)) == Fraction(written)


def draw_fraction(low, high):
    return st.fractions(low, high, max_denominator=12)


@st.composite
def draw_decimal(draw, fraction):
    """Draw `fraction` rounded or truncated to between 5 and 17 decimals."""
    unit, to_integer = 10 ** draw(st.integers(5, 17)), draw(st.sampled_from([round, math.trunc]))
    return to_integer(fraction * unit) / unit


@st.composite
def draw_item(draw, item_id):
    """Draw an item, and the exact points that each of `MARKS` earns on it."""
    correct, wrong, blank = (draw(draw_fraction(-20, 20)) for _ in range(3))
    credit, annulled = draw(draw_fraction(0, 1)), draw(st.sampled_from([False] * 4 + [True]))
    item = Item(
        item_id=item_id,
        key=f"A|B={draw(st.just(credit) | draw_decimal(credit))}",
        annulled=annulled,
        points_correct=draw(draw_decimal(correct)),
        points_wrong=draw(draw_decimal(wrong)),
        points_blank=draw(draw_decimal(blank)),
    )
    earned = [blank, correct, credit * correct if credit else wrong, wrong]
    return item, [0, *([correct] * 4 if annulled else earned)]


@settings(max_examples=200)
@given(st.data())
def test_scores_are_those_of_plain_fraction_arithmetic(data):
    drawn = [data.draw(draw_item(f"q{n}")) for n in range(data.draw(st.integers(1, 6)))]
    scheme = Scheme(items=[item for item, _ in drawn], rules=Rules(choices=["A", "B", "C"]))
    marking = Marking.from_scheme(scheme, MARKS, {})
    mark_codes = np.random.default_rng(0).integers(len(MARKS), size=(len(drawn), 40))
    expected = [
        sum(earned[code] for (_, earned), code in zip(drawn, sheet, strict=True))
        for sheet in mark_codes.T
    ]
    units = marking.sum_score_units(DenseCodeMatrix(mark_codes))
    assert [Fraction(value, marking.denominator) for value in units.tolist()] == expected
    assert (units / marking.denominator).tolist() == [float(value) for value in expected]


def test_an_irrational_weight_leaves_thirds_exact():
    weighted = Item(item_id="odd", points_correct=math.pi)
    scheme = Scheme(items=[Item(item_id="q"), weighted], rules=Rules(points={"wrong": -0.3333}))
    marking = Marking.from_scheme(scheme, [*FIXED_MARKS, "0", "1"], {})
    (_, _, wrong, correct), (*_, irrational_units) = marking.units.tolist()
    assert (3 * wrong, irrational_units / marking.denominator) == (-correct, 3.141592654)


def test_fractions_without_a_usable_common_unit_keep_nine_decimals():
    primes = [101, 103, 107, 109, 113, 127, 131, 137, 139, 149, 151]
    weighted = [Item(item_id=f"q{n}", points_correct=999 + 1 / n) for n in primes]
    marking = Marking.from_scheme(Scheme(items=weighted, rules=Rules()), [*FIXED_MARKS, "1"], {})
    (units,) = marking.sum_score_units(DenseCodeMatrix(np.full((len(primes), 1), 2)))
    assert units / marking.denominator == pytest.approx(sum(999 + 1 / n for n in primes), abs=1e-8)


def test_a_third_gives_equal_ranks_from_a_spreadsheet_options_and_a_fraction():
    lines = (ROOT / "examples/items.csv").read_text().splitlines()
    rows = [[*line.split(","), -1 / 3 if n else "points_wrong"] for n, line in enumerate(lines)]
    workbook = io.BytesIO()
    with xlsxwriter.Workbook(workbook) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)

    def compute_scores_and_ranks(items, **options):
        exam = read_exam(ROOT / "examples/responses.csv", items, **options)
        total = run_analysis(exam, steps=["profiles"]).total
        return total["score"].tolist(), total["rank"].tolist()

    exact = compute_scores_and_ranks(
        f"{lines[0]},points_wrong\n" + "".join(f"{line},-1/3\n" for line in lines[1:])
    )
    assert compute_scores_and_ranks(workbook.getvalue()) == exact
    assert compute_scores_and_ranks("\n".join(lines), points={"wrong": -0.3333}) == exact


def test_live_scoring_reads_a_calibrations_decimals_as_fractions():
    node = {"proficiency": {"a": 1, "b": 0}}
    keyed = [{"item_id": f"q{n}", "key": "A|B=0.6666667", **node} for n in range(3)]
    calibration = CalibrationDocument(
        sections={"all": {"model": "2pl", "items": keyed}}, rules={"points": {"wrong": -0.33333}}
    )
    sheet = AnswerSheet(examinee_id="1", answers={"q0": "B", "q1": "C", "q2": "C"})
    assert LiveScorer(calibration).score([sheet], []).to_rows()[0]["score"] == 0


@pytest.mark.parametrize(
    ("key", "expected", "credit"),
    [
        ("3|2=2/3", "3|2=2/3", "2/3"),
        ("3|2= 4 / 6 ", "3|2=2/3", "2/3"),
        ("3|2=3/3", "3|2", "1"),
        ("3|2=0/3", "3|2=0.0", "0"),
        ("3|2=0,50", "3|2=0.5", "1/2"),
        ("3|2=0.6666667", "3|2=0.6666667", "2/3"),
        ("3|2=0.9999999999999", "3|2=0.9999999999999", "0.9999999999999"),
        ("3|2=1e-13", "3|2=1e-13", "1e-13"),
    ],
)
def test_a_key_is_shown_as_it_was_written(key, expected, credit):
    assert normalize_key(key) == normalize_key(expected) == expected
    assert parse_key(expected) == {"3": 1, "2": Fraction(credit)}


@given(st.floats(0, 1, exclude_max=True))
def test_a_stored_key_reads_back_with_the_same_text(credit):
    assert normalize_key(f"A|B={credit}") == f"A|B={credit}"


@pytest.mark.parametrize("credit", ["4/3", "1/0", "0/0", "-1/3", "1/", "/3", "1/2/3", "nan", "inf"])
def test_an_invalid_credit_is_rejected(credit):
    with pytest.raises(ValueError, match="with credit from 0 to 1"):
        parse_key(f"A|B={credit}")
