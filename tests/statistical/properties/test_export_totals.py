"""An export's scores equal its own totals, or the upload is rejected."""

import math
import random
from decimal import Decimal
from fractions import Fraction

import pytest

from examlens.core.errors import InputError
from tests.support import exports
from tests.support.exams import read_exam, run_analysis
from tests.support.exports import SHEETS, to_csv, write_moodle_report
from tests.support.uploads import compute_scores


def format_like_php(value, decimals):
    """Format `value`, rounding halves away from zero."""
    units = math.floor(abs(value) * 10**decimals + Fraction(1, 2))
    return f"{Decimal(units if value > 0 else -units).scaleb(-decimals):f}"


def generate_moodle_export(rng):
    """Return a grades report, its displayed grades, and their number of decimals."""
    count = rng.choice([3, 5, 7, 12, 24])
    choices = rng.choice([[1], [1, 2, 3], [1, 2, 5, 7], [Fraction(1, 2), Fraction(5, 4), 4]])
    weights = [rng.choice(choices) for _ in range(count)]
    max_grade = Fraction(rng.choice([sum(weights), 10, 20, 30, 100]))
    weights = [weight * max_grade / sum(weights) for weight in weights]
    grade_decimals = rng.choice([0, 1, 2, 2, 2, 3, 5])
    mark_decimals = rng.choice([grade_decimals, grade_decimals, 2, 4, 7])
    separator, guard = rng.choice(".,"), rng.choice(["", "'"])
    credits = [0, 1, 1]
    credits += rng.choice([[], [], [Fraction(1, 2), Fraction(1, 3)]])
    credits += rng.choice([[], [], [Fraction(-1, 4)], [Fraction(-1, 3), Fraction(-1, 2)]])

    def format_cell(value, decimals):
        text = format_like_php(value, decimals).replace(".", separator)
        return guard + text if text.startswith("-") else text

    label = rng.choice(["Q. {}", "Q. {}a", "Q. A.{}", "Q. Part {}/b", "问题{}", "{}. kérdés"])
    grade_items = rng.sample(["Listening", "Part 1", "Reading"], rng.randrange(3))
    header = ["Last name", "First name", "Email address", "Status"]
    header += [
        f"{value}/{format_cell(max_grade, grade_decimals)}" for value in ("Grade", *grade_items)
    ]
    header += [
        f"{label.format(index + 1)} /{format_cell(weight, mark_decimals)}"
        for index, weight in enumerate(weights)
    ]
    rows, grades = [header], []
    for index in range(30):
        marks = [None if rng.random() < 0.05 else rng.choice(credits) * value for value in weights]
        grade = sum(filter(None, marks))
        grades.append(float(format_like_php(grade, grade_decimals)))
        row = ["A", "B", f"{index}@example.com", "Finished"]
        row += [format_cell(grade, grade_decimals)] * (1 + len(grade_items))
        rows.append(
            row + ["-" if value is None else format_cell(value, mark_decimals) for value in marks]
        )
    rows.append(["Overall average", "", "", "", *["1"] * (len(header) - 4)])
    return to_csv(rows), grades, grade_decimals


def test_random_moodle_exports_keep_their_grades_and_ties():
    export_count, rejected_seeds = 150, []
    for seed in range(export_count):
        content, grades, decimals = generate_moodle_export(random.Random(seed))
        try:
            exam = read_exam(content)
        except InputError:
            rejected_seeds.append(seed)
            continue
        scores = compute_scores(exam)
        assert exam.reading.source == "moodle"
        displayed = [
            float(format_like_php(Fraction(f"{value:.10f}"), decimals)) for value in scores
        ]
        assert displayed == grades, seed
        pairs = set(zip(scores, grades, strict=True))
        assert len(pairs) == len(set(grades)) == len(set(scores)), seed
    assert len(rejected_seeds) <= 0.05 * export_count, rejected_seeds


def test_weights_that_were_rounded_up_are_recovered():
    header = ",".join(["Grade/10.00", *(f"Q. {index} /0.13" for index in range(80))])
    rows = [
        ",".join([grade, *["0.13"] * count, *["0.00"] * (80 - count)])
        for grade, count in (("10.00", 80), ("4.88", 39))
    ]
    exam = read_exam(write_moodle_report(header, *rows))
    assert (compute_scores(exam), exam.reading.adjustment_count) == ([10, 4.875], 0)


def test_unequal_weights_are_recovered():
    header = "Grade/10.00,Q. 1 /1.43,Q. 2 /2.14,Q. 3 /0.71,Q. 4 /0.71,Q. 5 /5.00"
    exam = read_exam(write_moodle_report(header, "5.00,1.43,2.14,0.71,0.71,0", "5.00,0,0,0,0,5.00"))
    assert (compute_scores(exam), exam.contents.attributes) == ([5, 5], [])
    assert exam.scheme.items[0].points_correct == 10 / 7


def test_rounded_partial_marks_do_not_fail_an_examinee_at_the_pass_mark():
    header = "Grade/3.00,Q. 1 /1.00,Q. 2 /1.00,Q. 3 /1.00"
    exam = read_exam(
        write_moodle_report(header, "1.00,0.33,0.33,0.33", "1.00,1.00,0,0", "0.67,0.67,0,0")
    )
    assert exam.responses.attributes["score_adjustment"].to_list() == ["0.01", None, None]
    assert run_analysis(exam).total["rank"].tolist() == [1, 1, 3]


def test_partial_and_several_negative_marks_stay_on_their_item():
    exam = read_exam(
        write_moodle_report("Grade/2.00,Q. 1 /2.00", "'-1,'-1", "-0.5,-0.5", "0,0", "1,1", "2,2")
    )
    assert (compute_scores(exam), exam.reading.adjustment_count) == ([-1, -0.5, 0, 1, 2], 0)


def follow_suggestions(content, items=None, *, match, **options):
    """Return the scores that each of the first fault's `options` gives."""
    with pytest.raises(InputError, match=match) as raised:
        read_exam(content, items, **options)
    patches = raised.value.faults[0].options
    return [compute_scores(read_exam(content, items, **options | patch)) for patch in patches]


TWO_QUESTIONS = "Grade/2.00,Q. 1 /1.00,Q. 2 /1.00"
REPORT = write_moodle_report(TWO_QUESTIONS, "2.00,1.00,1.00", "1.00,0.00,1.00")


def test_a_total_beyond_rounding_needs_the_totals_option():
    content = write_moodle_report(TWO_QUESTIONS, "2.00,1.00,1.00", "1.02,0.00,1.00")
    assert follow_suggestions(content, match="1.02.*sum to 1.*`totals`") == [[2, 1.02], [2, 1]]


@pytest.mark.parametrize(
    ("items", "options", "cause", "sums"),
    [
        ("item_id,points_correct\nq1,3\n", {}, "items file", [4, 1]),
        (None, {"ignore_columns": ["Q. 2 /1.00"]}, "ignore_columns", [1, 0]),
    ],
)
def test_a_mismatch_names_the_input_that_caused_it(items, options, cause, sums):
    assert follow_suggestions(REPORT, items, match=cause, **options) == [[2, 1], sums]


@pytest.mark.parametrize("totals", [None, "source"])
def test_points_are_applied_or_rejected(totals):
    options = {"points": {"wrong": -0.25}, "totals": totals}
    assert follow_suggestions(REPORT, match="`points`", **options) == [[2, 1], [2, 0.75]]


def test_points_that_the_export_overrides_are_rejected():
    scores = follow_suggestions(REPORT, match="would override `points`", points={"correct": 4})
    assert scores == [[2, 1], [8, 4]]


def test_points_that_no_item_can_take_are_rejected():
    content = write_moodle_report("Grade/2.00,Q. 1 /2.00", "1.00,1.00", "2.00,2.00")
    options = {"points": {"wrong": -1}, "totals": "items"}
    assert follow_suggestions(content, match="would override", **options) == [[1, 2]]


def test_a_question_like_column_that_is_not_read_is_an_error():
    content = write_moodle_report("Grade/1.00,Q. 1 /1.00,Q. 2", "1.00,1.00,0", "0.00,0.00,0")
    assert follow_suggestions(content, match="Q. 2.*looks like part of a question") == [[1, 0]]


def test_taos_total_is_compared():
    document = exports.write_qti_document("1", SHEETS["11"])
    old = 'identifier="SCORE"><value>3.5'
    content = exports.zip_documents([document.replace(old, 'identifier="SCORE_TOTAL"><value>7')])
    assert follow_suggestions(content, match="is 7, but the items sum to 3.5") == [[7], [3.5]]
    without_total = exports.zip_documents([document.replace(old, 'identifier="OTHER"><value>7')])
    assert read_exam(without_total).reading.total_difference_count is None


def test_a_scale_based_on_the_score_follows_the_adjusted_score():
    rng = random.Random(0)
    rows = []
    for index in range(120):
        marks = [int(rng.random() < (index + 20) / 160) for _ in range(8)]
        rows.append(",".join(map(str, [sum(marks) + (index % 10 == 0), *marks])))
    header = ",".join(["Grade/8.00", *(f"Q. {index} /1.00" for index in range(8))])
    exam = read_exam(write_moodle_report(header, *rows), totals="source")
    analysis = run_analysis(exam, scale={"intercept": 500, "slope": 100, "basis": "score"})
    (section,) = analysis.sections.values()
    pairs = sorted(set(zip(section["score"], section["scale_score"], strict=True)))
    assert len(pairs) == len(set(section["score"]))
    assert [scaled for _, scaled in pairs] == sorted(scaled for _, scaled in pairs)
