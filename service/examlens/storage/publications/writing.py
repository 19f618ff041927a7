"""Stores a version or a withdrawal in one transaction, with its audit entry and webhook events."""

import math
from collections.abc import Iterator, Sequence
from compression import zstd
from dataclasses import asdict, dataclass
from itertools import batched, islice

import numpy as np
from sqlalchemy import Connection, case, select

from examlens.analysis.publication.results import ResultSet, Tables, flatten_tables
from examlens.analysis.scoring.column_tree import encode_rows
from examlens.core.documents import Document
from examlens.core.errors import ConflictError
from examlens.core.principal import Principal
from examlens.schemas.jobs import StoredJob
from examlens.schemas.publications import AmendmentLists
from examlens.storage.codecs.lookup_blocks import MEAN_BLOCK_SIZE, encode_block, hash_examinee_id
from examlens.storage.codecs.score_chunks import encode_in_chunks
from examlens.storage.database import Database, insert_all
from examlens.storage.publications.reading import load_publication
from examlens.storage.publications.tables import (
    amendment_lists,
    lookup_blocks,
    overlay_chunks,
    publication_versions,
    publications,
)
from examlens.storage.queue import outbox
from examlens.storage.repositories import audit
from examlens.storage.repositories.calibrations import lock_calibration
from examlens.storage.repositories.datasets import StoredExam, lock_if_unchanged
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.storage.repositories.jobs import build_job_not_found
from examlens.storage.tables import jobs

_BLOCKS_PER_BATCH = 256


class VersionRequest(Document):
    """An authorized request for a version. `id` is assigned first, so a retry can find it."""

    id: str
    publication_id: str
    is_amendment: bool
    job_id: str
    reason: str
    api_key: str | None
    identity: RequestIdentity
    publish_at: float | None = None
    no_detriment: bool = False
    dry_run: bool = False


@dataclass(frozen=True)
class VersionDraft:
    version: int
    job: StoredJob
    examinee_ids: Sequence[str]  # empty for an erased examinee
    official: ResultSet
    overlay: Tables
    counts: dict[str, int]  # by column name, such as `changed_count`
    lists: AmendmentLists | None


def _encode_blocks(draft: VersionDraft) -> Iterator[bytes]:
    """Yield the lookup blocks in order, including empty ones."""
    ids = draft.examinee_ids
    block_count = math.ceil(len(ids) / MEAN_BLOCK_SIZE)
    members: list[list[int]] = [[] for _ in range(block_count)]
    for index, examinee_id in enumerate(ids):
        if examinee_id:
            members[hash_examinee_id(examinee_id) % block_count].append(index)
    for blocks in batched(members, _BLOCKS_PER_BATCH, strict=False):
        indices = [index for block in blocks for index in block]
        results = draft.official.take_rows(np.array(indices, dtype=np.intp))
        rows = iter(encode_rows(results.to_columns([ids[i] for i in indices], draft.version)))
        yield from (encode_block(islice(rows, len(block))) for block in blocks)


def save_version(
    database: Database, request: VersionRequest, draft: VersionDraft, latest_exam: StoredExam
) -> bool:
    """Store `draft`. Return False if the dataset or its publication has changed since it was read.

    `latest_exam` must have been loaded before any input of `draft`.
    """
    job = draft.job
    blobs = {lookup_blocks: list(_encode_blocks(draft))}  # before the locks are taken
    if draft.lists:
        blobs[overlay_chunks] = list(encode_in_chunks(flatten_tables(draft.overlay)))
        blobs[amendment_lists] = [zstd.compress(draft.lists.model_dump_json().encode())]
    with database.begin_transaction() as connection:
        job_query = select(jobs.c.id).where(jobs.c.id == job.id)
        if not connection.scalar(job_query.with_for_update(read=True, key_share=True)):
            raise build_job_not_found(job.id)
        if job.calibration_id:
            lock_calibration(connection, job.calibration_id)
        if not lock_if_unchanged(connection, latest_exam):
            return False
        now = connection.execute(select(database.now)).scalar_one()
        if not (
            _advance_version(connection, request, draft.version, now)
            if request.is_amendment
            else _insert_publication(connection, request, latest_exam, now)
        ):
            return False
        connection.execute(
            publication_versions.insert().values(
                request.model_dump(include=set(publication_versions.c.keys()))
                | job.model_dump(include={"revision", "calibration_id"})
                | asdict(request.identity)
                | draft.counts
                | {"version": draft.version, "created_at": now}
                | {"block_count": len(blobs[lookup_blocks])}
            )
        )
        for table, table_blobs in blobs.items():
            rows = (
                {"version_id": request.id, "number": number, "job_id": job.id, "data": data}
                for number, data in enumerate(table_blobs)
            )
            insert_all(connection, table, rows)
        details = {"no_detriment": request.no_detriment} if request.is_amendment else {}
        audit.record_entry(
            connection,
            request.api_key,
            "publication_amended" if request.is_amendment else "publication_created",
            request.publication_id,
            request.reason,
            project=job.project,
            dataset_id=job.dataset_id,
            job_id=job.id,
            version=draft.version,
            **details,
        )
        status = "amended" if request.is_amendment else "created"
        outbox.schedule_event(connection, request.publication_id, job.dataset_id, status, now)
    return True


def _insert_publication(
    connection: Connection, request: VersionRequest, exam: StoredExam, now: float
) -> bool:
    is_active = publications.c.dataset_id == exam.id, publications.c.withdrawn_at.is_(None)
    if connection.scalar(select(publications.c.id).where(*is_active)):
        return False
    publish_at = request.publish_at or now
    connection.execute(
        publications.insert().values(
            id=request.publication_id,
            dataset_id=exam.id,
            name=exam.name,
            project=exam.project,
            publish_at=publish_at,
            version=1,
            first_released_version=1,
        )
    )
    outbox.schedule_event(
        connection, request.publication_id, exam.id, "released", now, occurs_at=max(publish_at, now)
    )
    return True


def _advance_version(
    connection: Connection, request: VersionRequest, version: int, now: float
) -> bool:
    first_released_version = case(
        (publications.c.publish_at > now, version), else_=publications.c.first_released_version
    )
    update = publications.update().where(
        publications.c.id == request.publication_id,
        publications.c.version == version - 1,
        publications.c.withdrawn_at.is_(None),
    )
    values = {"version": version, "first_released_version": first_released_version}
    return bool(connection.execute(update.values(values)).rowcount)


def build_withdrawn_error() -> ConflictError:
    return ConflictError("The publication is withdrawn. Publish the job as a new publication.")


def withdraw_publication(
    database: Database, principal: Principal, publication_id: str, reason: str | None
) -> None:
    """Withdraw the publication, unless it is already withdrawn."""
    publication = load_publication(database, principal, publication_id)
    update = publications.update().where(
        publications.c.id == publication_id, publications.c.withdrawn_at.is_(None)
    )
    update = update.values(withdrawn_at=database.now, withdrawal_reason=reason)
    with database.begin_transaction() as connection:
        if (now := connection.scalar(update.returning(publications.c.withdrawn_at))) is None:
            return
        audit.record_entry(
            connection,
            principal.key_name,
            "publication_withdrawn",
            publication_id,
            reason,
            dataset_id=publication.dataset_id,
        )
        outbox.cancel_future_events(connection, publication_id, now)
        outbox.schedule_event(connection, publication_id, publication.dataset_id, "withdrawn", now)
