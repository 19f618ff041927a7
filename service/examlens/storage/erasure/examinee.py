"""Erases one examinee from a dataset, its revisions, its jobs and its publications.

Their row remains, with no id, attributes, marks or scores, so that no other chunk has to move.
"""

import json
import secrets
from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
from sqlalchemy import Connection, Table, select

from examlens.core.errors import NotFoundError, truncate
from examlens.core.principal import Principal
from examlens.exams.exam import CHUNK_SIZE, Contents, Texts
from examlens.exams.revisions.sheets import update_counts
from examlens.exams.scheme import Scheme
from examlens.exams.uploads.options import Reading
from examlens.psychometrics.data.arrays import Integers
from examlens.storage.codecs.mark_chunks import decode_marks, encode_marks, get_item_range
from examlens.storage.codecs.rating_chunks import decode_ratings, encode_ratings
from examlens.storage.codecs.score_chunks import decode_scores, encode_scores
from examlens.storage.codecs.text_chunks import decode_texts, encode_texts
from examlens.storage.contents import rewrite_contents
from examlens.storage.database import Database
from examlens.storage.erasure.constructed_responses import erase_constructed_responses
from examlens.storage.erasure.free_text import (
    redact_calibrations_and_banks,
    redact_dataset_texts,
    redact_job_texts,
)
from examlens.storage.erasure.imports import erase_imported_values
from examlens.storage.erasure.norms import clear_calibration_norms, clear_job_norms
from examlens.storage.erasure.publications import erase_from_publications
from examlens.storage.erasure.redaction import Redactor, is_distinctive
from examlens.storage.erasure.revisions import erase_from_revisions
from examlens.storage.erasure.stale_statistics import build_recomputation, mark_stale
from examlens.storage.queue import tasks
from examlens.storage.queue.operations import delete_erased_operations, enqueue_operation
from examlens.storage.repositories import audit
from examlens.storage.repositories.corrections import update_hash
from examlens.storage.repositories.datasets import (
    IDS,
    MARKS,
    RATINGS,
    build_dataset_not_found,
    select_readable,
)
from examlens.storage.repositories.id_index import remove_id
from examlens.storage.repositories.jobs import UNFINISHED
from examlens.storage.repositories.results import EXAM, SIMILARITY, TOTALS
from examlens.storage.tables import (
    audit_entries,
    datasets,
    jobs,
    response_chunks,
    result_chunks,
    result_documents,
    revised_chunks,
    revisions,
)

SheetHistory = dict[int, Integers]  # an examinee's marks, by the revision that stored them


def erase_examinee(
    database: Database,
    principal: Principal,
    dataset_id: str,
    examinee_id: str,
    reason: str | None = None,
    aliases: Collection[str] = (),
) -> list[str]:
    """Erase the examinee, and return the ids of the jobs whose recomputation is queued.

    `aliases` are further terms to redact. If the dataset has been deleted, only its audit entries,
    calibrations and banks are redacted, and the values that other jobs imported from it cleared.
    """
    project = _load_project(database, principal, dataset_id)
    stale_job_ids, token = [], secrets.token_hex(16)
    with database.begin_transaction() as connection:
        if (dataset_jobs := _lock_dataset(connection, dataset_id)) is None:
            redactor = Redactor(examinee_id, aliases)
            is_redacted = examinee_id.strip() and _redact_remains(connection, dataset_id, redactor)
            stale_job_ids = erase_imported_values(connection, dataset_id, examinee_id, token)
            if not (is_redacted or stale_job_ids):
                raise build_dataset_not_found(dataset_id)
        else:
            if (examinee_index := remove_id(connection, dataset_id, examinee_id)) is None:
                raise NotFoundError(f"The dataset has no examinee '{truncate(examinee_id)}'.")
            history, attribute_values, identifiers = _erase_sheets(
                connection, dataset_id, examinee_index
            )
            contents = _erase_from_contents(connection, dataset_id, examinee_id, token, history)
            item_ids = _load_item_ids(connection, dataset_id)
            redactor = Redactor(examinee_id, {*aliases, *identifiers}, attribute_values, item_ids)
            redact_dataset_texts(connection, dataset_id, redactor)
            redact_calibrations_and_banks(connection, dataset_id, redactor)
            clear_calibration_norms(connection, dataset_id)
            erase_from_publications(connection, dataset_id, examinee_index, redactor)
            erase_from_revisions(
                connection, dataset_id, redactor, contents, partial(_get_marks_at, history)
            )
            erase_constructed_responses(connection, dataset_id, history.values())
            for job in dataset_jobs:
                is_rewritten = redact_job_texts(connection, job.id, redactor)
                is_rewritten |= clear_job_norms(connection, job.id)
                has_sheet = _get_marks_at(history, job.revision) is not None
                if job.status in UNFINISHED:
                    tasks.restart_job(connection, job.id)
                elif job.status == "succeeded" and (has_sheet or is_rewritten):
                    if has_sheet:
                        _erase_scores(connection, job.id, examinee_index)
                        _erase_pairs(connection, job.id, examinee_index)
                        _erase_mixups(connection, job.id, examinee_id)
                    mark_stale(connection, job.id, token)
                    stale_job_ids.append(job.id)
            delete_erased_operations(connection, dataset_id, stale_job_ids)
            stale_job_ids += erase_imported_values(connection, dataset_id, examinee_id, token)
        for job_id in stale_job_ids:
            enqueue_operation(database, connection, build_recomputation(connection, job_id, token))
        reason = reason and redactor.redact(reason, is_subject=True, is_sole_subject=True)
        audit.record_entry(
            connection, principal.key_name, "examinee_erased", dataset_id, reason, project=project
        )
    database.erase_log()
    return stale_job_ids


def _load_project(database: Database, principal: Principal, dataset_id: str) -> str | None:
    """Authorize by the dataset or, if it has been deleted, by its audit entries."""
    dataset = select_readable(principal).where(datasets.c.id == dataset_id)
    entry = audit.select_readable(principal).where(audit_entries.c.dataset_id == dataset_id)
    rows = database.read(dataset.add_columns(datasets.c.project)) or database.read(entry.limit(1))
    if not rows:
        raise build_dataset_not_found(dataset_id)
    project: str | None = rows[0].project
    return project


def _redact_remains(connection: Connection, dataset_id: str, redactor: Redactor) -> bool:
    """Redact what outlives a deleted dataset, and return whether any of it changed."""
    is_changed = redact_calibrations_and_banks(connection, dataset_id, redactor)
    is_entry = audit_entries.c.dataset_id == dataset_id
    return audit.redact_entries(connection, is_entry, redactor, {}) or is_changed


def _lock_dataset(connection: Connection, dataset_id: str) -> list[Any] | None:
    """Lock a dataset and its jobs, and return the jobs, or None if there is no such dataset.

    The jobs are locked first, in the same order as by a finishing worker. They are read again once
    the dataset's lock keeps new ones from being added.
    """
    query = select(jobs.c.id, jobs.c.status, jobs.c.revision).where(jobs.c.dataset_id == dataset_id)
    dataset_jobs = query.order_by(jobs.c.id).with_for_update()
    connection.execute(dataset_jobs).all()
    dataset = select(datasets.c.id).where(datasets.c.id == dataset_id)
    if not connection.scalar(dataset.with_for_update()):
        return None
    return list(connection.execute(dataset_jobs))


def _load_item_ids(connection: Connection, dataset_id: str) -> list[str]:
    query = select(revisions.c.scheme).where(revisions.c.dataset_id == dataset_id).limit(1)
    scheme = Scheme.model_validate_json(connection.execute(query).scalar_one())
    return [item.item_id for item in scheme.items]


def _get_marks_at(history: SheetHistory, revision: int) -> Integers | None:
    """Return the examinee's marks in `revision`, or None if their sheet was added later."""
    return history.get(
        max((stored_in for stored_in in history if stored_in <= revision), default=0)
    )


def _update_row(connection: Connection, table: Table, row: Any, **values: object) -> None:
    key = (column == getattr(row, column.name) for column in table.primary_key)
    connection.execute(table.update().where(*key).values(values))


def _erase_sheets(
    connection: Connection, dataset_id: str, examinee_index: int
) -> tuple[SheetHistory, set[str], set[str]]:
    """Clear the examinee's row in each chunk.

    Returns the marks, the attribute values to redact in reasons about the examinee alone, and
    those that identify the examinee in any reason.
    """
    number, row = divmod(examinee_index, CHUNK_SIZE)
    history, attribute_values, identifiers = SheetHistory(), set[str](), set[str]()
    for table in (response_chunks, revised_chunks):
        query = select(table).where(table.c.dataset_id == dataset_id, table.c.number == number)
        for chunk in connection.execute(query).all():
            if chunk.name == MARKS:
                marks = decode_marks(chunk.data, items := get_item_range(chunk.data))
                if row < marks.shape[1]:
                    history[getattr(chunk, "revision", 1)] = marks.take([row]).to_dense()[:, 0]
                    data = encode_marks(marks.clear_block(items, np.array([row])))
                    _update_row(connection, table, chunk, data=data)
            elif chunk.name == RATINGS:
                ratings = decode_ratings(chunk.data)
                data = encode_ratings(ratings.select(ratings.ratings.examinees != row))
                _update_row(connection, table, chunk, data=data)
            elif row < len(texts := decode_texts(chunk.data)) and (text := texts[row]):
                texts[row] = None
                _update_row(connection, table, chunk, data=encode_texts(texts))
                if chunk.name != IDS and is_distinctive(text):
                    attribute_values.add(text)
                    if _is_identifier(connection, chunk, text, texts):
                        identifiers.add(text)
                        attribute_values.update(filter(is_distinctive, text.split()))
    return history, attribute_values, identifiers


def _is_identifier(connection: Connection, chunk: Any, value: str, other_values: Texts) -> bool:
    """Whether `value` is unique in a column of mostly distinct values: a name, but not a school.

    The sample is `other_values` from `chunk`, and the first chunk, since the last may be short.
    """
    if chunk.number:
        first_chunk = select(response_chunks.c.data).where(
            response_chunks.c.dataset_id == chunk.dataset_id,
            response_chunks.c.name == chunk.name,
            response_chunks.c.number == 0,
        )
        other_values = other_values + decode_texts(connection.execute(first_chunk).scalar_one())
    sample = list(filter(None, other_values))
    return value not in sample and (not sample or 2 * len(set(sample)) > len(sample))


def _subtract_sheet(contents: Contents, token: str, marks: Integers | None) -> Contents:
    """Return `contents` with `marks` subtracted and the erasure counted.

    The random `token` salts the hash, which would otherwise confirm a guess of the sheet.
    """
    if marks is None:
        return contents
    contents = update_counts(contents, [marks], [np.zeros_like(marks)])
    contents = contents.model_copy(update={"erased_count": contents.erased_count + 1})
    return update_hash(contents, ["erased", token])


def _erase_from_contents(
    connection: Connection, dataset_id: str, examinee_id: str, token: str, history: SheetHistory
) -> Contents:
    """Update the upload's reading and every revision's contents, and return the latest ones."""
    dataset = connection.execute(select(datasets).where(datasets.c.id == dataset_id)).one()
    reading = Reading.model_validate_json(dataset.reading)
    remaining_entries = [
        difference
        for difference in reading.total_differences
        if difference.examinee_id != examinee_id
    ]
    if len(remaining_entries) < len(reading.total_differences):
        count = (reading.total_difference_count or 1) - 1
        update = {"total_differences": remaining_entries, "total_difference_count": count}
        reading = reading.model_copy(update=update)
    # The upload's hash covers every sheet, so it would confirm a guess of the erased one.
    _update_row(connection, datasets, dataset, reading=reading.model_dump_json(), request_hash="")
    return rewrite_contents(
        connection,
        dataset_id,
        lambda number, contents: _subtract_sheet(contents, token, _get_marks_at(history, number)),
    )


def _erase_scores(connection: Connection, job_id: str, examinee_index: int) -> None:
    """Overwrite the examinee's row in each of the job's tables with an absentee's values."""
    number, row = divmod(examinee_index, CHUNK_SIZE)
    is_chunk = result_chunks.c.job_id == job_id, result_chunks.c.number == number
    for chunk in connection.execute(select(result_chunks).where(*is_chunk)).all():
        scores = decode_scores(chunk.data)
        for name, column in scores.items():
            is_nullable = column.dtype.kind == "f" and name != "score"
            column[row] = np.nan if is_nullable else column.dtype.type()
        _update_row(connection, result_chunks, chunk, data=encode_scores(scores))


def _erase_pairs(connection: Connection, job_id: str, examinee_index: int) -> None:
    """Remove the examinee's pairs. Clusters and centers are derived from the pairs on reading."""
    is_screening = result_documents.c.job_id == job_id, result_documents.c.name == SIMILARITY
    if row := connection.execute(select(result_documents).where(*is_screening)).one_or_none():
        screening = json.loads(row.document)
        screening["pairs"] = [
            pair for pair in screening["pairs"] if examinee_index not in pair["examinees"]
        ]
        _update_row(connection, result_documents, row, document=json.dumps(screening))


def _erase_mixups(connection: Connection, job_id: str, examinee_id: str) -> None:
    """Edit the raw JSON, so that a document from an earlier version is otherwise unchanged."""
    is_affected = result_documents.c.job_id == job_id, result_documents.c.name.in_([TOTALS, EXAM])
    rows = connection.execute(select(result_documents).where(*is_affected)).all()
    stored = {(row.name, row.kind): row for row in rows}

    def exclude_examinee(mixups: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [mixup for mixup in mixups if mixup["examinee_id"] != examinee_id]

    summary = json.loads(stored[EXAM, "summary"].document)
    summary["booklet_mixups"] = exclude_examinee(summary["booklet_mixups"])
    if row := stored.get((TOTALS, "mixups")):
        mixups = json.loads(row.document)
        if len(remaining_entries := exclude_examinee(mixups)) < len(mixups):
            summary["booklet_mixup_count"] -= 1
            _update_row(connection, result_documents, row, document=json.dumps(remaining_entries))
    _update_row(connection, result_documents, stored[EXAM, "summary"], document=json.dumps(summary))
