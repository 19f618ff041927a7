"""Operations: work that one task does outside an analysis job, with a payload and a result.

An operation has a job's statuses, progress, retries and cancellation. Payloads and results are
JSON text. This module does no authorization: the caller authorizes the operation's subject.
"""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, fields

from sqlalchemy import Connection, or_, select

from examlens.schemas.jobs import Status
from examlens.storage.database import Database, generate_id
from examlens.storage.queue.scheduling import QUEUES
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.storage.repositories.jobs import UNFINISHED, build_job_not_found
from examlens.storage.tables import jobs, operations, tasks

# A transient operation is deleted by its request, or this long after the request's process dies.
TRANSIENT_TTL_SECONDS = 60


@dataclass(frozen=True)
class NewOperation:
    kind: str
    payload: str
    job_id: str | None = None
    """An erasure that affects this job deletes the operation."""
    dataset_id: str | None = None
    """Any erasure from this dataset deletes the operation."""
    queue: str = QUEUES[0]
    is_transient: bool = False
    sends_webhook: bool = False
    identity: RequestIdentity | None = None


@dataclass(frozen=True)
class Operation:
    id: str
    kind: str
    job_id: str | None
    dataset_id: str | None
    status: Status
    stage: str | None
    fraction: float
    created_at: float
    started_at: float | None
    finished_at: float | None
    error: str | None
    payload: str
    result: str | None
    is_unassigned: bool  # unfinished, and not leased to a live worker


def enqueue_operation(database: Database, connection: Connection, new: NewOperation) -> str:
    """Insert the operation and its task, and return the operation's id."""
    operation_id = generate_id(new.kind)
    connection.execute(
        operations.insert().values(
            id=operation_id,
            kind=new.kind,
            job_id=new.job_id,
            dataset_id=new.dataset_id,
            status="queued",
            created_at=database.now,
            expires_at=database.now + TRANSIENT_TTL_SECONDS if new.is_transient else None,
            sends_webhook=new.sends_webhook,
            payload=new.payload,
            **(asdict(new.identity) if new.identity else {}),
        )
    )
    connection.execute(
        tasks.insert().values(
            owner_id=operation_id,
            operation_id=operation_id,
            number=0,
            kind=new.kind,
            needs=json.dumps([]),
            status="queued",
            queue=new.queue,
            due_at=database.now,
            attempt=0,
            lost_attempts=0,
            fraction=0,
        )
    )
    return operation_id


def find_or_enqueue_operation(database: Database, new: NewOperation) -> str:
    """Return the id of the job's single operation of `new.kind`.

    `new` replaces an operation that has failed or has a different payload.
    """
    assert new.job_id is not None
    is_same_kind = operations.c.job_id == new.job_id, operations.c.kind == new.kind
    reusable = select(operations.c.id).where(
        *is_same_kind,
        operations.c.payload == new.payload,
        operations.c.status.in_((*UNFINISHED, "succeeded")),
    )
    for row in database.read(reusable):  # without the write lock
        return str(row.id)
    with database.begin_transaction() as connection:
        if not connection.scalar(
            select(jobs.c.id).where(jobs.c.id == new.job_id).with_for_update()
        ):
            raise build_job_not_found(new.job_id)
        if operation_id := connection.scalar(reusable):
            return str(operation_id)
        connection.execute(operations.delete().where(*is_same_kind))
        return enqueue_operation(database, connection, new)


def load_operation(database: Database, operation_id: str) -> Operation | None:
    """Return None if the operation has been deleted."""
    names = {field.name for field in fields(Operation)}
    is_leased = (tasks.c.status == "running") & (tasks.c.lease_until >= database.now)
    query = select(
        *(column for column in operations.c if column.name in names),
        tasks.c.stage,
        tasks.c.fraction,
        (operations.c.status.in_(UNFINISHED) & ~is_leased).label("is_unassigned"),
    ).where(operations.c.id == operation_id, tasks.c.operation_id == operations.c.id)
    return next((Operation(**row._asdict()) for row in database.read(query)), None)


def filter_unfinished(database: Database, operation_ids: Collection[str]) -> set[str]:
    """Return those of `operation_ids` that are queued or running."""
    query = select(operations.c.id).where(
        operations.c.id.in_(operation_ids), operations.c.status.in_(UNFINISHED)
    )
    return {row.id for row in database.read(query)}


def extend_expiry(database: Database, operation_id: str) -> None:
    """Keep a transient operation for another `TRANSIENT_TTL_SECONDS`."""
    is_transient = operations.c.id == operation_id, operations.c.expires_at.is_not(None)
    expires_at = database.now + TRANSIENT_TTL_SECONDS
    with database.begin_transaction() as connection:
        connection.execute(operations.update().where(*is_transient).values(expires_at=expires_at))


def delete_operation(database: Database, operation_id: str) -> None:
    """A worker that is running the operation loses its lease."""
    with database.begin_transaction() as connection:
        connection.execute(operations.delete().where(operations.c.id == operation_id))


def delete_expired_operations(database: Database) -> None:
    for row in database.read(select(operations.c.id).where(operations.c.expires_at < database.now)):
        delete_operation(database, row.id)
        database.erase_log(timeout=0)


def delete_erased_operations(
    connection: Connection, dataset_id: str, job_ids: Collection[str]
) -> None:
    """Delete the operations whose payload or result may describe an examinee being erased."""
    is_affected = or_(operations.c.dataset_id == dataset_id, operations.c.job_id.in_(job_ids))
    connection.execute(operations.delete().where(is_affected))
