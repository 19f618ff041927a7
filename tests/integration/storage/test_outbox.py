from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

from examlens.core.principal import SYSTEM
from examlens.storage.queue import outbox, tasks
from examlens.storage.repositories.datasets import delete_dataset
from examlens.storage.repositories.jobs import load_job
from tests.integration.storage.test_queue import claim, enqueue, finish


def create_cancelled_job(database):
    job_id = enqueue(database)
    tasks.cancel_job(database, job_id)
    return job_id


def claim_events(database, lease=60):
    return outbox.claim_events(database, limit=100, lease=lease)


def backdate_rows(database, days):
    seconds = {"seconds": days * 86400}
    with database.begin_transaction() as connection:
        for table, column in ("subscription", "expires_at"), ("events", "created_at"):
            connection.execute(
                text(f"UPDATE webhook_{table} SET {column} = {column} - :seconds"), seconds
            )


def test_each_way_to_end_gives_one_event_which_outlives_the_job(database):
    outbox.register_subscription(database)
    statuses = {enqueue(database): "succeeded"}
    finish(database, claim(database))
    assert claim_events(database) == []
    finish(database, claim(database))
    statuses[enqueue(database)] = "failed"
    tasks.fail_task(database, claim(database), "A fault.")
    statuses[enqueue(database)] = "failed"
    for _ in range(tasks.MAX_ATTEMPTS):
        claim(database, lease=-1)
        tasks.recover_stalled_tasks(database)
    statuses[create_cancelled_job(database)] = "cancelled"
    for job_id in statuses:
        tasks.cancel_job(database, job_id)  # too late
        delete_dataset(database, SYSTEM, load_job(database, SYSTEM, job_id).dataset_id)
    assert sorted((event.subject_id, event.status) for event in claim_events(database)) == sorted(
        statuses.items()
    )


def test_an_end_that_is_rolled_back_leaves_no_event(database, monkeypatch):
    outbox.register_subscription(database)
    job_id = enqueue(database)
    monkeypatch.setattr(tasks.audit, "record_entry", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        tasks.cancel_job(database, job_id)
    assert (load_job(database, SYSTEM, job_id).status, claim_events(database)) == ("queued", [])


def test_events_are_recorded_only_while_subscribed_and_kept_for_a_week(database):
    create_cancelled_job(database)
    outbox.register_subscription(database)
    assert outbox.get_backlog(database) == (0, 0)
    old = create_cancelled_job(database)
    backdate_rows(database, days=6)
    recent = create_cancelled_job(database)
    assert outbox.drop_expired(database) == []
    assert outbox.get_backlog(database) == (2, pytest.approx(6 * 86400, abs=60))
    backdate_rows(database, days=2)
    create_cancelled_job(database)
    assert outbox.drop_expired(database) == [old]
    assert [event.subject_id for event in claim_events(database)] == [recent]


def test_of_several_processes_one_gets_each_event(database):
    outbox.register_subscription(database)
    job_ids = [create_cancelled_job(database) for _ in range(8)]
    with ThreadPoolExecutor(6) as pool:
        batches = pool.map(lambda _: outbox.claim_events(database, limit=2, lease=60), range(12))
        assert sorted(event.subject_id for batch in batches for event in batch) == job_ids


def test_the_event_of_a_dead_process_goes_to_another(database):
    outbox.register_subscription(database)
    create_cancelled_job(database)
    (lost,) = claim_events(database, lease=-1)
    (claimed_event,) = claim_events(database)
    assert (claimed_event.id, claimed_event.attempt) == (lost.id, 2)
    outbox.reschedule_event(database, lost, -1)
    assert claim_events(database) == []
    outbox.reschedule_event(database, claimed_event, -1)
    outbox.mark_delivered(database, *claim_events(database))
    assert outbox.get_backlog(database) == (0, 0)
