"""Real data sets, and the degenerate cases that occur in them."""

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

from examlens import demo
from examlens.analysis.calibration.documents import build_parameters
from examlens.psychometrics.models.definitions import BLANK, CORRECT, MODELS, WRONG
from tests.support import reference
from tests.support.exams import (
    CODES,
    TrueParameters,
    analyze_outcomes,
    draw_outcomes,
    draw_parameters,
    get_data_path,
    get_flag_codes,
    get_node_values,
    get_section_summary,
    get_warning_codes,
    read_exam,
    run_analysis,
    simulate,
    to_wide_csv,
)

REVERSED = np.array([0, BLANK, CORRECT, WRONG], dtype=np.uint8)


def test_flexmirts_2pl_is_matched():
    analysis = run_analysis(read_exam(get_data_path("flexmirt_g341/responses.dat"), header=False))
    expected = pl.read_csv(get_data_path("flexmirt_g341/expected_2pl_items.csv"))
    np.testing.assert_allclose(
        get_node_values(analysis, "proficiency", "a"), expected["a"], atol=0.005
    )
    np.testing.assert_allclose(
        get_node_values(analysis, "proficiency", "b"), expected["b"], atol=0.01
    )
    summary = get_section_summary(analysis)
    assert summary.model == "2pl"
    assert -2 * summary.log_likelihood == pytest.approx(33408.05, abs=0.05)
    assert summary.aic == pytest.approx(33408.05 + 2 * 24, abs=0.05)
    assert summary.bic == pytest.approx(33408.05 + np.log(2844) * 24, abs=0.05)


def test_the_demo_reproduces_the_papers_observed_proportions():
    files, paper = demo.simulate_demo(), pl.read_csv(get_data_path("pas2008/items.csv"))
    result = run_analysis(read_exam(files.responses, files.items, points={"wrong": -1})).result
    for outcome in ("blank", "wrong", "correct"):
        actual = [100 * getattr(item.fit.observed, outcome) for item in result.items]
        assert np.sqrt(np.mean((actual - paper[f"observed_{outcome}"].to_numpy()) ** 2)) < 1.5
    assert result.summary.kruskal_wallis.blank_share.p_value < 0.001
    for summary in result.summary.sections.values():
        assert min(summary.share_correlations.blank, summary.share_correlations.correct) > 0.995


def test_a_constant_node_is_omitted_and_flagged():
    outcomes = draw_outcomes("propensity", 800, 10)
    outcomes[0] = CORRECT
    outcomes[1, outcomes[1] == BLANK] = WRONG
    analysis, without_item = (
        analyze_outcomes(variant, model="propensity") for variant in (outcomes, outcomes[1:])
    )
    always_correct, never_blank = (item.parameters for item in analysis.result.items[:2])
    assert always_correct.proficiency is always_correct.propensity is never_blank.propensity is None
    assert never_blank.proficiency.a > 0.3
    assert ["no_variation" in codes for codes in get_flag_codes(analysis)[:3]] == [
        True,
        False,
        False,
    ]
    assert "do not vary on propensity" in never_blank.notes[0]
    actual, expected = analysis.sections["all"], without_item.sections["all"]
    assert (actual["score"] == expected["score"] + 1).all()
    np.testing.assert_allclose(actual["proficiency"], expected["proficiency"], atol=1e-3)


def test_without_any_blank_there_is_no_propensity():
    outcomes = draw_outcomes("2pl", 500, 8)
    analysis, baseline = analyze_outcomes(outcomes, model="propensity"), analyze_outcomes(outcomes)
    assert (get_section_summary(analysis).correlation, get_warning_codes(analysis)) == (
        None,
        {"no_variation"},
    )
    assert np.isnan(analysis.sections["all"]["propensity"]).all()
    np.testing.assert_allclose(
        analysis.sections["all"]["proficiency"], baseline.sections["all"]["proficiency"], atol=1e-3
    )


def test_items_that_are_always_skipped_together_stay_bounded():
    outcomes = draw_outcomes("omission", 3000, 12)
    skipped = outcomes[0] == BLANK
    outcomes[1:4] = np.where(skipped, BLANK, np.maximum(outcomes[1:4], WRONG))
    analysis = analyze_outcomes(outcomes, model="omission")
    assert get_section_summary(analysis).converged
    assert get_node_values(analysis, "propensity", "a")[:4].tolist() == [10] * 4
    notes = [" ".join(item.parameters.notes) for item in analysis.result.items]
    assert ["ran to its bound" in note for note in notes] == [True] * 4 + [False] * 8
    assert not any("unstable_estimate" in codes for codes in get_flag_codes(analysis))


def test_a_reversed_item_gets_a_negative_slope_and_the_trait_keeps_its_direction():
    outcomes = draw_outcomes("2pl", 2000, 10)
    original_slopes = get_node_values(analyze_outcomes(outcomes), "proficiency", "a")
    for count in (1, 8):
        reversed_outcomes = np.vstack([REVERSED[outcomes[:count]], outcomes[count:]])
        expected = original_slopes * np.where(np.arange(10) < count, -1, 1)
        slopes = get_node_values(analyze_outcomes(reversed_outcomes), "proficiency", "a")
        np.testing.assert_allclose(slopes, expected * np.sign(expected.sum()), atol=0.003)


def test_a_slope_near_zero_converges_with_a_large_difficulty():
    outcomes = draw_outcomes("2pl", 20_000, 10)
    outcomes[0] = np.where(np.random.default_rng(1).random(20_000) < 0.92, CORRECT, WRONG)
    analysis = analyze_outcomes(outcomes)
    node = analysis.result.items[0].parameters.proficiency
    assert get_section_summary(analysis).converged
    assert abs(node.b) > 20
    assert expit(-node.a * node.b) == pytest.approx(0.92, abs=0.005)


def test_a_thousand_items_and_a_correlation_near_one():
    rng = np.random.default_rng(2)
    outcomes, theta = simulate(draw_parameters("propensity", 1000, rng, 0.98), 600, rng)
    analysis = analyze_outcomes(outcomes, model="propensity")
    assert get_section_summary(analysis).converged
    assert get_section_summary(analysis).correlation == pytest.approx(0.98, abs=0.01)
    assert np.corrcoef(analysis.sections["all"]["proficiency"], theta[1])[0, 1] > 0.99


def test_an_empty_sheet_is_absent_but_one_of_blank_codes_is_not():
    responses = to_wide_csv(draw_outcomes("propensity", 300, 5))
    baseline = run_analysis(read_exam(responses, codes=CODES))
    with_absent = run_analysis(read_exam(responses + b"gone,,,,,\n", codes=CODES))
    (absent,) = with_absent.get_scores(300, 301).to_rows()
    assert (absent["absent"], absent["rank"], absent["sections"]["all"]["proficiency"]) == (
        True,
        None,
        None,
    )
    assert with_absent.result.summary.sections == baseline.result.summary.sections
    assert with_absent.get_scores(0, 300).to_rows() == baseline.get_scores(0, 300).to_rows()
    (all_blank,) = (
        run_analysis(read_exam(responses + b"silent,.,.,,.,.\n", codes=CODES))
        .get_scores(300, 301)
        .to_rows()
    )
    assert (all_blank["absent"], all_blank["blank"]) == (False, 5)
    assert all_blank["sections"]["all"]["proficiency"] < -1


def test_insufficient_data_gives_warnings():
    assert "too_few_examinees" in get_warning_codes(analyze_outcomes(draw_outcomes("2pl", 30, 10)))
    assert "too_few_items" in get_warning_codes(analyze_outcomes(draw_outcomes("2pl", 900, 2)))
    single_examinee = analyze_outcomes(draw_outcomes("2pl", 1, 10))
    assert (get_section_summary(single_examinee).converged, get_warning_codes(single_examinee)) == (
        False,
        {"too_few_examinees", "no_variation"},
    )
    assert single_examinee.get_scores(0, 1).to_rows()[0]["sections"]["all"]["proficiency"] is None
    assert single_examinee.result.items[0].profiles.conditional is None
    assert "levels" in single_examinee.result.items[0].profiles.reason


@pytest.mark.parametrize(("model", "examinees"), [("propensity", 500), ("3pl", 45_000)])
def test_the_order_of_rows_and_columns_changes_no_score(model, examinees):
    rng, outcomes = np.random.default_rng(3), draw_outcomes(model, examinees, 12)
    rows, columns = rng.permutation(examinees), rng.permutation(12)
    shuffled = to_wide_csv(outcomes[columns][:, rows], [f"q{n}" for n in columns], rows)
    actual = analyze_outcomes(outcomes, model=model).sections["all"]
    expected = run_analysis(read_exam(shuffled, codes=CODES), model=model).sections["all"]
    for name in ("proficiency", "proficiency_se", "rank"):
        assert (actual[name][rows] == expected[name]).all()


def simulate_degenerate_exam(rng):
    examinees, items = np.exp(rng.uniform(np.log([20, 3]), np.log([2001, 61]))).astype(int)
    source = rng.choice(list(MODELS))
    outcomes, _ = simulate(
        draw_parameters(source, items, rng, rng.uniform(-0.99, 0.99)), examinees, rng
    )
    constant, copied, reversed_item, empty, booklets = rng.random(5) < 0.3
    constant_index, copy_index, reversed_index = rng.integers(items, size=3)
    if constant:
        outcomes[constant_index] = rng.choice([BLANK, WRONG, CORRECT])
    if copied:
        outcomes[copy_index] = outcomes[constant_index - 1]
    if reversed_item:
        outcomes[reversed_index] = REVERSED[outcomes[reversed_index]]
    if empty:
        outcomes[:, rng.random(examinees) < 0.1] = rng.choice([0, BLANK])
    if booklets:
        booklet_mask = (rng.random((items, 4)) < 0.6) | (np.arange(items) == 0)[:, None]
        outcomes *= booklet_mask[:, rng.integers(4, size=examinees)]
    return outcomes


def compute_max_derivative(calibration, outcomes, rng):
    """Compute the reference objective's largest derivative per examinee, in random directions."""
    parameters = build_parameters(calibration, [f"q{n}" for n in range(len(outcomes))])
    nodes, active_mask, max_derivative = (
        TrueParameters.from_parameters(parameters).nodes,
        parameters.active_mask,
        0,
    )
    free = (
        active_mask[..., None]
        & (np.abs(nodes) < [9.999, 59.99, 1])
        & [True, True, calibration.model == "3pl"]
    )
    points = max(grid.points for grid in (calibration.grid, calibration.propensity_grid) if grid)
    for _ in range(2):
        direction = rng.choice([-1.0, 1.0], nodes.shape)
        if calibration.model == "1pl":
            direction[..., 0] = 1
        direction *= free / np.sqrt(max(free.sum(), 1))
        # An omitted node has a = d = 0, and so adds the same amount to both evaluations.
        up, down = (
            reference.compute_objective(
                calibration.model,
                nodes + h * direction,
                parameters.population.correlation,
                outcomes,
                min(points, 61 if len(nodes) == 2 else 999),
            )
            for h in (1e-5, -1e-5)
        )
        max_derivative = max(max_derivative, abs(up - down) / 2e-5 / outcomes.shape[1])
    return max_derivative


@pytest.mark.parametrize("model", MODELS)
def test_a_hundred_degenerate_exams_give_no_crash_nan_or_false_convergence(model):
    rng, converged = np.random.default_rng(list(MODELS).index(model)), 0
    for _ in range(100):
        outcomes = simulate_degenerate_exam(rng)
        analysis = analyze_outcomes(
            outcomes, model=model, not_reached="blank"
        )  # the documents reject NaN
        calibration, scores = analysis.result.calibration.sections["all"], analysis.sections["all"]
        if any(item.proficiency and item.proficiency.a > 0 for item in calibration.items):
            assert np.isfinite(scores["proficiency"] + scores["proficiency_se"])[
                outcomes.any(axis=0)
            ].all()
        if get_section_summary(analysis).converged:
            converged += 1
            assert compute_max_derivative(calibration, outcomes, rng) < 1e-3
    assert converged >= 97
