"""The similarity screen: false positive rate, power and speed."""

import tracemalloc
from functools import partial

import numpy as np

from benchmarks.harness import format_seconds, measure_median, print_table
from examlens.psychometrics.similarity.scan import BLOCK
from tests.support.exams import run_analysis
from tests.support.simulation.similarity_simulation import (
    add_atypical_sheets,
    get_flagged_pairs,
    run_screen,
    simulate_honest_sheets,
)

CENTER_SIZE = 50
NULL_DESIGNS = {
    "1,000 in centres of 50": (1000, {}),
    "1,000, all pairs": (1000, {"center_size": None}),
    "1,000, with atypical sheets and a wrong key": (1000, {"has_atypical_sheets": True}),
    "1,000, two abilities that correlate 0.3": (1000, {"correlation": 0.3}),
    "1,000 on 20 items": (1000, {"items": 20}),
    "A class of 30": (30, {}),
    "A class of 30, with atypical sheets and a wrong key": (30, {"has_atypical_sheets": True}),
    "A class of 30, two abilities that correlate 0.3": (30, {"correlation": 0.3}),
}
COPIED_PROPORTIONS = (0.2, 0.3, 0.4, 0.5, 0.6, 0.8, 1.0)


def has_flagged_pair(
    examinee_count, rng, center_size=CENTER_SIZE, has_atypical_sheets=False, **design
):
    simulation = simulate_honest_sheets(examinee_count, rng, **design)
    if has_atypical_sheets:
        add_atypical_sheets(simulation, rng)
        simulation.keys[0] = "B" if simulation.keys[0] == "A" else "A"
    return bool(
        run_screen(
            simulation.to_exam(), center_size and np.arange(examinee_count) // center_size
        ).pairs
    )


def measure_false_positives(exams=200):
    print_row = print_table(
        f"False alarms in {exams} honest exams", "Examinees", "Exams that list a pair"
    )
    for seed, (name, (examinee_count, design)) in enumerate(NULL_DESIGNS.items()):
        rng = np.random.default_rng(seed)
        results = [has_flagged_pair(examinee_count, rng, **design) for _ in range(exams)]
        print_row(name, f"{np.mean(results):.1%}")


def compute_power(examinee_count, proportion, pairs):
    """Inject one copying pair into each center, and return the proportion detected."""
    rng, detections = np.random.default_rng(examinee_count), []
    while len(detections) < pairs:
        simulation = simulate_honest_sheets(examinee_count, rng)
        injected_pairs = [(first, first + 1) for first in range(0, examinee_count, CENTER_SIZE)]
        for source, copier in injected_pairs:
            simulation.copy(source, copier, proportion, rng)
        flagged_pairs = get_flagged_pairs(
            run_screen(simulation.to_exam(), np.arange(examinee_count) // CENTER_SIZE)
        )
        detections += [pair in flagged_pairs for pair in injected_pairs]
    return np.mean(detections)


def measure_power():
    columns = (f"{proportion:.0%}" for proportion in COPIED_PROPORTIONS)
    print_row = print_table(
        "Pairs found, by the share of 100 answers copied", "Examinees", *columns
    )
    for examinee_count, pairs in ((50, 200), (1000, 500), (10_000, 600)):
        print_row(
            f"{examinee_count:,}",
            *(f"{compute_power(examinee_count, s, pairs):.0%}" for s in COPIED_PROPORTIONS),
        )


def measure_rings(exams=100, examinee_count=500, copier_count=6):
    """One source with copiers of 30% to 70% of the sheet, screened among all pairs."""
    rng, listed_counts, false_alarms = np.random.default_rng(0), [], []
    for _ in range(exams):
        simulation = simulate_honest_sheets(examinee_count, rng)
        for copier, proportion in enumerate(np.linspace(0.3, 0.7, copier_count), start=1):
            simulation.copy(0, copier, proportion, rng)
        listed = set().union(*get_flagged_pairs(run_screen(simulation.to_exam())))
        listed_counts.append(len(listed & set(range(1, copier_count + 1))))
        false_alarms.append(max(listed, default=0) > copier_count)
    print_row = print_table(
        f"One source and {copier_count} copiers among {examinee_count}, in {exams} exams",
        "Copiers listed",
        "Exams that list someone else",
    )
    print_row(f"{np.mean(listed_counts) / copier_count:.0%}", f"{np.mean(false_alarms):.1%}")


def run_matrix_products(examinee_count):
    """T over 400 choices and its variance over 300 factors, for each pair once."""
    for columns in (400, 300):
        rows = np.ones((examinee_count, columns), dtype=np.float32)
        for start in range(0, examinee_count, BLOCK):
            for other in range(0, start + 1, BLOCK):
                rows[start : start + BLOCK] @ rows[other : other + BLOCK].T


def measure_speed(all_pairs=10_000, grouped_count=1_000_000):
    print_row = print_table("Speed of the screen, on 100 items", "What", "Time", "Beside", "Result")
    rng = np.random.default_rng(0)
    seconds, _ = measure_median(
        partial(run_screen, simulate_honest_sheets(all_pairs, rng).to_exam()), 3
    )
    product_seconds, _ = measure_median(partial(run_matrix_products, all_pairs), 3)
    baseline = f"bare products: {format_seconds(product_seconds)}"
    print_row(
        f"All pairs of {all_pairs:,}",
        format_seconds(seconds),
        baseline,
        f"{seconds / product_seconds:.2f}× as long",
    )

    exam = simulate_honest_sheets(grouped_count, rng).to_exam()
    screen_by_group = partial(run_screen, exam, rng.permutation(grouped_count) // 40)
    seconds, job = (
        measure_median(screen_by_group)[0],
        measure_median(partial(run_analysis, exam))[0],
    )
    tracemalloc.start()
    screen_by_group()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    result = f"{seconds / job:.2f}× as long, in {peak / 1e9:.2f} GB"
    print_row(
        f"{grouped_count:,} in rooms of 40",
        format_seconds(seconds),
        f"their analysis: {format_seconds(job)}",
        result,
    )


def main():
    measure_false_positives()
    measure_power()
    measure_rings()
    measure_speed()
