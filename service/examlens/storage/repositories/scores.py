"""A job's named score tables, which are chunked in the same way as its dataset."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from sqlalchemy import bindparam, select, union_all

from examlens.analysis.data.scores import Scores
from examlens.exams.exam import CHUNK_SIZE
from examlens.storage.codecs.mark_chunks import decode_sheet
from examlens.storage.codecs.score_chunks import decode_joined, encode_in_chunks
from examlens.storage.codecs.text_chunks import decode_texts
from examlens.storage.database import Database
from examlens.storage.repositories.datasets import (
    IDS,
    MARKS,
    StoredExam,
    get_attribute_table,
    select_current_chunks,
)
from examlens.storage.repositories.jobs import build_job_not_found
from examlens.storage.tables import result_chunks

# A sharded section's ranks are computed last, and stored in a table with this prefix.
RANKS = "ranks:"

_CHUNKS = (
    select(result_chunks.c.name, result_chunks.c.number, result_chunks.c.data)
    .where(
        result_chunks.c.job_id == bindparam("job"),
        result_chunks.c.name.in_([bindparam("name"), bindparam("ranks")]),
        result_chunks.c.number.between(bindparam("first"), bindparam("last")),
    )
    .order_by(result_chunks.c.number)
)
_SHEET_CHUNKS = union_all(
    *select_current_chunks(
        lambda table: (table.c.number == bindparam("number")) & (table.c.name != IDS)
    )
)


@dataclass(frozen=True)
class StoredExaminee:
    marks: NDArray[Any]  # (items,), of one or two bytes
    attributes: dict[str, str | None]


def build_score_rows(
    job_id: str, name: str, scores: Scores, first: int = 0
) -> Iterator[dict[str, Any]]:
    """Yield rows of `result_chunks`. `scores` start at index `first`, a chunk boundary."""
    for number, data in enumerate(encode_in_chunks(scores), start=first // CHUNK_SIZE):
        yield {"job_id": job_id, "number": number, "name": name, "data": data}


def load_scores(database: Database, job_id: str, name: str, start: int, stop: int) -> Scores:
    first, last = start // CHUNK_SIZE, (stop - 1) // CHUNK_SIZE
    rows = database.read(_CHUNKS, job=job_id, name=name, ranks=RANKS + name, first=first, last=last)
    if not rows:
        raise build_job_not_found(job_id)
    scores = Scores()
    for table in (name, RANKS + name):
        if chunks := [row.data for row in rows if row.name == table]:
            scores |= decode_joined(chunks)
    row_slice = slice(start - first * CHUNK_SIZE, stop - first * CHUNK_SIZE)
    return {column: values[row_slice] for column, values in scores.items()}


def load_examinee(exam: StoredExam, job_id: str, examinee_index: int) -> StoredExaminee:
    number, row = divmod(examinee_index, CHUNK_SIZE)
    chunks = exam.database.read(
        _SHEET_CHUNKS, dataset=exam.id, revision=exam.revision, number=number
    )
    if not (responses := {chunk.name: chunk.data for chunk in chunks}):
        raise build_job_not_found(job_id)
    row_slice = slice(row, row + 1)
    return StoredExaminee(
        marks=decode_sheet(responses[MARKS], row),
        attributes={
            name: decode_texts(responses[get_attribute_table(name)], row_slice)[0]
            for name in exam.contents.attributes
        },
    )
