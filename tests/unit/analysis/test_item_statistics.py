"""The reported statistics against direct implementations of their definitions."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

from examlens.psychometrics.models.definitions import BLANK, CORRECT, WRONG
from tests.support import reference
from tests.support.exams import (
    analyze_outcomes,
    draw_outcomes,
    draw_parameters,
    get_fitted_parameters,
    get_flag_codes,
    get_node_values,
    get_section_summary,
    simulate,
)


@pytest.mark.parametrize("model", ["propensity", "omission", "2pl", "3pl"])
def test_expected_proportions_chi2_and_lz(model):
    outcomes = draw_outcomes(model, 1500, 10)
    outcomes[0, :300] = 0
    analysis = analyze_outcomes(outcomes, model=model, estimator="eap_joint")
    parameters, scores = get_fitted_parameters(analysis, range(10)), analysis.sections["all"]
    theta = np.column_stack([scores[trait] for trait in parameters.model.traits])

    probabilities = reference.compute_probabilities(model, parameters.nodes[:, 0], theta[300:])
    kinds = [CORRECT, WRONG, BLANK][: len(parameters.nodes) + 1]
    expected = np.array([probabilities[kind].sum() for kind in kinds])
    test = stats.chisquare([np.sum(outcomes[0] == kind) for kind in kinds], expected)
    fit = analysis.result.items[0].fit
    assert fit.expected.correct == pytest.approx(expected[0] / 1200, abs=1e-6)
    assert (fit.chi2, fit.p_value) == pytest.approx(tuple(test), abs=2e-3)

    a, d, c = parameters.nodes[-1].T[..., None]
    p, is_correct = c + (1 - c) * expit(a * theta[:, -1] + d), outcomes == CORRECT
    is_modeled = outcomes > (BLANK if model == "omission" else 0)
    centered_log_likelihood = (
        np.where(is_correct, np.log(p), np.log1p(-p)) - p * np.log(p) - (1 - p) * np.log1p(-p)
    )
    variance = (is_modeled * p * (1 - p) * np.log(p / (1 - p)) ** 2).sum(axis=0)
    has_variance = variance > 0
    lz = (is_modeled * centered_log_likelihood).sum(axis=0)[has_variance] / np.sqrt(
        variance[has_variance]
    )
    np.testing.assert_allclose(scores["person_fit"][has_variance], lz, atol=2e-3)


def test_classical_statistics():
    outcomes = draw_outcomes("propensity", 900, 7)
    analysis, is_correct = analyze_outcomes(outcomes, model="propensity"), outcomes == CORRECT
    alpha = 7 / 6 * (1 - is_correct.var(axis=1).sum() / is_correct.sum(axis=0).var())
    assert get_section_summary(analysis).alpha == pytest.approx(alpha)
    net = 1 * is_correct - (outcomes == WRONG)
    for row, item in enumerate(analysis.result.items):
        statistics, answered = item.statistics, outcomes[row] != BLANK
        rest, net_rest = is_correct.sum(axis=0) - is_correct[row], net.sum(axis=0) - net[row]
        assert statistics.share_correct == pytest.approx(is_correct[row].mean())
        assert statistics.item_rest_correlation == pytest.approx(
            np.corrcoef(is_correct[row], rest)[0, 1]
        )
        wrong, correct, blank = statistics.choices
        assert (wrong.outcome, correct.outcome, blank.mark) == ("wrong", "correct", None)
        assert blank.share == pytest.approx(1 - answered.mean())
        assert correct.correlation == pytest.approx(
            np.corrcoef(is_correct[row, answered], net_rest[answered])[0, 1]
        )
        assert np.sum([choice.trace for choice in statistics.choices], axis=0)[
            :, 1
        ] == pytest.approx(1, abs=1e-5)
        assert item.wrong_among_not_correct == pytest.approx(
            wrong.share / (wrong.share + blank.share)
        )


def test_reliability_information_and_histograms_of_a_section():
    rng = np.random.default_rng(1)
    outcomes, theta = simulate(draw_parameters("propensity", 25, rng), 8000, rng)
    analysis = analyze_outcomes(outcomes, model="propensity")
    summary, scores = get_section_summary(analysis), analysis.sections["all"]
    for name, truth in zip(("propensity", "proficiency"), theta, strict=True):
        trait = getattr(summary.traits, name)
        assert trait.reliability == pytest.approx(
            np.corrcoef(scores[name], truth)[0, 1] ** 2, abs=0.015
        )
        assert trait.score_correlation == pytest.approx(
            np.corrcoef(scores[name], scores["score"])[0, 1]
        )

    (a1, b1), (a2, b2) = (
        [get_node_values(analysis, t, n) for n in "ab"] for t in ("propensity", "proficiency")
    )
    p1, p2 = expit(-a1 * b1), expit(-a2 * b2)
    ability = stats.norm.ppf(np.arange(0.5, 4000) / 4000, scale=np.sqrt(1 - summary.correlation**2))
    not_correct = expit(a2 * (b2 - ability[:, None])).mean(axis=0)
    assert dict(summary.traits.proficiency.information)[0] == pytest.approx(a2**2 @ (p2 * (1 - p2)))
    assert dict(summary.traits.propensity.information)[0] == pytest.approx(
        a1**2 @ (p1 * (1 - p1) * not_correct), rel=1e-4
    )

    blanks = summary.blanks
    assert blanks.none_blank_share == np.mean((outcomes != BLANK).all(axis=0))
    expected, *_ = np.histogram2d(
        scores["blank"],
        scores["wrong"],
        [blanks.against_wrong.x_edges, blanks.against_wrong.y_edges],
    )
    assert blanks.against_wrong.counts == expected.tolist()
    assert np.sum(summary.traits.joint_distribution.counts) == 8000


def test_misfit_follows_rmsd_and_not_the_papers_chi2():
    rng = np.random.default_rng(2)
    outcomes, theta = simulate(draw_parameters("propensity", 20, rng), 100_000, rng)
    stepped = np.where(theta[1] > 1, 0.95, 0.45)
    outcomes[0] = np.where(rng.random(100_000) < stepped, CORRECT, np.minimum(outcomes[0], WRONG))
    analysis = analyze_outcomes(outcomes, model="propensity")
    assert sum(item.fit.p_value < 0.01 for item in analysis.result.items[1:]) > 5
    assert ["misfit" in codes for codes in get_flag_codes(analysis)] == [True] + [False] * 19
