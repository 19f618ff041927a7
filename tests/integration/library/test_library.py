"""`examlens.analyze` on each type of input."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import examlens
from tests.support.client import Api
from tests.support.exams import ROOT
from tests.support.infrastructure.servers import Server

RESPONSES, ITEMS = ROOT / "examples/responses.csv", ROOT / "examples/items.csv"
OPTIONS = {"points": {"wrong": -0.25}}
JOB = {"scale": {"intercept": 500, "slope": 100}}
RULE_SCORES_ONLY = {"steps": ["profiles"]}


@pytest.fixture(scope="module")
def service_scores():
    with Server(EXAMLENS_CONCURRENCY="1") as server, Api(server.url) as api:
        return api.run_job(api.create_dataset(RESPONSES, ITEMS, **OPTIONS), **JOB).get_table()


@pytest.mark.parametrize(
    "read_table",
    [
        str,
        lambda path: pl.read_csv(path, infer_schema=False),
        lambda path: pd.read_csv(path, dtype=str),
        lambda path: pd.read_csv(path, dtype=str, index_col=0),
        lambda path: pl.read_csv(path, infer_schema=False).to_numpy(structured=True),
    ],
    ids=["path", "polars", "pandas", "pandas index", "structured array"],
)
def test_a_table_gives_the_services_scores(service_scores, read_table):
    result = examlens.analyze(read_table(RESPONSES), read_table(ITEMS), options=OPTIONS, job=JOB)
    assert_frame_equal(result.examinees, service_scores, check_exact=True)


def test_an_array_gives_the_services_scores(service_scores):
    answers = pl.read_csv(RESPONSES).drop("id", "school").to_numpy()
    for items in (ITEMS, pl.read_csv(ITEMS)["key"].to_numpy()):
        scores = examlens.analyze(answers, items, options=OPTIONS, job=JOB).examinees
        assert scores["examinee_id"].to_list() == [str(number) for number in range(1, 801)]
        assert_frame_equal(
            scores.drop("examinee_id"), service_scores.drop("examinee_id"), check_exact=True
        )


@pytest.mark.parametrize("item_count", [2, 3, 12])
def test_numbered_choices_are_not_mistaken_for_item_ids(item_count):
    rng = np.random.default_rng(0)
    answers, keys = rng.integers(1, 4, (60, item_count)), rng.integers(1, 4, item_count)
    result = examlens.analyze(answers, keys, job=RULE_SCORES_ONLY)
    assert result.examinees["score"].to_list() == (answers == keys).sum(axis=1).tolist()


SCORED = np.array([[1, 0, np.nan], [0, 0, 1], [1, 1, 1], [np.nan, 1, 1]])


@pytest.mark.parametrize(
    "responses",
    [
        SCORED,
        SCORED.astype(object),
        np.ma.array(np.nan_to_num(SCORED, nan=1).astype(int), mask=np.isnan(SCORED)),
        np.nan_to_num(SCORED).astype(bool),
        pd.DataFrame(SCORED),
        pd.DataFrame(SCORED).astype("Int64"),
    ],
    ids=["float", "object", "masked", "bool", "pandas", "pandas nullable"],
)
def test_missing_values_earn_no_points(responses):
    result = examlens.analyze(responses, job=RULE_SCORES_ONLY)
    assert result.examinees["score"].to_list() == [1, 1, 3, 2]
    assert result.items.height == 3


@pytest.mark.parametrize(
    ("index", "id_column", "expected_ids"),
    [
        (["ann", "bob", "cy", "di"], None, ["ann", "bob", "cy", "di"]),
        ([907, 15, 311, 42], None, ["907", "15", "311", "42"]),
        ([7, 2, 9, 4], ["ann", "bob", "cy", "di"], ["ann", "bob", "cy", "di"]),
    ],
)
def test_an_unnamed_pandas_index_is_never_an_item(index, id_column, expected_ids):
    frame = pd.DataFrame(SCORED, index=index, columns=["q1", "q2", "q3"])
    if id_column:
        frame.insert(0, "id", id_column)
    result = examlens.analyze(frame, job=RULE_SCORES_ONLY)
    assert result.examinees["examinee_id"].to_list() == expected_ids
    assert result.items["item_id"].to_list() == ["q1", "q2", "q3"]


def test_a_calibration_scores_another_analysis():
    first = examlens.analyze(RESPONSES, ITEMS)
    subset = pl.read_csv(RESPONSES, infer_schema=False).head(50)
    frozen = examlens.analyze(subset, ITEMS, calibration=first.calibration)
    assert frozen.calibration is None
    assert frozen.examinees["all_proficiency"].equals(first.examinees["all_proficiency"].head(50))


@pytest.mark.parametrize(
    ("arguments", "error_type", "message"),
    [
        ({"responses": [[1, 0]]}, TypeError, "`responses` must be a path"),
        ({"responses": np.ones(5)}, examlens.InputError, r"got \(5,\)"),
        ({"responses": SCORED, "items": np.ones((3, 2))}, examlens.InputError, "no column names"),
        (
            {"responses": SCORED, "items": np.array(["A", "B"] * 2)},
            examlens.InputError,
            "got 4 items",
        ),
        ({"responses": pd.DataFrame(SCORED, columns=[*"aab"])}, examlens.InputError, "duplicate"),
        ({"responses": SCORED, "job": {"model": "9pl"}}, examlens.InputError, "model"),
        ({"responses": SCORED, "job": {"calibration_id": "c"}}, examlens.InputError, "database"),
    ],
)
def test_invalid_input_raises_a_specific_error(arguments, error_type, message):
    with pytest.raises(error_type, match=message):
        examlens.analyze(**arguments)


def test_the_docs_example_runs(service_scores, tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/library.md").read_text(), re.S)[
        :1
    ]
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec(example, namespace)
    assert_frame_equal(namespace["result"].examinees, service_scores, check_exact=True)
    assert json.loads((tmp_path / "results/summary.json").read_text())["examinee_count"] == 800
    assert pl.read_csv(tmp_path / "results/items.csv").columns == namespace["result"].items.columns


def test_importing_the_package_loads_no_dependency():
    script = "import sys, examlens; print(*{'numpy', 'polars', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
