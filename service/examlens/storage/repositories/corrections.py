"""Corrected sheets in storage. A revision holds a copy of each chunk that it changes."""

import hashlib
import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from sqlalchemy import Connection

from examlens.exams.exam import CHUNK_SIZE, Contents, Texts
from examlens.exams.ratings import RatingRow, RatingTable
from examlens.exams.revisions.ratings import Scripts
from examlens.exams.revisions.sheets import Correction, Sheet
from examlens.exams.uploads.answer_sheets import downcast_codes
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix
from examlens.storage.codecs.mark_chunks import (
    decode_marks,
    decode_sheet,
    encode_marks,
    iter_decoded_marks,
)
from examlens.storage.codecs.rating_chunks import decode_ratings, encode_ratings
from examlens.storage.codecs.text_chunks import decode_ids, decode_texts, encode_texts
from examlens.storage.database import insert_all
from examlens.storage.repositories.datasets import (
    IDS,
    MARKS,
    RATINGS,
    StoredExam,
    get_attribute_table,
)
from examlens.storage.repositories.id_index import add_ids
from examlens.storage.tables import revised_chunks


@dataclass(frozen=True)
class EncodedCorrection:
    chunks: dict[tuple[int, str], bytes]  # by number and name
    late: dict[str, int]  # examinee indices by id
    contents: Contents


@dataclass(frozen=True)
class DraftExam:
    """An `Exam` with a correction that is not stored yet. It has only the chunks in `numbers`."""

    stored: StoredExam
    drafted: Mapping[tuple[int, str], bytes]
    numbers: Sequence[int]
    contents: Contents

    @classmethod
    def from_correction(
        cls, exam: StoredExam, correction: EncodedCorrection | None, numbers: Collection[int] | None
    ) -> DraftExam:
        contents = correction.contents if correction else exam.contents
        count = contents.examinee_count
        numbers = sorted(range(math.ceil(count / CHUNK_SIZE)) if numbers is None else numbers)
        size = sum(min(count - number * CHUNK_SIZE, CHUNK_SIZE) for number in numbers)
        drafted = correction.chunks if correction else {}
        return cls(exam, drafted, numbers, contents.model_copy(update={"examinee_count": size}))

    def iter_marks(self, items: Sequence[int]) -> Iterator[CodeMatrix]:
        return iter_decoded_marks(self._iter_chunks(MARKS), items)

    def iter_examinee_ids(self) -> Iterator[list[str]]:
        return map(decode_ids, self._iter_chunks(IDS))

    def iter_ratings(self) -> Iterator[RatingTable]:
        return map(decode_ratings, self._iter_chunks(RATINGS))

    def iter_attribute(self, name: str) -> Iterator[Texts]:
        return map(decode_texts, self._iter_chunks(get_attribute_table(name)))

    def _iter_chunks(self, name: str) -> Iterator[bytes]:
        for number in self.numbers:
            drafted = self.drafted.get((number, name))
            yield drafted or next(self.stored.iter_chunks(name, range(number, number + 1)))


def load_sheets(exam: StoredExam, examinee_ids: Iterable[str]) -> dict[str, Sheet]:
    """Load the stored sheets by examinee id, omitting unknown ids."""
    by_chunk: dict[int, dict[str, int]] = {}
    for examinee_id in examinee_ids:
        if (examinee_index := exam.find_examinee_index(examinee_id)) is not None:
            by_chunk.setdefault(examinee_index // CHUNK_SIZE, {})[examinee_id] = examinee_index
    sheets = {}
    for number, indices_by_id in by_chunk.items():
        chunks = exam.load_chunks_by_number(number)
        ratings = decode_ratings(chunks[RATINGS]) if RATINGS in chunks else None
        for examinee_id, examinee_index in indices_by_id.items():
            row = examinee_index % CHUNK_SIZE
            attributes = {
                name: decode_texts(chunks[get_attribute_table(name)], slice(row, row + 1))[0]
                for name in exam.contents.attributes
            }
            marks = decode_sheet(chunks[MARKS], row)
            scripts = _read_scripts(ratings, row) if ratings else {}
            sheets[examinee_id] = Sheet(examinee_index, examinee_id, marks, attributes, scripts)
    return sheets


def _read_scripts(ratings: RatingTable, examinee_index: int) -> Scripts:
    scripts: dict[int, dict[str, float]] = {}
    for row in ratings.select_examinees(examinee_index, examinee_index + 1).iter_rows():
        scores = scripts.setdefault(row.item_index, {})
        if row.rater_id and row.score is not None:
            scores[row.rater_id] = row.score
    return scripts


def _replace_scripts(stored: bytes | None, sheets: Sequence[Sheet]) -> bytes:
    """Return the chunk of ratings `stored`, with the scripts of `sheets` in place of their own."""
    scripts = {sheet.examinee_index % CHUNK_SIZE: sheet.scripts for sheet in sheets}
    stored_rows = decode_ratings(stored).iter_rows() if stored else ()
    rows = [row for row in stored_rows if row.examinee_index not in scripts]
    for examinee_index, examinee_scripts in scripts.items():
        for item_index, scores in examinee_scripts.items():
            ratings = (RatingRow(examinee_index, item_index, *rating) for rating in scores.items())
            rows += ratings if scores else [RatingRow(examinee_index, item_index, None, None)]
    return encode_ratings(RatingTable.from_rows(rows))


def encode_correction(exam: StoredExam, correction: Correction) -> EncodedCorrection:
    by_chunk: dict[int, list[Sheet]] = {}
    for sheet in sorted(correction.after, key=lambda sheet: sheet.examinee_index):
        by_chunk.setdefault(sheet.examinee_index // CHUNK_SIZE, []).append(sheet)
    chunks = {
        (number, name): data
        for number, sheets in by_chunk.items()
        for name, data in _encode_changed_chunks(exam, number, sheets)
    }
    count, contents = exam.contents.examinee_count, correction.contents
    late = {
        sheet.examinee_id: sheet.examinee_index
        for sheet in correction.after
        if sheet.examinee_index >= count
    }
    if chunks:
        sheets = [
            [sheet.examinee_index, sheet.examinee_id, sheet.marks.tolist(), sheet.attributes]
            + ([sheet.scripts] if sheet.scripts else [])
            for chunk_sheets in by_chunk.values()
            for sheet in chunk_sheets
        ]
        contents = update_hash(contents, [contents.marks, contents.own_marks, sheets])
    return EncodedCorrection(chunks, late, contents)


def update_hash(contents: Contents, change: object) -> Contents:
    """Hash the change together with the previous hash, so that no other sheet has to be read."""
    digest = hashlib.sha256(json.dumps([contents.data_hash, change]).encode())
    return contents.model_copy(update={"data_hash": f"sha256:{digest.hexdigest()}"})


def _encode_changed_chunks(
    exam: StoredExam, number: int, sheets: Sequence[Sheet]
) -> Iterator[tuple[str, bytes]]:
    item_count, rows = (
        len(exam.contents.tally),
        [sheet.examinee_index % CHUNK_SIZE for sheet in sheets],
    )
    stored_count = min(max(exam.contents.examinee_count - number * CHUNK_SIZE, 0), CHUNK_SIZE)
    size = max(stored_count, rows[-1] + 1)
    stored_chunks = exam.load_chunks_by_number(number) if stored_count else {}
    codes = np.zeros((item_count, size), dtype=np.uint16)
    if stored_count:
        codes[:, :stored_count] = decode_marks(stored_chunks[MARKS], range(item_count)).to_dense()
    marks = np.stack([sheet.marks for sheet in sheets], axis=1)
    if size > stored_count or (codes[:, rows] != marks).any():
        codes[:, rows] = marks
        yield MARKS, encode_marks(DenseCodeMatrix(downcast_codes(codes)))
    if exam.contents.rater_items:
        ratings = _replace_scripts(stored_chunks.get(RATINGS), sheets)
        if ratings != stored_chunks.get(RATINGS):
            yield RATINGS, ratings
    columns: dict[str, list[str | None]] = {IDS: [sheet.examinee_id for sheet in sheets]}
    for name in exam.contents.attributes:
        columns[get_attribute_table(name)] = [sheet.attributes[name] for sheet in sheets]
    for name, values in columns.items():
        stored_texts = decode_texts(stored_chunks[name]) if stored_count else []
        texts = stored_texts + [None] * (size - stored_count)
        for row, value in zip(rows, values, strict=True):
            texts[row] = value
        if texts != stored_texts:
            yield name, encode_texts(texts)


def insert_correction(
    connection: Connection, dataset_id: str, revision: int, correction: EncodedCorrection
) -> None:
    rows = (
        {
            "dataset_id": dataset_id,
            "number": number,
            "name": name,
            "revision": revision,
            "data": data,
        }
        for (number, name), data in correction.chunks.items()
    )
    insert_all(connection, revised_chunks, rows)
    add_ids(connection, dataset_id, correction.late)
