"""A job's life cycle, on the embedded pool and on Celery."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from examlens.core.principal import SYSTEM
from examlens.services.jobs import JobRequest, submit_job
from examlens.storage.database import Database
from examlens.storage.queue import tasks
from examlens.storage.repositories.datasets import save_dataset
from examlens.storage.schema import migrate
from examlens_workers.embedded import EmbeddedPool
from tests.support.client import Results, expect_json
from tests.support.exams import CODES, draw_outcomes, read_exam, to_wide_csv
from tests.support.infrastructure.deployments import FAULT_INJECTION_PATH, NoPollingSettings, deploy
from tests.support.infrastructure.servers import TIMEOUT_SECONDS, wait_until

IDS = [f"private-{n}" for n in range(300)]
RESPONSES = to_wide_csv(draw_outcomes("propensity", 300, 8), ids=IDS, town=["Hidden Vale"] * 300)
ONE_SECTION = b"item_id\n" + b"".join(b"q%d\n" % n for n in range(8))
TWO_SECTIONS = b"item_id,section\n" + b"".join(b"q%d,%d\n" % (n, n % 2) for n in range(8))


@pytest.fixture(scope="module", params=["embedded", "celery"])
def service(request):
    with deploy(request.param, inject_faults=True, lease_seconds=1.5) as deployment:
        yield deployment


def submit_exam(api, name="plain", items=ONE_SECTION):
    return expect_json(
        api.submit_job(api.create_dataset(RESPONSES, items, name=name, codes=CODES)), 202
    )


def submit_blocked_job(api, gate, items=ONE_SECTION):
    """Submit a job that runs until the file `gate` exists."""
    job = submit_exam(api, f"waits for {gate}", items)
    wait_until(lambda: api.get_job(job["id"])["progress"]["stage"] == "calibration")
    return job


def count_running_tasks(service):
    return service.query("SELECT count(*) FROM tasks WHERE status = 'running'")[0][0]


def test_a_long_job_keeps_its_lease_shows_progress_and_blocks_no_other(service, tmp_path):
    api = service.api
    job = submit_blocked_job(api, tmp_path / "go")
    assert api.get_job(submit_exam(api)["id"], wait=30)["status"] == "succeeded"
    waiting = api.get_job(job["id"], wait=2)  # longer than the lease
    assert (waiting["status"], waiting["attempts"], waiting["progress"]["fraction"]) == (
        "running",
        1,
        pytest.approx((0.25 + 1) / 3),
    )
    for results in (
        "summary",
        "items",
        "examinees",
        "examinees.csv",
        "examinees/private-1",
        "report",
    ):
        expect_json(Results(api, job).get(results), 409)
    (tmp_path / "go").touch()
    done = api.get_job(job["id"], wait=30)
    assert (done["status"], done["attempts"], done["progress"]["fraction"]) == ("succeeded", 1, 1)
    expect_json(api.post(f"/v1/jobs/{job['id']}/cancel"), 409)


def test_sections_run_in_parallel_and_cancelling_frees_their_workers(service, tmp_path):
    api = service.api
    job = submit_blocked_job(api, tmp_path / "never", TWO_SECTIONS)
    wait_until(lambda: count_running_tasks(service) == 2)
    queued, later_job = submit_exam(api), submit_exam(api)
    for cancelled_job in (queued, job, job):
        assert (
            expect_json(api.post(f"/v1/jobs/{cancelled_job['id']}/cancel"))["status"] == "cancelled"
        )
    assert api.get_job(later_job["id"], wait=30)["status"] == "succeeded"
    assert api.get_job(queued["id"])["attempts"] == 0
    assert api.list_all("/v1/jobs", status="cancelled", limit=1)[1]["id"] == job["id"]


def test_deleting_a_dataset_while_its_job_runs_leaves_nothing(service, tmp_path):
    api = service.api
    job = submit_blocked_job(api, tmp_path / "go", TWO_SECTIONS)
    for dataset in api.list_all("/v1/datasets"):
        assert api.delete(f"/v1/datasets/{dataset['id']}").status_code == 204
    (tmp_path / "go").touch()
    expect_json(api.get(f"/v1/jobs/{job['id']}"), 404)
    wait_until(
        lambda: any(
            job["id"] in line and "lease lost" in line
            for line in service.worker_host.output.splitlines()
        )
    )
    for table in (
        "revisions",
        "response_chunks",
        "index_chunks",
        "jobs",
        "tasks",
        "result_chunks",
        "result_documents",
        "item_reports",
    ):
        assert service.query(f"SELECT count(*) FROM {table}") == [(0,)]
    service.database.engine.dispose()  # closing a file drops this process's SQLite locks on it
    for file in service.server.data_dir.glob("*"):
        assert b"private-" not in file.read_bytes()
        assert b"Hidden Vale" not in file.read_bytes()


def test_a_job_that_always_kills_its_worker_fails_after_three_attempts(service):
    api = service.api
    poison, other = submit_exam(api, "kills its worker"), submit_exam(api)
    assert api.get_job(other["id"], wait=60)["status"] == "succeeded"
    failed = api.get_job(poison["id"], wait=60)
    assert (failed["status"], failed["attempts"]) == ("failed", 3)
    assert "lost its worker 3 times" in failed["error"]
    assert api.get_job(submit_exam(api)["id"], wait=60)["status"] == "succeeded"


def test_a_bug_fails_the_job_at_once_and_leaks_nothing(service):
    failed = service.api.get_job(submit_exam(service.api, "meets a bug")["id"], wait=30)
    assert (failed["status"], failed["attempts"]) == ("failed", 1)
    assert '"exception": "ValueError"' in service.worker_host.output
    assert "private-" not in failed["error"] + service.worker_host.output


def test_a_repeated_request_creates_nothing_new(service):
    api, key = service.api, {"Idempotency-Key": "once"}
    with ThreadPoolExecutor(6) as pool:
        uploads = pool.map(
            lambda _: api.create_dataset(RESPONSES, ONE_SECTION, headers=key, codes=CODES)["id"],
            range(6),
        )
        (dataset_id,) = set(uploads)
        body = {"dataset_id": dataset_id}
        jobs = pool.map(
            lambda _: expect_json(api.post("/v1/jobs", json=body, headers=key), 202)["id"], range(6)
        )
        assert set(jobs) == {job["id"] for job in api.list_all("/v1/jobs", **body)}
    assert len(api.list_all("/v1/jobs", **body)) == 1
    expect_json(api.post("/v1/jobs", json=body | {"model": "2pl"}, headers=key), 422)
    expect_json(api.upload(RESPONSES, TWO_SECTIONS, headers=key, codes=CODES), 422)


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["alone", "with its group"])
def test_a_stopping_worker_releases_its_task(service, tmp_path, send):
    job = submit_blocked_job(service.api, tmp_path / "go")
    send(service.worker_host.process.pid, signal.SIGTERM)
    assert service.worker_host.process.wait(40) == 0
    tasks = "SELECT status, lost_attempts FROM tasks WHERE job_id = :job AND number = 0"
    assert service.query(tasks, job=job["id"]) == [("queued", 0)]
    (tmp_path / "go").touch()
    service.worker_host.start()
    assert service.api.get_job(job["id"], wait=60)["status"] == "succeeded"


@pytest.mark.parametrize("service", ["celery"], indirect=True)
def test_an_unresponsive_broker_blocks_no_request_and_loses_no_job(service):
    os.kill(service.redis.process.pid, signal.SIGSTOP)
    try:
        dataset = service.api.create_dataset(RESPONSES, ONE_SECTION, codes=CODES)
        job = expect_json(
            service.api.post("/v1/jobs", json={"dataset_id": dataset["id"]}, timeout=10), 202
        )
        time.sleep(2.5)  # longer than the publisher's timeout
    finally:
        service.redis.kill()
        service.redis.start()
    done = service.api.get_job(job["id"], wait=60)
    assert done["status"] == "succeeded", (done["error"], service.worker.output[-3000:])


def test_a_pool_process_that_finds_a_task_wakes_the_others(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(FAULT_INJECTION_PATH))
    settings = NoPollingSettings(data_dir=tmp_path, concurrency=2)
    database = Database(settings)
    migrate(database)

    def submit(name, items, notify_workers):
        exam = read_exam(RESPONSES, items, name=name, codes=CODES)
        return submit_job(
            database,
            SYSTEM,
            notify_workers,
            JobRequest(dataset_id=save_dataset(database, SYSTEM, exam)),
        )

    def count_running():
        return tasks.count_tasks(database).get(("running", "small"), 0)

    with EmbeddedPool(settings) as pool:
        submit(f"waits for {tmp_path / 'up'}", TWO_SECTIONS, pool.notify_workers)
        wait_until(lambda: count_running() == 2)  # so both processes have started
        (tmp_path / "up").touch()
        wait_until(lambda: not tasks.count_tasks(database))
        time.sleep(0.5)  # until both sleep
        submit(
            f"waits for {tmp_path / 'never'}",
            TWO_SECTIONS,
            lambda job_id, _: pool.notify_workers(job_id, 1),
        )
        wait_until(lambda: count_running() == 2, seconds=20)


def test_a_deadline_ends_a_hung_job_and_frees_its_worker():
    with deploy("embedded", inject_faults=True, lease_seconds=1, deadline_seconds=2) as service:
        hung = submit_exam(service.api, "hangs", TWO_SECTIONS)
        assert "deadline" in service.api.get_job(hung["id"], wait=TIMEOUT_SECONDS)["error"]
        assert (
            service.api.get_job(submit_exam(service.api)["id"], wait=TIMEOUT_SECONDS)["status"]
            == "succeeded"
        )
