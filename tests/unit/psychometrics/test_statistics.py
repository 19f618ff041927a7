import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from examlens.psychometrics.classical.descriptive import (
    Binned,
    compute_kruskal_wallis,
    compute_ranks,
    fit_loess,
    index_levels,
)
from examlens.psychometrics.classical.dif import (
    classify_delta,
    compute_mantel_haenszel,
    iter_comparisons,
)
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix
from examlens.psychometrics.models.simulation import draw_responses, draw_traits
from tests.support import reference
from tests.support.exams import draw_parameters, get_data_path

small_numbers = st.lists(st.integers(0, 6), min_size=2, max_size=15)


def test_the_papers_kruskal_wallis_p_values_come_from_its_own_table():
    table = pl.read_csv(get_data_path("pas2008/items.csv"))
    blank, wrong = pl.col("observed_blank"), pl.col("observed_wrong")
    groups = table.group_by("section").agg(blank=blank, wrong=wrong / (wrong + blank))
    p = [
        compute_kruskal_wallis([np.array(values) for values in groups[name]])[2]
        for name in ("blank", "wrong")
    ]
    assert (round(p[0], 4), round(p[1], 2)) == (0.0005, 0.16)


@given(st.lists(small_numbers, min_size=2, max_size=5).filter(lambda g: len(set(g[0])) > 1))
def test_kruskal_wallis_agrees_with_scipy(groups):
    statistic, _, p = compute_kruskal_wallis([np.array(group, dtype=float) for group in groups])
    assert (statistic, p) == pytest.approx(tuple(stats.kruskal(*groups)), abs=1e-6)


@given(small_numbers)
def test_ties_share_their_rank_and_percentile(values):
    actual = compute_ranks(np.array(values, dtype=float))
    assert actual.rank.tolist() == stats.rankdata(np.negative(values), "min").tolist()
    assert actual.percentile == pytest.approx(stats.percentileofscore(values, values, "mean"))


def test_binned_loess_approximates_exact_loess():
    rng = np.random.default_rng(0)
    x = rng.normal(size=5000)
    y = np.sin(2 * x) + rng.normal(size=5000)
    for grid_point, actual in zip(*fit_loess(x, y), strict=True):
        distance = np.abs(x - grid_point)
        weights = np.maximum(1 - (distance / np.quantile(distance, 0.3)) ** 3, 0) ** 3
        assert actual == pytest.approx(
            np.polyfit(x - grid_point, y, 1, w=np.sqrt(weights))[1], abs=0.04
        )


def test_integers_get_bins_of_equal_width():
    assert np.bincount(Binned.from_values(np.arange(62), 30, unit=1).bin).tolist() == [3] * 20 + [2]


def test_mantel_haenszel_agrees_with_the_textbook_sums():
    rng = np.random.default_rng(1)
    group = rng.integers(2, size=1500)
    is_correct = (
        rng.logistic(size=(6, 1500))
        < rng.normal(size=1500) - 0.8 * group * (np.arange(6) == 0)[:, None]
    )
    cells, value = DenseCodeMatrix(is_correct.astype(np.uint8) + 1), np.tile([0.0, 0, 1], (6, 1))
    (pair,) = iter_comparisons(cells, value, stratum=is_correct.sum(axis=0), group=group, groups=2)
    delta, delta_se, p_value = compute_mantel_haenszel(pair)
    tables = [
        np.array(
            [
                [
                    np.sum((is_correct.sum(axis=0) == k) & (group == g) & (is_correct[0] == x))
                    for x in (1, 0)
                ]
                for g in (0, 1)
            ]
        )
        for k in range(1, 6)
    ]
    odds = sum(t[0, 0] * t[1, 1] / t.sum() for t in tables) / sum(
        t[0, 1] * t[1, 0] / t.sum() for t in tables
    )
    distributions = [stats.hypergeom(t.sum(), t[0].sum(), t[:, 0].sum()) for t in tables]
    deviation = abs(
        sum(
            t[0, 0] - distribution.mean()
            for t, distribution in zip(tables, distributions, strict=True)
        )
    )
    woolf = 2.35 / np.sqrt(sum(1 / (1 / t).sum() for t in tables))
    assert delta[0] == pytest.approx(-2.35 * np.log(odds))
    assert p_value[0] == pytest.approx(
        stats.chi2.sf(
            (deviation - 0.5) ** 2 / sum(distribution.var() for distribution in distributions), 1
        )
    )
    assert delta_se[0] == pytest.approx(woolf, rel=0.03)


@pytest.mark.parametrize(
    ("delta", "se", "p", "expected"),
    [
        (0.9, 0.1, 0.001, "A"),
        (2, 1.5, 0.2, "A"),
        (-1.2, 0.1, 0.001, "B"),
        (1.6, 0.5, 0.001, "B"),
        (-1.6, 0.2, 0.001, "C"),
    ],
)
def test_ets_classes(delta, se, p, expected):
    assert classify_delta(delta, se, p) == expected


@pytest.mark.parametrize("model", ["propensity", "omission", "3pl"])
def test_simulated_proportions_match_the_model_probabilities(model):
    rng = np.random.default_rng(2)
    parameters = draw_parameters(model, 3, rng, correlation=-0.7)
    theta = draw_traits(parameters.parameters.population, 100_000, rng)
    outcomes = draw_responses(parameters.parameters, theta, rng)
    assert np.cov(theta).ravel() == pytest.approx([1, -0.7, -0.7, 1][: len(theta) ** 2], abs=0.02)
    for item, row in enumerate(outcomes):
        probabilities = reference.compute_probabilities(model, parameters.nodes[:, item], theta.T)
        for outcome in np.unique(row):
            assert np.mean(row == outcome) == pytest.approx(
                probabilities[outcome].mean(), abs=0.005
            )


@pytest.mark.parametrize("step", [1, 0.25, 1 / 3, 0.1, 1e-9, 0])
@pytest.mark.parametrize("outlier", [0, 1e-13, 1e9])
def test_levels_are_indexed_as_by_a_sort(step, outlier):
    values = np.random.default_rng(0).integers(-40, 40, 5000) * step
    values[0] += outlier
    _, indices, counts = np.unique(values, return_inverse=True, return_counts=True)
    np.testing.assert_equal(index_levels(values), (indices, counts))
