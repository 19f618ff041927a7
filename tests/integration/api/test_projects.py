"""Project isolation of resources that a request references indirectly."""

import pytest
from pydantic import ValidationError

from examlens.api import examples
from examlens.core.errors import NotFoundError
from examlens.core.principal import Principal
from examlens.core.settings import Settings
from examlens.services import audit, calibrations, datasets, jobs
from tests.support.client import expect_json
from tests.support.in_process import serve_in_process

KEYS = "office:write@math:math,office:write@law:law,office:write:admin"


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def clients(request, tmp_path_factory):
    is_sqlite = request.param == "sqlite"
    url = None if is_sqlite else request.getfixturevalue("postgres").create_database()
    settings = Settings(data_dir=tmp_path_factory.mktemp("data"), database_url=url, api_keys=KEYS)
    with serve_in_process(settings) as api:
        yield [api.with_key(secret) for secret in ("math", "law", "admin")]


def upload_exam(api, name="Quiz", **request):
    body = examples.EXAM | {"options": {"name": name}}
    return expect_json(api.post("/v1/datasets", json=body, **request), 201)


def list_ids(api, path, **params):
    return [entry["id"] for entry in api.list_all(path, **params)]


def test_a_job_and_its_calibration_are_in_the_datasets_project(clients):
    math, law, admin = clients
    dataset = upload_exam(math)
    job = admin.run_job(dataset).job
    calibration = math.list_all("/v1/calibrations")[0]
    assert calibration["id"] == job["calibration_id"]
    assert dataset["project"] == job["project"] == calibration["project"] == "math"

    for path in (f"/v1/datasets/{dataset['id']}", f"/v1/calibrations/{calibration['id']}"):
        assert admin.delete(path).status_code == 204
    entries = math.list_all("/v1/audit", dataset_id=dataset["id"])
    assert [(entry["action"], entry["project"]) for entry in entries] == [
        (action, "math")
        for action in ("calibration_deleted", "dataset_deleted", "job_submitted", "dataset_created")
    ]
    assert law.list_all("/v1/audit", dataset_id=dataset["id"]) == []


def test_a_resource_without_a_project_is_hidden_from_every_project(clients):
    math, _, admin = clients
    dataset = upload_exam(admin)
    assert dataset["project"] is None
    expect_json(math.get(f"/v1/datasets/{dataset['id']}"), 404)


def test_keys_with_the_same_name_do_not_share_idempotency_keys(clients):
    request = {"headers": {"Idempotency-Key": "first"}}
    dataset_ids = [upload_exam(api, **request)["id"] for api in clients]
    assert len(set(dataset_ids)) == 3
    assert [upload_exam(api, **request)["id"] for api in clients] == dataset_ids
    math, law, _ = clients
    request["json"] = {"dataset_id": dataset_ids[0]}
    expect_json(math.post("/v1/jobs", **request), 202)
    expect_json(law.post("/v1/jobs", **request), 404)


def test_a_job_cannot_use_another_projects_calibration(clients):
    math, law, _ = clients
    reference = {"calibration_id": math.run_job(upload_exam(math)).job["calibration_id"]}
    dataset = upload_exam(law)
    for settings in (reference, {"anchors": reference}):
        expect_json(law.submit_job(dataset, **settings), 404)
    math.run_job(upload_exam(math), **reference)


def test_a_preview_cannot_use_another_projects_job(clients):
    math, law, _ = clients
    body = examples.REVISION | {"job_id": math.run_job(upload_exam(math)).job["id"]}
    path = f"/v1/datasets/{upload_exam(law)['id']}/revisions"
    for dry_run in (True, False):
        expect_json(law.post(path, json=body, params={"dry_run": dry_run}), 404)


def test_only_its_project_redacts_a_deleted_datasets_audit_entries(clients):
    math, law, _ = clients
    path = f"/v1/datasets/{upload_exam(math)['id']}"
    math.delete(path, params={"reason": "cand-17 asked"})
    expect_json(law.delete(f"{path}/examinees/cand-17"), 404)
    assert math.list_all("/v1/audit")[0]["reason"] == "cand-17 asked"
    assert math.delete(f"{path}/examinees/cand-17").status_code == 204
    erasure, deletion = math.list_all("/v1/audit")[:2]
    assert (erasure["action"], deletion["reason"]) == ("examinee_erased", "[erased] asked")


def test_metrics_cover_only_the_keys_project(clients):
    math, law, admin = clients
    before = [api.get("/metrics").text for api in (math, law)]
    math.run_job(upload_exam(math))
    assert math.get("/metrics").text != before[0]
    assert law.get("/metrics").text == before[1]
    assert "examlens_http_request_seconds" in admin.get("/metrics").text


def test_session_tokens_and_link_cookies_keep_their_keys_project(clients):
    math, law, _ = clients
    path = f"/v1/datasets/{upload_exam(math)['id']}"
    for api, status in ((math, 200), (law, 404)):
        token = expect_json(api.post("/browser-session"))["token"]
        expect_json(api.with_key(token).get(path), status)
        cookie = expect_json(api.post("/browser-session/link-cookie", params={"path": path}))
        headers = {"Cookie": f"{cookie['name']}={cookie['value']}"}
        expect_json(api.with_key(None).get(path, headers=headers), status)


def test_the_results_role_reads_nothing_even_without_the_middleware(clients):
    math = clients[0]
    job = math.run_job(upload_exam(math)).job
    service, principal = math.app.state.service, Principal("portal", "results")
    for list_resources in (
        audit.list_entries,
        calibrations.list_calibrations,
        datasets.list_dataset_ids,
        jobs.list_jobs,
    ):
        assert list_resources(service.database, principal, {}, None, 10) == []
    with pytest.raises(NotFoundError):
        service.job_scores.get(principal, job["id"])


def test_lists_filter_by_exact_name(clients):
    math, law, _ = clients
    dataset = upload_exam(math, "June 100%")
    upload_exam(math, "June 1000")
    upload_exam(law, "June 100%")
    job = math.run_job(dataset, name="Final").job
    math.run_job(dataset, name="Final draft")
    body = examples.CALIBRATION | {"name": "Bank"}
    calibration = expect_json(math.post("/v1/calibrations", json=body), 201)
    assert list_ids(math, "/v1/datasets", name="June 100%") == [dataset["id"]]
    assert list_ids(math, "/v1/jobs", name="Final", status="succeeded") == [job["id"]]
    assert list_ids(math, "/v1/calibrations", name="Bank") == [calibration["id"]]


def test_only_the_role_of_a_key_names_a_project():
    keys = Settings(api_keys="a@b.org:read:x@y:z, portal : results@math-1 : s@t").api_keys
    assert [(key.principal, key.secret.get_secret_value()) for key in keys] == [
        (Principal("a@b.org", "read"), "x@y:z"),
        (Principal("portal", "results", "math-1"), "s@t"),
    ]


@pytest.mark.parametrize("access", ["read@", "read@a@b", "read@a b", "@math"])
def test_a_malformed_project_is_rejected(access):
    with pytest.raises(ValidationError):
        Settings(api_keys=f"office:{access}:secret")
