"""Partial-credit items and the other estimators, against mirt and reference implementations."""

from itertools import product

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from examlens.analysis.pipeline.live import LiveScorer
from examlens.core.errors import InputError
from examlens.exams.categories import Categories
from examlens.exams.uploads.answer_sheets import AnswerSheet
from examlens.psychometrics.covariance.standard_errors import compute_standard_errors
from examlens.psychometrics.estimation.calibration import calibrate
from examlens.psychometrics.families import RATED_FAMILIES
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import MODELS, WRONG, Model
from examlens.psychometrics.models.item_metadata import ItemMetadata
from examlens.schemas.calibration import CalibrationDocument
from tests.support import reference
from tests.support.exams import (
    CODES,
    draw_outcomes,
    get_data_path,
    get_fitted_parameters,
    get_keyed_files,
    get_section_summary,
    read_exam,
    run_analysis,
    to_wide_csv,
)
from tests.support.simulation.rated import RatedParameters, build_rated_exam

RATED = ["gpcm", "grm"]
STEPS = [1, 1, 2, 3, 3, 5, 1, 2]


def assert_matches_mirt(analysis, exam, model, log_likelihood):
    assert get_section_summary(analysis).converged
    assert get_section_summary(analysis).log_likelihood == pytest.approx(log_likelihood, abs=0.05)
    nodes = {item.item_id: item.parameters.proficiency for item in analysis.result.items}
    for item_id, a, *steps in pl.read_csv(
        get_data_path(f"{exam}/expected_{model}_items.csv")
    ).iter_rows():
        node, expected = nodes[item_id], [a, *(step for step in steps if step is not None)]
        assert [node.a, *(node.b_steps or [node.b])] == pytest.approx(expected, abs=0.02)


def assert_scores(analysis, expected, names):
    assert analysis.exam.responses.ids.to_list() == expected["id"].cast(str).to_list()
    for column, expected_column in zip(("proficiency", "proficiency_se"), names, strict=True):
        has_value = expected[expected_column].is_not_null().to_numpy()
        np.testing.assert_allclose(
            analysis.sections["all"][column][has_value],
            expected[expected_column].drop_nulls(),
            atol=0.01,
        )


@pytest.mark.parametrize(("model", "log_likelihood"), [("gpcm", -10421.917), ("grm", -10425.596)])
def test_timss_mathematics_matches_mirt(model, log_likelihood):
    analysis = run_analysis(read_exam(*get_keyed_files("timss_mixed")), rated_model=model)
    assert_matches_mirt(analysis, "timss_mixed", model, log_likelihood)
    expected = pl.read_csv(get_data_path(f"timss_mixed/expected_{model}_examinees.csv"))
    assert_scores(analysis, expected, ("eap", "eap_sd"))


def test_wle_and_the_raw_score_table_match_mirt():
    exam = read_exam(*get_keyed_files("timss_mixed"))
    expected = pl.read_csv(get_data_path("timss_mixed/expected_gpcm_examinees.csv"))
    assert_scores(run_analysis(exam, estimator="wle"), expected, ("wle", "wle_se"))
    by_sum = run_analysis(exam, estimator="eap_sum")
    table = pl.read_csv(get_data_path("timss_mixed/expected_gpcm_score_table.csv"))
    assert_scores(
        by_sum,
        table[by_sum.total["score"].astype(int)].with_columns(expected["id"]),
        ("eap", "eap_sd"),
    )


def test_timss_science_in_its_booklets_is_scored_as_mirt_scores_it():
    """Two of its items are sums of others, so the likelihood has no maximum in their slopes.

    mirt stops at slopes above 25, which its grid cannot resolve. So the programs are compared on
    mirt's parameters, and the fit by examlens must flag those items.
    """
    exam = read_exam(*get_keyed_files("timss_science"), layout="long")
    items = [
        {"item_id": name, "proficiency": {"a": a, **({"b_steps": [b1, b2]} if b2 else {"b": b1})}}
        for name, a, b1, b2 in pl.read_csv(
            get_data_path("timss_science/expected_gpcm_items.csv")
        ).rows()
    ]
    mirt = {"model": "2pl", "items": items}
    frozen = run_analysis(
        exam,
        CalibrationDocument(sections={"all": mirt}),
        calibration_id="mirt",
        estimator="eap_joint",
    )
    expected = pl.read_csv(get_data_path("timss_science/expected_gpcm_examinees.csv"))
    assert_scores(frozen, expected, ("eap", "eap_sd"))
    estimated = run_analysis(exam)
    assert get_section_summary(estimated).converged
    unstable = [
        item.item_id
        for item in estimated.result.items
        if "unstable_estimate" in {flag.code for flag in item.flags}
    ]
    assert unstable == ["S032697D", "S032310D"]


def test_pisa_with_weights_and_groups_matches_mirt():
    exam = read_exam(
        get_data_path("pisa_groups/responses.csv"),
        attribute_columns=["country", "weight"],
        codes={"not_presented": [""]},
    )
    analysis = run_analysis(
        exam, weights={"attribute": "weight"}, groups={"attribute": "country", "reference": "DEU"}
    )
    assert_matches_mirt(analysis, "pisa_groups", "2pl", -60457.592)
    for country, *expected in pl.read_csv(
        get_data_path("pisa_groups/expected_groups.csv")
    ).iter_rows():
        group = get_section_summary(analysis).groups[country]
        assert [group.mean, group.sd] == pytest.approx(expected, abs=0.005)


def simulate_administration(model, examinees, seed, steps=STEPS, missing=0.0, **kind):
    rng = np.random.default_rng(seed)
    truth, theta = (
        RatedParameters.draw_parameters(model, steps, rng, **kind),
        rng.normal(size=examinees),
    )
    categories = truth.draw(theta, rng)
    categories[1:][rng.random(categories[1:].shape) < missing] = -1
    return truth, theta, categories


def compute_max_derivative(fitted, log_likelihood):
    """Compute the reference objective's largest derivative along two random directions."""
    return max(
        abs(log_likelihood(fitted.perturb(n, 1e-5)) - log_likelihood(fitted.perturb(n, -1e-5)))
        / 2e-5
        for n in range(2)
    )


@pytest.mark.parametrize("rated_model", RATED)
@pytest.mark.parametrize(("steps", "missing"), [(STEPS, 0), (STEPS, 0.4), (STEPS * 6, 0.88)])
def test_the_estimates_maximize_the_reference_likelihood(rated_model, steps, missing):
    _, _, categories = simulate_administration(rated_model, 4000, 0, steps, missing)
    analysis = run_analysis(
        build_rated_exam(categories, steps), rated_model=rated_model, estimator="eap_joint"
    )
    fitted, scores = RatedParameters.from_analysis(analysis), analysis.sections["all"]
    categories = to_categories(analysis, categories, steps)
    log_likelihoods, means, sds = fitted.compute_marginals(categories)
    assert get_section_summary(analysis).log_likelihood == pytest.approx(
        log_likelihoods.sum(), abs=1e-3
    )
    np.testing.assert_allclose(
        [scores["proficiency"], scores["proficiency_se"]], [means, sds], atol=2e-5
    )
    assert (
        compute_max_derivative(
            fitted, lambda parameters: parameters.compute_marginals(categories)[0].mean()
        )
        < 1e-3
    )


def to_categories(analysis, marks, steps):
    """Map `marks` to the calibration's categories, in which rare marks are merged."""
    nodes = (item.proficiency for item in analysis.result.calibration.sections["all"].items)
    starts = [
        np.array(node.step_credits) * max_score if node else []
        for node, max_score in zip(nodes, steps, strict=True)
    ]
    merged = [
        np.searchsorted(thresholds, row + 1e-6)
        for thresholds, row in zip(starts, marks, strict=True)
    ]
    return np.where(marks < 0, -1, merged)


@pytest.mark.parametrize("rated_model", RATED)
def test_fifty_degenerate_rated_exams_converge(rated_model):
    rng, converged = np.random.default_rng(1), 0
    for seed in range(50):
        steps = rng.integers(1, 8, rng.integers(3, 12)).tolist()
        examinees = int(np.exp(rng.uniform(np.log(20), np.log(1500))))
        _, _, marks = simulate_administration(
            rated_model, examinees, seed, steps, rng.choice([0, 0.3])
        )
        emptied, constant, reversed_item, copied = rng.random(4) < 0.4
        if emptied:
            marks[0][marks[0] == rng.integers(steps[0] + 1)] = rng.choice([0, steps[0]])
        if constant:
            marks[1] = 1
        if reversed_item:
            marks[2] = np.where(marks[2] < 0, -1, steps[2] - marks[2])
        if copied:
            marks[-1], steps[-1] = marks[0], steps[0]
        analysis = run_analysis(
            build_rated_exam(marks, steps), rated_model=rated_model
        )  # the documents reject NaN
        fitted, categories = (
            RatedParameters.from_analysis(analysis),
            to_categories(analysis, marks, steps),
        )
        if any(item and item[0] > 0 for item in fitted.items):
            assert np.isfinite(analysis.sections["all"]["proficiency"]).all()
        converged += get_section_summary(analysis).converged
        if get_section_summary(analysis).converged and all(
            abs(item[0]) < 9.99 for item in fitted.items if item
        ):

            def compute_objective(parameters, categories=categories):
                slopes, response_counts = (
                    np.array([item[0] if item else 0 for item in parameters.items]),
                    (categories >= 0).sum(axis=1),
                )
                total = parameters.compute_marginals(categories, points=401)[
                    0
                ].sum() + reference.compute_slope_log_prior(slopes, response_counts)
                return total / categories.shape[1]

            assert compute_max_derivative(fitted, compute_objective) < 5e-3
    assert converged >= 49


@pytest.mark.parametrize(
    ("model", "rated_model"), [("2pl", "gpcm"), ("2pl", "grm"), ("1pl", "gpcm")]
)
def test_intervals_cover_slopes_steps_and_their_mean(model, rated_model):
    z, steps = {"a": [], "steps": [], "b": []}, [3, 2, 3, 1] * 3
    kinds, spec = (
        ItemMetadata(np.array(steps), np.zeros(12, int)),
        Model(**vars(MODELS[model]) | {"rated_model": rated_model}),
    )
    for seed in range(400 if model == "1pl" else 120):  # one slope to an exam
        truth, _, categories = simulate_administration(
            rated_model, 1500, seed, steps, common_slope=model == "1pl"
        )
        response_data = ResponseData.from_responses((categories + WRONG).astype(np.uint8))
        fitted = calibrate(response_data, spec, kinds)
        errors = compute_standard_errors(fitted, response_data)
        for (_, item), (_, (a, *intercepts)) in fitted.parameters.to_nodes().items():
            step_errors = -np.array(intercepts) / a - truth.items[item][1]
            z["a"].append((a - truth.items[item][0]) / errors.slope[0, item])
            z["steps"] += list(step_errors / errors.steps[0, item, : len(step_errors)])
            z["b"].append(step_errors.mean() / errors.difficulty[0, item])
    coverage = {name: np.mean(np.abs(z_scores) < 1.96) for name, z_scores in z.items()}
    assert all(0.93 <= rate <= 0.97 for rate in coverage.values()), coverage


def build_mixed_exam(rng, examinees, append_improved=False, **options):
    """Build an exam of six choice items, a numeric one and three rated ones.

    With `append_improved`, the first 20 sheets are repeated, each with one answer improved.
    """
    theta = rng.normal(size=examinees)
    categories = RatedParameters.draw_parameters("gpcm", [1] * 7 + [2, 4, 10], rng).draw(theta, rng)
    if append_improved:
        copies = categories[:, :20].copy()
        item = rng.integers(10, size=20)
        copies[item, np.arange(20)] += 1
        categories = np.hstack([categories, np.minimum(copies, [[1]] * 7 + [[2], [4], [10]])])
    cells = categories.astype(str).astype(object)
    blank_mask = np.broadcast_to(rng.random((6, examinees)) < 0.3, (6, examinees))
    blank_mask = np.hstack([blank_mask, blank_mask[:, :20]]) if append_improved else blank_mask
    cells[:6] = np.where(categories[:6], "A", np.where(blank_mask, ".", "B"))
    cells[6] = np.where(categories[6], "7,0", "12")
    items = "item_id,key,type,max_score\n" + "".join(f"q{n},A,,\n" for n in range(6))
    items += "q6,7,numeric,\nq7,,,2\nq8,,,4\nq9,,,10\n"
    return read_exam(to_wide_csv(cells.astype(str)), items, choices=list("ABCD"), **options), cells


def to_answer_sheets(cells):
    return [
        AnswerSheet(examinee_id=n, answers={f"q{i}": mark for i, mark in enumerate(marks)})
        for n, marks in enumerate(cells.T)
    ]


@pytest.mark.parametrize("rated_model", RATED)
@pytest.mark.parametrize("estimator", ["eap", "wle", "eap_sum"])
@settings(max_examples=6)
@given(
    st.integers(0, 2**32 - 1),
    st.sampled_from(["propensity", "1pl", "2pl", "3pl"]),
    st.sampled_from([40, 400]),
)
def test_proficiency_is_monotone_and_live_scoring_agrees(
    rated_model, estimator, seed, model, examinees
):
    points = {"wrong": -0.25 * (model == "propensity")}
    exam, cells = build_mixed_exam(
        np.random.default_rng(seed), examinees, append_improved=True, points=points
    )
    analysis = run_analysis(
        exam, model=model, rated_model=rated_model, estimator=estimator, steps=["scoring"]
    )
    stored = analysis.sections["all"]
    assert (stored["proficiency"][-20:] >= stored["proficiency"][:20]).all()
    live = (
        LiveScorer(analysis.result.calibration).score(to_answer_sheets(cells), []).sections["all"]
    )
    for name, column in live.items():
        np.testing.assert_array_equal(column, stored[name], name)
    if estimator == "eap_sum":
        assert len(set(zip(stored["score"], stored["proficiency"], strict=True))) == len(
            set(stored["score"])
        )


def test_only_choice_items_get_a_lower_asymptote_and_a_propensity_node():
    exam, _ = build_mixed_exam(np.random.default_rng(0), 800)
    has_lower_asymptote = [
        item.parameters.proficiency.c > 0 for item in run_analysis(exam, model="3pl").result.items
    ]
    assert has_lower_asymptote == [True] * 6 + [False] * 4
    items = run_analysis(exam, model="propensity").result.items
    assert [bool(item.parameters.propensity) for item in items] == [True] * 6 + [False] * 4
    assert items[-1].parameters.notes == []


@pytest.mark.parametrize("rated_model", RATED)
def test_wle_maximizes_the_likelihood_times_the_root_of_the_information(rated_model):
    """That equals Warm's equation for linear log odds. For GRM, the equation is solved directly."""
    _, _, categories = simulate_administration(rated_model, 600, 2, missing=0.2)
    analysis = run_analysis(
        build_rated_exam(categories, STEPS), rated_model=rated_model, estimator="wle"
    )
    fitted, categories = (
        RatedParameters.from_analysis(analysis),
        to_categories(analysis, categories, STEPS),
    )
    for sheet, estimate in list(
        zip(categories.T, analysis.sections["all"]["proficiency"], strict=True)
    )[:25]:

        def compute_squared_residual(theta, sheet=sheet):
            score = information = bias = 0
            for curves, category in zip(
                fitted.compute_curves(theta + np.array([-1e-3, 0, 1e-3])), sheet, strict=True
            ):
                below, center, above = curves.T
                first, second = (above - below) / 2e-3, (above - 2 * center + below) / 1e-6
                if category >= 0:
                    score, information = (
                        score + first[category] / center[category],
                        information + (first**2 / center).sum(),
                    )
                    bias += (first * second / center).sum()
            return (score + bias / (2 * information)) ** 2

        root = minimize_scalar(compute_squared_residual, bounds=(estimate - 0.5, estimate + 0.5)).x
        assert estimate == pytest.approx(root, abs=0.003)


def test_eap_sum_under_a_penalty_is_the_mean_over_all_sheets_with_that_score():
    exam = read_exam(
        to_wide_csv(draw_outcomes("propensity", 2000, 5)), codes=CODES, points={"wrong": -0.5}
    )
    analysis = run_analysis(exam, estimator="eap_sum")
    fitted, sheets = (
        get_fitted_parameters(analysis, range(5)),
        np.array(list(product([1, 2, 3], repeat=5))).T,
    )
    theta, joint = reference.compute_log_joint(
        "propensity", fitted.nodes, fitted.correlation, sheets, 61
    )
    points, scores = np.array([0, 0, -0.5, 1])[sheets].sum(axis=0), analysis.sections["all"]
    means = {
        raw_score: np.average(theta[:, 1], weights=np.exp(joint[points == raw_score]).sum(axis=0))
        for raw_score in np.unique(points)
    }
    monotone_means = dict(zip(means, np.maximum.accumulate(list(means.values())), strict=True))
    np.testing.assert_allclose(
        scores["proficiency"],
        [monotone_means[raw_score] for raw_score in scores["score"]],
        atol=0.003,
    )
    with pytest.raises(InputError, match="set `model` to propensity"):
        run_analysis(exam, estimator="eap_sum", model="2pl")


@pytest.mark.parametrize(
    ("credit", "examinees", "minimums"),
    [
        ([0, 0.5, 1], [10, 10, 10], [0.5, 1]),
        ([0, 0.25, 0.5, 0.75, 1], [50, 0, 50, 2, 40], [0.5, 0.75]),
        ([0, 0.5, 1], [1, 50, 3], [1]),
        ([0.5], [9], [1]),
        (np.arange(101) / 100, [10] * 101, np.arange(10) / 10 + 0.05),
    ],
)
def test_rare_categories_are_merged_and_continuous_marks_binned(credit, examinees, minimums):
    assert Categories.from_credits(np.array(credit), np.array(examinees)).minimums == pytest.approx(
        minimums
    )


@pytest.mark.parametrize("rated_model", RATED)
def test_rated_anchors_link_two_years_and_a_drifted_one_is_released(rated_model):
    rng, steps = np.random.default_rng(3), [2, 3, 1, 4] * 3
    truth = RatedParameters.draw_parameters(rated_model, steps, rng)
    reference_analysis = run_analysis(
        build_rated_exam(truth.draw(rng.normal(size=5000), rng), steps), rated_model=rated_model
    )
    truth.items[1] = truth.items[1][0], truth.items[1][1] + 0.5
    exam = build_rated_exam(truth.draw(rng.normal(0.4, 1, 5000), rng), steps)
    anchors = {"calibration_id": "earlier", "item_ids": [f"q{n}" for n in range(8)]}
    link = get_section_summary(
        run_analysis(exam, reference_analysis.result.calibration, anchors=anchors)
    ).equating
    assert (link.drifted_items, link.mean) == (["q1"], pytest.approx(0.4, abs=0.05))
    assert [anchor.drift for anchor in link.anchors if anchor.drifted] == [
        pytest.approx(0.5, abs=0.1)
    ]


@pytest.mark.parametrize("name", RATED_FAMILIES)
@pytest.mark.parametrize("steps", [2, 5])
def test_every_familys_derivatives_are_those_of_its_log_odds(name, steps):
    family, theta = RATED_FAMILIES[name](steps), np.linspace(-6, 6, 7)
    values = family.get_initial_values(
        np.random.default_rng(0).dirichlet([5] * (steps + 1), 3), np.zeros(3)
    )
    for parameter_index, step in enumerate(1e-6 * np.eye(family.size)):
        slope = (
            family.compute_log_odds(values + step, theta)
            - family.compute_log_odds(values - step, theta)
        ) / 2e-6
        np.testing.assert_allclose(
            family.compute_derivatives(values, theta)[:, :, parameter_index], slope, atol=1e-6
        )
