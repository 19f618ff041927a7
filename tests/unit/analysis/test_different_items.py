"""Ranks and decisions on points from different items cannot be released."""

import pytest

from examlens.analysis.grading.gate import (
    find_gate_failures,
    find_publication_obstacles,
    iter_blocking_warnings,
)
from examlens.psychometrics.models.definitions import NOT_PRESENTED
from examlens.report.assessment import assess_release
from examlens.report.exports.junit import render_junit_xml
from tests.support.exams import CODES, draw_outcomes, read_exam, run_analysis, to_wide_csv

SCALED = {"scale": {"slope": 100, "intercept": 500}, "ranking": {"by": ["A_scale_score"]}}
STANDARD = {"standard": "pass", "cuts": {"A": {"proficiency": 0}}}
BEST_ELECTIVE = {
    "weights": {"A_score": 1, "B_score": 1, "C_score": 1},
    "electives": [["B_score", "C_score"]],
}
# Each maps to the (items, examinees) that are not presented.
DESIGNS = {
    "forms": [(slice(0, 2), slice(0, 200)), (slice(2, 4), slice(200, None))],
    "electives": [(slice(8, 16), slice(0, 300)), (slice(16, 24), slice(300, None))],
    "absence": [(slice(8, 16), slice(0, 30)), (slice(16, 24), slice(20, 60))],
    "four incomplete": [(slice(1, 8), slice(0, 4))],
    "five incomplete": [(slice(1, 8), slice(0, 5))],
    "one with more": [(slice(0, 1), slice(1, None))],
    "pretest": [(slice(24, 25), slice(0, 200))],
}
# The sections A, B and C have eight items each. The forms share the topic `common`.
ITEMS = "item_id,section,topics,pretest\n" + "".join(
    f"q{index},{'ABC'[index // 8 % 3]},{'varied' if index < 4 else 'common'},{int(index == 24)}\n"
    for index in range(25)
)


def analyze_design(design, **settings):
    outcomes = draw_outcomes("1pl", 400, 25)
    for cells in DESIGNS[design]:
        outcomes[cells] = NOT_PRESENTED
    exam = read_exam(to_wide_csv(outcomes), ITEMS, codes=CODES)
    return run_analysis(exam, model="1pl", **settings).result


@pytest.mark.parametrize(
    ("design", "settings", "blocked_scopes"),
    [
        ("forms", {}, [None, "A"]),
        ("forms", {"scale": SCALED["scale"]}, [None]),
        ("forms", {"ranking": {"by": ["B_score"]}}, ["A"]),
        ("forms", SCALED | {"pass_rule": {"minimums": {"A_score": 3}}}, [None]),
        ("forms", SCALED | {"grades": {"on": "topic_varied", "minimums": {"P": 1}}}, [None]),
        ("forms", SCALED | {"composites": {"final": {"weights": {"correct": 1}}}}, [None]),
        ("forms", SCALED | {"pass_rule": {"minimums": {"topic_common": 3, "A_percentile": 9}}}, []),
        ("forms", SCALED | {"pass_rule": STANDARD}, []),
        ("forms", {"allow_different_items": True}, []),
        ("electives", {}, [None]),
        ("electives", {"composites": {"final": BEST_ELECTIVE}, "ranking": {"by": ["final"]}}, []),
        ("absence", {}, []),
        ("pretest", {}, []),
        ("four incomplete", {}, []),
        ("five incomplete", {}, [None, "A"]),
        ("one with more", {}, [None, "A"]),
    ],
)
def test_release_is_blocked_if_a_result_compares_different_items(design, settings, blocked_scopes):
    result = analyze_design(design, **settings)
    summary, is_blocked = result.summary, bool(blocked_scopes)
    assert [scope for scope, _ in summary.list_rule_obstacles()] == blocked_scopes
    faults = find_publication_obstacles(summary, result.calibration)
    assert [fault.value for fault in faults] == ["different_items"] * len(blocked_scopes)
    assert any(find_gate_failures(summary, "reject")) == is_blocked
    assert (assess_release(summary).level == "danger") == is_blocked
    assert (b"different_items" in render_junit_xml(summary, result.items)) == is_blocked
    assert not list(iter_blocking_warnings(summary, result.calibration))  # a bank accepts the job


def test_a_few_incomplete_sheets_get_an_advisory_warning():
    warnings = analyze_design("four incomplete").summary.sections["A"].warnings
    assert "incomplete_sheets" in [warning.code for warning in warnings]
