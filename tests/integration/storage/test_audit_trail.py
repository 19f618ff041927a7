import pytest
from alembic import command
from sqlalchemy import text

from examlens.api import examples
from examlens.core.errors import ConflictError, NotFoundError
from examlens.core.principal import SYSTEM
from examlens.schemas.calibration import CalibrationDocument
from examlens.schemas.job_settings import AnalysisSettings
from examlens.storage.database import Database
from examlens.storage.erasure.redaction import Redactor
from examlens.storage.queue import tasks as queue
from examlens.storage.repositories import audit
from examlens.storage.repositories.calibrations import delete_calibration, import_calibration
from examlens.storage.repositories.datasets import save_dataset
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.storage.repositories.jobs import delete_job
from examlens.storage.schema import build_alembic_config, migrate
from examlens.storage.tables import audit_entries
from tests.support.exams import read_exam


def list_entries(database, **filters):
    return audit.list_entries(database, SYSTEM, filters, None, 100)[::-1]


def enqueue_job(database, **fields):
    settings = AnalysisSettings(**fields)
    dataset_id = save_dataset(database, SYSTEM, read_exam("id,q1\na,1\n"))
    identity, tasks = RequestIdentity.from_request(None, settings), [queue.NewTask("part")]
    return queue.enqueue_job(
        database, dataset_id, 1, settings, new_tasks=tasks, seconds=0, identity=identity
    )


def test_redaction_takes_whole_words_from_one_datasets_reasons(database):
    reason = "17 appealed (candidate 17, not 170, q17 or aXb+); so did a.b+"
    with database.begin_transaction() as connection:
        audit.record_entry(connection, None, "job_deleted", "job", reason, dataset_id="own")
        audit.record_entry(connection, None, "examinee_erased", "own")
        audit.record_entry(connection, None, "dataset_deleted", "other", reason)
        for examinee_id in ("17", "a.b+", "erased"):
            is_entry = audit_entries.c.dataset_id == "own"
            audit.redact_entries(connection, is_entry, Redactor(examinee_id), {})
    redacted = "[erased] appealed (candidate [erased], not 170, q17 or aXb+); so did [erased]"
    assert [entry.reason for entry in list_entries(database, dataset_id="own")] == [redacted, None]
    assert [entry.reason for entry in list_entries(database, dataset_id="other")] == [reason]


@pytest.mark.parametrize("anchored", [False, True])
def test_a_calibration_stays_while_a_job_needs_it(database, anchored):
    calibration_id = import_calibration(
        database, SYSTEM, CalibrationDocument(**examples.CALIBRATION)
    ).id
    fields = (
        {"anchors": {"calibration_id": calibration_id}}
        if anchored
        else {"calibration_id": calibration_id}
    )
    job_id = enqueue_job(database, **fields)
    with pytest.raises(ConflictError, match=job_id):
        delete_calibration(database, SYSTEM, calibration_id)
    for _ in range(2):
        queue.cancel_job(database, job_id, "chair", "Wrong year")
    delete_calibration(database, SYSTEM, calibration_id)
    with pytest.raises(NotFoundError):  # as when it is deleted after the job was planned
        enqueue_job(database, **fields)
    (cancelled,) = list_entries(database, action="job_cancelled")
    assert (cancelled.api_key, cancelled.reason) == ("chair", "Wrong year")
    assert [entry.subject_id for entry in list_entries(database, action="job_submitted")] == [
        job_id
    ]


def test_the_worker_of_a_deleted_job_can_store_nothing(database):
    job_id = enqueue_job(database)
    task = queue.claim_next_task(database, "test", 60, 600)
    delete_job(database, SYSTEM, job_id)
    with pytest.raises(queue.LeaseLostError), queue.complete_task(database, task):
        pass
    assert list_entries(database)[-1].details == {"status": "running"}


def test_the_migration_backfills_the_audit_trail(settings):
    database, config = Database(settings), build_alembic_config()
    with database.begin_transaction() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0003")
        for statement in (
            "datasets (id, created_at, request_hash, reading, contents)"
            " VALUES ('ds', 1, '', '', '{}')",
            "revisions (dataset_id, number, created_at, api_key, reason, changes,"
            " examinees_changed, scheme) VALUES ('ds', 1, 1, 'office', 'Upload', '[]', 0, ''),"
            """ ('ds', 2, 4, 'chair', 'Appeal', '[{"item_id": "q1"}]', 9, '')""",
            "jobs (id, dataset_id, revision, status, created_at, finished_at, idempotency_key,"
            " request_hash, settings)"
            " VALUES ('job', 'ds', 1, 'cancelled', 2, 3, 'office:a', '', '')",
            "calibrations (id, created_at, job_id, document)"
            " VALUES ('imported', 5, NULL, ''), ('made', 6, 'job', '')",
        ):
            connection.execute(text(f"INSERT INTO {statement}"))
    migrate(database)
    assert [
        (entry.action, entry.subject_id, entry.api_key, entry.reason)
        for entry in list_entries(database)
    ] == [
        ("dataset_created", "ds", "office", None),
        ("job_submitted", "job", "office", None),
        ("job_cancelled", "job", None, None),
        ("dataset_revised", "ds", "chair", "Appeal"),
        ("calibration_imported", "imported", None, None),
    ]
    origins = database.read(text("SELECT dataset_id, revision FROM calibrations ORDER BY id"))
    assert origins == [(None, None), ("ds", 1)]
    database.engine.dispose()
