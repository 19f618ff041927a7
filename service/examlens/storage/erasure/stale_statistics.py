"""Tracks the finished jobs whose stored statistics still include an erased examinee.

Such a job has one marker among its result documents. The marker's text is a token that changes
with each erasure, and its kind says whether the statistics have been recomputed since.
"""

import json
from collections.abc import Mapping
from functools import cache

from sqlalchemy import ColumnElement, Connection, Executable, and_, bindparam, select

from examlens.core.principal import Principal
from examlens.schemas.results.items import ItemReport
from examlens.storage.database import Database
from examlens.storage.queue.operations import NewOperation
from examlens.storage.queue.scheduling import QUEUES
from examlens.storage.repositories.jobs import build_job_not_found, select_readable
from examlens.storage.tables import item_reports, jobs, result_documents, tasks

RECOMPUTATION = "recomputation"  # the kind of the operation
_MARKER, _STALE, _CURRENT = "erasure", "stale", "current"
_MARKER_QUERY = select(result_documents.c.kind, result_documents.c.document).where(
    result_documents.c.job_id == bindparam("job_id"), result_documents.c.name == _MARKER
)


def _match_document(job_id: str | ColumnElement[str], name: str) -> ColumnElement[bool]:
    return and_(result_documents.c.job_id == job_id, result_documents.c.name == name)


def mark_stale(connection: Connection, job_id: str, token: str) -> None:
    """The caller must hold the lock on the job's row."""
    connection.execute(result_documents.delete().where(_match_document(job_id, _MARKER)))
    marker = {"job_id": job_id, "name": _MARKER, "kind": _STALE, "document": token}
    connection.execute(result_documents.insert(), marker)


def build_recomputation(connection: Connection, job_id: str, token: str) -> NewOperation:
    """Return the operation that recomputes the statistics, on the same queue as the job."""
    queue = connection.scalar(select(tasks.c.queue).where(tasks.c.job_id == job_id).limit(1))
    return NewOperation(RECOMPUTATION, json.dumps(token), job_id=job_id, queue=queue or QUEUES[0])


def load_erasure_token(database: Database, job_id: str, *, only_stale: bool = False) -> str | None:
    """Return the token of the job's last erasure; with `only_stale`, None once recomputed."""
    for kind, token in database.read(_MARKER_QUERY, job_id=job_id):
        if kind == _STALE or not only_stale:
            return str(token)
    return None


def select_erasure_token(job_id: ColumnElement[str]) -> ColumnElement[str]:
    """Return a column for an authorizing query: the cache version of the job's results."""
    token = select(result_documents.c.document).where(_match_document(job_id, _MARKER))
    return token.scalar_subquery().label("erasure_token")


@cache
def _select_readable_token(principal: Principal) -> Executable:
    query = select_readable(principal).add_columns(select_erasure_token(jobs.c.id))
    return query.where(jobs.c.id == bindparam("job_id"))


def load_readable_token(database: Database, principal: Principal, job_id: str) -> str | None:
    """Authorize `principal` to read the job, and return its erasure token, in one query."""
    for _, token in database.read(_select_readable_token(principal), job_id=job_id):
        return token  # type: ignore[no-any-return]
    raise build_job_not_found(job_id)


def replace_statistics(
    database: Database,
    job_id: str,
    token: str,
    documents: Mapping[tuple[str, str], str],
    reports: Mapping[int, ItemReport],
) -> None:
    """Store `documents`, by result name and kind, and `reports`, by item index.

    Stores nothing if another erasure has replaced `token`, or another process was faster.
    """
    serialized_reports = {index: report.model_dump_json() for index, report in reports.items()}
    with database.begin_transaction() as connection:
        connection.execute(select(jobs.c.id).where(jobs.c.id == job_id).with_for_update())
        marker = result_documents.update().where(
            _match_document(job_id, _MARKER),
            result_documents.c.kind == _STALE,
            result_documents.c.document == token,
        )
        if not connection.execute(marker.values(kind=_CURRENT)).rowcount:
            return
        for (name, kind), document in documents.items():
            is_document = _match_document(job_id, name), result_documents.c.kind == kind
            connection.execute(
                result_documents.update().where(*is_document).values(document=document)
            )
        for index, report in serialized_reports.items():
            is_item = item_reports.c.job_id == job_id, item_reports.c.place == index
            values = {"report": report, "verdict": reports[index].verdict}
            connection.execute(item_reports.update().where(*is_item).values(values))
    database.erase_log(timeout=0)
