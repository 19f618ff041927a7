"""The speed targets, each as a ratio of two workloads in this run.

Each peer is fitted once, and its time serves both the bare fit and the job over HTTP.
"""

from functools import partial
from statistics import median

from benchmarks.calibration import STEPS, compare_likelihoods, draw_case_outcomes, fit_model
from benchmarks.harness import fit_with_peer, format_seconds, measure_median, print_table
from benchmarks.jobs import run_whole_job
from benchmarks.released import (
    RELEASE,
    install_release,
    simulate_exam_file,
    start_warm_api,
    time_job,
)
from benchmarks.service import time_polars_read, write_demo_files, write_scored_files
from examlens.psychometrics.models.definitions import WRONG
from tests.support.exams import CODES, to_wide_csv
from tests.support.infrastructure.servers import EXAMLENS

# Model, examinee count, item count, and the minimum speed-ups of the bare fit and of the job.
CALIBRATION_TARGETS = [
    ("propensity", 10_822, 24, 500, 150),
    ("2pl", 200_000, 45, 120, 20),
    ("gpcm", 100_000, 40, 500, 40),
    ("3pl", 200_000, 45, 15, 15),
]
# Model, examinee count, item count, and the minimum speed-up over the release.
RELEASE_TARGETS = [("2pl", 250_000, 50, 2), ("propensity", 4_000, 700, 2)]
UPLOAD_EXAMINEE_COUNT = 1_000_000
MAX_LETTERS_RATIO, MAX_DIGITS_RATIO = 5, 8  # upload to Parquet, over `read_csv`
REPEATS = 3


def format_speedup(seconds, baseline_seconds, minimum):
    speedup = baseline_seconds / seconds
    times = map(format_seconds, (seconds, baseline_seconds))
    return *times, f"{speedup:.1f}×", f"≥ {minimum}×", "met" if speedup >= minimum else "missed"


def time_calibration_job(api, model, outcomes):
    if model == "gpcm":
        items = "item_id,max_score\n" + "".join(f"q{n},{STEPS}\n" for n in range(len(outcomes)))
        dataset = api.create_dataset(to_wide_csv(outcomes - WRONG), items.encode())
        settings = {"model": "2pl", "rated_model": model}
    else:
        dataset = api.create_dataset(to_wide_csv(outcomes), codes=CODES)
        settings = {"model": model}
    run_job = partial(api.run_job, dataset, steps=["calibration"], **settings)
    return measure_median(run_job, 2 * REPEATS - 1)[0]


def measure_calibrations(print_row, api):
    for model, examinee_count, item_count, fit_target, job_target in CALIBRATION_TARGETS:
        outcomes = draw_case_outcomes(model, examinee_count, item_count)
        fit_seconds, fit = measure_median(partial(fit_model, model, outcomes), 2 * REPEATS + 1)
        http_seconds = time_calibration_job(api, model, outcomes)
        peer_seconds, *peer_estimates = fit_with_peer(model, outcomes)
        gain = compare_likelihoods(model, *fit, *peer_estimates)
        case = f"`{model}`, {examinee_count:,} × {item_count}, against the peer's bare fit"
        print_row(
            f"Bare fit: {case} (log-likelihood {gain:+.3f})",
            *format_speedup(fit_seconds, peer_seconds, fit_target),
        )
        print_row(
            f"Calibration job over HTTP: {case}",
            *format_speedup(http_seconds, peer_seconds, job_target),
        )


def measure_against_release(print_row, api):
    with install_release() as command, start_warm_api(command) as released_api:
        for model, examinee_count, item_count, target in RELEASE_TARGETS:
            responses = simulate_exam_file(model, examinee_count, item_count)
            rounds = [  # the versions alternate, so that both run under the same load
                [time_job(version, responses, model) for version in (api, released_api)]
                for _ in range(REPEATS)
            ]
            print_row(
                f"Whole job: `{model}`, {examinee_count:,} × {item_count}, against {RELEASE}",
                *format_speedup(*map(median, zip(*rounds, strict=True)), target),
            )


def measure_uploads(print_row, api):
    for cells, files, maximum in (
        ("letters", write_demo_files(UPLOAD_EXAMINEE_COUNT), MAX_LETTERS_RATIO),
        ("digits", write_scored_files(UPLOAD_EXAMINEE_COUNT, 100), MAX_DIGITS_RATIO),
    ):
        with files as exam:
            read_seconds = time_polars_read(exam)
            seconds, _ = measure_median(partial(run_whole_job, api, exam, "parquet"), REPEATS)
        ratio = seconds / read_seconds
        print_row(
            f"Upload to Parquet: {UPLOAD_EXAMINEE_COUNT:,} × 100, {cells}, against `read_csv`",
            *map(format_seconds, (seconds, read_seconds)),
            f"{ratio:.1f}× as long",
            f"≤ {maximum}×",
            "met" if ratio <= maximum else "missed",
        )


def main():
    print_row = print_table("Targets", "Work", "Time", "Baseline", "Ratio", "Target", "Result")
    with start_warm_api(EXAMLENS) as api:
        for measure in (measure_calibrations, measure_against_release, measure_uploads):
            measure(print_row, api)
