"""Encodes answer sheets against a calibration, by the same rules as an upload."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from examlens.core.errors import Fault, FaultCollector, truncate
from examlens.core.json_parsing import validate_document
from examlens.exams.absence import Absence, sort_for_coding
from examlens.exams.coding import (
    FaultLocator,
    MarkEncoder,
    build_undeclared_mark_fault,
    needs_item_coding,
)
from examlens.exams.mark_evaluation import DEFAULT_BLANKS
from examlens.exams.marking import Marking
from examlens.exams.marks import (
    EMPTY,
    SCORED_MARKS,
    infer_choices,
    is_letter_set,
    normalize_mark,
    parse_key,
)
from examlens.exams.scheme import Item, KeyedItem, Scheme, find_duplicates
from examlens.exams.uploads.answer_sheets import AnswerSheet, encode_answers
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.schemas.calibration import CalibratedItem, CalibrationDocument


class SheetReader:
    """Holds the state that does not depend on the answers. It is thread-safe."""

    def __init__(self, calibration: CalibrationDocument) -> None:
        self.scheme = scheme = build_scheme(calibration)
        self._marks = _list_possible_marks(scheme)
        self.absence = Absence(self._marks, scheme.rules.codes)
        self._codes = {mark: code for code, mark in enumerate(self._marks)}
        self._item_indices = {
            item.item_id: item_index for item_index, item in enumerate(scheme.items)
        }
        self._item_coded_indices = {
            item_index for item_index, item in enumerate(scheme.items) if needs_item_coding(item)
        }
        has_item_marks = any(item.has_item_marks for item in scheme.items)
        self._marking = None if has_item_marks else Marking.from_scheme(scheme, self._marks, {})

    def read(self, sheets: Sequence[AnswerSheet]) -> tuple[Marking, CodeMatrix]:
        """Return the marking and the marks, in the scheme's item order, before absence is
        applied."""
        faults, items = FaultCollector(), self.scheme.items

        def encode_shared_mark(spelling: str, locate: FaultLocator) -> int:
            if code := self._codes.get(normalize_mark(spelling)):
                return code
            faults.add(_build_undeclared_fault(truncate(spelling), locate().field))
            return EMPTY

        for duplicate_id in find_duplicates(sheet.examinee_id for sheet in sheets):
            message = f"duplicate examinee id '{duplicate_id}'"
            faults.add(Fault(message=message, field="examinees", value=duplicate_id))
        encoder = MarkEncoder(
            items if self._item_coded_indices else [],
            self.scheme.rules.codes,
            encode_shared_mark,
            faults,
        )
        answers = encode_answers(
            sheets,
            self._item_indices,
            encode_shared_mark,
            encoder=encoder,
            item_coded_indices=self._item_coded_indices,
            faults=faults,
        )
        marking = self._marking or Marking.from_scheme(
            self.scheme, self._marks, encoder.get_item_marks()
        )
        for entry in np.flatnonzero(~marking.declared[answers.item, answers.code]):
            item_index = int(answers.item[entry])
            item, mark = items[item_index], marking.marks[item_index][answers.code[entry]]
            field = f"examinees.{answers.examinee[entry]}.answers.{item.item_id}"
            faults.add(
                build_undeclared_mark_fault(
                    item, Fault(message="", field=field, value=truncate(mark))
                )
                if item.has_item_marks
                else _build_undeclared_fault(mark, field)
            )
        faults.raise_if_any()
        return marking, answers.to_matrix((len(items), len(sheets)))


def _build_undeclared_fault(value: str, field: str | None) -> Fault:
    message = f"undeclared code '{value}'; list it in `rules.choices` or `rules.codes`"
    return Fault(message=message, field=field, value=value, option="codes")


def build_scheme(calibration: CalibrationDocument) -> Scheme:
    items = [
        _build_item(item, name)
        for name, section in calibration.sections.items()
        for item in section.items
    ]
    keys = [key for item in items for key in item.choice_keys]
    # Without an uploaded file to infer them from, the choices are at least A to E, or 1 to 5.
    last_key_choice = max(infer_choices(keys, ()), default="")
    default_choices = [
        *"12345ABCDE",
        *(choice for choice in "678FGHIJ" if choice <= last_key_choice <= "J"),
    ]
    default_choices += {
        choice for item in items for order in item.booklet_choices.values() for choice in order
    }
    choices = calibration.rules.choices or infer_choices(keys, default_choices)
    return Scheme(items=items, rules=calibration.rules.model_copy(update={"choices": choices}))


def _build_item(item: CalibratedItem, section: str) -> Item:
    fields = item.model_dump(include=set(KeyedItem.model_fields)) | {"section": section}
    if item.kind is None and item.proficiency and item.proficiency.b_steps:
        # Other software numbers an item's categories from 0.
        fields |= {"type": "rated", "max_score": len(item.proficiency.b_steps)}
    return validate_document(Item, fields, field_prefix=f"sections.{section}.items.{item.item_id}")


def _list_possible_marks(scheme: Scheme) -> list[str]:
    key_marks = [
        mark for item in scheme.items for key in item.choice_keys for mark in parse_key(key)
    ]
    letters = sorted(set(scheme.rules.choices) & set("ABCDEFGHIJ"))
    sizes = range(2, len(letters) + 1) if any(map(is_letter_set, key_marks)) else ()
    letter_sets = ["".join(subset) for size in sizes for subset in combinations(letters, size)]
    codes = [mark for _, marks in scheme.rules.codes for mark in marks]
    marks = [
        *DEFAULT_BLANKS,
        *SCORED_MARKS,
        *codes,
        *scheme.rules.choices,
        *key_marks,
        *letter_sets,
    ]
    return sort_for_coding(marks, scheme.rules.codes)
