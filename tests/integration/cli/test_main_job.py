import io

import numpy as np
import polars as pl
import pytest

from examlens import demo
from tests.support.client import Api, expect_json
from tests.support.exams import MATH_CODES, TrueParameters, get_data_path
from tests.support.infrastructure.servers import Server, wait_until


@pytest.mark.parametrize(
    ("name", "settings", "log_likelihood", "correlation"),
    [
        ("propensity", {}, -7558.280, -0.8223),
        ("independent", {"correlated": False}, -7659.073, 0),
        ("omission", {"model": "omission"}, -7680.093, 0.5899),
    ],
)
def test_a_real_exam_gives_mirts_results(either_api, name, settings, log_likelihood, correlation):
    responses = get_data_path("mathexam14w/responses.csv")
    dataset = either_api.create_dataset(responses, codes=MATH_CODES, points={"wrong": -0.25})
    results = either_api.run_job(dataset, estimator="eap_joint", **settings)

    summary = results.get_summary()["sections"]["all"]
    assert summary["model"] == settings.get("model", "propensity")
    assert summary["converged"]
    assert summary["log_likelihood"] == pytest.approx(log_likelihood, abs=0.05)
    assert summary["correlation"] == pytest.approx(correlation, abs=0.005)

    items, error_ratios = results.get_items(), []
    for row in pl.read_csv(get_data_path(f"mathexam14w/expected_{name}_items.csv")).iter_rows(
        named=True
    ):
        for trait, column in (("propensity", "a1"), ("proficiency", "a2")):
            node = items[row["item_id"]]["parameters"][trait]
            assert node["a"] == pytest.approx(row[column], abs=0.02)
            error_ratios.append(node["a_se"] / row[f"{column}_se"])
    assert np.median(np.abs(np.array(error_ratios) - 1)) < 0.1

    examinees = results.get_examinees(limit=200)
    expected = pl.read_csv(get_data_path(f"mathexam14w/expected_{name}_examinees.csv"))
    assert len(examinees) == len(expected) == 729
    for row in expected.iter_rows(named=True):
        actual = examinees[str(row.pop("examinee_id"))]["sections"]["all"]
        assert {field: actual[field] for field in row} == pytest.approx(row, abs=0.01)


@pytest.fixture(scope="module")
def demo_results(either_api):
    files = demo.simulate_demo()
    options = demo.OPTIONS.model_dump(exclude_unset=True)
    return either_api.run_job(either_api.create_dataset(files.responses, files.items, **options))


def test_the_demo_exam_recovers_its_parameters(demo_results):
    items, summary = demo_results.get_items(), demo_results.get_summary()
    assert "simulated" in summary["name"]
    for name, (item_ids, parameters) in demo.load_true_parameters().items():
        truth = TrueParameters.from_parameters(parameters)
        for trait, nodes in zip(truth.model.traits, truth.nodes, strict=True):
            slopes = [items[item_id]["parameters"][trait]["a"] for item_id in item_ids]
            assert np.sqrt(np.mean((slopes - nodes[:, 0]) ** 2)) < 0.1
        assert summary["sections"][name]["correlation"] == pytest.approx(
            truth.correlation, abs=0.03
        )
    assert not demo_results.get_items(verdict="reject")


def test_every_profile_keeps_its_curves_mean_on_each_piece(demo_results):
    for item in demo_results.get_items().values():
        for kind in ("conditional", "cumulative"):
            (t, y), (knots, heights) = (
                np.array(item["profiles"][kind][n]).T for n in ("points", "knots")
            )
            for piece in range(3):
                start, stop = knots[piece : piece + 2]
                grid = np.concatenate([[start], t[(t > start) & (t < stop)], [stop]])
                mean = np.trapezoid(np.interp(grid, t, y), grid) / (stop - start)
                assert heights[piece : piece + 2].mean() == pytest.approx(mean, abs=1e-9)


def test_pages_lookups_and_exports_hold_the_same_scores(demo_results):
    examinees, table = demo_results.get_examinees(limit=3000), demo_results.get_table()
    text = pl.read_csv(io.BytesIO(demo_results.get("examinees.csv").content), schema=table.schema)
    assert text.equals(table)
    assert (
        list(examinees) == table["examinee_id"].to_list() == [f"{n:05}" for n in range(1, 10_823)]
    )
    for index in (0, 6, 2047, 2048, 10_821):
        row = table.row(index, named=True)
        listed = examinees[row["examinee_id"]]
        record = expect_json(demo_results.get(f"examinees/{row['examinee_id']}"))
        assert listed == {field: record[field] for field in listed}
        assert listed["score"] == row["score"] == listed["correct"] - listed["wrong"]
        assert listed["score"] == sum(answer["points"] for answer in record["items"])
        for name, scores in listed["sections"].items():
            assert (scores.pop("absent"), scores.pop("cuts")) == (row[f"{name}_rank"] is None, [])
            assert scores.pop("raw_cut") is None  # it has a column only under a standard
            assert scores == {field: row[f"{name}_{field}"] for field in scores}
    expect_json(demo_results.get("examinees/7"), 404)


def test_items_are_filtered_and_exported(demo_results):
    assert len(demo_results.get_items(section="III", limit=7)) == 25
    assert expect_json(demo_results.get("items/83")) == demo_results.get_items()["83"]
    table = pl.read_csv(io.BytesIO(demo_results.get("items.csv", section="III").content))
    slope = table.filter(item_id=83)["propensity_a"].item()
    assert (len(table), slope) == (
        25,
        demo_results.get_items()["83"]["parameters"]["propensity"]["a"],
    )


def test_the_demo_is_analyzed_once_across_restarts():
    with Server("--demo", EXAMLENS_CONCURRENCY=1) as server:
        wait_until(lambda: "(simulated) has succeeded" in server.output)
        server.restart()
        wait_until(lambda: server.output.count("(simulated) has succeeded") == 2)
        with Api(server.url) as api:
            (job,) = api.list_all("/v1/jobs")
        assert f"{server.url}/v1/jobs/{job['id']}/report" in server.output
