"""Information from the options and the other files that is needed to read the responses."""

from dataclasses import dataclass
from functools import cached_property

from examlens.core.limits import Limits
from examlens.exams.exam import build_position_table
from examlens.exams.mark_evaluation import DEFAULT_BLANKS
from examlens.exams.marks import SCORED_MARKS, normalize_mark, split_symbols
from examlens.exams.uploads.options import Options
from examlens.ingest.item_files.items_file import ItemIndex
from examlens.psychometrics.data.arrays import Integers


@dataclass(frozen=True)
class ReadContext:
    options: Options
    limits: Limits
    item_ids: list[str] | None
    booklets: dict[str, list[int]] | None
    key_symbols: frozenset[str]
    constructed_items: frozenset[int]  # indices of the constructed-response items

    @cached_property
    def position_table(self) -> Integers:
        return build_position_table((self.booklets or {}).values())

    @cached_property
    def items(self) -> ItemIndex:
        return ItemIndex(self.item_ids or [])

    @cached_property
    def _symbols(self) -> set[str]:
        codes = {mark for _, marks in self.options.codes for mark in marks}
        return {*DEFAULT_BLANKS, *codes, *self.options.choices, *(self.key_symbols or SCORED_MARKS)}

    def is_mark(self, cell: str) -> bool:
        return set(split_symbols(normalize_mark(cell))) <= self._symbols
