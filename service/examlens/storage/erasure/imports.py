"""Erases an examinee's results from the jobs that imported them from a dataset."""

import json
from collections.abc import Collection, Mapping

import numpy as np
from sqlalchemy import Connection, Table, select

from examlens.analysis.data.imports import ImportStatus
from examlens.analysis.data.scores import COMPOSITE, IMPORT, IMPORT_STATUS, RANK_COLUMNS, Scores
from examlens.analysis.publication.results import flatten_tables, unflatten_tables
from examlens.exams.exam import CHUNK_SIZE
from examlens.schemas.job_settings import AnalysisSettings
from examlens.storage.codecs.lookup_blocks import (
    find_document,
    hash_examinee_id,
    replace_document,
)
from examlens.storage.codecs.score_chunks import decode_scores, encode_scores
from examlens.storage.erasure.publications import remove_list_entries
from examlens.storage.erasure.stale_statistics import mark_stale
from examlens.storage.publications.tables import (
    amendment_lists,
    lookup_blocks,
    overlay_chunks,
    publication_versions,
)
from examlens.storage.queue.operations import delete_erased_operations
from examlens.storage.queue.tasks import restart_job
from examlens.storage.repositories.id_index import find_id
from examlens.storage.repositories.jobs import UNFINISHED
from examlens.storage.repositories.results import RELEASE, TOTALS
from examlens.storage.tables import jobs, result_chunks

_RULE_COLUMNS = {"grades": ("grade",), "pass_rule": ("passed",), "ranking": RANK_COLUMNS}
_RECORD_FIELDS = {IMPORT: "imports", COMPOSITE: "composites"}  # by column prefix


def erase_imported_values(
    connection: Connection, dataset_id: str, examinee_id: str, token: str
) -> list[str]:
    """Clear what other datasets' jobs derived from the examinee's results in `dataset_id`.

    Return the ids of the finished jobs that changed, which are marked as stale with `token`.
    """
    query = select(jobs.c.id, jobs.c.dataset_id, jobs.c.status, jobs.c.settings).where(
        jobs.c.settings.contains(dataset_id, autoescape=True), jobs.c.dataset_id != dataset_id
    )
    job_ids = []
    for job in connection.execute(query.order_by(jobs.c.id).with_for_update()).all():
        settings = AnalysisSettings.model_validate_json(job.settings)
        if not (columns := _list_derived_columns(settings, dataset_id)):
            continue
        if job.status in UNFINISHED:
            restart_job(connection, job.id)
        elif (index := find_id(connection, job.dataset_id, examinee_id)) is not None and (
            job.status == "succeeded" and _clear_job(connection, job.id, index, columns)
        ):
            _clear_versions(connection, job.id, examinee_id, index, columns)
            mark_stale(connection, job.id, token)
            delete_erased_operations(connection, job.dataset_id, [job.id])
            job_ids.append(job.id)
    return job_ids


def _list_derived_columns(settings: AnalysisSettings, dataset_id: str) -> dict[str, list[str]]:
    """Return, by table, the columns that depend on an import from `dataset_id`."""
    names = {
        name
        for name, imported in settings.imports.items()
        if imported.source and dataset_id in imported.source.dataset_ids
    }
    if not names:
        return {}
    rules = _RULE_COLUMNS | {
        f"composites.{name}": (COMPOSITE + name,) for name in settings.composites
    }
    return {
        TOTALS: [prefix + name for name in names for prefix in (IMPORT, IMPORT_STATUS)],
        RELEASE: [
            column
            for field, columns in rules.items()
            if names & settings.find_rule_inputs(field)
            for column in columns
        ],
    }


def _clear_row(scores: Scores, row: int, columns: Collection[str]) -> None:
    for name in scores.keys() & columns:
        scores[name][row] = np.nan if scores[name].dtype.kind == "f" else 0


def _clear_job(
    connection: Connection, job_id: str, examinee_index: int, columns: Mapping[str, list[str]]
) -> bool:
    """Return False, and change nothing, if the job imported nothing about the examinee."""
    number, row = divmod(examinee_index, CHUNK_SIZE)
    for table in (TOTALS, RELEASE):
        key = {"job_id": job_id, "name": table, "number": number}
        scores = decode_scores(data) if (data := _load_data(connection, result_chunks, key)) else {}
        if table == TOTALS and not _has_match(scores, row, columns[TOTALS]):
            return False
        if scores:
            _clear_row(scores, row, columns[table])
            _save_data(connection, result_chunks, key, encode_scores(scores))
    return True


def _has_match(totals: Scores, row: int, columns: Collection[str]) -> bool:
    """`totals` lack the row of a late sheet that was added after the job."""
    statuses = [
        totals[name][row : row + 1]
        for name in totals.keys() & columns
        if name.startswith(IMPORT_STATUS)
    ]
    return bool(np.isin(statuses, [ImportStatus.PRESENT, ImportStatus.ABSENT]).any())


def _clear_versions(
    connection: Connection,
    job_id: str,
    examinee_id: str,
    examinee_index: int,
    columns: Mapping[str, list[str]],
) -> None:
    """Clear the same values in the publication versions of the job."""
    number, row = divmod(examinee_index, CHUNK_SIZE)
    query = select(publication_versions).where(publication_versions.c.job_id == job_id)
    for version in connection.execute(query).all():
        key = {"version_id": version.id, "number": number}
        if data := _load_data(connection, overlay_chunks, key):
            overlay = unflatten_tables(decode_scores(data))
            for table, names in columns.items():
                _clear_row(overlay.get(table, {}), row, names)
            _save_data(connection, overlay_chunks, key, encode_scores(flatten_tables(overlay)))

        key["number"] = hash_examinee_id(examinee_id) % version.block_count
        data = _load_data(connection, lookup_blocks, key)
        if data and (document := find_document(data, examinee_id)):
            record = json.loads(document)
            for column in (*columns[TOTALS], *columns[RELEASE]):
                prefix = "".join(column.partition(":")[:2])
                if field := _RECORD_FIELDS.get(prefix):
                    record[field][column.removeprefix(prefix)] = None
                elif column in record:
                    record[column] = None
            _save_data(connection, lookup_blocks, key, replace_document(data, record))

        key["number"] = 0
        if columns[RELEASE] and (data := _load_data(connection, amendment_lists, key)):
            _save_data(connection, amendment_lists, key, remove_list_entries(data, examinee_id))


def _load_data(connection: Connection, table: Table, key: Mapping[str, object]) -> bytes | None:
    data: bytes | None = connection.scalar(select(table.c.data).filter_by(**key))
    return data


def _save_data(
    connection: Connection, table: Table, key: Mapping[str, object], data: bytes
) -> None:
    connection.execute(table.update().filter_by(**key).values(data=data))
