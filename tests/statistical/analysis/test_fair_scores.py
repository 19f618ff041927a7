"""A score depends only on the examinee's answers, and more correct answers never lower it."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from examlens.analysis.pipeline.live import LiveScorer
from examlens.core.errors import InputError
from examlens.exams.uploads.answer_sheets import AnswerSheet
from examlens.psychometrics.models.definitions import BLANK, CORRECT, WRONG
from examlens.schemas.calibration import CalibrationDocument
from tests.support import reference
from tests.support.exams import (
    CODES,
    MATH_CODES,
    analyze_outcomes,
    draw_outcomes,
    draw_parameters,
    get_data_path,
    get_fitted_parameters,
    get_node_values,
    get_section_summary,
    get_warning_codes,
    read_exam,
    run_analysis,
    simulate,
    to_wide_csv,
)

SCALE = {"slope": 100, "intercept": 500}


def append_variants(outcomes, rng):
    """Append the first 20 sheets with one more answer correct, then with blank and wrong
    redrawn."""
    improved, swapped = outcomes[:, :20].copy(), outcomes[:, :20].copy()
    improved[rng.integers(len(outcomes), size=20), np.arange(20)] = CORRECT
    improved[0] = CORRECT
    not_correct_mask = swapped != CORRECT
    swapped[not_correct_mask] = rng.choice([BLANK, WRONG], not_correct_mask.sum())
    return np.hstack([outcomes, improved, swapped])


def score_live(calibration, outcomes):
    sheets = [
        AnswerSheet(examinee_id=n, answers={f"q{i}": int(mark) for i, mark in enumerate(sheet)})
        for n, sheet in enumerate(outcomes.T)
    ]
    return LiveScorer(calibration).score(sheets, []).sections["all"]["proficiency"]


@pytest.mark.parametrize("model", ["propensity", "1pl", "2pl", "3pl", "auto"])
@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1), st.floats(-0.95, 0.95), st.sampled_from([30, 400]))
def test_proficiency_is_monotone_and_treats_blank_and_wrong_alike(model, seed, rho, examinees):
    rng = np.random.default_rng(seed)
    truth = draw_parameters("propensity", 12, rng, rho)
    truth.nodes[1, 0, 0] *= -1  # a miskey
    outcomes = append_variants(simulate(truth, examinees, rng)[0], rng)
    analysis = analyze_outcomes(outcomes, model=model)
    stored = analysis.sections["all"]["proficiency"]
    for scores in (stored, score_live(analysis.result.calibration, outcomes)):
        assert (scores[-40:-20] >= scores[:20]).all()
        assert (scores[-20:] == scores[:20]).all()


def test_on_a_real_exam_zero_correct_gives_the_lowest_proficiency():
    exam = read_exam(
        get_data_path("mathexam14w/responses.csv"), codes=MATH_CODES, points={"wrong": -0.25}
    )
    scores = run_analysis(exam).sections["all"]
    none_correct = scores["correct"] == 0
    assert scores["proficiency"][none_correct].max() < scores["proficiency"][~none_correct].min()


@pytest.mark.parametrize("model", ["propensity", "omission"])
def test_each_trait_is_the_posterior_mean_given_its_nodes(model):
    outcomes = draw_outcomes(model, 500, 8)
    analysis = analyze_outcomes(outcomes, model=model)
    fitted = get_fitted_parameters(analysis, range(8))
    assert fitted.correlation > 0.3
    scores, joint = (
        analysis.sections["all"],
        analyze_outcomes(outcomes, model=model, estimator="eap_joint"),
    )
    for actual, correlation in ((scores, 0), (joint.sections["all"], fitted.correlation)):
        means, sds = reference.compute_eap(model, fitted.nodes, correlation, outcomes)
        np.testing.assert_allclose([actual["propensity"], actual["proficiency"]], means, atol=2e-5)
        np.testing.assert_allclose(
            [actual["propensity_se"], actual["proficiency_se"]], sds, atol=2e-5
        )
    assert get_section_summary(analysis).log_likelihood == get_section_summary(joint).log_likelihood


def test_a_negative_slope_item_is_excluded_and_reported():
    outcomes = draw_outcomes("2pl", 1000, 10)
    outcomes[3] = CORRECT + WRONG - outcomes[3]
    analysis = analyze_outcomes(outcomes)
    (warning,) = get_section_summary(analysis).warnings
    assert (warning.code, warning.item_ids) == ("negative_slope", ["q3"])
    assert get_node_values(analysis, "proficiency", "a")[3] < 0
    others = [n for n in range(10) if n != 3]
    nodes = get_fitted_parameters(analysis, others).nodes
    expected = reference.compute_eap("2pl", nodes, 0, outcomes[others])[0][0]
    np.testing.assert_allclose(analysis.sections["all"]["proficiency"], expected, atol=2e-5)


@pytest.mark.parametrize(("scale", "column"), [(None, "score"), (SCALE, "scale_score")])
def test_ranks_follow_the_reported_score(scale, column):
    exam = read_exam(
        to_wide_csv(draw_outcomes("propensity", 400, 10)), codes=CODES, points={"wrong": -1}
    )
    analysis = run_analysis(exam, scale=scale)
    scores = analysis.sections["all"]
    assert (get_section_summary(analysis).ranked_on, get_warning_codes(analysis)) == (column, set())
    assert scores["rank"].tolist() == stats.rankdata(-scores[column], "min").tolist()


def test_raw_ranks_over_different_items_give_a_warning():
    outcomes = draw_outcomes("2pl", 600, 12)
    outcomes[:4, :300] = outcomes[8:, 300:] = 0
    raw, scaled = analyze_outcomes(outcomes), analyze_outcomes(outcomes, scale=SCALE)
    assert (get_warning_codes(raw), get_warning_codes(scaled)) == ({"different_items"}, set())
    assert [warning.code for warning in scaled.result.summary.warnings] == ["different_items"]


@pytest.mark.parametrize("model", ["1pl", "2pl", "propensity"])
def test_unlinked_forms_are_calibrated_separately_without_scale_or_rank(model):
    outcomes = draw_outcomes("propensity", 700, 16)
    outcomes[:8, :400] = outcomes[8:, 400:] = 0
    analysis = analyze_outcomes(outcomes, model=model, scale=SCALE, cut_scores=[500])
    summary, calibration = get_section_summary(analysis), analysis.result.calibration
    assert (summary.ranked_on, summary.scale, summary.cuts) == (None, None, [])
    assert get_warning_codes(analysis) == {"unlinked_forms"}
    frozen = analyze_outcomes(outcomes, calibration, calibration_id="it", scale=SCALE)
    for rows in (analysis.get_scores(0, 700).to_rows(), frozen.get_scores(0, 700).to_rows()):
        section_rows = [row["sections"]["all"] for row in rows]
        assert {
            (entry["rank"], entry["scale_score"], len(entry["cuts"])) for entry in section_rows
        } == {(None, None, 0)}
    single_form_scores = analyze_outcomes(outcomes[:8, 400:], model=model).sections["all"][
        "proficiency"
    ]
    np.testing.assert_allclose(
        analysis.sections["all"]["proficiency"][400:], single_form_scores, atol=1e-3
    )


def test_one_common_item_or_examinee_links_two_forms():
    outcomes = draw_outcomes("2pl", 700, 16)
    by_item, by_examinee = outcomes.copy(), outcomes.copy()
    by_item[:8, :400] = by_item[9:, 400:] = 0
    by_examinee[:8, :400] = by_examinee[8:, 430:] = 0
    for linked in (by_item, by_examinee):
        assert get_section_summary(analyze_outcomes(linked, scale=SCALE)).ranked_on == "scale_score"


@pytest.mark.parametrize(
    ("cut", "scale", "passes"),
    [(10, None, "nobody"), (-5, None, "everyone"), (10, SCALE, "everyone")],
)
def test_a_cut_outside_the_scale_is_rejected(cut, scale, passes):
    with pytest.raises(InputError, match=f"would pass {passes}"):
        analyze_outcomes(draw_outcomes("2pl", 300, 12), cut_scores=[cut], scale=scale)


def test_an_unreachable_cut_gives_a_warning():
    outcomes = draw_outcomes("2pl", 300, 5)
    assert get_warning_codes(analyze_outcomes(outcomes, cut_scores=[3])) == {"cut_out_of_reach"}
    assert get_warning_codes(analyze_outcomes(outcomes, cut_scores=[1])) == set()


def test_a_calibration_file_from_the_first_release_keeps_its_estimator():
    current = analyze_outcomes(draw_outcomes("2pl", 300, 5)).result.calibration.model_dump()
    fields = ("model", "items", "correlation", "population", "grid", "propensity_grid", "scale")
    first_format = {name: current["sections"]["all"][name] for name in (*fields, "examinee_count")}
    imported = {name: first_format[name] for name in ("model", "items")}
    for section, estimator in (
        (first_format, "eap_joint"),
        (imported, "eap"),
        (current["sections"]["all"], "eap"),
    ):
        assert CalibrationDocument(sections={"all": section}).sections["all"].estimator == estimator
