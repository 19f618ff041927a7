"""Stored jobs, with the progress of their tasks."""

from collections.abc import Collection
from functools import cache
from typing import Any

from sqlalchemy import Row, Select, bindparam, exists, func, select

from examlens.core.errors import NotFoundError, truncate
from examlens.core.principal import Principal
from examlens.schemas.job_settings import AnalysisSettings
from examlens.schemas.jobs import JobProgress, StoredJob
from examlens.storage.database import Database, select_page
from examlens.storage.publications.locks import check_unpublished
from examlens.storage.repositories import audit
from examlens.storage.scope import match_scope
from examlens.storage.tables import datasets, jobs, revisions, tasks

UNFINISHED = ("queued", "running")


_UNFINISHED_AMONG = select(jobs.c.id).where(
    jobs.c.id.in_(bindparam("job_ids")), jobs.c.status.in_(UNFINISHED)
)
_JOB_TASKS = tasks.c.job_id == jobs.c.id
_PROJECT = select(datasets.c.project).where(datasets.c.id == jobs.c.dataset_id).scalar_subquery()
_JOB_COLUMNS = (
    _PROJECT.label("project"),
    *(column for column in jobs.c if column.name in StoredJob.model_fields),
    select(func.max(tasks.c.attempt)).where(_JOB_TASKS).label("attempts"),
    select(func.avg(tasks.c.fraction)).where(_JOB_TASKS).label("fraction"),
    select(tasks.c.stage)
    .where(_JOB_TASKS, tasks.c.status == "running")
    .order_by(tasks.c.number)
    .limit(1)
    .label("stage"),
    select(func.max(revisions.c.number))
    .where(revisions.c.dataset_id == jobs.c.dataset_id, revisions.c.number > jobs.c.revision)
    .label("newer_revision"),
)


def build_job_not_found(job_id: str) -> NotFoundError:
    return NotFoundError(f"There is no job '{truncate(job_id)}'.")


@cache
def select_readable(principal: Principal) -> Select[*tuple[Any, ...]]:
    """Select the ids of the jobs that `principal` can read. A job is in its dataset's project."""
    return select(jobs.c.id).where(match_scope(principal, _PROJECT))


def check_readable(database: Database, principal: Principal, job_id: str) -> None:
    if not database.read(select_readable(principal).where(jobs.c.id == job_id)):
        raise build_job_not_found(job_id)


def load_job(database: Database, principal: Principal, job_id: str) -> StoredJob:
    query = select_readable(principal).with_only_columns(*_JOB_COLUMNS)
    for row in database.read(query.where(jobs.c.id == job_id)):
        return _convert_row(row)
    raise build_job_not_found(job_id)


def filter_unfinished(database: Database, job_ids: Collection[str]) -> set[str]:
    """Return those of `job_ids` that are queued or running."""
    return {row.id for row in database.read(_UNFINISHED_AMONG, job_ids=list(job_ids))}


def list_jobs(
    database: Database,
    principal: Principal,
    filters: dict[str, str],
    before: str | None,
    limit: int,
) -> list[StoredJob]:
    query = select_readable(principal).with_only_columns(*_JOB_COLUMNS)
    return [
        _convert_row(row) for row in database.read(select_page(query, jobs, filters, before, limit))
    ]


def delete_job(
    database: Database, principal: Principal, job_id: str, reason: str | None = None
) -> None:
    """Delete the job and its results. A worker that is running it can no longer store any."""
    check_readable(database, principal, job_id)
    with database.begin_transaction() as connection:
        connection.execute(select(jobs.c.id).where(jobs.c.id == job_id).with_for_update())
        check_unpublished(connection, "job", job_id)
        deletion = jobs.delete().where(jobs.c.id == job_id)
        job = connection.execute(deletion.returning(jobs.c.dataset_id, jobs.c.status)).first()
        if job is None:
            raise build_job_not_found(job_id)
        audit.record_entry(
            connection, principal.key_name, "job_deleted", job_id, reason, **job._asdict()
        )
    database.erase_log()


def count_jobs(database: Database, principal: Principal) -> dict[str, int]:
    query = select_readable(principal).with_only_columns(jobs.c.status, func.count())
    rows = database.read(query.group_by(jobs.c.status))
    return {status: count for status, count in rows}  # noqa: C416


def get_max_wait_seconds(database: Database, principal: Principal) -> float:
    """Return the age of the oldest unfinished job that has no task with a valid lease."""
    has_leased_task = exists().where(
        _JOB_TASKS, tasks.c.status == "running", tasks.c.lease_until > database.now
    )
    query = select_readable(principal).with_only_columns(database.now - func.min(jobs.c.created_at))
    query = query.where(jobs.c.status.in_(UNFINISHED), ~has_leased_task)
    return float(database.read(query)[0][0] or 0)


def _convert_row(row: Row[*tuple[Any, ...]]) -> StoredJob:
    fields = row._asdict()
    progress = JobProgress(stage=fields.pop("stage") or row.status, fraction=fields.pop("fraction"))
    settings = AnalysisSettings.model_validate_json(row.settings)
    return StoredJob.model_validate(fields | {"progress": progress, "settings": settings})
