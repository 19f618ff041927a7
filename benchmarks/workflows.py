"""The features that span several jobs, for `benchmarks.everything`."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

import examlens
from benchmarks.service import POINTS, upload
from benchmarks.stopwatch import get_dataset_path, run_command
from tests.support.client import expect_json

MIN_BANK_EXAMINEES = 1000  # a smaller sitting's link is too weak for a bank
RATED_ITEM_COUNT, RATINGS_PER_SCRIPT, SCRIPTS_PER_RATER = 2, 2, 100
ASSEMBLY_SECONDS = 1


def time_workflows(stopwatch, directory, exam, release_rules):
    dataset = upload(stopwatch.api, exam)
    job = stopwatch.api.run_job(dataset, model="2pl", **release_rules)
    time_penalty_analysis(stopwatch, exam)
    time_imports(stopwatch, dataset, job)
    if dataset["examinee_count"] >= MIN_BANK_EXAMINEES:
        time_bank(stopwatch, directory, exam, job)
    time_raters(stopwatch, directory, dataset["examinee_count"])
    time_publication(stopwatch, dataset, job, release_rules)


def time_penalty_analysis(stopwatch, exam):
    dataset = upload(stopwatch.api, replace(exam, options={"points": POINTS}))
    rules = {"pass_rule": {"minimums": {"score": 1}}}
    job = stopwatch.time_job("negative marking", dataset, **rules)
    stopwatch.time_results(job, "penalty-analysis")
    stopwatch.time_job("a scale under a penalty", dataset, scale={"slope": 100, "intercept": 500})
    for blanks in ("kept", "answered"):
        scenarios = {"no_penalty": {"points": {"wrong": 0}, "blanks": blanks}}
        settings = {"attribute": "sex", "reference": "F", "scenarios": scenarios}
        label = f"a scenario with blanks {blanks}"
        stopwatch.time_job(label, dataset, penalty_analysis=settings, **rules)
    stopwatch.api.delete(get_dataset_path(dataset)).raise_for_status()


def time_imports(stopwatch, dataset, source):
    job = stopwatch.time_job(
        "`2pl` with an import",
        dataset,
        model="2pl",
        imports={"stage1": {"job_id": source.job["id"]}},
        composites={"total": {"weights": {"stage1": 1, "score": 2}}},
    )
    stopwatch.time_results(job, "imports")


def time_bank(stopwatch, directory, exam, job):
    body = {"name": f"bank {job.job['id']}", "job_id": job.job["id"]}
    bank = stopwatch.post("Start a bank", "/v1/banks", body).json()
    path, items = f"/v1/banks/{bank['id']}", job.get_items()
    item_ids = [name for name, item in items.items() if item["parameters"]["proficiency"]]
    ratings = {
        f"p{number}": dict.fromkeys(item_ids[:60], 0.5 + number / 100) for number in range(8)
    }
    standard = {"name": "pass", "method": "angoff", "ratings": ratings}
    stopwatch.post("Set a standard", f"{path}/standards", standard)
    stopwatch.post("Announce a form", f"{path}/forms", {"item_ids": item_ids})

    # The next sitting has two thirds of the examinees, and a third of its items are new.
    names = {name: f"new {name}" for name in list(items)[::3]}
    sitting = replace(exam, responses=directory / "next.csv", items=directory / "next-items.csv")
    responses = pl.read_csv(exam.responses, infer_schema=False).rename(names)
    responses.head(2 * responses.height // 3).write_csv(sitting.responses)
    pl.read_csv(exam.items).with_columns(pl.col("item_id").replace(names)).write_csv(sitting.items)
    dataset, anchors = upload(stopwatch.api, sitting), {"bank_id": bank["id"]}
    equated = stopwatch.time_job(
        "equated to a bank, with a standard",
        dataset,
        anchors=anchors,
        pass_rule={"standard": "pass"},
    )
    screened = stopwatch.time_job(
        "equated to a bank, with `compromise`",
        dataset,
        anchors=anchors,
        compromise={"attribute": "school"},
    )
    stopwatch.time_results(screened, "compromise")
    stopwatch.post("Update a bank", f"{path}/updates", {"job_id": equated.job["id"]})
    stopwatch.get("A bank's items", f"{path}/items")
    pool = directory / "pool.csv"
    pool.write_bytes(stopwatch.get("A bank's `items.csv`", f"{path}/items.csv").content)
    files = {"items": pool.read_bytes()}
    stopwatch.time_request("Import a bank's items", "POST", f"{path}/items", files=files)
    time_assembly(stopwatch, pool, path, form_length=min(len(item_ids) // 4, 40))
    stopwatch.delete("Delete a bank", path)


def time_assembly(stopwatch, pool, bank_path, form_length):
    request = {
        "form_count": 2,
        "item_count": form_length,
        "targets": [{"proficiency": z, "information": form_length / 5} for z in (-1, 0, 1)],
        "time_limit_seconds": ASSEMBLY_SECONDS,
    }
    limit = f"with a limit of {ASSEMBLY_SECONDS} s"
    assembly = stopwatch.time_request(
        f"Assemble forms, {limit}",
        "POST",
        f"{bank_path}/assemblies",
        json=request,
        headers={"Prefer": "wait=60"},
    )
    assert assembly.json()["status"] == "succeeded", assembly.text
    stopwatch.time(f"`examlens.assemble`, {limit}", partial(examlens.assemble, pool, request))
    (request_file := pool.with_name("request.json")).write_text(json.dumps(request))
    arguments = pool, "--request", request_file, "--out", pool.with_name("forms")
    stopwatch.time(f"`examlens assemble`, {limit}", partial(run_command, "assemble", *arguments))


def time_publication(stopwatch, dataset, job, release_rules):
    body = {"job_id": job.job["id"], "reason": "Benchmark"}
    path = f"/v1/publications/{stopwatch.post('Publish', '/v1/publications', body).json()['id']}"
    stopwatch.get("A published result", f"{path}/examinees/7")
    stopwatch.get("A page of published results", f"{path}/examinees")
    stopwatch.get("A published candidate's report", f"{path}/candidate-reports?examinee_id=7")
    stopwatch.download("The published `examinees.csv`", f"{path}/examinees.csv")
    revision = {"reason": "Benchmark", "changes": [{"item_id": "q0", "annulled": True}]}
    revisions_path = f"{get_dataset_path(dataset)}/revisions"
    expect_json(stopwatch.api.post(revisions_path, json=revision), 201)
    body["job_id"] = stopwatch.api.run_job(dataset, model="2pl", **release_rules).job["id"]
    stopwatch.post("Preview an amendment", f"{path}/amendments?dry_run=true", body)
    stopwatch.post("Amend", f"{path}/amendments", body)
    stopwatch.delete("Erase a published examinee", f"{get_dataset_path(dataset)}/examinees/7")
    stopwatch.post("Withdraw", f"{path}/withdraw")
    # This also cancels the recomputation after the erasure, which would slow the next workload.
    stopwatch.api.delete(get_dataset_path(dataset)).raise_for_status()


def simulate_ratings(examinee_count):
    """Return ratings from 0 to 5, each by a random rater of a different half of the raters."""
    rng = np.random.default_rng(9)
    shape = RATED_ITEM_COUNT, examinee_count, RATINGS_PER_SCRIPT
    team_size = max(RATED_ITEM_COUNT * examinee_count // SCRIPTS_PER_RATER, 2)
    item, examinee, team = np.indices(shape)
    rater = rng.integers(team_size, size=shape) + team_size * team
    severities = rng.normal(0, 0.3, RATINGS_PER_SCRIPT * team_size)
    logit = rng.normal(size=examinee_count)[examinee] - severities[rater]
    scores = rng.binomial(5, 1 / (1 + np.exp(-logit)))
    columns = {"examinee_id": examinee, "item_id": item, "rater_id": rater, "score": scores}
    return pl.DataFrame({name: values.ravel() for name, values in columns.items()})


def time_raters(stopwatch, directory, examinee_count):
    ratings, items = directory / "essay-ratings.csv", directory / "essays.csv"
    simulate_ratings(examinee_count).write_csv(ratings)
    pl.DataFrame({"item_id": range(RATED_ITEM_COUNT), "max_score": 5}).write_csv(items)
    create_dataset = partial(stopwatch.api.create_dataset, None, items, ratings=ratings)
    dataset = stopwatch.time("Upload, two double-marked essays", create_dataset)
    job = stopwatch.time_job("raters", dataset)
    stopwatch.time_job("raters, with adjusted points", dataset, raters={"points": "adjusted"})
    stopwatch.time_results(job, "raters", "rating-discrepancies")
    stopwatch.download("`/ratings.csv`", f"{get_dataset_path(dataset)}/ratings.csv")
