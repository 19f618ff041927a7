"""A sharded section gives the same results as a single task."""

import io
import sqlite3

import numpy as np
import polars as pl
import pytest

from tests.support.client import Api, expect_json
from tests.support.exams import to_wide_csv
from tests.support.infrastructure.servers import Server
from tests.support.simulation.verdict_exams import simulate_rated_items

EXAMINEE_COUNT = 9000
JOBS = {
    "plain": {"model": "propensity"},
    "everything": {
        "model": "2pl",
        "weights": {"attribute": "weight"},
        "groups": {"attribute": "region", "reference": "south"},
        "dif": {"attribute": "region", "reference": "south"},
        "estimator": "eap_joint",
        "scale": {"intercept": 500, "slope": 100},
        "cut_scores": [450],
        "pass_rule": {"minimums": {"all_scale_score": 480}},
    },
}


def build_uneven_exam():
    """Its shards differ: one is absent, and others lack groups or categories, or stop early."""
    rng, indices = np.random.default_rng(0), np.arange(EXAMINEE_COUNT)
    exam = simulate_rated_items(EXAMINEE_COUNT, rng)
    marks = np.where(rng.random(exam.marks.shape) < 0.1, ".", exam.marks)
    marks[-1, 7000:] = "1"
    marks[-5:, 300:900] = "."
    marks[:, 2048:4096] = ""
    responses = to_wide_csv(
        marks, weight=1 + indices / 3000, region=np.where(indices < 1500, "north", "south")
    )
    items = "item_id,key,max_score,pretest,annulled\n" + "".join(
        f"q{n},{key},{'' if key else 4},{n == 3},{n == 4}\n" for n, key in enumerate(exam.keys)
    )
    return responses, items.encode()


def run_jobs(directory, **settings):
    results_by_job, (responses, items) = {}, build_uneven_exam()
    with Server(EXAMLENS_DATA_DIR=str(directory), **settings) as server, Api(server.url) as api:
        dataset = api.create_dataset(responses, items, attribute_columns=["weight", "region"])
        for name, job in JOBS.items():
            job_results = api.run_job(dataset, **job)
            results_by_job[name] = {
                "scores": pl.read_csv(
                    io.BytesIO(job_results.get("examinees.csv").content), infer_schema=False
                ),
                "record": expect_json(job_results.get("examinees/8000")),
                "sections": job_results.get_summary()["sections"],
                "items": expect_json(job_results.get("items"))["data"],
                "score_table": expect_json(job_results.get("score-table")),
            }
    return results_by_job


@pytest.fixture(scope="module")
def sharded_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("sharded")


@pytest.fixture(scope="module")
def sharded(sharded_directory):
    return run_jobs(sharded_directory, EXAMLENS_SHARD_ANSWERS="1000", EXAMLENS_CONCURRENCY="2")


def flatten(document, path=""):
    if isinstance(document, dict | list):
        pairs = document.items() if isinstance(document, dict) else enumerate(document)
        return {
            key: value
            for name, part in pairs
            for key, value in flatten(part, f"{path}/{name}").items()
        }
    return {path: document}


def test_shards_give_the_scores_of_one_task_exactly_and_its_fit_to_rounding(sharded, tmp_path):
    for name, unsharded in run_jobs(tmp_path, EXAMLENS_CONCURRENCY="1").items():
        assert sharded[name]["scores"].equals(unsharded["scores"])
        assert sharded[name]["record"] == unsharded["record"]
        assert sharded[name]["score_table"] == unsharded["score_table"]
        for part in ("sections", "items"):
            expected = {
                path: pytest.approx(value, rel=1e-6, abs=1e-3)
                if isinstance(value, float)
                else value
                for path, value in flatten(unsharded[part]).items()
            }
            assert flatten(sharded[name][part]) == expected


def test_results_do_not_depend_on_the_number_of_workers(sharded, tmp_path):
    for name, single_worker in run_jobs(
        tmp_path, EXAMLENS_SHARD_ANSWERS="1000", EXAMLENS_CONCURRENCY="1"
    ).items():
        assert single_worker["scores"].equals(sharded[name]["scores"])
        assert single_worker | {"scores": None} == sharded[name] | {"scores": None}


def test_the_section_ran_in_shards_and_left_nothing_of_its_stages(sharded, sharded_directory):
    with sqlite3.connect(sharded_directory / "examlens.db") as database:
        kinds = [kind for (kind,) in database.execute("SELECT kind FROM tasks")]
        names = database.execute(
            "SELECT name FROM result_chunks UNION SELECT name FROM result_documents"
        ).fetchall()
    assert kinds.count("shard") == 5 * len(JOBS)
    assert not [name for (name,) in names if name.startswith("stages:")]
