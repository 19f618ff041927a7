"""The audit trail, and the deletions that it records."""

from examlens.api import examples
from tests.support.client import expect_json
from tests.support.exams import ROOT

FILES = ROOT / "examples/responses.csv", ROOT / "examples/items.csv"
REVISION = {"reason": "Appeal upheld", "changes": [{"item_id": "q1", "key": "A"}]}
SHEETS = {"examinees": [{"examinee_id": "x", "answers": {"q1": "C"}}]}


def delete_resource(api, path, **params):
    assert api.delete(path, params=params).status_code == 204


def test_the_trail_records_a_datasets_lifecycle_and_outlives_it(two_process_apis):
    office, chair = two_process_apis
    dataset = office.create_dataset(*FILES)
    path, results = f"/v1/datasets/{dataset['id']}", office.run_job(dataset)
    expect_json(chair.post(f"{path}/revisions?dry_run=true", json=REVISION))
    expect_json(chair.post(f"{path}/revisions", json=REVISION), 201)
    expect_json(chair.post(f"{results.path}/cancel"), 409)
    delete_resource(chair, results.path, reason="Old key")
    delete_resource(office, f"/v1/calibrations/{results.job['calibration_id']}")
    delete_resource(chair, path, reason="Retention ended")
    expect_json(chair.delete(path), 404)
    entries = office.list_all("/v1/audit", dataset_id=dataset["id"], limit=2)[::-1]
    assert [(entry["api_key"], entry["action"], entry["reason"]) for entry in entries] == [
        ("office", "dataset_created", None),
        ("office", "job_submitted", None),
        ("chair", "dataset_revised", "Appeal upheld"),
        ("chair", "job_deleted", "Old key"),
        ("office", "calibration_deleted", None),
        ("chair", "dataset_deleted", "Retention ended"),
    ]
    assert (entries[2]["details"]["revision"], entries[2]["details"]["item_ids"]) == (2, ["q1"])
    assert office.list_all("/v1/audit", subject_id=results.job["id"]) == [entries[3], entries[1]]
    for method in ("POST", "PUT", "PATCH", "DELETE"):
        expect_json(office.request(method, "/v1/audit"), 405)


def test_an_idempotent_job_request_is_recorded_once(two_process_apis):
    office, _ = two_process_apis
    body = {"dataset_id": office.create_dataset(*FILES)["id"], "name": "June, final"}
    jobs = [
        expect_json(office.post("/v1/jobs", json=body, headers={"Idempotency-Key": "june"}), 202)
        for _ in range(2)
    ]
    assert office.get_job(jobs[1]["id"])["name"] == "June, final"
    entries = office.list_all("/v1/audit", dataset_id=body["dataset_id"], action="job_submitted")
    assert [entry["subject_id"] for entry in entries] == [jobs[0]["id"]]


def test_a_deleted_job_is_gone_from_every_process_and_its_calibration_follows_the_key(
    two_process_apis,
):
    office, chair = two_process_apis
    dataset = office.create_dataset(*FILES)
    results = office.run_job(dataset)
    assert len(results.get_examinees()) == 800
    delete_resource(chair, results.path)
    for part in ("examinees", "examinees/0001", "examinees.csv", "summary", "items"):
        expect_json(results.get(part), 404)
    expect_json(office.delete(results.path), 404)
    expect_json(chair.post(f"/v1/datasets/{dataset['id']}/revisions", json=REVISION), 201)
    live = office.post(f"/v1/calibrations/{results.job['calibration_id']}/scores", json=SHEETS)
    assert expect_json(live)["superseded"] == {"revision": 2, "item_ids": ["q1"]}


def test_a_deleted_calibration_scores_in_no_process_and_its_jobs_keep_their_results(
    two_process_apis,
):
    office, chair = two_process_apis
    dataset = office.create_dataset(*FILES)
    calibration_id = office.run_job(dataset).job["calibration_id"]
    path, frozen = (
        f"/v1/calibrations/{calibration_id}",
        office.run_job(dataset, calibration_id=calibration_id),
    )
    expect_json(office.post(f"{path}/scores", json=SHEETS))
    delete_resource(chair, path)
    expect_json(office.post(f"{path}/scores", json=SHEETS), 404)
    expect_json(office.submit_job(dataset, calibration_id=calibration_id), 404)
    expect_json(office.delete(path), 404)
    assert len(frozen.get_examinees()) == 800
    assert (
        expect_json(frozen.get("groups", attribute="school"))["everyone"]["examinee_count"] == 800
    )


def test_an_import_is_recorded_and_a_bad_reason_deletes_nothing(two_process_apis):
    office, _ = two_process_apis
    imported = expect_json(office.post("/v1/calibrations", json=examples.CALIBRATION), 201)["id"]
    for reason in (" ", "x" * 2001):
        expect_json(office.delete(f"/v1/calibrations/{imported}", params={"reason": reason}), 422)
    (entry,) = office.list_all("/v1/audit", subject_id=imported)
    assert (entry["api_key"], entry["action"]) == ("office", "calibration_imported")
