"""Ratings through the service: upload, results, live scoring, revisions and erasure."""

import json
import sqlite3
import subprocess

import numpy as np
import polars as pl
import pytest

from examlens.storage.codecs.rating_chunks import decode_ratings
from tests.support.client import Api, expect_json
from tests.support.infrastructure.servers import EXAMLENS, Server, build_environment
from tests.support.simulation.raters import simulate_ratings

# More examinees than one chunk holds.
EXAM = simulate_ratings(2100, severities=np.linspace(-1, 1, 6), choice_count=6, script_sd=0.4)
JOB = {"raters": {"points": "adjusted"}, "pass_rule": {"minimums": {"score": 8}}, "cut_scores": [0]}


def upload_exam(api, extra_rows=""):
    header, *rows = EXAM.format_responses().splitlines()
    responses = "\n".join([f"{header},school", *(f"{row},s{n % 3}" for n, row in enumerate(rows))])
    ratings = (EXAM.format_ratings() + extra_rows).encode()
    return api.create_dataset(responses.encode(), ratings=ratings, attribute_columns=["school"])


@pytest.fixture(scope="module")
def results(api):
    return api.run_job(upload_exam(api), **JOB)


def list_discrepancies(results, **params):
    return results.api.list_all(f"{results.path}/rating-discrepancies", **params)


def revise(api, dataset_id, *ratings, **fields):
    body = {"reason": "Third marking", "ratings": list(ratings), **fields}
    return api.post(f"/v1/datasets/{dataset_id}/revisions", json=body)


def test_the_service_and_the_command_agree(results, tmp_path):
    for name in ("responses", "ratings"):
        export = results.api.get(f"/v1/datasets/{results.job['dataset_id']}/{name}.csv")
        (tmp_path / f"{name}.csv").write_bytes(export.content)
    options = json.dumps({"attribute_columns": ["school"]})
    command = [EXAMLENS, "analyze", "responses.csv", "--ratings", "ratings.csv", "--out", "out"]
    command += ["--job", json.dumps(JOB), "--options", options]
    subprocess.run(command, cwd=tmp_path, env=build_environment(), check=True, capture_output=True)
    for name in ("raters.csv", "rating-discrepancies.csv", "examinees.csv"):
        assert (tmp_path / "out" / name).read_bytes() == results.get(name).content
    assert json.loads((tmp_path / "out/raters.json").read_text()) == expect_json(
        results.get("raters")
    )
    written = json.loads((tmp_path / "out/rating-discrepancies.json").read_text())["data"]
    assert written == list_discrepancies(results, limit=150)
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert summary["provenance"]["data_hash"] == results.get_summary()["provenance"]["data_hash"]


def test_only_the_staff_report_names_raters(results):
    changes = expect_json(results.get("raters"))["summary"]["decision_changes"]
    report = results.get("report").text
    assert "R03" in report
    assert f"changes a decision for <b>{changes['changed_count']}</b>" in report
    for response in (
        results.get("candidate-reports", examinee_id="e1"),
        results.get("group-reports", attribute="school"),
        results.get("examinees/e1"),
    ):
        assert response.status_code == 200, response.text
        assert "R0" not in response.text


def test_a_record_accounts_for_the_adjustment(results):
    records = [expect_json(results.get(f"examinees/e{index}")) for index in range(5)]
    assert any(record["rater_adjustment"] for record in records)
    for record in records:
        points = sum(item["points"] for item in record["items"])
        assert points + record["rater_adjustment"] == pytest.approx(record["score"])


def test_live_scoring_equals_the_job_and_reports_new_raters(results):
    path = f"/v1/calibrations/{results.job['calibration_id']}/scores"
    ratings = EXAM.to_frame().filter(examinee_id="e3").to_dicts()
    answers = {f"q{n + 1}": int(is_correct) for n, is_correct in enumerate(EXAM.correct[:, 3])}
    body = {"examinees": [{"examinee_id": "e3", "answers": answers}], "ratings": ratings}
    live, expected = (
        expect_json(results.api.post(path, json=body)),
        results.get("examinees/e3").json(),
    )
    assert live["warnings"] == []
    for name in ("score", "proficiency", "proficiency_se"):
        assert live["data"][0]["sections"]["all"][name] == expected["sections"]["all"][name]
    assert live["data"][0]["score"] == expected["score"]
    ratings[0]["rater_id"] = "newcomer"
    (warning,) = expect_json(results.api.post(path, json=body))["warnings"]
    assert warning["code"] == "new_raters"
    assert "newcomer" in warning["message"]
    ratings[0]["score"] = 6
    assert "ratings.0.score" in json.dumps(expect_json(results.api.post(path, json=body), 422))


def test_a_revision_equals_an_upload_with_its_ratings(api):
    dataset = upload_exam(api)
    before = api.run_job(dataset, **JOB)
    script = list_discrepancies(before)[0]
    key = {name: script[name] for name in ("examinee_id", "item_id")}
    third = key | {
        "rater_id": "senior",
        "score": max(rating["score"] for rating in script["ratings"]),
    }
    late = {"examinee_id": "late", "item_id": "essay1", "rater_id": "R00", "score": 5}
    assert "nearest id" in revise(api, dataset["id"], late).text
    revision = expect_json(revise(api, dataset["id"], third, late | {"late": True}), 201)
    assert [sheet["item_ids"] for sheet in revision["sheets"]] == [[key["item_id"]], ["essay1"]]
    assert revision["impact"]["examinees_changed"] == 2
    assert revision["impact"]["results"]["changed_count"] >= 1
    after = api.run_job(dataset, **JOB)
    rows = "".join(",".join(map(str, rating.values())) + "\n" for rating in (third, late))
    expected = api.run_job(upload_exam(api, rows), **JOB)
    for name in ("raters.csv", "examinees.csv", "rating-discrepancies.csv"):
        assert after.get(name).text == expected.get(name).text
    assert not any(key.items() <= other.items() for other in list_discrepancies(after))
    assert list_discrepancies(before)[0] == script

    expect_json(revise(api, dataset["id"], third | {"score": None}), 201)
    path = f"/v1/datasets/{dataset['id']}/ratings.csv"
    assert api.get(path).text == EXAM.format_ratings() + "late,essay1,R00,5\n"
    assert api.get(path, params={"revision": 1}).text == EXAM.format_ratings()


@pytest.mark.parametrize(
    ("change", "field"),
    [({"score": 9}, "score"), ({"item_id": "q1"}, "item_id"), ({"score": None}, "rater_id")],
)
def test_an_invalid_rating_is_located(results, change, field):
    rating = {"examinee_id": "e1", "item_id": "essay1", "rater_id": "senior", "score": 1} | change
    response = revise(results.api, results.job["dataset_id"], rating)
    assert response.status_code == 422
    assert f"ratings.0.{field}" in response.text


def test_a_mean_rating_cannot_be_overwritten_by_a_sheet(results):
    sheets = [{"examinee_id": "e1", "answers": {"essay1": "5"}}]
    response = revise(results.api, results.job["dataset_id"], sheets=sheets)
    assert response.status_code == 422
    assert "change it in `ratings`" in response.text


def test_a_corrected_booklet_keeps_the_ratings(api):
    dataset = api.create_dataset(
        b"examinee_id,booklet,1,2\na,x,B,A\nb,y,B,A\n",
        b"item_id,key,max_score\nq1,A,\nq2,B,\nessay,,5\n",
        b"booklet,position,item_id\nx,1,q1\nx,2,q2\ny,1,q2\ny,2,q1\n",
        ratings=b"examinee_id,item_id,rater_id,score\na,essay,R1,3\na,essay,R2,4\n",
    )
    sheets = [{"examinee_id": "a", "attributes": {"booklet": "y"}}]
    impact = expect_json(revise(api, dataset["id"], sheets=sheets), 201)["impact"]
    assert impact["examinees"] == [{"examinee_id": "a", "before": 3.5, "after": 5.5}]


def test_a_bank_keeps_the_script_sd_but_no_rater(results):
    bank = expect_json(
        results.api.post("/v1/banks", json={"name": "Essays", "job_id": results.job["id"]}), 201
    )
    job_raters, bank_raters = (
        results.api.get(f"/v1/calibrations/{source['calibration_id']}").json()["sections"]["all"][
            "raters"
        ]
        for source in (results.job, bank)
    )
    assert bank_raters["script_sd"] == job_raters["script_sd"] > 0
    assert bank_raters["raters"] == {}


def test_shards_and_erasure(results, tmp_path):
    settings = {"EXAMLENS_DATA_DIR": tmp_path, "EXAMLENS_SHARD_ANSWERS": 4000}
    with Server(**settings) as server, Api(server.url) as api:
        dataset = upload_exam(api)
        sharded = api.run_job(dataset, **JOB)
        for name in ("raters.csv", "examinees.csv"):
            assert sharded.get(name).text == results.get(name).text
        frozen = api.run_job(dataset, calibration_id=sharded.job["calibration_id"])
        erased_id = list_discrepancies(sharded)[0]["examinee_id"]
        rating = {"examinee_id": erased_id, "item_id": "essay1", "rater_id": "senior", "score": 1}
        expect_json(revise(api, dataset["id"], rating), 201)
        assert api.delete(f"/v1/datasets/{dataset['id']}/examinees/{erased_id}").status_code == 204
        expected = pl.read_csv(results.get("raters.csv").content)
        for job in (sharded, frozen):
            raters, listed = pl.read_csv(job.get("raters.csv").content), list_discrepancies(job)
            assert raters["rating_count"].sum() == len(EXAM.ratings) - 4
            assert raters["severity"].equals(expected["severity"])
            assert erased_id not in {script["examinee_id"] for script in listed}
            assert expect_json(job.get("raters"))["summary"]["discrepancy_count"] == len(listed)
    (path,) = tmp_path.glob("*.db")
    with sqlite3.connect(path) as connection:
        query = "SELECT number, data FROM {} WHERE name = 'ratings'"
        tables = ("response_chunks", "revised_chunks")
        chunks = [row for table in tables for row in connection.execute(query.format(table))]
        assert "shard" in {kind for (kind,) in connection.execute("SELECT kind FROM tasks")}
    connection.close()
    assert len(chunks) == 3
    for number, data in chunks:
        table = decode_ratings(data)
        assert int(erased_id[1:]) not in table.ratings.examinees + 2048 * number
        assert "senior" not in table.rater_ids
