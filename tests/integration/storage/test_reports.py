"""A report's operation and its stored page."""

from concurrent.futures import ThreadPoolExecutor
from io import BytesIO

import pytest

from examlens.core.principal import SYSTEM
from examlens.exams.uploads.options import Options
from examlens.ingest.upload import read_files
from examlens.services import reports
from examlens.services.jobs import JobRequest, submit_job
from examlens.services.operations import OperationPendingError
from examlens.storage.erasure.examinee import erase_examinee
from examlens.storage.queue import tasks
from examlens.storage.queue.operations import load_operation
from examlens.storage.repositories.datasets import save_dataset
from examlens.storage.repositories.jobs import load_job
from examlens.storage.repositories.results import load_summary
from examlens.tasks.worker import Worker


@pytest.fixture
def worker(settings, database, monkeypatch):
    def render_page(database, job_id):
        return f"{load_summary(database, job_id).examinee_count} examinees"

    monkeypatch.setattr("examlens.tasks.reports._render_page", render_page)
    worker = Worker(settings, lambda: False)
    yield worker
    worker.database.engine.dispose()


@pytest.fixture
def job(settings, database, worker):
    """A succeeded job, which no change to its report may affect."""
    responses = BytesIO(b"id,q1,q2,q3\nann,1,0,1\nbob,0,1,1\ncy,0,0,0\n")
    exam = read_files(responses, None, None, Options(), settings)
    request = JobRequest(dataset_id=save_dataset(database, SYSTEM, exam), steps=["profiles"])
    job_id = submit_job(database, SYSTEM, lambda *_: None, request)
    worker.drain()
    job = load_job(database, SYSTEM, job_id)
    yield job
    assert load_job(database, SYSTEM, job_id) == job


def request_report(database, job):
    """Return the id of the operation that the request must wait for."""
    with pytest.raises(OperationPendingError) as pending:
        reports.load_report(database, SYSTEM, job.id)
    return pending.value.operation_id


def render_report(database, worker, job):
    request_report(database, job)
    worker.drain()
    return reports.load_report(database, SYSTEM, job.id)


def test_concurrent_requests_share_one_operation(database, worker, job):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: request_report(database, job), range(8)))) == 1
    assert render_report(database, worker, job) == "3 examinees"
    assert tasks.count_tasks(database) == {}


def test_an_erasure_discards_the_page_even_during_rendering(database, worker, job):
    assert render_report(database, worker, job) == "3 examinees"
    erase_examinee(database, SYSTEM, job.dataset_id, "ann")
    assert load_operation(database, request_report(database, job)).kind == "recomputation"
    worker.drain()
    request_report(database, job)
    outdated_task = tasks.claim_next_task(database, "slow", 60, 60)
    erase_examinee(database, SYSTEM, job.dataset_id, "bob")
    worker.drain()
    with pytest.raises(tasks.LeaseLostError):
        tasks.complete_operation(database, outdated_task, '"2 examinees"')
    assert render_report(database, worker, job) == "1 examinees"


def test_another_versions_page_is_rendered_again(database, worker, job, monkeypatch):
    render_report(database, worker, job)
    monkeypatch.setattr(reports, "__version__", "99.0")
    operation_id = request_report(database, job)
    worker.drain()
    assert "and the API 99.0" in load_operation(database, operation_id).error
    monkeypatch.setattr("examlens.tasks.reports.__version__", "99.0")
    assert render_report(database, worker, job) == "3 examinees"


def test_a_report_that_keeps_losing_its_worker_does_not_fail_the_job(database, worker, job):
    operation_id = request_report(database, job)
    for _ in range(tasks.MAX_ATTEMPTS):
        assert tasks.claim_next_task(database, "crashed", -1, 60)
        assert load_operation(database, operation_id).is_unassigned
        tasks.recover_stalled_tasks(database)
    assert "lost its worker 3 times" in load_operation(database, operation_id).error
    assert render_report(database, worker, job) == "3 examinees"
