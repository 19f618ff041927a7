"""Reads publications and their versions."""

from collections import defaultdict
from compression import zstd
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Integer,
    Row,
    Select,
    and_,
    bindparam,
    case,
    func,
    null,
    select,
    true,
)

from examlens.analysis.publication.results import Tables, unflatten_tables
from examlens.core.errors import ConflictError, NotFoundError, truncate
from examlens.core.principal import Principal
from examlens.exams.exam import CHUNK_SIZE
from examlens.schemas.publications import Amendment, AmendmentLists, AmendmentSummary, Publication
from examlens.storage.codecs.lookup_blocks import find_document, hash_examinee_id
from examlens.storage.codecs.score_chunks import decode_joined
from examlens.storage.database import Database, select_page
from examlens.storage.publications.tables import (
    amendment_lists,
    lookup_blocks,
    overlay_chunks,
    publications,
)
from examlens.storage.publications.tables import publication_versions as versions
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.storage.scope import match_scope


@dataclass(frozen=True)
class StoredVersion:
    id: str
    publication_id: str
    version: int
    job_id: str
    revision: int
    created_at: float
    no_detriment: bool


_VERSION_COLUMNS = [versions.c[field.name] for field in fields(StoredVersion)]
_IS_CURRENT = publications.c.withdrawn_at.is_(None) & (versions.c.version == publications.c.version)


def select_readable(database: Database, principal: Principal) -> Select[*tuple[Any, ...]]:
    """Select the publications that `principal` can read. The `results` role reads only those that
    are neither embargoed nor withdrawn."""
    query = select(publications).where(match_scope(principal, publications.c.project, "results"))
    if principal.has_permission("read"):
        return query
    return query.where(
        publications.c.withdrawn_at.is_(None), publications.c.publish_at <= database.now
    )


def _match_readable_versions(principal: Principal) -> ColumnElement[bool]:
    """The `results` role cannot read a version that was replaced during the embargo."""
    is_released = versions.c.version >= publications.c.first_released_version
    return and_(
        versions.c.publication_id == publications.c.id,
        true() if principal.has_permission("read") else is_released,
    )


def _select_version_summaries(principal: Principal) -> Select[*tuple[Any, ...]]:
    """The `results` role reads no `reason`, which can name items, keys and examinees."""
    if principal.has_permission("read"):
        return select(versions)
    columns = (column for column in versions.c if column is not versions.c.reason)
    return select(*columns, null().label("reason"))


def build_publication_not_found(publication_id: str) -> NotFoundError:
    return NotFoundError(f"There is no publication '{truncate(publication_id)}'.")


def load_publication(database: Database, principal: Principal, publication_id: str) -> Publication:
    for publication in list_publications(database, principal, {"id": publication_id}, None, 1):
        return publication
    raise build_publication_not_found(publication_id)


def list_publications(
    database: Database,
    principal: Principal,
    filters: dict[str, str],
    before: str | None,
    limit: int,
) -> list[Publication]:
    status = case(
        (publications.c.withdrawn_at.is_not(None), "withdrawn"),
        (publications.c.publish_at > database.now, "embargoed"),
        else_="published",
    )
    query, filters = select_readable(database, principal), dict(filters)
    if "status" in filters:
        query = query.where(status == filters.pop("status"))
    query = query.add_columns(status.label("status"))
    rows = database.read(select_page(query, publications, filters, before, limit))
    version_rows = defaultdict(list)
    version_query = _select_version_summaries(principal).where(
        versions.c.publication_id.in_([row.id for row in rows])
    )
    for version in database.read(version_query.order_by(versions.c.version)):
        version_rows[version.publication_id].append(version)
    return [
        _convert_publication(row, version_rows[row.id][: row.version])
        for row in rows
        if row.id in version_rows  # unless its dataset was deleted between the two queries
    ]


def _convert_publication(
    row: Row[*tuple[Any, ...]], version_rows: list[Row[*tuple[Any, ...]]]
) -> Publication:
    original, *amendments = version_rows
    values = row._asdict() | {
        "job_id": version_rows[-1].job_id,
        "original_job_id": original.job_id,
        "reason": original.reason,
        "api_key": original.api_key,
        "created_at": original.created_at,
        "amendments": [
            AmendmentSummary.model_validate(amendment, from_attributes=True)
            for amendment in amendments
        ],
    }
    return Publication.model_validate(values, extra="ignore")


@cache
def _select_version(database: Database, principal: Principal) -> Select[*tuple[Any, ...]]:
    """Select the requested or current version. `version` is null if there is no such version."""
    number = func.coalesce(bindparam("version", type_=Integer), publications.c.version)
    is_requested = _match_readable_versions(principal) & (versions.c.version == number)
    return (
        select_readable(database, principal)
        .with_only_columns(publications.c.withdrawn_at, versions.c.version)
        .outerjoin_from(publications, versions, is_requested)
        .where(publications.c.id == bindparam("publication_id"))
    )


@cache
def _select_block(database: Database, principal: Principal) -> Select[*tuple[Any, ...]]:
    is_block = (lookup_blocks.c.version_id == versions.c.id) & (
        lookup_blocks.c.number == bindparam("id_hash", type_=Integer) % versions.c.block_count
    )
    query = _select_version(database, principal).outerjoin(lookup_blocks, is_block)
    return query.add_columns(lookup_blocks.c.data)


def _check_version(
    rows: list[Row[*tuple[Any, ...]]], publication_id: str, version: int | None
) -> Row[*tuple[Any, ...]]:
    if not rows:
        raise build_publication_not_found(publication_id)
    if rows[0].version is None:
        raise NotFoundError(f"The publication has no version {version}.")
    if version is None and rows[0].withdrawn_at is not None:
        raise ConflictError(
            "The publication is withdrawn, so it has no official results. Set `version` to read "
            "what it contained."
        )
    return rows[0]


def load_version(
    database: Database, principal: Principal, publication_id: str, version: int | None
) -> StoredVersion:
    """Load `version`, by default the current one."""
    query = _select_version(database, principal).with_only_columns(
        publications.c.withdrawn_at, *_VERSION_COLUMNS
    )
    rows = database.read(query, publication_id=publication_id, version=version)
    return StoredVersion(*_check_version(rows, publication_id, version)[1:])


def load_result_json(
    database: Database,
    principal: Principal,
    publication_id: str,
    examinee_id: str,
    version: int | None,
) -> bytes:
    """Return a `PublishedScore` as JSON. One query authorizes the principal and reads the block."""
    rows = database.read(
        _select_block(database, principal),
        publication_id=publication_id,
        version=version,
        id_hash=hash_examinee_id(examinee_id),
    )
    data = _check_version(rows, publication_id, version).data
    if data is None:
        raise _build_deleted_version_error()
    if document := find_document(data, examinee_id):
        return document
    raise NotFoundError(f"The publication has no examinee '{truncate(examinee_id)}'.")


def _build_deleted_version_error() -> NotFoundError:
    return NotFoundError("The version's results were deleted with its job.")


def list_versions(database: Database, publication_id: str) -> list[StoredVersion]:
    query = select(*_VERSION_COLUMNS).where(versions.c.publication_id == publication_id)
    return [StoredVersion(*row) for row in database.read(query.order_by(versions.c.version))]


def find_current_version(database: Database, dataset_id: str) -> StoredVersion | None:
    """Return the current version of the dataset's publication that is not withdrawn, if any."""
    return _find_version(database, publications.c.dataset_id == dataset_id, _IS_CURRENT)


def is_current_version(database: Database, version: StoredVersion) -> bool:
    return bool(_find_version(database, versions.c.id == version.id, _IS_CURRENT))


def _find_version(database: Database, *conditions: ColumnElement[bool]) -> StoredVersion | None:
    query = select(*_VERSION_COLUMNS).join_from(versions, publications).where(*conditions)
    return next((StoredVersion(*row) for row in database.read(query)), None)


def find_stored_version(
    database: Database, version_id: str, identity: RequestIdentity
) -> StoredVersion | None:
    """Find the version that this request, or one with the same idempotency key, has stored."""
    if identity.idempotency_key is None:
        return _find_version(database, versions.c.id == version_id)
    query = select(versions.c.request_hash, *_VERSION_COLUMNS)
    for row in database.read(query.where(versions.c.idempotency_key == identity.idempotency_key)):
        identity.check_request_hash(row.request_hash)
        return StoredVersion(*row[1:])
    return None


def load_amendment(database: Database, version: StoredVersion) -> Amendment:
    query = select(versions, amendment_lists.c.data).join_from(versions, amendment_lists)
    for row in database.read(query.where(versions.c.id == version.id)):
        lists = AmendmentLists.model_validate_json(zstd.decompress(row.data))
        return Amendment.model_validate(row._asdict() | dict(lists), extra="ignore")
    raise _build_deleted_version_error()


def load_overlay(database: Database, version: StoredVersion, start: int, stop: int) -> Tables:
    """Load the overlay of the examinees at indices `start` to `stop`. Version 1 has none."""
    if version.version == 1:
        return {}
    first, last = start // CHUNK_SIZE, (stop - 1) // CHUNK_SIZE
    query = select(overlay_chunks.c.data).where(
        overlay_chunks.c.version_id == version.id, overlay_chunks.c.number.between(first, last)
    )
    if not (rows := database.read(query.order_by(overlay_chunks.c.number))):
        raise _build_deleted_version_error()
    row_slice = slice(start - first * CHUNK_SIZE, stop - first * CHUNK_SIZE)
    columns = decode_joined(row.data for row in rows)
    return unflatten_tables({key: column[row_slice] for key, column in columns.items()})
