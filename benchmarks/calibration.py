"""Calibration against the fastest peers, and post-processing against calibration."""

from dataclasses import replace

import numpy as np

from benchmarks.harness import fit_with_peer, format_seconds, measure_median, print_table
from examlens import demo
from examlens.psychometrics.classical.level_table import LevelTable
from examlens.psychometrics.classical.splines import fit_profiles
from examlens.psychometrics.covariance.standard_errors import compute_standard_errors
from examlens.psychometrics.data.arrays import count_true
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix
from examlens.psychometrics.diagnostics.item_fit import (
    FitSums,
    compute_proportion_fit,
    compute_rmsd,
)
from examlens.psychometrics.diagnostics.person_fit import compute_person_fit
from examlens.psychometrics.estimation.calibration import calibrate
from examlens.psychometrics.families import RATED_FAMILIES
from examlens.psychometrics.likelihood.expectation import compute_expected_counts
from examlens.psychometrics.likelihood.posterior import Quadrature
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import CORRECT, MODELS, WRONG
from examlens.psychometrics.models.item_metadata import ItemMetadata
from examlens.psychometrics.models.parameters import Parameters
from examlens.psychometrics.models.priors import Priors
from examlens.psychometrics.models.quadrature import build_scoring_grids
from examlens.psychometrics.scoring.eap import Eap
from tests.support.exams import TrueParameters, draw_outcomes, simulate
from tests.support.simulation.rated import RatedParameters

CASES = [("propensity", 10_822, 24)] + [
    (model, *size)
    for model in ("propensity", "2pl", "3pl")
    for size in ((10_822, 100), (200_000, 45))
]


CASES += [("gpcm", 10_000, 40), ("gpcm", 100_000, 40), ("grm", 10_000, 40)]
STEPS = 3  # of a rated item, which therefore has four categories


def compute_objective(parameters, response_data):
    """Evaluate either side's parameters on the same fine grid."""
    quadrature = Quadrature(parameters, build_scoring_grids(parameters, 0.5), np.float64)
    total = compute_expected_counts(quadrature, response_data, by_point=False).log_likelihood
    if parameters.model.has_lower_asymptote:
        choices = ItemMetadata.from_dichotomous(response_data.shape[0]).choices
        ((_, values),) = parameters.iter_sets()
        total += (
            Priors.from_counts(response_data.presented_counts, choices)
            .asymptotes.compute_log_density(values[:, 2])
            .sum()
        )
    return total


def fit_model(model, outcomes):
    response_data = ResponseData.from_responses(outcomes)
    if model not in RATED_FAMILIES:
        return response_data, calibrate(response_data, MODELS[model])
    item_metadata = ItemMetadata(np.full(len(outcomes), STEPS), np.zeros(len(outcomes), dtype=int))
    return response_data, calibrate(
        response_data, replace(MODELS["2pl"], rated_model=model), item_metadata
    )


def run_post_processing(outcomes, response_data, fitted):
    """Compute standard errors, scores, item and person fit, and both profiles of every item."""
    parameters, codes = (
        fitted.parameters,
        np.tile(np.arange(outcomes.max() + 1), (len(outcomes), 1)),
    )
    compute_standard_errors(fitted, response_data)
    scores = [
        Eap(parameters.select_trait(trait), [grid]).compute_scores(response_data, np.zeros(0), ())
        for trait, grid in enumerate(build_scoring_grids(parameters))
    ][-1]
    sums = FitSums.from_responses(parameters, response_data)
    compute_rmsd(parameters, sums.curves)
    compute_proportion_fit(parameters, sums)
    compute_person_fit(parameters, response_data, scores.mean[-1])
    correct, presented = count_true(outcomes == CORRECT, axis=0), count_true(outcomes > 0, axis=0)
    levels = LevelTable.from_marks(
        DenseCodeMatrix(outcomes),
        1.0 * (codes == CORRECT),
        codes > 0,
        total=1.0 * correct,
        possible=presented,
    )
    fit_profiles(levels.compute_conditional_curves(), from_zero=False)
    fit_profiles(levels.compute_cumulative_curves(), from_zero=True)


def draw_case_outcomes(model, examinee_count, item_count):
    if model in RATED_FAMILIES:
        rng = np.random.default_rng(11)
        categories = RatedParameters.draw_parameters(model, [STEPS] * item_count, rng).draw(
            rng.normal(size=examinee_count), rng
        )
        outcomes = (categories + WRONG).astype(np.uint8)
    elif item_count == 24:
        _, section = demo.load_true_parameters()["II"]
        outcomes, _ = simulate(
            TrueParameters.from_parameters(section), examinee_count, np.random.default_rng(11)
        )
    else:
        outcomes = draw_outcomes(model, examinee_count, item_count, seed=11)
    return outcomes


def compare_likelihoods(model, response_data, fitted, peer_nodes, peer_correlation):
    """Return the objective at the `fitted` parameters, minus that at the peer's."""
    if model in RATED_FAMILIES:
        peer = replace(fitted.parameters, values=peer_nodes.ravel())
    else:
        peer = Parameters.from_dichotomous(MODELS[model], peer_nodes, peer_correlation)
    return compute_objective(fitted.parameters, response_data) - compute_objective(
        peer, response_data
    )


def compare_with_peer(model, examinee_count, item_count):
    outcomes = draw_case_outcomes(model, examinee_count, item_count)
    fit_seconds, (response_data, fitted) = measure_median(lambda: fit_model(model, outcomes), 7)
    assert fitted.converged
    post_seconds, _ = measure_median(
        lambda: run_post_processing(outcomes, response_data, fitted), 7
    )
    peer_cells = "not run", "", ""
    if model != "propensity" or examinee_count < 100_000:
        peer_seconds, nodes, correlation = fit_with_peer(model, outcomes)
        gain = compare_likelihoods(model, response_data, fitted, nodes, correlation)
        peer_cells = (
            format_seconds(peer_seconds),
            f"{peer_seconds / fit_seconds:.0f}×",
            f"{gain:+.3f}",
        )
    return format_seconds(fit_seconds), *peer_cells, f"{post_seconds / fit_seconds:.1f}×"


def main():
    columns = "examlens", "Peer", "Speed-up", "Log-likelihood gained", "Post-processing ÷ fit"
    print_row = print_table("Calibration", "Model", "Examinees × items", *columns)
    for model, examinee_count, item_count in CASES:
        print_row(
            f"`{model}`",
            f"{examinee_count:,} × {item_count}",
            *compare_with_peer(model, examinee_count, item_count),
        )
