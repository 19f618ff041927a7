"""Requests that wait for an operation. The test acts as the worker, to control the timing."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from examlens.api import examples
from examlens.core.settings import Settings
from examlens.storage.queue import tasks
from examlens.storage.tables import operations
from examlens.tasks.operation_types import run_operation_task
from examlens.tasks.worker import Worker
from tests.support.client import Api, expect_json
from tests.support.exams import ROOT
from tests.support.infrastructure.servers import Redis, Server, wait_until


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("data")
    with (
        Redis() as broker,
        Server(
            EXAMLENS_DATA_DIR=data_dir,
            EXAMLENS_BROKER_URL=broker.url,
            EXAMLENS_REPORT_WAIT_SECONDS=1.5,
        ) as server,
        Api(server.url) as api,
        ThreadPoolExecutor(1) as background,
    ):
        worker = Worker(Settings(data_dir=data_dir), lambda: False)
        yield SimpleNamespace(server=server, api=api, worker=worker, background=background)
        worker.database.engine.dispose()


@pytest.fixture
def job(service):
    dataset = expect_json(service.api.post("/v1/datasets", json=examples.EXAM), 201)
    job_id = expect_json(service.api.submit_job(dataset), 202)["id"]
    service.worker.drain()
    return service.api.get_job(job_id)


def request_report(service, job):
    """Return the response's future, and the task that the request queues."""
    response = service.background.submit(service.api.get, f"/v1/jobs/{job['id']}/report")
    return response, claim_next_task(service)


def claim_next_task(service):
    return wait_until(lambda: tasks.claim_next_task(service.worker.database, "test", 600, 600))


def run_report_task(service, task):
    run_operation_task(service.worker.database, task, lambda *_: None)


def test_without_a_worker_the_response_says_when_to_try_again(service, job):
    path = f"/v1/jobs/{job['id']}/report"
    response = service.api.get(path)
    assert "No worker" in expect_json(response, 503)["detail"]
    assert response.headers["retry-after"] == "10"
    service.worker.drain()
    assert "<html" in service.api.get(path).text
    assert service.api.get_job(job["id"]) == job


def test_a_failure_is_reported_and_slow_rendering_is_awaited(service, job):
    response, task = request_report(service, job)
    tasks.fail_task(service.worker.database, task, "Out of ink.")
    assert "report task failed. Out of ink." in expect_json(response.result(), 503)["detail"]
    response, task = request_report(service, job)
    with pytest.raises(TimeoutError):
        response.result(timeout=2)
    run_report_task(service, task)
    assert response.result().status_code == 200
    assert service.api.get_job(job["id"]) == job


def test_a_request_outlasts_an_erasure_but_not_its_job(service, job):
    response, _ = request_report(service, job)
    examinee_id = service.api.list_all(f"/v1/jobs/{job['id']}/examinees")[0]["examinee_id"]
    service.api.delete(
        f"/v1/datasets/{job['dataset_id']}/examinees/{examinee_id}"
    ).raise_for_status()
    claim_next_task(service)
    service.api.delete(f"/v1/jobs/{job['id']}").raise_for_status()
    expect_json(response.result(), 404)


def test_a_job_has_a_report_after_its_calibration_is_deleted(either_api):
    root = ROOT / "examples"
    dataset = either_api.create_dataset(root / "responses.csv", root / "items.csv")
    calibration_id = either_api.run_job(dataset).job["calibration_id"]
    frozen = either_api.run_job(dataset, calibration_id=calibration_id)
    either_api.delete(f"/v1/calibrations/{calibration_id}").raise_for_status()
    assert "<html" in frozen.get("report").text


@pytest.fixture
def graded_job(service):
    rows = [f"cand-{index},{index % 2},{index // 2 % 2},1" for index in range(8)]
    dataset = service.api.create_dataset("\n".join(["id,q1,q2,q3", *rows]).encode())
    settings = {"steps": ["profiles"], "pass_rule": {"minimums": {"score": 2}}}
    job = expect_json(service.api.submit_job(dataset, **settings), 202)
    service.worker.drain()
    return job


def post_correction(service, job):
    body = {"reason": "Rescanned", "sheets": [{"examinee_id": "cand-0", "answers": {"q1": "1"}}]}
    path = f"/v1/datasets/{job['dataset_id']}/revisions"
    return service.background.submit(service.api.post, path, json=body)


def load_previews(service):
    return service.worker.database.read(select(operations).where(operations.c.kind == "preview"))


def test_a_preview_is_deleted_when_its_request_ends(service, graded_job):
    timed_out = post_correction(service, graded_job).result()
    assert "No worker" in expect_json(timed_out, 503)["detail"]
    assert load_previews(service) == []
    write_ahead_log = service.worker.settings.data_dir / "examlens.db-wal"
    assert b'"examinee_id":"cand-0"' not in write_ahead_log.read_bytes()

    response = post_correction(service, graded_job)
    task = claim_next_task(service)
    assert "cand-0" in load_previews(service)[0].payload
    run_operation_task(service.worker.database, task, lambda *_: None)
    revision = expect_json(response.result(), 201)
    (change,) = revision["impact"]["results"]["examinees"]
    assert (revision["revision"], change["examinee_id"]) == (2, "cand-0")
    assert (change["before"]["passed"], change["after"]["passed"]) == (False, True)
    assert load_previews(service) == []


def test_an_erasure_deletes_a_running_preview_and_readers_await_the_worker(service, graded_job):
    response = post_correction(service, graded_job)
    claim_next_task(service)
    service.api.delete(
        f"/v1/datasets/{graded_job['dataset_id']}/examinees/cand-0"
    ).raise_for_status()
    assert load_previews(service) == []
    assert "no examinee 'cand-0'" in expect_json(response.result(), 422)["detail"]

    summary = service.background.submit(service.api.get, f"/v1/jobs/{graded_job['id']}/summary")
    task = claim_next_task(service)
    with pytest.raises(TimeoutError):
        summary.result(timeout=0.3)
    run_operation_task(service.worker.database, task, lambda *_: None)
    assert expect_json(summary.result())["examinee_count"] == 7
