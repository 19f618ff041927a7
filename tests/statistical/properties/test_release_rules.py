"""Composites, grades, passes and ranks, against a direct calculation in fractions."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examlens.core.errors import InputError
from tests.support.exams import CODES, draw_outcomes, read_exam, run_analysis, to_wide_csv

SECTIONS = {"Maths": 4, "English": 2, "Spanish": 2}
WEIGHTS = [Fraction(text) for text in ("0.1", "0.7", "1/3", "2", "-0.35", "123456.789")]
ITEMS = "item_id,section,topics\n" + "".join(
    f"q{n},{name},{'odd' if n % 2 else 'even'}\n"
    for n, name in enumerate(name for name, size in SECTIONS.items() for _ in range(size))
)


def simulate_outcomes(rng, examinees=25):
    outcomes = rng.integers(1, 4, (8, examinees))
    for rows in (slice(4), slice(4, 6), slice(6, 8)):
        outcomes[rows, rng.random(examinees) < 0.3] = 0
    outcomes[:, 0] = 3
    return outcomes


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.integers(0, 10**6),
    st.lists(st.sampled_from(WEIGHTS), min_size=3, max_size=3),
    st.sampled_from(["null", "zero"]),
)
def test_the_rules_agree_with_exact_fractions(seed, weights, absent):
    rng = np.random.default_rng(seed)
    outcomes, courses = simulate_outcomes(rng), rng.choice(["law", "arts"], 25).tolist()
    points = {1: 0, 2: Fraction(-1, 3), 3: Fraction(1, 10)}
    sheets = [
        [
            sum(points[outcome] for outcome in section) if section.any() else None
            for section in np.split(sheet, [4, 6])
        ]
        for sheet in outcomes.T
    ]

    def compute_final(sheet):
        maths, *languages = (
            None if value is None else value * weight
            for value, weight in zip(sheet, weights, strict=True)
        )
        parts = [maths, max((value for value in languages if value is not None), default=None)]
        if sheet == [None] * 3 or (None in parts and absent == "null"):
            return None
        return sum(value or 0 for value in parts)

    finals = [compute_final(sheet) for sheet in sheets]
    boundary, maths = finals[0], [sheet[0] for sheet in sheets]
    if boundary.denominator > 1000:
        boundary = Fraction(int(boundary))
    exam = read_exam(
        to_wide_csv(outcomes, course=courses),
        ITEMS,
        codes=CODES,
        points={"correct": 0.1, "wrong": -1 / 3},
    )
    composite = {
        "weights": {
            f"{name}_score": float(value) for name, value in zip(SECTIONS, weights, strict=True)
        }
    }
    rows = (
        run_analysis(
            exam,
            steps=["profiles"],
            composites={
                "final": composite
                | {"electives": [["English_score", "Spanish_score"]], "absent": absent}
            },
            grades={
                "on": "final",
                "minimums": {"B": float(boundary - 1), "A": float(boundary)},
                "otherwise": "F",
            },
            pass_rule={"minimums": {"final": float(boundary - 1), "Maths_score": -1 / 3}},
            ranking={"by": ["final", "Maths_score"], "within": "course"},
        )
        .get_scores(0, 25)
        .to_rows()
    )
    keys = [
        (expected, -np.inf if tie_breaker is None else tie_breaker)
        for expected, tie_breaker in zip(finals, maths, strict=True)
    ]
    for row, expected, sheet, key, course in zip(rows, finals, sheets, keys, courses, strict=True):
        passed = (
            None not in (expected, sheet[0])
            and expected >= boundary - 1
            and sheet[0] >= Fraction(-1, 3)
        )
        assert row["passed"] == (None if row["absent"] else passed)
        if expected is None:
            assert (row["composites"]["final"], row["grade"], row["rank"]) == (None, None, None)
            continue
        group_keys = [
            value
            for value, other in zip(keys, courses, strict=True)
            if other == course and value[0] is not None
        ]
        assert row["composites"]["final"] == float(expected)
        assert row["grade"] == (
            "A" if expected >= boundary else "B" if expected >= boundary - 1 else "F"
        )
        assert row["rank"] == 1 + sum(value > key for value in group_keys)
        below = sum(value < key for value in group_keys) + group_keys.count(key) / 2
        assert row["percentile"] == pytest.approx(100 * below / len(group_keys), abs=1e-4)


@pytest.mark.parametrize(
    ("rules", "reason"),
    [
        (
            {"grades": {"on": "Maths_scale_score", "minimums": {"A": 1}}},
            "expected one of score, .*Maths_score",
        ),
        (
            {"composites": {"a": {"weights": {"b": 1}}, "b": {"weights": {"a": 1}}}},
            "depends on itself",
        ),
        ({"composites": {"rank": {"weights": {"score": 1}}}}, "already"),
        ({"ranking": {"by": ["score"], "within": "school"}}, "no such attribute"),
    ],
)
def test_an_invalid_rule_is_rejected(rules, reason):
    with pytest.raises(InputError, match=reason):
        run_analysis(
            read_exam(to_wide_csv(simulate_outcomes(np.random.default_rng(0))), ITEMS, codes=CODES),
            **rules,
        )


def test_a_topics_reliability_is_its_alpha():
    outcomes = draw_outcomes("2pl", 500, 8)
    analysis = run_analysis(
        read_exam(to_wide_csv(outcomes), ITEMS, codes=CODES), steps=["profiles"]
    )
    topic_correct, topic = outcomes[1::2] == 3, analysis.result.summary.topics["odd"]
    assert [
        row["topics"]["odd"] for row in analysis.get_scores(0, 500).to_rows()
    ] == topic_correct.sum(axis=0).tolist()
    assert topic.reliability == pytest.approx(
        4 / 3 * (1 - topic_correct.var(axis=1).sum() / topic_correct.sum(axis=0).var())
    )
    assert topic.adds_value is False  # all of the items measure one trait
