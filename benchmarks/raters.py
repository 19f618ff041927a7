"""The many-facet fit beside TAM, and complete analyses of many ratings.

python -m benchmarks.raters [--rscript PATH] [--ratings FILE] [--scripts N ...] [--essays K]

`--rscript` is an Rscript that has TAM. `--ratings` replaces the simulated file for that comparison.
Each of `--scripts` is analyzed with one rater per 100 double-marked scripts.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl

from benchmarks import PEER_ENVIRONMENT
from benchmarks.harness import BENCHMARK_DIRECTORY, format_seconds, print_table
from examlens.psychometrics.raters.ratings import Ratings
from examlens.psychometrics.raters.residuals import compute_rating_moments
from tests.support.simulation.raters import fit_ratings, simulate_ratings

SCRIPTS_PER_RATER = 100
JOB = '{"raters": {"points": "adjusted"}, "pass_rule": {"minimums": {"score": 2}}}'


def compare_with_tam(rscript, path):
    table = pl.read_csv(path)
    indices = [(table[name].rank("dense") - 1).to_numpy() for name in table.columns[:3]]
    times = []
    for _ in range(7):
        start_time = time.process_time()
        ratings = Ratings.from_entries(
            *indices, table["score"].to_numpy(), int(indices[2].max()) + 1
        )
        calibration = fit_ratings(ratings)
        times.append(time.process_time() - start_time)
    moments = compute_rating_moments(calibration.parameters, calibration.effects, calibration.data)
    command = [rscript, BENCHMARK_DIRECTORY / "raters.R", path]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=PEER_ENVIRONMENT)
    tam_seconds, tam_log_likelihood = map(float, output.stdout.split()[-2:])
    columns = "Ratings", "examlens", "TAM", "Ratio", "Log-likelihood", "TAM's"
    print_table("The many-facet fit, in CPU time", *columns)(
        f"{table.height:,}",
        format_seconds(median(times)),
        format_seconds(tam_seconds),
        f"{tam_seconds / median(times):.0f}×",
        f"{moments.log_likelihood:.3f}",
        f"{tam_log_likelihood:.3f}",
    )


def measure_analysis(directory, script_count, essay_count):
    """Run `examlens analyze`, and return the rater count, CPU time, peak bytes and SD of z."""
    rater_count = max(script_count // SCRIPTS_PER_RATER, 2)
    severities = np.random.default_rng(0).normal(scale=0.5, size=rater_count)
    exam = simulate_ratings(
        script_count // essay_count, severities=severities, essay_count=essay_count, script_sd=0.4
    )
    (directory / "ratings.csv").write_text(exam.format_ratings())
    command = [Path(sys.executable).with_name("examlens"), "analyze", "--ratings", "ratings.csv"]
    process = subprocess.Popen(
        [*command, "--job", JOB, "--out", "results"], cwd=directory, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0
    estimates = pl.read_csv(directory / "results/raters.csv")
    true_severities = severities[estimates["rater_id"].str.slice(1).cast(int)]
    errors = estimates["severity"] - (true_severities - true_severities.mean())
    z_sd = (errors / estimates["severity_se"]).std()
    return rater_count, usage.ru_utime + usage.ru_stime, 1024 * usage.ru_maxrss, z_sd


def main(rscript=None, ratings=None, scripts=(250_000, 500_000, 1_000_000), essays=2):
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if rscript := rscript or os.environ.get("RSCRIPT"):
            if not ratings:
                exam = simulate_ratings(4000, severities=np.linspace(-1, 1, 9), slope=2.5)
                (ratings := directory / "simulated.csv").write_text(exam.format_ratings())
            compare_with_tam(rscript, ratings)
        columns = "Scripts", "Raters", "CPU time", "Per rating", "Peak memory", "SD of z"
        add_row = print_table("`examlens analyze` on double-marked scripts", *columns)
        for script_count in scripts:
            rater_count, seconds, peak_bytes, z_sd = measure_analysis(
                directory, script_count, essays
            )
            add_row(
                f"{script_count:,}",
                f"{rater_count:,}",
                format_seconds(seconds),
                f"{seconds / script_count / 2 * 1e6:.1f} µs",
                f"{peak_bytes / 1e9:.2f} GB",
                f"{z_sd:.2f}",
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("--rscript")
    parser.add_argument("--ratings", type=Path)
    parser.add_argument("--scripts", type=int, nargs="*")
    parser.add_argument("--essays", type=int)
    main(**vars(parser.parse_args()))
