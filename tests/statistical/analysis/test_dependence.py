"""Local dependence between items, and sections that measure two traits."""

import numpy as np
import polars as pl
import pytest
from scipy import sparse

from examlens.analysis.items import dependence
from examlens.psychometrics.models.definitions import BLANK, CORRECT, NOT_PRESENTED, WRONG
from tests.support.exams import (
    CODES,
    analyze_outcomes,
    draw_outcomes,
    get_data_path,
    get_keyed_files,
    get_section_summary,
    get_warning_codes,
    read_exam,
    run_analysis,
    to_wide_csv,
)

CALIBRATION = {"model": "2pl", "steps": ["calibration"]}


def get_dependent_pairs(analysis):
    return {
        item.item_id: flag.other_item_id
        for item in analysis.result.items
        for flag in item.flags
        if flag.code == "local_dependence"
    }


def simulate_two_traits(correlation, examinees, items, rng):
    """Simulate outcomes in which even items measure one trait, and odd items another."""
    theta = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], examinees).T
    a, b = rng.uniform(0.6, 1.9, (items, 1)), rng.normal(0, 0.9, (items, 1))
    logits = a * (theta[np.arange(items) % 2] - b)
    return np.where(rng.logistic(size=logits.shape) < logits, CORRECT, WRONG)


def add_dependence(outcomes, item, source_item):
    """Copy the outcomes of `source_item` to `item` for half of the examinees."""
    outcomes[item, ::2] = outcomes[source_item, ::2]
    return outcomes


@pytest.fixture
def residuals(monkeypatch):
    """Record the item ids and residuals of each analysis, which no result holds in full."""
    calls, original = [], dependence.sample_residuals

    def record_residuals(parameters, cohort):
        sampled = original(parameters, cohort)
        calls.append((cohort.answers.item_ids, sampled))
        return sampled

    monkeypatch.setattr(dependence, "sample_residuals", record_residuals)
    return calls


def test_q3_matches_mirt(residuals):
    analysis = run_analysis(read_exam(*get_keyed_files("timss_mixed")))
    table = pl.read_csv(get_data_path("timss_mixed/expected_gpcm_q3.csv"))
    ((item_ids, sampled),) = residuals
    rows = {row["item_id"]: row for row in table.iter_rows(named=True)}
    expected = np.array([[rows[one][other] for other in item_ids] for one in item_ids])
    np.testing.assert_allclose(sampled.compute_correlations().q3 + np.eye(11), expected, atol=0.01)
    np.fill_diagonal(expected, np.nan)
    for item in analysis.result.items:
        pair, row = item.fit.largest_q3, expected[item_ids.index(item.item_id)]
        assert pair.item_id == item_ids[int(np.nanargmax(row))]
        assert pair.q3 == pytest.approx(np.nanmax(row), abs=0.01)
        assert pair.adjusted_q3 == pytest.approx(np.nanmax(row) - np.nanmean(expected), abs=0.01)


@pytest.mark.parametrize("model", ["2pl", "propensity", "omission"])
def test_both_items_of_a_dependent_pair_name_the_other(model):
    outcomes = add_dependence(draw_outcomes(model, 1500, 20), 7, source_item=2)
    analysis = analyze_outcomes(outcomes, model=model)
    assert get_dependent_pairs(analysis) == {"q2": "q7", "q7": "q2"}
    assert analysis.result.items[2].verdict == "review"
    assert "q7" in analysis.result.items[2].flags[-1].message
    assert "second_dimension" not in get_warning_codes(analysis)
    assert not get_dependent_pairs(
        analyze_outcomes(outcomes, model=model, thresholds={"local_dependence": 0.9})
    )


@pytest.mark.parametrize("model", ["propensity", "omission"])
def test_correlated_blanks_are_not_flagged(model):
    outcomes = draw_outcomes(model, 3000, 20)
    outcomes[5:8, ::3] = BLANK
    assert not get_dependent_pairs(analyze_outcomes(outcomes, model=model))


def test_an_item_that_is_the_sum_of_two_others_is_flagged_with_them():
    analysis = run_analysis(read_exam(*get_keyed_files("timss_science"), layout="long"))
    pairs = get_dependent_pairs(analysis)
    assert pairs["S032650A"] == pairs["S032650B"] == "S032650D"
    assert all(item[:7] == other[:7] for item, other in pairs.items())  # parts of one task
    assert "second_dimension" not in get_warning_codes(analysis)


def test_not_reached_items_are_not_flagged():
    outcomes = draw_outcomes("2pl", 2000, 20)
    outcomes[-5:, ::3] = BLANK
    assert not get_dependent_pairs(analyze_outcomes(outcomes, **CALIBRATION))
    assert get_dependent_pairs(analyze_outcomes(outcomes, not_reached="blank", **CALIBRATION))


@pytest.mark.parametrize("items", [30, 120])
def test_weighted_q3_uses_examinees_who_were_presented_both_items(items, residuals):
    """The larger pool is stored as a sparse matrix."""
    rng, examinees = np.random.default_rng(1), 4000
    outcomes = add_dependence(draw_outcomes("2pl", examinees, items), 7, source_item=2)
    start = 10 * rng.integers(items // 10, size=examinees)
    outcomes[(np.arange(items)[:, None] - start) % items >= 20] = NOT_PRESENTED
    file = to_wide_csv(outcomes, weight=rng.uniform(0.5, 2, examinees))
    exam = read_exam(file, codes=CODES, attribute_columns=["weight"])
    analysis = run_analysis(exam, weights={"attribute": "weight"}, **CALIBRATION)
    assert get_dependent_pairs(analysis) == {"q2": "q7", "q7": "q2"}
    assert "second_dimension" not in get_warning_codes(analysis)
    ((item_ids, sampled),) = residuals
    pair = [item_ids.index("q2"), item_ids.index("q12")]
    values, answered = (
        sparse.csr_array(matrix).toarray()
        for matrix in (sampled.values[pair], sampled.answered[pair])
    )
    both = answered.all(axis=0)
    covariance = np.cov(values[:, both], aweights=sampled.weights[both])
    expected = covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])
    assert sampled.compute_correlations().q3[*pair] == pytest.approx(expected, abs=1e-4)


def test_a_pretest_item_is_flagged_without_affecting_scored_items():
    outcomes = add_dependence(draw_outcomes("2pl", 1500, 13), 12, source_item=2)
    items = "item_id,pretest\n" + "".join(f"q{n},{n == 12}\n" for n in range(13))
    with_pretest = run_analysis(read_exam(to_wide_csv(outcomes), items, codes=CODES), model="2pl")
    without_pretest = analyze_outcomes(outcomes[:12], model="2pl")
    assert get_dependent_pairs(with_pretest) == {"q12": "q2"}
    assert [item.fit for item in with_pretest.result.items[:12]] == [
        item.fit for item in without_pretest.result.items
    ]
    assert (
        get_section_summary(with_pretest).dimensionality
        == get_section_summary(without_pretest).dimensionality
    )


@pytest.mark.parametrize(
    ("examinees", "items"), [(25, 40), (60, 10), (300, 60), (30_000, 4), (30_000, 10)]
)
def test_one_ability_gives_no_flag_and_no_warning(examinees, items):
    analysis = analyze_outcomes(draw_outcomes("3pl", examinees, items), **CALIBRATION)
    assert not get_dependent_pairs(analysis)
    assert "second_dimension" not in get_warning_codes(analysis)


@pytest.mark.parametrize(("correlation", "items"), [(0.3, 20), (0.5, 60)])
def test_two_traits_give_a_warning_and_load_on_opposite_poles(correlation, items):
    outcomes = simulate_two_traits(correlation, 1000, items, np.random.default_rng(2))
    analysis = analyze_outcomes(outcomes, **CALIBRATION)
    dimensionality = get_section_summary(analysis).dimensionality
    assert "second_dimension" in get_warning_codes(analysis)
    poles = dimensionality.positive_item_ids, dimensionality.negative_item_ids
    assert sorted(sorted({int(name[1:]) % 2 for name in pole}) for pole in poles) == [[0], [1]]
