"""The many-facet engine against TAM, a direct likelihood, and simulations."""

import itertools
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from scipy.special import log_softmax, logsumexp
from scipy.stats import norm

from examlens.psychometrics.raters import errors
from examlens.psychometrics.raters.adjustment import compute_adjusted_credits
from examlens.psychometrics.raters.agreement import (
    compute_agreements,
    compute_reliability,
    find_discrepant_scripts,
)
from examlens.psychometrics.raters.fit import compute_rater_fit
from examlens.psychometrics.raters.ratings import Ratings
from examlens.psychometrics.raters.residuals import compute_rating_moments
from examlens.psychometrics.raters.severity import summarize_severities
from tests.support.exams import get_shared_path
from tests.support.simulation.raters import fit_ratings, simulate_ratings

SEVERITIES = np.linspace(-1, 1, 20)


def compute_moments(calibration):
    return compute_rating_moments(calibration.parameters, calibration.effects, calibration.data)


def test_the_conquest_essays_match_tam():
    directory = get_shared_path("data/raters_conquest")
    table = pl.read_csv(directory / "ratings.csv")
    indices = ((table[name].rank("dense") - 1).to_numpy() for name in table.columns[:3])
    calibration = fit_ratings(Ratings.from_entries(*indices, table["score"].to_numpy(), 9))
    moments = compute_moments(calibration)
    severities = summarize_severities(calibration, moments)
    expected = pl.read_csv(directory / "expected_raters.csv")
    assert calibration.effects.script_sd == 0
    assert moments.log_likelihood == pytest.approx(-20505.159, abs=0.01)
    assert calibration.parameters.slopes[0] ** 2 == pytest.approx(7.3067, abs=0.01)
    assert severities.reported == pytest.approx(expected["severity"].to_numpy(), abs=0.002)
    assert severities.errors == pytest.approx(expected["se"].to_numpy(), rel=0.06)


def compute_direct_log_likelihood(exam, values, severities, script_sd, weights):
    """`values` has each item's slope and intercepts. Both integrals are plain sums."""
    z = np.linspace(-6, 6, 61)
    log_weights = log_softmax(norm.logpdf(z))

    def compute_log_probabilities(item, theta, severity=0.0):
        logits = values[item][0] * theta[..., None] + values[item][1:] - severity
        return log_softmax(np.cumsum(np.insert(logits, 0, 0, axis=-1), axis=-1), axis=-1)

    ratings, quality = exam.ratings, z[:, None] + script_sd * z
    scripts = np.zeros((len(ratings.script_starts), *quality.shape))
    for item, rater in itertools.product(np.unique(ratings.items), range(len(severities))):
        rows = (ratings.items == item) & (ratings.raters == rater)
        table = compute_log_probabilities(item, quality, severities[rater]).transpose(2, 0, 1)
        scripts[ratings.script_indices[rows]] += table[ratings.values[rows]]
    totals = np.zeros((len(weights), len(z)))
    np.add.at(totals, ratings.script_examinees, logsumexp(scripts + log_weights, axis=2))
    for item, correct in enumerate(exam.correct, start=ratings.items.max() + 1):
        totals += compute_log_probabilities(item, z).T[correct.astype(int)]
    return logsumexp(totals + log_weights, axis=1) @ weights


def test_the_estimates_maximize_a_directly_computed_likelihood():
    exam = simulate_ratings(320, severities=[-0.8, 0, 0.3, 0.5], choice_count=5, script_sd=0.7)
    weights = np.tile([0.5, 1.5], 160)
    calibration = fit_ratings(exam.ratings, "2pl", exam.correct, weights)
    nodes, effects = calibration.parameters.to_nodes(), calibration.effects
    values = [nodes[0, item][1] for item in range(7)]

    def evaluate(values=values, severities=effects.severities, script_sd=effects.script_sd):
        return compute_direct_log_likelihood(exam, values, severities, script_sd, weights)

    maximum = evaluate()
    assert compute_moments(calibration).log_likelihood == pytest.approx(maximum, abs=0.01)
    for step in (-0.03, 0.03):
        assert evaluate(script_sd=effects.script_sd + step) < maximum
        assert evaluate(severities=effects.severities + np.array([step, 0, 0, 0])) < maximum
        for item, position in [(0, 0), (1, 3), (4, 0)]:
            changed = [item_values.copy() for item_values in values]
            changed[item][position] += step
            assert evaluate(changed) < maximum


@pytest.mark.parametrize("model", ["1pl", "2pl", "propensity"])
def test_independent_ratings_get_no_script_effect(model):
    exam = simulate_ratings(severities=SEVERITIES, choice_count=8, slope=1.0, seed=1)
    calibration = fit_ratings(exam.ratings, model, exam.correct)
    assert calibration.converged
    assert calibration.effects.script_sd == 0
    assert calibration.parameters.slopes[-1, :2] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("max_dense_size", [1500, 0])
def test_errors_and_fit_statistics_have_their_nominal_distributions(monkeypatch, max_dense_size):
    monkeypatch.setattr(errors, "MAX_DENSE_SIZE", max_dense_size)
    severities = np.random.default_rng(0).normal(scale=0.6, size=300)
    exam = simulate_ratings(6000, severities=severities - severities.mean(), script_sd=0.5)
    calibration = fit_ratings(exam.ratings, "2pl")
    moments = compute_moments(calibration)
    estimates = summarize_severities(calibration, moments)
    fit = compute_rater_fit(calibration.data.ratings, moments)
    assert calibration.effects.script_sd == pytest.approx(0.5, abs=0.05)
    assert estimates.sd == pytest.approx(0.6, abs=0.06)
    assert np.std((estimates.reported - exam.severities) / estimates.errors) == pytest.approx(
        1, abs=0.12
    )
    assert fit.infit.mean() == pytest.approx(1, abs=0.03)
    assert fit.infit_z.std() == pytest.approx(1, abs=0.15)
    assert fit.central_tendency.mean() == pytest.approx(0, abs=0.02)


def test_a_rater_with_one_extreme_rating_is_shrunk_and_moves_no_other():
    exam = simulate_ratings(severities=[-0.6, -0.2, 0.2, 0.6], essay_count=1, seed=2)
    raters, values = exam.ratings.raters.copy(), exam.ratings.values.copy()
    row = np.flatnonzero(values[::2] == 5)[0] * 2 + 1
    raters[row], values[row] = 4, 0
    calibration = fit_ratings(replace(exam.ratings, raters=raters, values=values, rater_count=5))
    estimates = summarize_severities(calibration, compute_moments(calibration))
    assert estimates.reported[4] > 1
    assert abs(estimates.applied[4]) < estimates.reported[4] / 2
    baseline = fit_ratings(exam.ratings)
    expected = summarize_severities(baseline, compute_moments(baseline)).applied
    assert estimates.applied[:4] == pytest.approx(expected, abs=0.02)


def test_one_harsh_rater_in_a_uniform_panel_is_not_shrunk_away():
    exam = simulate_ratings(5000, severities=[1.5] + [0] * 99, seed=3)
    calibration = fit_ratings(exam.ratings)
    estimates = summarize_severities(calibration, compute_moments(calibration))
    assert estimates.applied[0] > 0.75 * estimates.reported[0]


@pytest.mark.parametrize(("choice_count", "subset_count"), [(0, 2), (10, 1)])
def test_raters_of_separate_cohorts_are_linked_only_by_common_items(choice_count, subset_count):
    is_high_ability = np.arange(1000) < 500
    exam = simulate_ratings(
        severities=np.zeros(4),
        choice_count=choice_count,
        raters=np.where(is_high_ability[:, None], [0, 1], [2, 3]),
        proficiencies=np.random.default_rng(1).normal(size=1000) + is_high_ability - 0.5,
    )
    calibration = fit_ratings(exam.ratings, "2pl", exam.correct)
    assert len(set(calibration.subsets.indices)) == subset_count
    if subset_count == 2:
        assert calibration.effects.severities.reshape(2, 2).sum(axis=1) == pytest.approx(
            0, abs=1e-9
        )


def test_adjusted_credits_rise_and_stay_on_the_scale():
    calibration = fit_ratings(simulate_ratings(severities=SEVERITIES).ratings)
    credits = np.linspace(0, 1, 6)
    lenient, average, harsh = compute_adjusted_credits(
        calibration.parameters, 0, 0, np.array([-1.0, 0, 1]), credits
    )
    assert average == pytest.approx(credits)
    assert (lenient <= credits).all() and (credits <= harsh).all()
    assert (np.diff([lenient, harsh]) > 0).all()
    assert lenient[0] == 0 and harsh[-1] == 1


def build_ratings(scripts):
    rows = [
        (examinee, 0, rater, score)
        for examinee, scores in enumerate(scripts)
        for rater, score in enumerate(scores)
    ]
    examinees, items, raters, scores = map(np.array, zip(*rows, strict=True))
    return Ratings.from_entries(examinees, items, raters, scores.astype(float), raters.max() + 1)


def test_the_intraclass_correlation_of_shrout_and_fleiss():
    scripts = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]]
    reliability = compute_reliability(build_ratings(scripts), 1)
    assert reliability.intraclass_correlation[0] == pytest.approx(0.17, abs=0.005)


def test_kappa_and_agreement_equal_their_definitions_over_pairs():
    scripts = simulate_ratings(200, severities=[0, 1], essay_count=1).ratings.values.reshape(-1, 2)
    first, second = np.vstack([scripts, scripts[:, ::-1]]).T.astype(float)
    ratings = build_ratings([*scripts, [3]])
    kappa = 1 - np.mean((first - second) ** 2) / np.mean((first[:, None] - second) ** 2)
    by_rater, by_item = compute_agreements(ratings, 1)
    assert compute_reliability(ratings, 1).weighted_kappa[0] == pytest.approx(kappa)
    assert by_rater.rating_counts.tolist() == [200, 200]
    assert by_rater.exact == pytest.approx(np.mean(first == second))
    assert by_item.adjacent[0] == pytest.approx(np.mean(abs(first - second) <= 1))


def test_a_third_rating_resolves_a_discrepancy_only_if_it_agrees_with_another():
    ratings = build_ratings([[2], [2, 3], [1, 4], [1, 4, 3], [0, 2, 4], [0, 0, 4, 4]])
    assert find_discrepant_scripts(ratings, np.ones(1)).tolist() == [0, 0, 3, 0, 4, 4]
