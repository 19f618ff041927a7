"""Refits the constants that were set by simulation, and prints them beside the shipped values.

`python -m benchmarks.fitted_constants [REPLICATIONS]` changes no source file. Each function
states the criterion that it fits.
"""

import sys
from dataclasses import asdict
from unittest.mock import patch

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit, logit

from benchmarks.harness import print_table
from benchmarks.verdicts import TUNING_EXAMS
from examlens.analysis.items import evidence, key_check
from examlens.psychometrics.classical import key_evidence
from examlens.psychometrics.classical.key_evidence import CorrelationWeight, KeyEvidence
from examlens.psychometrics.models import priors
from tests.statistical.linking.test_link_error import simulate_chain
from tests.support.exams import ROOT, run_analysis
from tests.support.simulation.interval_coverage import iter_fits, measure_coverage
from tests.support.simulation.verdict_exams import SIMULATIONS, inject_miskeys, sample_exam

COHORT_SIZES = (30, 120, 500, 1500)
# The probability of a miskey at which each threshold is fitted.
MISKEY_PROBABILITIES = {"CONFIRMED": 0.01, "SUSPECT": 0.5, "CERTAIN": 0.99}
PRECISION_FACTORS = (0.2, 0.35, 0.55, 0.75, 1.0)
SPREAD_EXPONENTS = (0.0, 1.0)
CHAIN_SIZES = (600, 45, 600)
ASYMPTOTE_RANGES = ((0.2, 0.2), (0.1, 0.3), (0.05, 0.35), (0.05, 0.15), (0.3, 0.4), (0.0, 0.0))


def iter_tuning_exams(replications, rng):
    """Yield samples of the tuning exams: only the simulated ones if the real data are absent."""
    has_real_data = (ROOT.parent / "shared/data").exists()
    for name in TUNING_EXAMS:
        if has_real_data or name in SIMULATIONS:
            for examinee_count in COHORT_SIZES * replications:
                if exam := sample_exam(name, examinee_count, rng):
                    yield exam


def spy_on(owner, name):
    return patch.object(owner, name, wraps=getattr(owner, name))


def collect_key_evidence(exam):
    """Analyze `exam`, and return its level table, options, key comparisons and item indices.

    The analysis sorts the items by id, so the indices give each one's position in `exam`.
    """
    with (
        spy_on(evidence, "compare_keys") as compare_keys,
        spy_on(KeyEvidence, "from_table") as from_table,
        spy_on(key_check.MiskeyThresholds, "from_comparisons") as from_comparisons,
    ):
        run_analysis(exam.to_exam(), steps=["profiles"])
    marking, _ = compare_keys.call_args.args
    item_indices = [int(item.item_id.removeprefix("q")) for item in marking.items]
    return *from_table.call_args.args, *from_comparisons.call_args.args, item_indices


def fit_correlation_weights(replications):
    """Maximize the conditional logit likelihood that each item's true key is its key."""
    samples = []
    for exam in iter_tuning_exams(replications, np.random.default_rng(0)):
        table, options, _, item_indices = collect_key_evidence(exam)
        cohort, top_quarter = (
            key_evidence._OptionMoments.from_table(subset, options)
            for subset in (table, table.select_top_quantile(key_evidence.TOP_QUARTER))
        )
        key_indices = len(table.item) + np.arange(options.pool_count)
        is_usable = (cohort.count[key_indices] > 0) & ~np.isin(item_indices, exam.suspect_items)
        is_candidate = options.is_answer & (cohort.count > 0)
        samples.append((cohort, top_quarter, options.pool, is_candidate, key_indices[is_usable]))

    def build_weights(log_values):
        return [CorrelationWeight(*pair) for pair in np.exp(log_values).reshape(2, 2)]

    def compute_loss(log_values):
        cohort_weight, top_quarter_weight = build_weights(log_values)
        loss = 0.0
        for cohort, top_quarter, pool, is_candidate, key_indices in samples:
            support = cohort.compute_support(cohort_weight)
            support += top_quarter.compute_support(top_quarter_weight)
            totals = np.bincount(pool, np.exp(support) * is_candidate)
            loss += (np.log(totals[pool[key_indices]]) - support[key_indices]).sum()
        return loss

    # The start is independent of the shipped values.
    result = minimize(compute_loss, np.zeros(4), bounds=[(-5, 6)] * 4)
    names = "COHORT_WEIGHT", "TOP_QUARTER_WEIGHT"
    for name, weight in zip(names, build_weights(result.x), strict=True):
        for field, shipped in asdict(getattr(key_evidence, name)).items():
            yield f"{name}.{field}", shipped, f"{getattr(weight, field):.3g}"


def fit_miskey_thresholds(replications):
    """Regress "is miskeyed" on an item's log odds and its section's median, by logistic regression.

    Each threshold is the line on which the fitted probability is in `MISKEY_PROBABILITIES`.
    """
    rng, rows, labels = np.random.default_rng(1), [], []
    for true_exam in iter_tuning_exams(replications, rng):
        exam, miskeyed_items = inject_miskeys(true_exam, rng)
        *_, comparisons, item_indices = collect_key_evidence(exam)
        log_odds = {
            index: entry[0].miskey_log_odds
            for index, entry in zip(item_indices, comparisons, strict=True)
            if entry
        }
        median_log_odds = min(np.median(list(log_odds.values())), 0)
        for index in log_odds.keys() - set(exam.suspect_items):
            rows.append((1, median_log_odds, log_odds[index]))
            labels.append(1 if index in miskeyed_items else -1)
    signed_design = np.array(rows) * np.array(labels)[:, None]
    result = minimize(lambda beta: -log_expit(signed_design @ beta).sum(), np.zeros(3))
    intercept, median_coefficient, item_coefficient = result.x
    for level, probability in MISKEY_PROBABILITIES.items():
        refitted = {
            f"{level}_INTERCEPT": (logit(probability) - intercept) / item_coefficient,
            f"{level}_SLOPE": -median_coefficient / item_coefficient,
        }
        for name, value in refitted.items():
            # The `confirmed` threshold is shipped without an intercept.
            shipped = 0 if name == "CONFIRMED_INTERCEPT" else getattr(key_check, name)
            yield name, shipped, f"{value:.3g}"


def fit_precision_factor(replications):
    """Minimize the squared deviation from 95% of the 3PL coverage of a, b and c."""
    name = "ASYMPTOTE_PRIOR_PRECISION_FACTOR"
    factors = np.linspace(PRECISION_FACTORS[0], PRECISION_FACTORS[-1], 81)
    loss = np.zeros(len(factors))
    for choices in (2, 5):
        fits, coverages = list(iter_fits("3pl", 3000, 20, replications, choices)), []
        for factor in PRECISION_FACTORS:
            with patch.object(priors, name, factor):
                coverages.append(measure_coverage(fits))
        for parameter in "abc":
            curve = [coverage[parameter] for coverage in coverages]
            loss += (np.interp(factors, PRECISION_FACTORS, curve) - 0.95) ** 2
    yield name, getattr(priors, name), f"{factors[loss.argmin()]:.2f}"


def fit_spread_exponent(replications):
    """Interpolate the exponent at which a chain through a small sitting preserves the unit."""
    name, log_stretches = "_ANCHORED_SPREAD_EXPONENT", []
    for exponent in SPREAD_EXPONENTS:
        with patch.object(priors, name, exponent):
            chains = (simulate_chain(CHAIN_SIZES, seed)[1] for seed in range(replications))
            log_stretches.append([links[-1].log_stretch for links in chains])
    slopes, intercepts = np.polyfit(SPREAD_EXPONENTS, log_stretches, 1)
    root = -intercepts.mean() / slopes.mean()
    error = np.std(intercepts + root * slopes, ddof=1) / abs(slopes.mean()) / np.sqrt(replications)
    yield name, getattr(priors, name), f"{root:.2f} (SE {error:.2f})"


def report_3pl_coverage(replications):
    title = "3PL coverage at 3,000 × 20, with five choices"
    print_row = print_table(title, "True lower asymptotes", "a", "b", "c", "θ")
    for low, high in ASYMPTOTE_RANGES:
        fits = iter_fits("3pl", 3000, 20, replications, asymptote_range=(low, high))
        coverage = measure_coverage(fits)
        print_row(f"{low} to {high}", *(f"{coverage[name]:.1%}" for name in (*"abc", "theta")))


def main(replications=20):
    """Run `replications` samples per tuning exam and size, and 25 times as many calibrations."""
    print_row = print_table("Fitted constants", "Constant", "Shipped", "Refitted")
    for rows in (
        fit_correlation_weights(replications),
        fit_miskey_thresholds(replications),
        fit_precision_factor(25 * replications),
        fit_spread_exponent(25 * replications),
    ):
        for name, shipped, refitted in rows:
            print_row(f"`{name}`", shipped, refitted)
    report_3pl_coverage(25 * replications)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
