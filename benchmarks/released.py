"""Long exams and tiny ones, side by side with release 0.2.0.

The release is taken from the git history and installed in a temporary directory. To save that time,
set RELEASED_CHECKOUT to a checkout of it that has its `.venv`.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from zipfile import ZipFile

from benchmarks.harness import BENCHMARK_DIRECTORY, format_seconds, measure_median, print_table
from tests.support.client import Api
from tests.support.exams import CODES, draw_outcomes, to_wide_csv
from tests.support.infrastructure.servers import EXAMLENS, Server, build_environment

RELEASE = "b62649a"


@contextmanager
def install_release():
    """The path of the release's `examlens`."""
    if checkout := os.environ.get("RELEASED_CHECKOUT"):
        yield str(Path(checkout).resolve() / ".venv/bin/examlens")
        return
    archive = ["git", "archive", "--format=zip", RELEASE]
    files = subprocess.run(
        archive, cwd=BENCHMARK_DIRECTORY.parent, check=True, stdout=subprocess.PIPE
    ).stdout
    with tempfile.TemporaryDirectory() as directory:
        ZipFile(io.BytesIO(files)).extractall(directory)
        run = partial(subprocess.run, cwd=directory, check=True)
        run([sys.executable, "-m", "venv", ".venv"])
        run([".venv/bin/pip", "install", "--quiet", "--constraint", "constraints.txt", "."])
        yield str(Path(directory, ".venv/bin/examlens"))


def simulate_exam_file(model, examinees, items):
    return to_wide_csv(draw_outcomes(model, examinees, items))


@contextmanager
def start_warm_api(examlens):
    """A server whose workers have started, and have run a job and drawn its report."""
    with Server(examlens=examlens) as server, Api(server.url) as api:
        for _ in range(3):
            dataset = api.create_dataset(simulate_exam_file("propensity", 500, 20), codes=CODES)
            api.run_job(dataset).get("report").raise_for_status()
        yield api


def time_job(api, responses, model):
    dataset = api.create_dataset(responses, codes=CODES)
    return measure_median(lambda: api.run_job(dataset, model=model))[0]


def time_first_report(api, responses):
    """From the end of the job to the end of the page."""
    results = api.run_job(api.create_dataset(responses, codes=CODES), model="2pl")
    return measure_median(lambda: results.get("report").raise_for_status())[0]


def time_analyze(examlens, responses):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "responses.csv").write_bytes(responses)
        options = json.dumps({"codes": CODES})
        command = [examlens, "analyze", "responses.csv", "--out", "results", "--options", options]
        run = partial(subprocess.run, cwd=directory, env=build_environment(), capture_output=True)
        return measure_median(lambda: run(command, check=True))[0]


def main(items=1000, repeats=3):
    print_row = print_table("Beside release 0.2.0", "Work", RELEASE, "Now", "Times as fast")

    def compare(work, measure, versions, **arguments):
        """The two versions take turns, so that both meet the same load on the machine."""
        rounds = [[measure(version, **arguments) for version in versions] for _ in range(repeats)]
        before, now = map(median, zip(*rounds, strict=True))
        print_row(work, format_seconds(before), format_seconds(now), f"{before / now:.1f}")

    with install_release() as released:
        tiny = simulate_exam_file("propensity", 30, 10)
        compare("`examlens analyze` on 30 × 10", time_analyze, [released, EXAMLENS], responses=tiny)
        with start_warm_api(released) as old_api, start_warm_api(EXAMLENS) as api:
            apis = [old_api, api]
            for model, examinees in [("propensity", 10_822), ("3pl", 30)]:
                work = f"A `{model}` job on {examinees:,} × {items:,}"
                responses = simulate_exam_file(model, examinees, items)
                compare(work, time_job, apis, responses=responses, model=model)
            responses = simulate_exam_file("2pl", 500, items)
            compare(
                f"The first report on {items:,} items",
                time_first_report,
                apis,
                responses=responses,
            )
