"""The release rules that frozen and equated jobs take from their calibration."""

import numpy as np
import pytest

from examlens.core.errors import InputError
from tests.support.exams import CODES, draw_outcomes, read_exam, run_analysis, to_wide_csv

OUTCOMES = draw_outcomes("2pl", 200, 10)
SCALE = {"slope": 100, "intercept": 500}
FROZEN = {"calibration_id": "c"}
EQUATED = {"anchors": {"calibration_id": "c", "item_ids": [f"q{index}" for index in range(8)]}}
POINTS_RULE = {"pass_rule": {"minimums": {"score": 6}}}
SCALE_RULES = {
    "composites": {"z": {"weights": {"all_scale_score": 1}, "standardize": True}},
    "grades": {"on": "z", "minimums": {"A": 0.5}, "otherwise": "B"},
    "pass_rule": {"minimums": {"all_scale_score": 450}},
}


def read_form(item_count=10, annulled_index=None, **options):
    items = "item_id,topics,annulled\n" + "".join(
        f"q{index},{'algebra' if index < 4 else 'geometry'},{int(index == annulled_index)}\n"
        for index in range(item_count)
    )
    return read_exam(to_wide_csv(OUTCOMES[:item_count]), items, codes=CODES, **options)


def run_with_rules(rules, exam, **settings):
    """Calibrate the whole form with `rules`, and analyze `exam` with that calibration."""
    original = run_analysis(read_form(), steps=["scoring"], model="2pl", scale=SCALE, **rules)
    return run_analysis(exam, original.result.calibration, steps=["scoring"], **settings)


@pytest.mark.parametrize(
    "form", [{"item_count": 8}, {"annulled_index": 9, "annulled_items": "drop"}]
)
@pytest.mark.parametrize(
    ("rules", "field"),
    [
        (POINTS_RULE, "pass_rule"),
        ({"pass_rule": {"minimums": {"all_correct": 6}}}, "pass_rule"),
        ({"grades": {"on": "topic_geometry", "minimums": {"A": 4}}}, "grades"),
        (
            {
                "composites": {"final": {"weights": {"all_score": 1, "all_scale_score": 1}}},
                "grades": {"on": "final", "minimums": {"A": 500}},
            },
            "grades",
        ),
        ({"composites": {"z": {"weights": {"score": 1}, "standardize": True}}}, "composites.z"),
    ],
)
def test_a_frozen_job_on_other_items_needs_its_own_rule_on_points(rules, field, form):
    with pytest.raises(InputError, match=f"cannot be inherited.*Set `{field}` in this job"):
        run_with_rules(rules, read_form(**form), **FROZEN)
    analysis = run_with_rules(rules, read_form(**form), **FROZEN, **rules)
    if field == "composites.z":
        assert analysis.release["composite:z"].mean() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("points", [{"correct": 2}, {"wrong": -1, "blank": -1}])
def test_a_frozen_job_with_other_points_is_rejected(points):
    with pytest.raises(InputError, match="other points for item 'q0'"):
        run_with_rules(POINTS_RULE, read_form(points=points), **FROZEN)


@pytest.mark.parametrize(
    ("column", "form"),
    [("score", {}), ("score", {"annulled_index": 9}), ("topic_algebra", {"item_count": 8})],
)
def test_a_frozen_job_inherits_a_rule_on_the_same_items_and_points(column, form):
    rules = {"pass_rule": {"minimums": {column: 3}}}
    analysis = run_with_rules(rules, read_form(**form), **FROZEN)
    points = analysis.total[column.replace("_", ":")]
    assert np.array_equal(analysis.release["passed"], points >= 3)


@pytest.mark.parametrize("source", [FROZEN, EQUATED])
def test_rules_on_the_scale_apply_to_another_form(source):
    analysis = run_with_rules(SCALE_RULES, read_form(8), **source)
    scale_scores, summary = analysis.sections["all"]["scale_score"], analysis.result.summary
    assert np.array_equal(analysis.release["passed"], scale_scores >= 450)
    norm = summary.composites["z"].norms["all_scale_score"]
    assert norm.sd != pytest.approx(scale_scores.std())  # the calibration's, not this cohort's
    assert summary.grade_counts["A"] == (scale_scores >= norm.mean + norm.sd / 2).sum()
    assert summary.warnings == []


def test_a_frozen_job_on_another_scale_is_rejected():
    with pytest.raises(InputError, match="another `slope` or `intercept`"):
        run_with_rules(SCALE_RULES, read_form(), scale={"slope": 10, "intercept": 50}, **FROZEN)


@pytest.mark.parametrize(
    ("minimums", "scale"),
    [
        ({"score": 6}, None),
        ({"all_scale_score": 450, "score": 6}, None),
        ({"all_scale_score": 450}, {"slope": 10, "intercept": 50}),
    ],
)
def test_an_equated_job_reports_a_rule_that_it_cannot_inherit(minimums, scale):
    rules = {"pass_rule": {"minimums": minimums}}
    summary = run_with_rules(rules, read_form(8), scale=scale, **EQUATED).result.summary
    assert summary.passed_count is None
    assert [warning.code for warning in summary.warnings] == ["rule_not_inherited"]


def test_an_equated_job_prefers_its_own_rule():
    analysis = run_with_rules(SCALE_RULES, read_form(8), **EQUATED, **POINTS_RULE)
    assert np.array_equal(analysis.release["passed"], analysis.total["score"] >= 6)
