import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from examlens.psychometrics.classical.empirical_curves import Curves
from examlens.psychometrics.classical.level_table import LevelTable, compute_examinee_curves
from examlens.psychometrics.classical.splines import Profiles, fit_profiles
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix

seeds = st.integers(0, 2**32 - 1)


def fit_profile(t, y, from_zero=False):
    curves = Curves(t[None], y[None], np.ones((1, len(t))), np.array([len(t)]))
    fitted = fit_profiles(curves, from_zero=from_zero)
    return fitted.t[0], fitted.y[0]


@given(seeds, st.integers(3, 30), st.booleans())
def test_the_profile_keeps_the_mean_of_each_piece(seed, points, from_zero):
    rng = np.random.default_rng(seed)
    t, y = np.sort(rng.random(points)), rng.random(points)
    knots, heights = fit_profile(t, y, from_zero)
    assert (knots[0], knots[3]) == (t[0], t[-1])
    for start, stop, mean in zip(knots, knots[1:], (heights[1:] + heights[:-1]) / 2, strict=False):
        grid = np.union1d(t[(t > start) & (t < stop)], [start, stop])
        assert np.trapezoid(np.interp(grid, t, y), grid) / (stop - start) == pytest.approx(
            mean, abs=1e-9
        )
    assert heights[0] == 0 or not from_zero


@given(seeds)
def test_the_start_minimizes_the_squared_residual(seed):
    rng = np.random.default_rng(seed)
    t, y = np.sort(rng.random(12)), rng.random(12)
    knots, heights = fit_profile(t, y)
    grid = np.linspace(t[0], t[-1], 100_001)
    residual, alternating_term = (
        np.interp(grid, t, y) - np.interp(grid, knots, heights),
        np.interp(grid, knots, [1, -1, 1, -1]),
    )
    assert residual @ alternating_term / (alternating_term @ alternating_term) == pytest.approx(
        0, abs=1e-4
    )


def test_a_linear_curve_has_equally_spaced_knots_and_equals_its_profile():
    t = np.array([0.1, 0.2, 0.55, 0.7])
    knots, heights = fit_profile(t, 0.2 + t)
    np.testing.assert_allclose([knots, heights], [[0.1, 0.3, 0.5, 0.7], [0.3, 0.5, 0.7, 0.9]])


def test_knots_split_the_root_of_the_curvature_into_thirds():
    t, rate = np.linspace(0, 1, 400), 3 * 2 / 7  # for x = exp(3t), |x″|^(2/7) ∝ exp(rate·t)
    exact = np.log1p(np.array([1, 2]) / 3 * np.expm1(rate)) / rate
    np.testing.assert_allclose(fit_profile(t, np.exp(3 * t))[0][1:3], exact, atol=0.005)


def test_crossings_and_the_distance_from_the_ideal_item():
    t = np.array([[0, 0.4, 0.6, 1], [0, 0.75, 0.75, 1], [0, 0.3, 0.6, 1]])
    profiles = Profiles(t, np.array([[0.3, 0.4, 0.6, 1], [0, 0, 1, 1], [0.9] * 4]))
    crossings = profiles.find_crossings(np.array([0.25, 0.5, 0.75]))
    np.testing.assert_allclose(crossings, [[np.nan, 0.5, 0.75], [0.75] * 3, [np.nan] * 3])
    np.testing.assert_allclose(
        profiles.compute_ideal_distance()[1:], [0, np.sqrt(0.75 * 0.81 + 0.25 * 0.01)], atol=1e-7
    )


@given(seeds, st.booleans())
def test_curves_follow_their_definitions(seed, missing):
    rng = np.random.default_rng(seed)
    marks = rng.integers(0 if missing else 1, 4, (5, 900), dtype=np.uint8)
    mark_credit = np.array([0, 0, 0.5, 1])
    credit, presented_mask = mark_credit[marks], marks > 0
    total, presented = credit.sum(axis=0), presented_mask.sum(axis=0)
    table = LevelTable.from_marks(
        DenseCodeMatrix(marks),
        np.tile(mark_credit, (5, 1)),
        np.tile(np.arange(4) > 0, (5, 1)),
        total=total,
        possible=presented,
    )

    cumulative, level = table.compute_cumulative_curves(), total / np.maximum(presented, 1)
    expected = [
        credit[0, level <= t + 1e-9].sum() / presented_mask[0].sum() for t in cumulative.t[0]
    ]
    np.testing.assert_allclose(cumulative.y[0], expected)

    conditional, counted = table.compute_conditional_curves(), presented_mask[0] & (presented > 1)
    rest = (total - credit[0])[counted] / (presented[counted] - 1)
    points = np.split(np.argsort(rest), conditional.weight[0].cumsum().astype(int))[
        : conditional.length[0]
    ]
    expected = [(rest[members].mean(), credit[0, counted][members].mean()) for members in points]
    np.testing.assert_allclose(
        np.c_[conditional.t[0], conditional.y[0]][: len(points)], expected, atol=1e-9
    )
    assert sum(map(len, points)) == counted.sum()


def test_an_examinee_curve_decreases_with_difficulty():
    difficulty = np.linspace(0.1, 0.9, 20)
    conditional, cumulative = compute_examinee_curves(
        difficulty, np.ones((1, 20), bool), 1.0 * (difficulty < 0.5)[None]
    )
    assert conditional.y[0].tolist() == [1, 1, 0, 0]
    assert (cumulative.t[0, -1], cumulative.y[0, -1]) == (1, 0.5)
