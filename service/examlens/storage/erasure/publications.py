"""Removes an erased examinee from every version of a dataset's publications."""

import json
from compression import zstd
from typing import Any

from sqlalchemy import Connection, Table, select

from examlens.analysis.publication.results import LISTED, unflatten_tables
from examlens.exams.exam import CHUNK_SIZE
from examlens.storage.codecs.lookup_blocks import hash_examinee_id, remove_document
from examlens.storage.codecs.score_chunks import decode_scores, encode_scores
from examlens.storage.erasure.redaction import Redactor
from examlens.storage.publications.tables import (
    amendment_lists,
    lookup_blocks,
    overlay_chunks,
    publication_versions,
    publications,
)
from examlens.storage.tables import audit_entries


def erase_from_publications(
    connection: Connection, dataset_id: str, examinee_index: int, redactor: Redactor
) -> None:
    """The caller must hold the dataset's lock."""
    query = select(publications).where(publications.c.dataset_id == dataset_id)
    for publication in connection.execute(query.with_for_update()).all():
        if reason := publication.withdrawal_reason:
            update = publications.update().where(publications.c.id == publication.id)
            connection.execute(update.values(withdrawal_reason=redactor.redact(reason)))
        is_version = publication_versions.c.publication_id == publication.id
        for version in connection.execute(select(publication_versions).where(is_version)).all():
            _erase_from_version(connection, version, examinee_index, redactor)


def remove_list_entries(data: bytes, examinee_id: str) -> bytes:
    """Return an amendment's stored lists without the examinee."""
    lists = {
        name: [entry for entry in entries if entry["examinee_id"] != examinee_id]
        for name, entries in json.loads(zstd.decompress(data)).items()
    }
    return zstd.compress(json.dumps(lists).encode())


def _erase_from_version(
    connection: Connection, version: Any, examinee_index: int, redactor: Redactor
) -> None:
    def load_blob(table: Table, number: int) -> bytes | None:
        is_row = table.c.version_id == version.id, table.c.number == number
        data: bytes | None = connection.scalar(select(table.c.data).where(*is_row))
        return data

    def save_blob(table: Table, number: int, data: bytes) -> None:
        is_row = table.c.version_id == version.id, table.c.number == number
        connection.execute(table.update().where(*is_row).values(data=data))

    examinee_id = redactor.examinee_id
    block_number = hash_examinee_id(examinee_id) % version.block_count
    if data := load_blob(lookup_blocks, block_number):
        save_blob(lookup_blocks, block_number, remove_document(data, examinee_id))

    list_names: list[str] = []
    chunk_number, row = divmod(examinee_index, CHUNK_SIZE)
    if data := load_blob(overlay_chunks, chunk_number):
        columns = decode_scores(data)
        flags = unflatten_tables(columns)[LISTED]
        if row < len(flags["changed"]):  # otherwise the sheet was added after this version
            list_names = [name for name, column in flags.items() if column[row]]
            for column in columns.values():
                column[row] = float("nan") if column.dtype.kind == "f" else 0
            save_blob(overlay_chunks, chunk_number, encode_scores(columns))
    if list_names and (data := load_blob(amendment_lists, 0)):
        save_blob(amendment_lists, 0, remove_list_entries(data, examinee_id))

    values = {f"{name}_count": getattr(version, f"{name}_count") - 1 for name in list_names}
    is_subject = "corrected" in list_names
    reason = redactor.redact(
        version.reason,
        is_subject=is_subject,
        is_sole_subject=is_subject and version.corrected_count == 1,
    )
    if reason != version.reason:
        values |= {"reason": reason, "request_hash": None}
        is_entry = (
            audit_entries.c.subject_id == version.publication_id,
            audit_entries.c.reason == version.reason,
        )
        connection.execute(audit_entries.update().where(*is_entry).values(reason=reason))
    if values:
        update = publication_versions.update().where(publication_versions.c.id == version.id)
        connection.execute(update.values(values))
