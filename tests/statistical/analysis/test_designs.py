"""Pretest items, weights, groups and item pools."""

import numpy as np
import polars as pl
import pytest

from examlens.analysis.pipeline.live import LiveScorer
from examlens.core.errors import InputError
from examlens.exams.uploads.answer_sheets import AnswerSheet
from examlens.psychometrics.covariance import method_selection
from examlens.psychometrics.covariance.standard_errors import compute_standard_errors
from examlens.psychometrics.estimation.calibration import calibrate
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import MODELS
from tests.support.exams import (
    CODES,
    draw_outcomes,
    draw_parameters,
    get_keyed_files,
    get_node_values,
    get_section_summary,
    read_exam,
    run_analysis,
    simulate,
    to_wide_csv,
)

GROUPS, WEIGHTS = {"attribute": "country", "reference": "a"}, {"attribute": "weight"}


def test_a_real_exams_pretest_items_are_analyzed_and_change_no_score():
    responses, items = (
        pl.read_csv(file, infer_schema=False) for file in get_keyed_files("credential")
    )
    pretest = items.filter(pl.col("pretest") == "true")["item_id"].to_list()
    with_pretest = run_analysis(
        read_exam(responses.write_csv(), items.write_csv(), codes={"not_presented": ["NA"]})
    )
    without_pretest = run_analysis(
        read_exam(
            responses.drop(pretest).write_csv(),
            items.filter(pl.col("pretest") == "false").write_csv(),
        )
    )
    for name, column in without_pretest.sections["all"].items():
        np.testing.assert_allclose(
            with_pretest.sections["all"][name], column, atol=2e-5, err_msg=name
        )
    reports = [item for item in with_pretest.result.items if item.pretest]
    assert [item.item_id for item in reports] == pretest != []
    assert all(
        report.parameters.proficiency.a_se and report.fit and report.verdict != "unchecked"
        for report in reports
    )
    assert with_pretest.result.summary.warnings == []


@pytest.mark.parametrize("model", ["2pl", "propensity"])
def test_pretest_items_are_on_the_scale_of_estimated_and_frozen_calibrations(model):
    rng = np.random.default_rng(0)
    truth = draw_parameters(model, 24, rng)
    reference = run_analysis(
        read_exam(to_wide_csv(simulate(truth, 20_000, rng)[0][:20]), codes=CODES), model=model
    )
    items = "item_id,points_correct\n" + "".join(f"q{n},{int(n < 20)}\n" for n in range(24))
    exam = read_exam(to_wide_csv(simulate(truth, 20_000, rng)[0]), items, codes=CODES)
    for analysis in (
        run_analysis(exam, model=model),
        run_analysis(exam, reference.result.calibration, calibration_id="it"),
    ):
        a, d, _ = truth.nodes[-1, 20:].T
        np.testing.assert_allclose(
            get_node_values(analysis, "proficiency", "b")[20:], -d / a, atol=0.1
        )
        assert (
            analysis.total["correct"] + analysis.total["wrong"] + analysis.total["blank"] == 20
        ).all()


def test_pretest_items_serve_as_anchors_only_where_they_are_needed():
    rng = np.random.default_rng(1)
    truth = draw_parameters("2pl", 20, rng)
    reference = run_analysis(
        read_exam(to_wide_csv(simulate(truth, 5000, rng)[0][:8]), codes=CODES)
    ).result.calibration
    responses_csv = to_wide_csv(simulate(truth, 5000, rng, 0.5)[0])
    for pretest, anchors in ((8, 8), (3, 5)):
        items = "item_id,pretest\n" + "".join(f"q{n},{n < pretest}\n" for n in range(20))
        link = get_section_summary(
            run_analysis(
                read_exam(responses_csv, items, codes=CODES),
                reference,
                anchors={"calibration_id": "it"},
            )
        ).equating
        assert (len(link.anchors), link.mean) == (anchors, pytest.approx(0.5, abs=0.08))


def test_a_section_of_pretest_items_alone_gives_parameters_and_no_scores():
    items = "item_id,section,pretest\n" + "".join(
        f"q{n},{'ab'[n // 6]},{n > 5}\n" for n in range(12)
    )
    analysis = run_analysis(
        read_exam(to_wide_csv(draw_outcomes("2pl", 400, 12)), items, codes=CODES)
    )
    assert analysis.result.items[-1].parameters.proficiency.a > 0
    assert analysis.get_scores(0, 1).to_rows()[0]["sections"]["b"]["proficiency"] is None
    sheet = AnswerSheet(examinee_id="a", answers={"q0": "3", "q11": "3"})
    assert LiveScorer(analysis.result.calibration).score([sheet], []).to_rows()[0]["correct"] == 1


def read_exam_with_attributes(outcomes, **attributes):
    return read_exam(
        to_wide_csv(outcomes, **attributes), codes=CODES, attribute_columns=list(attributes)
    )


def test_integer_weights_equal_replication_at_any_scale():
    outcomes, copies = draw_outcomes("propensity", 900, 8), np.arange(900) % 4
    weighted = run_analysis(
        read_exam_with_attributes(outcomes, weight=copies * 2.5),
        model="propensity",
        weights=WEIGHTS,
    )
    copied = run_analysis(
        read_exam(to_wide_csv(outcomes.repeat(copies, axis=1)), codes=CODES), model="propensity"
    )
    for trait in ("propensity", "proficiency"):
        np.testing.assert_allclose(
            get_node_values(weighted, trait, "a"), get_node_values(copied, trait, "a"), atol=0.005
        )
    assert get_section_summary(weighted).log_likelihood == pytest.approx(
        get_section_summary(copied).log_likelihood / 1.5, abs=0.01
    )


def test_with_weights_and_groups_intervals_still_cover():
    rng, z = np.random.default_rng(2), {"a": [], "mean": []}
    for _ in range(250):
        truth, groups = draw_parameters("2pl", 12, rng), np.arange(2400) // 800
        outcomes = np.hstack([simulate(truth, 800, rng, shift)[0] for shift in (0, 0.5, -0.5)])
        response_data = ResponseData.from_responses(outcomes, rng.lognormal(0, 0.7, 2400), groups)
        fitted = calibrate(response_data, MODELS["2pl"])
        errors, means = (
            compute_standard_errors(fitted, response_data),
            [population.mean[0] for population in fitted.parameters.populations],
        )
        z["a"] += list((fitted.parameters.slopes[0] - truth.nodes[0, :, 0]) / errors.slope[0])
        z["mean"] += list((np.array(means[1:]) - [0.5, -0.5]) / errors.mean[1:, 0])
    coverage = {name: np.mean(np.abs(z_scores) < 1.96) for name, z_scores in z.items()}
    assert all(0.93 <= rate <= 0.97 for rate in coverage.values()), coverage


@pytest.mark.parametrize("model", ["2pl", "propensity"])
@pytest.mark.parametrize("estimator", ["eap", "eap_joint"])
def test_a_sheets_score_depends_on_its_group_only_under_eap_joint(model, estimator):
    rng = np.random.default_rng(3)
    truth = draw_parameters(model, 12, rng)
    outcomes = np.hstack([simulate(truth, 3000, rng, shift)[0] for shift in (0, -1)])
    outcomes[:, -1] = outcomes[:, 0]
    exam = read_exam_with_attributes(outcomes, country=np.repeat(["a", "b"], 3000))
    analysis = run_analysis(exam, model=model, groups=GROUPS, estimator=estimator)
    focal_group, scores = (
        get_section_summary(analysis).groups["b"],
        analysis.sections["all"]["proficiency"],
    )
    assert (focal_group.examinee_count, focal_group.mean) == (3000, pytest.approx(-1, abs=0.1))
    assert (scores[-1] == scores[0]) == (estimator == "eap")
    frozen = run_analysis(exam, analysis.result.calibration, calibration_id="it").sections["all"]
    sheet = AnswerSheet(
        examinee_id="late",
        answers={f"q{n}": int(outcome) for n, outcome in enumerate(outcomes[:, 0])},
        attributes={"country": "b"},
    )
    live = LiveScorer(analysis.result.calibration).score([sheet], []).sections["all"]
    assert frozen["proficiency"][-1] == live["proficiency"][0] == scores[-1]


@pytest.mark.parametrize(
    ("cells", "settings", "cause"),
    [
        (["1", "-2", "1"], {"weights": WEIGHTS}, "weight must be a number .*, got '-2'"),
        (["1", "heavy", "nan"], {"weights": WEIGHTS}, "weight must be a number .*, got 'heavy'"),
        (["1", "", "1"], {"weights": WEIGHTS}, "1 examinees have no value"),
        (["0", "0", "0"], {"weights": WEIGHTS}, "all the weights are 0"),
        (["a"] * 5 + ["", "b"], {"groups": GROUPS}, "1 examinees have no value"),
        (["b", "c", "b"], {"groups": GROUPS}, "the others are b, c"),
        (["a", "b", "b"], {"groups": GROUPS | {"attribute": "town"}}, "no such attribute"),
        (["a", "b", "b"], {"sections": {"Maths": {"model": "1pl"}}}, "no section 'Maths'"),
    ],
)
def test_invalid_attributes_and_sections_are_rejected(cells, settings, cause):
    with pytest.raises(InputError, match=cause):
        run_analysis(
            read_exam_with_attributes(
                draw_outcomes("2pl", len(cells), 4), weight=cells, country=cells
            ),
            **settings,
        )


@pytest.mark.parametrize("model", ["1pl", "2pl", "3pl", "propensity"])
def test_block_diagonal_errors_approximate_full_errors_in_a_pool(model, monkeypatch):
    outcomes, rng = draw_outcomes(model, 12_000, 200), np.random.default_rng(4)
    response_data = ResponseData.from_responses(outcomes * (rng.random(outcomes.shape) < 0.12))
    assert (
        sum(block.responses.size for block in response_data.blocks)
        == response_data.presented_counts.sum()
    )
    fitted = calibrate(response_data, MODELS[model])
    full_errors = compute_standard_errors(fitted, response_data)
    monkeypatch.setattr(method_selection, "MANY_PARAMETERS", 100)
    block_errors = compute_standard_errors(fitted, response_data)
    assert fitted.converged
    assert np.median(block_errors.difficulty / full_errors.difficulty) == pytest.approx(1, abs=0.05)
    assert np.median(block_errors.slope / full_errors.slope) == pytest.approx(1, abs=0.05)
