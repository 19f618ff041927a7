"""Answer sheets sent as JSON."""

from array import array
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field, StringConstraints

from examlens.core.documents import NO_NUL, Document, Name
from examlens.core.errors import Fault, FaultCollector, truncate
from examlens.core.limits import MAX_ATTRIBUTES, MAX_CELL_LENGTH
from examlens.exams.coding import FaultLocator, MarkEncoder
from examlens.exams.scheme import Item
from examlens.exams.shuffling import normalize_booklet_name
from examlens.exams.uploads.options import Options
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix

Cell = Annotated[str, StringConstraints(max_length=MAX_CELL_LENGTH, pattern=NO_NUL)] | None


class AnswerSheet(Document):
    """One examinee's answers."""

    examinee_id: Name
    """The examinee's id."""
    answers: dict[str, Cell]
    """The examinee's mark for each item id. An empty or null mark is a blank. An item that is left
    out was not presented."""
    attributes: Annotated[dict[Name, Cell], Field(max_length=MAX_ATTRIBUTES)] = {}
    """Other facts about the examinee, such as a school or a gender. If there is one named
    `booklet`, the choices are read as that booklet prints them."""

    @property
    def booklet(self) -> str | None:
        return get_booklet_attribute(self.attributes)


def get_booklet_attribute(attributes: Mapping[str, str | None]) -> str | None:
    """Return the value of the attribute `booklet`, whose name is case-insensitive."""
    values = (value for name, value in attributes.items() if name.lower() == "booklet")
    return normalize_booklet_name(next(values, None) or "") or None


class ExamDocument(Document):
    """A whole exam in one JSON document."""

    items: list[Item] = []
    """The exam's items. By default, they are the items that the answers name."""
    examinees: Annotated[list[AnswerSheet], Field(min_length=1)]
    """The answer sheets, one for each examinee."""
    options: Options = Options()
    """The dataset's name, and its codes, choices and points. The options about files do not
    apply."""


@dataclass(frozen=True)
class AnswerEntries:
    """Answers as three parallel arrays, with one entry for each answer."""

    item: Integers
    examinee: Integers
    code: Integers

    def to_matrix(self, shape: tuple[int, int]) -> CodeMatrix:
        return CodeMatrix.from_entries(shape, self.item, self.examinee, self.code)


def downcast_codes(codes: Integers) -> Integers:
    """Convert `codes` to uint8, or to uint16 if any code exceeds 255."""
    return codes.astype(np.uint8 if codes.max(initial=0) < 256 else np.uint16, copy=False)


def encode_answers(
    sheets: Sequence[AnswerSheet],
    item_indices: Mapping[str, int],
    encode_shared: Callable[[str, FaultLocator], int],
    encoder: MarkEncoder,
    item_coded_indices: Collection[int],
    faults: FaultCollector,
) -> AnswerEntries:
    """Encode each answer as the code of its mark.

    `item_indices` maps item ids to rows. `encoder` handles the rows in `item_coded_indices`, where
    a mark's meaning depends on the item or booklet. `encode_shared` handles all other rows.
    """
    items, codes, sizes = array("i"), array("H"), []
    code_cache: dict[object, int] = {}
    # The item ids of the previous sheet and their indices, if each id is a distinct, valid item.
    previous_ids: list[str] | None = None
    previous_indices = array("i")
    for sheet_index, sheet in enumerate(sheets):
        item_ids = list(sheet.answers)
        if item_ids == previous_ids:
            with suppress(KeyError):  # a new spelling, which the loop below encodes
                codes.fromlist([code_cache[spelling] for spelling in sheet.answers.values()])
                items.extend(previous_indices)
                sizes.append(len(item_ids))
                continue
        row, booklet = {}, sheet.booklet if item_coded_indices else None
        for item_id, spelling in sheet.answers.items():
            if (item_index := item_indices.get(item_id.strip())) is None:
                field, value = f"examinees.{sheet_index}.answers", truncate(item_id)
                faults.add(Fault(message=f"there is no item '{value}'", field=field, value=value))
                continue
            cell = (item_index, booklet, spelling) if item_index in item_coded_indices else spelling
            if cell not in code_cache:
                encode = (
                    partial(encoder.encode, item_index, booklet)
                    if item_index in item_coded_indices
                    else encode_shared
                )
                code_cache[cell] = encode(
                    spelling or "", partial(_locate_answer, sheet_index, item_id)
                )
            row[item_index] = code_cache[cell]
        items.extend(row)
        codes.extend(row.values())
        sizes.append(len(row))
        if not item_coded_indices and len(row) == len(item_ids):
            previous_ids, previous_indices = item_ids, items[len(items) - len(row) :]
    examinee = np.repeat(np.arange(len(sheets), dtype=np.int32), sizes)
    return AnswerEntries(np.asarray(items), examinee, downcast_codes(np.asarray(codes)))


def _locate_answer(sheet_index: int, item_id: str) -> Fault:
    return Fault(message="", field=f"examinees.{sheet_index}.answers.{truncate(item_id)}")
