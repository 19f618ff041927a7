"""The task queue. The database owns it, and each state transition is one function.

A task's owner is a job or an operation. A transition locks the owner's row before any task's,
which prevents deadlocks. With a broker, each queued task also gets a message (`sent_at`).
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass

from sqlalchemy import ColumnElement, Connection, Table, and_, case, func, select

from examlens.schemas.job_settings import AnalysisSettings
from examlens.schemas.jobs import Status
from examlens.storage.database import Database, generate_id
from examlens.storage.queue import outbox
from examlens.storage.queue.operations import delete_expired_operations
from examlens.storage.queue.scheduling import QUEUES
from examlens.storage.repositories import audit
from examlens.storage.repositories.calibrations import lock_calibration
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.storage.repositories.jobs import UNFINISHED
from examlens.storage.tables import RESULT_TABLES, jobs, operations, tasks

MAX_ATTEMPTS = 3
UNFINISHED_TASKS = ("waiting", "queued", "running")


class LeaseLostError(Exception):
    """The task was cancelled, deleted or given to another worker."""


@dataclass(frozen=True)
class NewTask:
    kind: str
    section: str | None = None
    dependencies: tuple[str, ...] = ()  # the kinds whose tasks must all be done first
    shard: range | None = None  # its examinee indices, if the section has several shards


@dataclass(frozen=True)
class Claim:
    owner_id: str
    number: int
    attempt: int
    kind: str
    section: str | None
    shard: range | None = None
    queue: str = QUEUES[0]

    @property
    def job_id(self) -> str:
        assert _get_owner_table(self.owner_id) is jobs
        return self.owner_id

    @property
    def lease_condition(self) -> ColumnElement[bool]:
        """The attempt's number fences out a worker that has lost its lease."""
        return and_(
            tasks.c.owner_id == self.owner_id,
            tasks.c.number == self.number,
            tasks.c.attempt == self.attempt,
            tasks.c.status == "running",
        )


def enqueue_job(
    database: Database,
    dataset_id: str,
    revision: int,
    settings: AnalysisSettings,
    *,
    new_tasks: Sequence[NewTask],
    seconds: float,
    identity: RequestIdentity,
    queue: str = QUEUES[0],
    name: str | None = None,
    api_key: str | None = None,
) -> str:
    """Store a job with its tasks, and return its id.

    `seconds` estimates its run time. The job is due when it would finish if it started now, and
    tasks that are due sooner are claimed first.
    """
    job_id = generate_id("job")
    with database.begin_transaction() as connection:
        now = connection.execute(select(database.now)).scalar_one()
        connection.execute(
            jobs.insert().values(
                id=job_id,
                name=name,
                dataset_id=dataset_id,
                revision=revision,
                status="queued",
                created_at=now,
                calibration_id=settings.calibration_id,
                settings=settings.model_dump_json(),
                **asdict(identity),
            )
        )
        # The insert has locked the dataset. A revision also locks the dataset before any
        # calibration, so the two cannot deadlock.
        if settings.reference_id:
            lock_calibration(connection, settings.reference_id)
        audit.record_entry(
            connection, api_key, "job_submitted", job_id, dataset_id=dataset_id, revision=revision
        )
        common = {
            "owner_id": job_id,
            "job_id": job_id,
            "due_at": now + seconds,
            "attempt": 0,
            "lost_attempts": 0,
        }
        connection.execute(
            tasks.insert().values(fraction=0, queue=queue, **common),
            [
                {
                    "number": number,
                    "kind": task.kind,
                    "section": task.section,
                    "shard_start": task.shard.start if task.shard else None,
                    "shard_stop": task.shard.stop if task.shard else None,
                    "needs": json.dumps(task.dependencies),
                    "status": "waiting" if task.dependencies else "queued",
                }
                for number, task in enumerate(new_tasks)
            ],
        )
    return job_id


def claim_next_task(
    database: Database, worker: str, lease: float, deadline: float, queues: Sequence[str] = QUEUES
) -> Claim | None:
    """Claim the task that is due first, from the first non-empty queue in `queues`.

    `lease` and `deadline` are in seconds from now.
    """
    rank = case({queue: index for index, queue in enumerate(queues)}, value=tasks.c.queue)
    query = (
        select(tasks.c.owner_id, tasks.c.number)
        .where(tasks.c.status == "queued", tasks.c.queue.in_(queues))
        .order_by(rank, tasks.c.due_at, tasks.c.number)
    )
    while candidates := database.read(query.limit(1)):
        owner_id, number = candidates[0]
        if task := claim_task(
            database, owner_id, number, worker=worker, lease=lease, deadline=deadline
        ):
            return task
    return None


def claim_task(
    database: Database, owner_id: str, number: int, *, worker: str, lease: float, deadline: float
) -> Claim | None:
    """Claim this task if it is queued. Of concurrent callers, exactly one succeeds."""
    with database.begin_transaction() as connection:
        _lock_owner(connection, owner_id)
        row = connection.execute(
            tasks.update()
            .where(
                tasks.c.owner_id == owner_id, tasks.c.number == number, tasks.c.status == "queued"
            )
            .values(
                status="running",
                attempt=tasks.c.attempt + 1,
                worker=worker,
                lease_until=database.now + lease,
                deadline=database.now + deadline,
                stage="reading",
                sent_at=None,  # if it is ever queued again, it needs a new message
            )
            .returning(tasks)
        ).first()
        if not row:
            return None
        owner = _get_owner_table(owner_id)
        connection.execute(
            owner.update()
            .where(owner.c.id == owner_id, owner.c.status.in_(UNFINISHED))
            .values(status="running", started_at=func.coalesce(owner.c.started_at, database.now))
        )
    shard = range(row.shard_start, row.shard_stop) if row.shard_stop else None
    return Claim(owner_id, number, row.attempt, row.kind, row.section, shard=shard, queue=row.queue)


def count_tasks(database: Database) -> dict[tuple[str, str], int]:
    """Count the unfinished tasks by status and queue."""
    group = tasks.c.status, tasks.c.queue
    query = select(*group, func.count()).where(tasks.c.status.in_(UNFINISHED_TASKS))
    return {
        (status, queue): count for status, queue, count in database.read(query.group_by(*group))
    }


def renew_lease(database: Database, task: Claim, lease: float, stage: str, fraction: float) -> bool:
    """Extend the lease and report progress. False if the lease is lost or the deadline is past."""
    with database.begin_transaction() as connection:
        renewal = tasks.update().where(task.lease_condition, tasks.c.deadline > database.now)
        values = {"lease_until": database.now + lease, "stage": stage, "fraction": fraction}
        return bool(connection.execute(renewal.values(values)).rowcount)


@contextmanager
def complete_task(database: Database, task: Claim) -> Iterator[Connection]:
    """Yield a transaction for the task's results, which commits only under a valid lease."""
    with database.begin_transaction() as connection:
        _lock_owner(connection, task.owner_id)
        done = tasks.update().where(task.lease_condition).values(status="done", fraction=1)
        if not connection.execute(done).rowcount:
            raise LeaseLostError
        yield connection
        _queue_ready_tasks(database, connection, task.owner_id)


def complete_operation(database: Database, task: Claim, result: str) -> None:
    with complete_task(database, task) as connection:
        update = operations.update().where(operations.c.id == task.owner_id)
        connection.execute(update.values(result=result))


def _queue_ready_tasks(database: Database, connection: Connection, owner_id: str) -> None:
    """Queue the tasks whose dependencies are done, or finish the owner if all tasks are."""
    is_owned = tasks.c.owner_id == owner_id
    query = select(tasks.c.number, tasks.c.kind, tasks.c.needs, tasks.c.status)
    unfinished = connection.execute(query.where(is_owned, tasks.c.status != "done")).all()
    unfinished_kinds = {task.kind for task in unfinished}
    ready = [
        task.number
        for task in unfinished
        if task.status == "waiting" and unfinished_kinds.isdisjoint(json.loads(task.needs))
    ]
    if ready:
        queued = tasks.update().where(is_owned, tasks.c.number.in_(ready))
        connection.execute(queued.values(status="queued", sent_at=None))
    elif not unfinished:
        _finish_owner(database, connection, owner_id, "succeeded")


def release_task(database: Database, task: Claim) -> None:
    """Requeue an unfinished task, as a worker does at shutdown."""
    with database.begin_transaction() as connection:
        connection.execute(
            tasks.update().where(task.lease_condition).values(status="queued", fraction=0)
        )


def fail_task(database: Database, task: Claim, error: str) -> None:
    with database.begin_transaction() as connection:
        _lock_owner(connection, task.owner_id)
        if connection.execute(select(tasks.c.number).where(task.lease_condition)).first():
            _finish_owner(database, connection, task.owner_id, "failed", error)


def restart_job(connection: Connection, job_id: str) -> None:
    """Restart an unfinished job, whose row must be locked. Its workers lose their leases."""
    status = case((tasks.c.needs == json.dumps([]), "queued"), else_="waiting")
    connection.execute(
        tasks.update().where(tasks.c.job_id == job_id).values(status=status, fraction=0)
    )
    for table in RESULT_TABLES:
        connection.execute(table.delete().where(table.c.job_id == job_id))


def cancel_job(
    database: Database, job_id: str, api_key: str | None = None, reason: str | None = None
) -> None:
    with database.begin_transaction() as connection:
        if _finish_owner(database, connection, job_id, "cancelled"):
            dataset_id = connection.scalar(select(jobs.c.dataset_id).where(jobs.c.id == job_id))
            audit.record_entry(
                connection, api_key, "job_cancelled", job_id, reason, dataset_id=dataset_id
            )


def cancel_operation(database: Database, connection: Connection, operation_id: str) -> bool:
    """Return False if the operation had already finished."""
    return _finish_owner(database, connection, operation_id, "cancelled")


def recover_stalled_tasks(database: Database) -> None:
    """Requeue tasks whose lease has expired, and delete expired operations.

    The owner fails if a task exceeds its deadline or loses its worker `MAX_ATTEMPTS` times.
    """
    delete_expired_operations(database)
    is_expired = tasks.c.lease_until < database.now
    is_overdue = tasks.c.deadline <= database.now
    # A task timed out if its worker was alive at the deadline. Otherwise the worker was lost.
    timed_out = and_(is_overdue, tasks.c.deadline <= tasks.c.lease_until)
    is_stalled = and_(tasks.c.status == "running", is_expired | is_overdue)
    for (owner_id,) in database.read(select(tasks.c.owner_id).where(is_stalled).distinct()):
        owner = _get_owner_table(owner_id)
        created_at = select(owner.c.created_at).where(owner.c.id == owner_id).scalar_subquery()
        with database.begin_transaction() as connection:
            if not _lock_owner(connection, owner_id, wait=False):
                continue  # its worker is storing results, or has frozen while doing so
            requeued = connection.execute(
                tasks.update()
                .where(tasks.c.owner_id == owner_id, is_stalled)
                .values(status="queued", fraction=0, lost_attempts=tasks.c.lost_attempts + 1)
                # Each loss postpones it by the owner's age, in case it crashed the worker.
                .values(due_at=tasks.c.due_at + database.now - created_at)
                .returning(tasks.c.lost_attempts, timed_out.label("timed_out"))
            ).all()
            subject = "The job" if owner is jobs else "The task"
            if any(task.timed_out for task in requeued):
                error = f"{subject} ran past its deadline. EXAMLENS_DEADLINE_SECONDS sets it."
                _finish_owner(database, connection, owner_id, "failed", error)
            elif any(task.lost_attempts >= MAX_ATTEMPTS for task in requeued):
                error = f"{subject} lost its worker {MAX_ATTEMPTS} times. It may need more memory."
                _finish_owner(database, connection, owner_id, "failed", error)


def _get_owner_table(owner_id: str) -> Table:
    return jobs if owner_id.startswith("job_") else operations


def _lock_owner(connection: Connection, owner_id: str, *, wait: bool = True) -> bool:
    owner = _get_owner_table(owner_id)
    query = select(owner.c.id).where(owner.c.id == owner_id).with_for_update(skip_locked=not wait)
    return connection.execute(query).first() is not None


def _finish_owner(
    database: Database,
    connection: Connection,
    owner_id: str,
    status: Status,
    error: str | None = None,
) -> bool:
    """Set the owner's final `status`, or return False if it has one. Only success keeps results."""
    owner = _get_owner_table(owner_id)
    update = owner.update().where(owner.c.id == owner_id, owner.c.status.in_(UNFINISHED))
    values = {"status": status, "error": error, "finished_at": database.now}
    if not connection.execute(update.values(values)).rowcount:
        return False
    if status != "succeeded":
        stop_tasks = tasks.update().where(tasks.c.owner_id == owner_id).values(status="stopped")
        connection.execute(stop_tasks)
        for table in RESULT_TABLES:
            connection.execute(table.delete().where(table.c.job_id == owner_id))
    outbox.record_event(connection, owner, owner_id)
    return True
