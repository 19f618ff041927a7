"""Every endpoint, command and library call, for every model and layout, at several sizes.

`SIZES=30x10,2000x50` chooses other sizes, as examinees × items.
"""

import json
import os
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

import examlens
from benchmarks.harness import format_seconds, measure_median, print_table
from benchmarks.service import POINTS, ExamFiles, start_warm_service
from benchmarks.stopwatch import Stopwatch, get_dataset_path, run_command
from benchmarks.workflows import time_workflows
from examlens.api import examples
from examlens.psychometrics.models.definitions import BLANK, CORRECT, MODELS
from tests.support.client import Api, expect_json
from tests.support.exams import draw_outcomes
from tests.support.infrastructure.servers import Redis, Server

SIZES = "30x10,30x1000,10822x100,10822x1000,500000x20"
MAX_ANSWERS = {
    "long": 11_000_000,
    "JSON": 5_000_000,
    "xlsx": 2_000_000,
}  # larger files take too long to write
MAX_RATED_ITEMS = 100  # no exam has a thousand essays
MAX_ALL_PAIRS_EXAMINEES = 11_000  # examinees; the work grows with their square
SCHOOL_SIZE, MAX_SCHOOLS = 50, 2000  # one request prints at most 2,000 sheets
ATTRIBUTES = ["school", "sex"]
BY_SEX = {"attribute": "sex", "reference": "F"}
RELEASE_RULES = {
    "scale": {"slope": 100, "intercept": 500, "decimals": 1},
    "cut_scores": [450],
    "composites": {"final": {"weights": {"all_scale_score": 1, "score": 0.1}}},
    "grades": {"on": "final", "minimums": {"A": 600, "B": 500}, "otherwise": "C"},
    "pass_rule": {"minimums": {"all_scale_score": 450}},
    "ranking": {"by": ["final", "score"], "within": "school"},
}


def simulate_choice_exam(examinee_count, items):
    """Simulate one section of four-choice items. Return a wide table and the keys."""
    rng = np.random.default_rng(9)
    outcomes = draw_outcomes("propensity", examinee_count, items, seed=9)
    keys, letters = rng.integers(4, size=items), pl.Series([*"ABCD."], dtype=pl.Enum([*"ABCD."]))
    answers = {}
    for number, (key, row) in enumerate(zip(keys, outcomes, strict=True)):
        chosen = (key + (row != CORRECT) * rng.integers(1, 4, examinee_count)) % 4
        answers[f"q{number}"] = letters.gather(np.where(row == BLANK, 4, chosen))
    index = pl.int_range(examinee_count, eager=True)
    schools = min(max(examinee_count // SCHOOL_SIZE, 2), MAX_SCHOOLS)
    attribute_columns = {
        "id": index.cast(pl.String),
        "school": "S" + (index % schools).cast(pl.String),
        "sex": rng.choice(["F", "M"], examinee_count),
    }
    item_table = pl.DataFrame({"item_id": list(answers), "key": letters.gather(keys)})
    return pl.DataFrame(attribute_columns | answers), item_table


def as_sheets(wide):
    """The examinees as the API takes them in JSON."""
    return [
        {
            "examinee_id": row.pop("id"),
            "attributes": {name: row.pop(name) for name in ATTRIBUTES},
            "answers": row,
        }
        for row in wide.iter_rows(named=True)
    ]


def write_layouts(directory, wide, item_table):
    """The files of one exam in each layout. A wrong answer earns as much as a blank."""
    item_table.write_csv(item_file := directory / "items.csv")
    attribute_names = ["id", *ATTRIBUTES]
    as_string = wide.lazy().select(
        *attribute_names, answers=pl.concat_str(pl.exclude(attribute_names))
    )
    as_long = wide.lazy().unpivot(index=attribute_names, variable_name="item", value_name="answer")
    writers = {
        "wide": wide.write_csv,
        "string": as_string.sink_csv,
        "long": as_long.sort("id").sink_csv,
        "Parquet": wide.write_parquet,
        "xlsx": wide.write_excel,
        "JSON": lambda path: path.write_text(json.dumps({"examinees": as_sheets(wide)})),
    }
    layouts = {}
    for name, write in writers.items():
        if wide.height * item_table.height <= MAX_ANSWERS.get(name, np.inf):
            write(path := directory / f"{name}.xlsx")  # formats are told by content
            options = {"layout": name} if name in ("string", "long") else {}
            layouts[name] = ExamFiles(path, item_file, options)
    return layouts


def write_rated_exam(directory, examinee_count, items):
    """Every item is rated from 0 to 4."""
    rng = np.random.default_rng(9)
    ability = rng.normal(size=examinee_count)
    ratings = {f"q{n}": rng.binomial(4, expit(ability - rng.normal())) for n in range(items)}
    exam = ExamFiles(directory / "ratings.csv", directory / "rated-items.csv", {})
    pl.DataFrame({"id": range(examinee_count), **ratings}).write_csv(exam.responses)
    pl.DataFrame({"item_id": list(ratings), "max_score": 4}).write_csv(exam.items)
    return exam


def time_uploads(stopwatch, layouts):
    """Returns the dataset of the wide file."""
    datasets = {name: stopwatch.upload(name, exam) for name, exam in layouts.items()}
    wide_dataset = datasets.pop("wide")
    for dataset in datasets.values():
        stopwatch.api.delete(get_dataset_path(dataset)).raise_for_status()
    return wide_dataset


def time_models(stopwatch, dataset):
    """Returns the `propensity` job, which has the most to report."""
    jobs = {model: stopwatch.time_job(f"`{model}`", dataset, model=model) for model in MODELS}
    stopwatch.time_job("`auto`", dataset)
    stopwatch.time_job("`profiles` only", dataset, steps=["profiles"])
    job = jobs["propensity"]
    calibration_id, items = job.job["calibration_id"], job.get_items()
    stopwatch.time_job("frozen", dataset, calibration_id=calibration_id)
    fitted = [
        name
        for name, item in items.items()
        if item["parameters"]["propensity"] and item["parameters"]["proficiency"]
    ]
    anchors = {"calibration_id": calibration_id, "item_ids": fitted[: max(len(items) // 4, 8)]}
    stopwatch.time_job("equated", dataset, anchors=anchors)
    return job


def time_rated_items(stopwatch, exam):
    dataset = stopwatch.upload("rated items", exam)
    for model in ("gpcm", "grm"):
        stopwatch.time_job(f"rated items, `{model}`", dataset, rated_model=model)
    stopwatch.api.delete(get_dataset_path(dataset)).raise_for_status()


def time_job_options(stopwatch, dataset, examinee_count):
    """Each adds one thing to the `2pl` job. Returns the jobs with release rules and similarity."""

    def time_job_with(label, **settings):
        return stopwatch.time_job(f"`2pl` with {label}", dataset, model="2pl", **settings)

    time_job_with("`dif`", dif=BY_SEX)
    time_job_with("`groups`", groups=BY_SEX)
    released = time_job_with("release rules", **RELEASE_RULES)
    screened = time_job_with("`similarity` within schools", similarity={"within": "school"})
    if examinee_count <= MAX_ALL_PAIRS_EXAMINEES:
        time_job_with("`similarity` of all pairs", similarity={})
    return released, screened


def time_results(stopwatch, job, *, released, screened):
    stopwatch.time_results(job, "summary", "items", "items/q1", "items.csv")
    stopwatch.time_results(job, "examinees", "examinees/7", "examinees.csv", "examinees.parquet")
    stopwatch.time_results(job, "report")
    stopwatch.get("`/report` again, as stored", f"{job.path}/report")
    stopwatch.time_results(released, "score-table", "score-table.csv")
    stopwatch.time_results(released, "groups?attribute=school", "groups.csv?attribute=school")
    sheets = {
        "`/candidate-reports`, one": "candidate-reports?examinee_id=7",
        "`/candidate-reports`, a school": "candidate-reports?attribute=school&group=S1",
        "`/group-reports`, one": "group-reports?attribute=school&group=S1",
        "`/group-reports`, every school": "group-reports?attribute=school",
    }
    for label, path in sheets.items():
        stopwatch.get(label, f"{released.path}/{path}")
    stopwatch.time_results(screened, "similar-pairs", "similar-pairs.csv", "similar-clusters")
    stopwatch.time_results(screened, "similar-centres", "similar-centres.csv")


def time_calibrations(stopwatch, job, sheets):
    path = f"/v1/calibrations/{job.job['calibration_id']}"
    exported = stopwatch.get("Export a calibration", path).json()
    imported = stopwatch.post("Import a calibration", "/v1/calibrations", exported).json()
    stopwatch.post("Live scoring, up to 1,000", f"{path}/scores", {"examinees": sheets})
    stopwatch.post("Live scoring, one", f"{path}/scores", {"examinees": sheets[:1]})
    stopwatch.delete("Delete a calibration", f"/v1/calibrations/{imported['id']}")


def time_revisions(stopwatch, dataset, sheet):
    """The dataset has a job with release rules, so each revision also finds who changes grade."""
    path = f"{get_dataset_path(dataset)}/revisions"
    corrected = sheet | {"answers": dict.fromkeys(sheet["answers"], "A")}
    revisions = {
        "a key": {"changes": [{"item_id": "q1", "key": "A|B"}]},
        "a corrected sheet": {"sheets": [corrected]},
        "a late sheet": {"sheets": [sheet | {"examinee_id": "late", "late": True}]},
    }
    for label, revision in revisions.items():
        body = {"reason": "An appeal", **revision}
        stopwatch.post(f"Preview, {label}", f"{path}?dry_run=true", body)
        stopwatch.post(f"Revision, {label}", path, body)
    stopwatch.get("List the revisions", path)
    stopwatch.get("Read a revision", f"{path}/2")


def time_records(stopwatch, dataset, job):
    """Lists, single records and deletions. The dataset is gone afterwards."""
    path = get_dataset_path(dataset)
    for name in ("datasets", "jobs", "calibrations"):
        stopwatch.get(f"List the {name}", f"/v1/{name}")
    stopwatch.get("Read the dataset", path)
    stopwatch.get("Read a job", job.path)
    stopwatch.download("`/responses.csv`", f"{path}/responses.csv")
    stopwatch.get("`/audit`", "/v1/audit")
    stopwatch.get("The home page of a job", f"/?job={job.job['id']}")
    stopwatch.delete("Erase an examinee", f"{path}/examinees/7")
    stopwatch.delete("Delete a job", job.path)
    stopwatch.delete("Delete the dataset", path)


def time_analyze(stopwatch, exam, output_directory):
    def analyze(exam):
        files = exam.responses, "--items", exam.items, "--out", output_directory
        return partial(run_command, "analyze", *files, "--options", json.dumps(exam.options))

    stopwatch.time("`examlens analyze`", analyze(exam))
    # Negative marking makes `propensity` the default model.
    negative_marking = replace(exam, options={"points": POINTS})
    stopwatch.time("`examlens analyze`, negative marking", analyze(negative_marking))


def time_one_size(api, directory, examinee_count, items):
    """Return the time of each operation, by its label."""
    stopwatch = Stopwatch(api)
    wide, item_table = simulate_choice_exam(examinee_count, items)
    layouts, sheets = write_layouts(directory, wide, item_table), as_sheets(wide.head(1000))
    frames = {"responses": wide, "items": item_table}
    stopwatch.time("`examlens.analyze`, data frames", partial(examlens.analyze, **frames))
    del wide, frames
    dataset = time_uploads(stopwatch, layouts)
    job = time_models(stopwatch, dataset)
    released, screened = time_job_options(stopwatch, dataset, examinee_count)
    if items <= MAX_RATED_ITEMS:
        time_rated_items(stopwatch, write_rated_exam(directory, examinee_count, items))
    time_results(stopwatch, job, released=released, screened=screened)
    time_calibrations(stopwatch, job, sheets)
    time_revisions(stopwatch, dataset, sheets[0])
    time_records(stopwatch, dataset, job)
    time_analyze(stopwatch, layouts["wide"], directory / "out")
    time_workflows(stopwatch, directory, layouts["wide"], RELEASE_RULES)
    return stopwatch.times


def time_without_an_exam(api, directory):
    """Time the operations whose cost is independent of the exam's size."""
    stopwatch = Stopwatch(api)
    pages = "", "page-assets/link-page.js", "docs", "openapi.json", "healthz", "readyz", "metrics"
    for page in pages:
        stopwatch.get(f"`/{page}`", f"/{page}")
    stopwatch.times["`examlens --help`"] = measure_median(partial(run_command, "--help"), 5)[0]
    for label in ("a new database", "up to date"):
        migrate = partial(run_command, "migrate", EXAMLENS_DATA_DIR=directory)
        stopwatch.time(f"`examlens migrate`, {label}", migrate)
    with stopwatch.time("`examlens serve`, until it is ready", Server):
        pass
    return stopwatch.times | time_cancelling()


def time_cancelling():
    """On a service with keys and no worker, so that the job is still there to cancel."""
    with (
        Redis() as broker,
        Server(EXAMLENS_API_KEYS="board:write:secret", EXAMLENS_BROKER_URL=broker.url) as server,
        Api(server.url, "secret") as api,
    ):
        stopwatch = Stopwatch(api)
        dataset = expect_json(api.post("/v1/datasets", json=examples.EXAM), 201)
        job = stopwatch.post("Submit a job", "/v1/jobs", {"dataset_id": dataset["id"]}).json()
        stopwatch.post("Cancel a job", f"/v1/jobs/{job['id']}/cancel")
        stopwatch.post("`/browser-session`", "/browser-session")
    return stopwatch.times


def main():
    sizes = [tuple(map(int, size.split("x"))) for size in os.getenv("SIZES", SIZES).split(",")]
    cells = defaultdict(dict)
    with start_warm_service() as (_, api):
        for size in sizes:
            with tempfile.TemporaryDirectory() as directory:
                for label, time in time_one_size(api, Path(directory), *size).items():
                    cells[label][size] = format_seconds(time)
        headings = [f"{examinee_count:,} × {items:,}" for examinee_count, items in sizes]
        row = print_table("Everything, once each", "Examinees × items", *headings)
        for label, by_size in cells.items():
            row(label, *(by_size.get(size, "") for size in sizes))
        row = print_table("Start-up, and requests without an exam", "What", "Time")
        with tempfile.TemporaryDirectory() as directory:
            for label, time in time_without_an_exam(api, Path(directory)).items():
                row(label, format_seconds(time))
