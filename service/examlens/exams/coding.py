"""Encodes cells whose meaning depends on their item or booklet.

Uploads and live scoring both use this module, and it is the only one that unshuffles choices.

A cell's spelling is its text as sent, its mark is the normalized text, and its code is the stored
integer. The `Codes` document is unrelated: it lists the marks that an exam declares to mean blank,
not presented and so on.
"""

from collections.abc import Callable, Mapping, Sequence

from examlens.core.errors import Fault, FaultCollector, truncate
from examlens.core.limits import MAX_ITEM_MARKS, MAX_MARK_TABLE
from examlens.exams.absence import sort_for_coding
from examlens.exams.constructed_responses import normalize_number, normalize_text, parse_number
from examlens.exams.mark_evaluation import (
    DEFAULT_BLANKS,
    create_numeric_matcher,
    is_answer_despite_codes,
)
from examlens.exams.marks import (
    EMPTY,
    FIXED_MARKS,
    NO_CELL,
    join_booklet_mark,
    normalize_mark,
    split_booklet_mark,
)
from examlens.exams.number_format import DECIMAL_SEPARATOR_OPTIONS, NumberFormat, describe_ambiguity
from examlens.exams.scheme import Codes, KeyedItem
from examlens.exams.shuffling import normalize_booklet_name, to_item_choice

# Returns a fault with a cell's location. It is slow, so it is called only on an error.
FaultLocator = Callable[[], Fault]


def to_shared_mark(spelling: str) -> str:
    """Normalize a spelling that is not a constructed response or a rating."""
    if spelling == FIXED_MARKS[NO_CELL]:  # exports write this, and it must read back unchanged
        return spelling
    return normalize_mark(truncate(spelling.strip()))


def needs_item_coding(item: KeyedItem) -> bool:
    """Return whether the code of a cell depends on this item."""
    return item.has_item_marks or bool(item.booklet_choices)


class MarkEncoder:
    """Encodes each cell as the index of its mark in a mark list.

    Most items share the exam's list. A constructed-response item, a rated item and an item with
    booklet keys each have their own list, to which new marks are appended.
    """

    def __init__(
        self,
        items: Sequence[KeyedItem],
        codes: Codes,
        encode_shared: Callable[[str, FaultLocator], int],
        faults: FaultCollector,
        number_format: NumberFormat | None = None,
    ) -> None:
        """`encode_shared` returns a spelling's code in the exam's mark list. Only an upload has a
        `number_format`."""
        self._number_format = number_format
        self._items, self._codes, self._encode_shared, self._faults = (
            items,
            codes,
            encode_shared,
            faults,
        )
        self._declared = {mark for _, marks in codes for mark in marks}
        # Every item's list begins with these marks. `_item_codes` has the codes of the rest.
        self._leading_marks = sort_for_coding(codes.not_presented, codes)
        self._item_codes: dict[int, dict[str, int]] = {
            item_index: {} for item_index, item in enumerate(items) if item.has_item_marks
        }
        # The first location of each item's marks, for the fault if a mark proves invalid.
        self.first_seen: dict[tuple[int, str], Fault] = {}

    def resume(self, item_marks: Mapping[int, Sequence[str]]) -> None:
        """Continue from the mark lists of a stored exam."""
        for item_index, marks in item_marks.items():
            start = len(self._leading_marks)
            self._item_codes[item_index] = {
                mark: code for code, mark in enumerate(marks[start:], start)
            }

    def get_item_marks(self) -> dict[int, list[str]]:
        """Return the items' own mark lists, by item index and in code order."""
        return {
            item_index: [*self._leading_marks, *marks]
            for item_index, marks in self._item_codes.items()
        }

    def sort_codes(self, item_index: int) -> list[int]:
        """Return an item's codes in an order that is independent of the order of the sheets."""
        codes = self._item_codes[item_index]
        if self._items[item_index].kind == "rated":
            marks = sorted(codes, key=lambda mark: (parse_number(mark) or 0, mark))
        else:
            marks = sorted(codes)
        return [*range(len(self._leading_marks)), *(codes[mark] for mark in marks)]

    def encode(
        self, item_index: int, booklet: str | None, spelling: str, locate: FaultLocator
    ) -> int:
        """Return a cell's code. With `booklet`, `spelling` uses that booklet's choice order.
        Without it, `spelling` uses the item's canonical order."""
        item, mark = self._items[item_index], to_shared_mark(spelling)
        if mark == FIXED_MARKS[NO_CELL]:
            return NO_CELL
        is_choice = mark not in self._declared and mark not in DEFAULT_BLANKS
        if item.booklet_choices and booklet and is_choice:
            if not (order := item.booklet_choices.get(booklet)):
                return self._add_fault(locate, spelling, _format_missing_item(item, booklet))
            return self._encode_shared(to_item_choice(order, mark), locate)
        if not item.has_item_marks:
            return self._encode_shared(spelling, locate)
        # The item has its own list. A declared mark, such as a blank code, is stored unchanged,
        # while an answer is first normalized for the item's type.
        if mark in self._declared and not is_answer_despite_codes(item, mark, self._codes):
            if mark in self._codes.not_presented:
                return self._leading_marks.index(mark)
        elif item.kind == "rated":
            mark = normalize_number(spelling, fractions=False)
        elif item.kind == "numeric":
            mark = self._parse_numeric_answer(item, spelling, locate)
        elif item.kind == "text":
            mark = normalize_text(spelling)
        elif is_choice:
            return self._encode_booklet_choice(item_index, booklet, spelling, locate)
        return self._encode_item_mark(item_index, mark, spelling, locate)

    def _parse_numeric_answer(self, item: KeyedItem, spelling: str, locate: FaultLocator) -> str:
        """The mark. `1,000` is a fault unless the number format resolves it. `1.000` is a decimal,
        and a fault only if the integer would earn more credit."""
        readings = (self._number_format or NumberFormat()).list_readings(spelling)
        marks = [normalize_number(reading) for reading in readings]
        if len(marks) > 1:
            decimal_credit, integer_credit = map(create_numeric_matcher(item), marks)
            if "," in spelling or (integer_credit or 0) > (decimal_credit or 0):
                is_upload = self._number_format is not None
                fault = _build_fault(
                    locate, spelling, describe_ambiguity(readings, is_upload=is_upload)
                )
                options = DECIMAL_SEPARATOR_OPTIONS if is_upload else []
                self._faults.add(fault.model_copy(update={"options": options}))
        return marks[0]

    def _encode_booklet_choice(
        self, item_index: int, booklet: str | None, spelling: str, locate: FaultLocator
    ) -> int:
        """Encode a choice on an item with booklet keys. A booklet prefix in the cell, as in
        `2: B`, overrides `booklet`."""
        item = self._items[item_index]
        cell_booklet, printed = split_booklet_mark(spelling)
        if not (booklet := normalize_booklet_name(cell_booklet) or booklet):
            example_mark = join_booklet_mark(next(iter(item.booklet_keys)), to_shared_mark(printed))
            message = (
                f"item '{item.item_id}' has a key for each booklet; name the sheet's `booklet` "
                f"among its attributes, or write the mark as '{example_mark}'"
            )
            return self._add_fault(locate, spelling, message)
        if booklet not in item.booklet_keys:
            return self._add_fault(locate, spelling, _format_missing_item(item, booklet))
        return self._encode_item_mark(
            item_index, join_booklet_mark(booklet, to_shared_mark(printed)), spelling, locate
        )

    def _encode_item_mark(
        self, item_index: int, mark: str, spelling: str, locate: FaultLocator
    ) -> int:
        if not mark:
            return EMPTY
        item, codes = self._items[item_index], self._item_codes[item_index]
        if mark not in codes:
            codes[mark] = len(self._leading_marks) + len(codes)
            max_mark_count = min(MAX_ITEM_MARKS, MAX_MARK_TABLE // len(self._items))
            if len(codes) > max_mark_count:
                message = (
                    f"item '{item.item_id}' has more than {max_mark_count:,} distinct answers, "
                    f"the limit in an exam of {len(self._items):,} items; round them, or send "
                    "the item scored"
                )
                raise self._faults.build_error(_build_fault(locate, spelling, message))
            if not item.is_constructed_response:
                self.first_seen[item_index, mark] = _build_fault(locate, spelling, "")
        return codes[mark]

    def _add_fault(self, locate: FaultLocator, spelling: str, message: str) -> int:
        """Record a fault and return a placeholder code, so that later faults are collected too."""
        self._faults.add(_build_fault(locate, spelling, message))
        return EMPTY


def _build_fault(locate: FaultLocator, spelling: str, message: str) -> Fault:
    return locate().model_copy(update={"message": message, "value": truncate(spelling.strip())})


def _format_missing_item(item: KeyedItem, booklet: str) -> str:
    return (
        f"booklet '{truncate(booklet)}' does not print item '{item.item_id}'; correct the booklet"
    )


def build_undeclared_mark_fault(item: KeyedItem, location: Fault) -> Fault:
    """Build the fault for a mark that is invalid on an item with its own mark list.
    `location` has the cell and its value."""
    expected = (
        f"is no number from {item.min_score or 0:g} to {item.max_score:g}; "
        "correct it or `max_score`,"
        if item.max_score
        else "is not among the choices; list it in `choices`,"
    )
    message = f"'{location.value}' on item '{item.item_id}' {expected} or declare it in `codes`"
    return location.model_copy(update={"message": message, "option": "codes"})
