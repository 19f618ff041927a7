"""Complete analyses with raters: agreement with TAM, fairness, flags and coverage."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import examlens
from tests.support.exams import get_shared_path
from tests.support.simulation.raters import simulate_ratings

ADJUSTED = {"raters": {"points": "adjusted"}}
SEVERITIES = np.random.default_rng(0).normal(scale=1.3, size=20)


def get_column(result, name):
    return result.examinees[name].to_numpy()


def test_the_reported_calibration_of_the_conquest_essays_is_tams():
    directory = get_shared_path("data/raters_conquest")
    result = examlens.analyze(ratings=directory / "ratings.csv", job={"model": "1pl"})
    raters, steps, scores = (
        pl.read_csv(directory / f"expected_{name}.csv") for name in ("raters", "steps", "scores")
    )
    nodes = [item.proficiency for item in result.calibration.sections["all"].items]
    assert result.summary.sections["all"].log_likelihood == pytest.approx(-20505.159, abs=0.01)
    assert "too_few_items" not in {
        warning.code for warning in result.summary.sections["all"].warnings
    }
    assert result.raters["rater_id"].equals(raters["rater_id"])
    assert result.raters["severity"].to_numpy() == pytest.approx(raters["severity"], abs=0.002)
    assert result.raters["severity_se"].to_numpy() == pytest.approx(raters["se"], rel=0.06)
    logits = [node.a * step for node in nodes for step in node.b_steps]
    assert logits == pytest.approx(steps["b"].to_list(), abs=0.005)
    proficiencies = nodes[0].a * get_column(result, "all_proficiency")
    assert proficiencies == pytest.approx(scores["eap"].to_numpy(), abs=0.02)


@pytest.mark.parametrize("rater_noise", [None, 0.5])
def test_lenient_and_harsh_pairs_give_equal_results(rater_noise):
    exam = simulate_ratings(8000, severities=SEVERITIES, script_sd=0.4, rater_noise=rater_noise)
    mean, adjusted = exam.analyze(), exam.analyze(ADJUSTED)
    pair_severities = exam.severities[exam.ratings.raters].reshape(8000, -1).mean(axis=1)
    lenient, *_, harsh = np.array_split(np.argsort(pair_severities, kind="stable"), 5)

    def compute_gap(values):
        """In SDs, less the part that the groups' true proficiencies explain."""
        residuals = values - np.polyval(
            np.polyfit(exam.proficiencies, values, 1), exam.proficiencies
        )
        return (residuals[lenient].mean() - residuals[harsh].mean()) / values.std()

    assert compute_gap(get_column(mean, "score")) > 0.7
    assert abs(compute_gap(get_column(mean, "all_proficiency"))) < 0.05
    assert abs(compute_gap(get_column(adjusted, "score"))) < 0.05
    assert adjusted.examinees["score"].is_between(0, 10).all()
    assert adjusted.examinees["score"].equals(adjusted.examinees["all_score"])


def test_equal_raters_are_neither_flagged_nor_adjusted():
    flags, errors = [], []
    for seed in range(6):
        exam = simulate_ratings(400, severities=np.zeros(20), rater_noise=0.6, seed=seed)
        results = exam.analyze(), exam.analyze(ADJUSTED)
        flags += results[0].raters["flags"].to_list()
        expected = 2 * (2.5 + exam.proficiencies)
        errors.append(
            [np.mean((get_column(result, "score") - expected) ** 2) for result in results]
        )
    mean_error, adjusted_error = np.sqrt(np.mean(errors, axis=0))
    assert np.mean(np.array(flags) != "") <= 0.025
    assert adjusted_error <= 1.005 * mean_error


@pytest.mark.parametrize("ratings_per_script", [1, 2, 10])
@pytest.mark.parametrize(("essay_count", "choice_count"), [(3, 0), (2, 0), (1, 15)])
def test_intervals_cover_however_many_raters_judge_a_script(
    ratings_per_script, essay_count, choice_count
):
    exam = simulate_ratings(
        1500,
        severities=SEVERITIES / 2,
        essay_count=essay_count,
        choice_count=choice_count,
        ratings_per_script=ratings_per_script,
        script_sd=0.6,
        rater_noise=0.5,
    )
    result = exam.analyze()
    truth = (exam.proficiencies - exam.proficiencies.mean()) / exam.proficiencies.std()
    z = (get_column(result, "all_proficiency") - truth) / get_column(result, "all_proficiency_se")
    assert 0.92 <= np.mean(np.abs(z) < 1.96) <= 0.98


def test_single_marking_is_adjusted_only_if_the_assignment_is_declared_random():
    exam = simulate_ratings(3000, severities=SEVERITIES, essay_count=3, ratings_per_script=1)
    default, declared = exam.analyze(), exam.analyze({"raters": {"random_assignment": True}})
    assert len(default.rater_summary.sections["all"].subsets) == 20
    assert (default.raters["applied_severity"] == 0).all()
    assert not declared.rater_summary.sections["all"].subsets
    errors = declared.raters["severity"].to_numpy() - (SEVERITIES - SEVERITIES.mean())
    assert np.abs(errors / declared.raters["severity_se"].to_numpy()).max() < 3.5
    for result in (default, declared):
        errors = np.abs(get_column(result, "all_proficiency") - exam.proficiencies)
        assert 0.93 <= np.mean(errors < 1.96 * get_column(result, "all_proficiency_se")) <= 0.97


def test_planted_raters_get_their_flags():
    exam = simulate_ratings(2000, severities=[1.0, -1.0] + [0] * 10)
    rng, values, raters = np.random.default_rng(1), exam.ratings.values.copy(), exam.ratings.raters
    values[raters == 2] = rng.permutation(values[raters == 2])
    values[raters == 3] = values[raters == 3].clip(2, 3)
    result = replace(exam, ratings=replace(exam.ratings, values=values)).analyze()
    assert result.raters["flags"].to_list() == ["harsh", "lenient", "erratic"] + [""] * 9
    assert result.raters["central_tendency"].arg_max() == 3
    assert result.raters["central_tendency"][3] > 0.4


def test_unlinked_panels_are_named_and_keep_their_cohorts_difference():
    is_high_ability = np.arange(1000) < 500
    exam = simulate_ratings(
        severities=[0.5, -0.5, 0.5, -0.5],
        raters=np.where(is_high_ability[:, None], [0, 1], [2, 3]),
        proficiencies=np.random.default_rng(1).normal(size=1000) + is_high_ability - 0.5,
    )
    mean, adjusted = exam.analyze(), exam.analyze(ADJUSTED)
    (warning,) = (
        warning for warning in mean.summary.sections["all"].warnings if "raters" in warning.code
    )
    assert warning.code == "disconnected_raters"
    assert "R00, R01; R02, R03" in warning.message
    assert mean.raters["severity"].to_numpy() == pytest.approx([0.5, -0.5, 0.5, -0.5], abs=0.12)
    shifts = get_column(adjusted, "score") - get_column(mean, "score")
    assert [shifts[is_high_ability].mean(), shifts[~is_high_ability].mean()] == pytest.approx(
        [0, 0], abs=0.05
    )


def test_decision_accuracy_matches_the_true_classification():
    exam = simulate_ratings(4000, severities=SEVERITIES, script_sd=0.5)
    result = exam.analyze({"cut_scores": [0.5]})
    second = simulate_ratings(
        4000, severities=SEVERITIES, script_sd=0.5, proficiencies=exam.proficiencies, seed=5
    ).analyze()
    (decision,) = result.summary.sections["all"].decisions
    passes, second_passes = (
        get_column(analysis, "all_proficiency") >= 0.5 for analysis in (result, second)
    )
    assert decision.accuracy == pytest.approx(
        np.mean(passes == (exam.proficiencies >= 0.5)), abs=0.015
    )
    assert decision.consistency == pytest.approx(np.mean(passes == second_passes), abs=0.02)


@pytest.mark.parametrize(("essay_count", "choice_count"), [(2, 20), (5, 0)])
def test_equating_uses_rated_anchors_only_if_it_must(essay_count, choice_count):
    design = {"essay_count": essay_count, "choice_count": choice_count, "script_sd": 0.4}
    severities = SEVERITIES - SEVERITIES.mean()
    base = simulate_ratings(2000, severities=severities, **design)
    # With other anchors, a panel that is harsher by a logit must not move the link.
    exam = simulate_ratings(
        2000,
        severities=severities[::-1] + bool(choice_count),
        proficiencies=base.proficiencies + 0.5,
        seed=1,
        **design,
    )
    result = exam.analyze({"anchors": {}}, calibration=base.analyze().calibration)
    section = result.summary.sections["all"]
    assert section.equating.mean == pytest.approx(0.5, abs=0.07)
    assert not section.equating.drifted_items
    assert ("rated_anchors" in {warning.code for warning in section.warnings}) == (not choice_count)


def test_one_extreme_rater_does_not_get_the_others_flagged():
    result = simulate_ratings(1000, severities=[3.0, 0, 0, 0, 0]).analyze()
    assert result.raters["flags"].to_list() == ["harsh", "", "", "", ""]
