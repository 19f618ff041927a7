"""Exam files and HTTP helpers for the benchmarks."""

import json
import re
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import measure_median
from examlens import demo
from tests.support.client import Api
from tests.support.exams import CODES, draw_outcomes
from tests.support.infrastructure.servers import Server

POINTS = {"correct": 1, "wrong": -1, "blank": 0}


@dataclass
class ExamFiles:
    responses: Path
    items: Path
    options: dict


@contextmanager
def write_demo_files(examinee_count):
    """The demo exam's 100 items in four sections: marks T and F, and empty cells."""
    files = demo.simulate_demo(examinee_count, seed=5)
    with tempfile.TemporaryDirectory() as directory:
        exam = ExamFiles(
            Path(directory, "responses.csv"), Path(directory, "items.csv"), {"points": POINTS}
        )
        exam.responses.write_bytes(files.responses)
        exam.items.write_bytes(files.items)
        del files
        yield exam


@contextmanager
def write_scored_files(examinee_count, items, sections=4):
    """A digit in every cell, which is what Polars reads fastest."""
    columns = {"id": pl.int_range(examinee_count, eager=True)}
    for section in range(sections):
        outcomes = draw_outcomes("propensity", examinee_count, items // sections, seed=section)
        columns |= {f"{section}-{number}": row for number, row in enumerate(outcomes)}
    with tempfile.TemporaryDirectory() as directory:
        exam = ExamFiles(
            Path(directory, "responses.csv"), Path(directory, "items.csv"), {"codes": CODES}
        )
        pl.DataFrame(columns).write_csv(exam.responses)
        exam.items.write_text(
            "item_id,section\n" + "".join(f"{n},{n[0]}\n" for n in list(columns)[1:])
        )
        del columns
        yield exam


@contextmanager
def write_pool_files(examinee_count, test_length, item_count):
    """Write a long file. Each examinee gets one item from each of `test_length` strata."""
    rng, stratum_size = np.random.default_rng(3), item_count // test_length
    item = rng.integers(
        stratum_size, size=(examinee_count, test_length)
    ) + stratum_size * np.arange(test_length)
    slope, difficulty = rng.uniform(0.7, 1.8, item_count), rng.normal(size=item_count)
    logit = slope[item] * (rng.normal(size=(examinee_count, 1)) - difficulty[item])
    columns = {
        "id": np.arange(examinee_count).repeat(test_length),
        "item": item.ravel(),
        "answer": 1 * (rng.logistic(size=item.shape) < logit).ravel(),
    }
    options = {"layout": "long", "codes": {"wrong": ["0"], "correct": ["1"]}}
    with tempfile.TemporaryDirectory() as directory:
        exam = ExamFiles(Path(directory, "responses.csv"), Path(directory, "items.csv"), options)
        pl.DataFrame(columns).write_csv(exam.responses)
        pl.DataFrame({"item_id": range(item_count)}).write_csv(exam.items)
        del columns, item, logit
        yield exam


@contextmanager
def start_warm_service(**environment):
    """A server with the default, generated key, whose workers have started and have run a job."""
    with (
        Server(generates_key=True, **environment) as server,
        Api(server.url, server.key) as api,
        write_demo_files(2000) as exam,
    ):
        for _ in range(3):
            api.run_job(upload(api, exam))
        yield server, api


def build_curl_auth_options(api):
    authorization = api.headers.get("Authorization")
    return ["--header", f"Authorization: {authorization}"] if authorization else []


def upload(api, exam):
    """Upload with curl, so that the client uses little CPU."""
    parts = [f"responses=@{exam.responses}", f"items=@{exam.items}"]
    command = [
        "curl",
        "-sS",
        "--fail-with-body",
        *build_curl_auth_options(api),
        "--form-string",
        f"options={json.dumps(exam.options)}",
    ]
    command += [*(f"-F{part}" for part in parts), str(api.base_url.join("/v1/datasets"))]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def download(api, path):
    url = str(api.base_url.join(path))
    subprocess.run(
        ["curl", "-sSf", *build_curl_auth_options(api), url], check=True, stdout=subprocess.DEVNULL
    )


def time_polars_read(exam):
    """Return the fastest of four reads."""
    return min(measure_median(lambda: pl.read_csv(exam.responses).height)[0] for _ in range(4))


def get_peak_gigabytes(pid):
    """Return a process's peak resident memory."""
    return (
        int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e9
    )


def list_child_pids(pid):
    return subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, text=True).stdout.split()
