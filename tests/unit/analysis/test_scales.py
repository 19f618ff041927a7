from decimal import ROUND_DOWN, ROUND_HALF_EVEN, ROUND_HALF_UP, Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examlens.schemas.scales import Scale
from tests.support.exams import analyze_outcomes, draw_outcomes

MODES = {"half_up": ROUND_HALF_UP, "half_even": ROUND_HALF_EVEN, "down": ROUND_DOWN}


@settings(max_examples=300)
@given(
    st.integers(-800, 800),
    st.sampled_from(["10", "100", "112.31"]),
    st.sampled_from(["0", "501.489"]),
    st.integers(0, 2),
    st.sampled_from(list(MODES)),
)
def test_rounding_is_that_of_decimal_arithmetic(steps, slope, intercept, decimals, rounding):
    theta = Decimal(steps) / 200
    exact = (Decimal(intercept) + Decimal(slope) * theta).quantize(
        Decimal(10) ** -decimals, MODES[rounding]
    )
    scale = Scale(slope=slope, intercept=intercept, decimals=decimals, rounding=rounding)
    assert scale.to_scale_scores(np.array([float(theta)])) == float(exact)


def test_bounds():
    scale = Scale(slope=100, intercept=500, minimum=200, maximum=800)
    assert scale.to_scale_scores(np.array([-4, 0.5, 4, np.nan])) == pytest.approx(
        [200, 550, 800, np.nan], nan_ok=True
    )


def test_the_probability_above_a_cut_respects_the_bounds():
    scale = {"slope": 10, "intercept": 50, "minimum": 40, "maximum": 60}
    outcomes = draw_outcomes("2pl", 300, 20)
    scores = analyze_outcomes(outcomes, scale=scale, cut_scores=[40, 61, 60]).sections["all"]
    assert set(scores["probability_above_0"]) == {1}
    assert set(scores["probability_above_1"]) == {0}
    assert scores["probability_above_2"].min() < 0.01 < 0.9 < scores["probability_above_2"].max()
