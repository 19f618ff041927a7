"""The outputs that a sharded section's tasks exchange. Its `conclusion` task deletes them."""

import io
import operator
from dataclasses import fields
from functools import reduce

import numpy as np
from sqlalchemy import select

from examlens.analysis.data.scores import Scores
from examlens.analysis.section.items import SectionItems
from examlens.analysis.section.model import SectionModel
from examlens.psychometrics.diagnostics.item_fit import FitSums
from examlens.storage.database import Database, insert_all
from examlens.storage.queue.tasks import Claim, LeaseLostError, complete_task
from examlens.storage.repositories.results import (
    get_section_result_name,
    get_stage_result_name,
    save_result,
)
from examlens.storage.repositories.scores import build_score_rows
from examlens.storage.tables import result_chunks, result_documents

_MODEL, _ITEMS, _NONE = "model", "items", "null"


def save_model(database: Database, task: Claim, section: str, model: SectionModel | None) -> None:
    document = model.model_dump_json() if model else _NONE
    save_result(database, task, get_stage_result_name(section), {_MODEL: document})


def load_model(database: Database, job_id: str, section: str) -> SectionModel | None:
    stored = _load_document(database, job_id, section, _MODEL)
    return None if stored == _NONE else SectionModel.model_validate_json(stored)


def save_items(database: Database, task: Claim, section: str, items: SectionItems) -> None:
    save_result(database, task, get_stage_result_name(section), {_ITEMS: items.model_dump_json()})


def load_items(database: Database, job_id: str, section: str) -> SectionItems:
    return SectionItems.model_validate_json(_load_document(database, job_id, section, _ITEMS))


def save_shard(
    database: Database, task: Claim, section: str, *, scores: Scores, fit: list[FitSums]
) -> None:
    """Store the shard's fit sums, and its scores directly in the section's table."""
    assert task.shard is not None
    start_index = task.shard.start
    rows = list(
        build_score_rows(task.job_id, get_section_result_name(section), scores, start_index)
    )
    sums = {
        "job_id": task.job_id,
        "number": start_index,
        "name": get_stage_result_name(section),
        "data": _encode_fit(fit),
    }
    with complete_task(database, task) as connection:
        insert_all(connection, result_chunks, [*rows, sums])


def load_fit(database: Database, job_id: str, section: str) -> list[FitSums]:
    """Sum in shard order, so that the result does not depend on the order of completion."""
    is_stage = (
        result_chunks.c.job_id == job_id,
        result_chunks.c.name == get_stage_result_name(section),
    )
    rows = database.read(
        select(result_chunks.c.data).where(*is_stage).order_by(result_chunks.c.number)
    )
    if not rows:
        raise LeaseLostError
    by_shard = [_decode_fit(row.data) for row in rows]
    return [reduce(operator.add, sums) for sums in zip(*by_shard, strict=True)]


def _encode_fit(fit: list[FitSums]) -> bytes:
    """Serialize each field in the NPY format."""
    file = io.BytesIO()
    for sums in fit:
        for field in fields(sums):
            np.save(file, getattr(sums, field.name))
    return file.getvalue()


def _decode_fit(data: bytes) -> list[FitSums]:
    file, fit = io.BytesIO(data), []
    while file.tell() < len(data):
        fit.append(FitSums(**{field.name: np.load(file) for field in fields(FitSums)}))
    return fit


def _load_document(database: Database, job_id: str, section: str, kind: str) -> str:
    query = select(result_documents.c.document).where(
        result_documents.c.job_id == job_id,
        result_documents.c.name == get_stage_result_name(section),
        result_documents.c.kind == kind,
    )
    for row in database.read(query):
        return str(row.document)
    raise LeaseLostError  # the job was cancelled, deleted or restarted
