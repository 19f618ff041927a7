"""Operations that have neither a job nor a dataset."""

import json

import pytest

from examlens.core.errors import NotFoundError
from examlens.storage.queue import messages, operations, outbox, tasks
from examlens.storage.queue.operations import NewOperation, load_operation
from examlens.tasks.operation_types import OPERATION_HANDLERS
from examlens.tasks.webhooks import _build_payload
from examlens.tasks.worker import Worker


def enqueue(database, payload="[1, 2]", **options):
    with database.begin_transaction() as connection:
        new_operation = NewOperation("sum", payload, **options)
        return operations.enqueue_operation(database, connection, new_operation)


def run_sum(database, operation, progress):
    if not (numbers := json.loads(operation.payload)):
        raise NotFoundError("There are no numbers.")
    return {"total": sum(numbers)}


@pytest.fixture
def worker(settings, database, monkeypatch):
    monkeypatch.setitem(OPERATION_HANDLERS, "sum", run_sum)
    worker = Worker(settings, lambda: False)
    yield worker
    worker.database.engine.dispose()


def test_an_operation_has_a_message_a_result_and_a_webhook(database, worker):
    outbox.register_subscription(database)
    operation_id, failing_id = enqueue(database, sends_webhook=True), enqueue(database, "[]")
    for message in messages.take_unsent(database):
        worker.run(message.owner_id, message.number)
    operation, failed = load_operation(database, operation_id), load_operation(database, failing_id)
    assert (operation.status, operation.result) == ("succeeded", '{"total":3}')
    assert (failed.status, failed.error) == ("failed", "There are no numbers.")
    (event,) = outbox.claim_events(database, limit=10, lease=60)
    body = json.loads(_build_payload(event))
    assert body["type"] == "sum.succeeded"
    assert body["data"] == {"sum_id": operation_id, "status": "succeeded"}


def test_an_operation_reports_progress_until_it_is_cancelled(database):
    operation_id = enqueue(database)
    task = tasks.claim_next_task(database, "test", 60, 60)
    assert tasks.renew_lease(database, task, 60, "adding", 0.5)
    running = load_operation(database, operation_id)
    assert (running.status, running.stage, running.fraction) == ("running", "adding", 0.5)
    assert not running.is_unassigned
    with database.begin_transaction() as connection:
        assert tasks.cancel_operation(database, connection, operation_id)
    assert not tasks.renew_lease(database, task, 60, "adding", 0.6)
    assert load_operation(database, operation_id).status == "cancelled"


def test_a_transient_operation_expires_unless_it_is_extended(database, monkeypatch):
    monkeypatch.setattr(operations, "TRANSIENT_TTL_SECONDS", -1)
    abandoned_id, awaited_id = (enqueue(database, is_transient=True) for _ in range(2))
    permanent_id = enqueue(database)
    operations.extend_expiry(database, permanent_id)
    monkeypatch.undo()
    operations.extend_expiry(database, awaited_id)
    tasks.recover_stalled_tasks(database)
    remaining = operations.filter_unfinished(database, [abandoned_id, awaited_id, permanent_id])
    assert remaining == {awaited_id, permanent_id}
    assert tasks.count_tasks(database) == {("queued", "small"): 2}
