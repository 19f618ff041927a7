"""An exam in memory, validated and ready to be stored or analyzed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from examlens.core.errors import MAX_FAULTS, Fault, FaultCollector
from examlens.core.json_parsing import validate_document
from examlens.core.limits import MAX_SECTIONS
from examlens.exams.absence import Absence
from examlens.exams.coding import build_undeclared_mark_fault
from examlens.exams.exam import CHUNK_SIZE, Booklets, Contents, Texts
from examlens.exams.mark_evaluation import DEFAULT_BLANKS
from examlens.exams.marking import Marking, collect_choice_marks, find_scheme_conflicts
from examlens.exams.marks import NO_CELL, infer_choices, split_booklet_mark
from examlens.exams.ratings import RatingTable
from examlens.exams.scheme import Item, Rules, Scheme
from examlens.exams.uploads.options import Options, Reading
from examlens.ingest.formats.table import normalize_name
from examlens.ingest.layouts.non_examinee_rows import check_key_rows
from examlens.ingest.parsed import id_checks
from examlens.ingest.parsed.mark_dictionary import MarkDictionary
from examlens.ingest.parsed.raw_responses import RawResponses
from examlens.ingest.suggestions import UNANSWERED, suggest_codes
from examlens.ingest.validation import plausibility
from examlens.ingest.validation.data_hash import compute_data_hash
from examlens.ingest.validation.mark_order import sort_marks
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import (
    MAX_SPARSE_DENSITY,
    CodeMatrix,
    DenseCodeMatrix,
    SparseCodeMatrix,
)


@dataclass(frozen=True)
class LoadedExam:
    name: str | None
    scheme: Scheme
    contents: Contents
    reading: Reading
    responses: RawResponses
    id_order: Integers  # examinee indices, sorted by the bytes of their ids
    ratings: RatingTable | None = None

    def iter_marks(self, items: Sequence[int]) -> Iterator[CodeMatrix]:
        rows = np.asarray(items, dtype=np.intp)
        for start in range(0, self.contents.examinee_count, CHUNK_SIZE):
            yield self.responses.cells.take(slice(start, start + CHUNK_SIZE)).select(rows)

    def iter_examinee_ids(self) -> Iterator[list[str]]:
        return (ids.to_list() for ids in _iter_chunks(self.responses.ids))

    def iter_attribute(self, name: str) -> Iterator[Texts]:
        return (values.to_list() for values in _iter_chunks(self.responses.attributes[name]))

    def iter_ratings(self) -> Iterator[RatingTable]:
        assert self.ratings is not None
        for start in range(0, self.contents.examinee_count, CHUNK_SIZE):
            yield self.ratings.select_examinees(start, start + CHUNK_SIZE)

    def iter_id_index(self) -> Iterator[tuple[pl.Series, Integers]]:
        """Yield chunks of sorted ids with their examinee indices."""
        for chunk_index, ids in enumerate(_iter_chunks(self.responses.ids.gather(self.id_order))):
            yield ids, self.id_order[chunk_index * CHUNK_SIZE : (chunk_index + 1) * CHUNK_SIZE]


def _iter_chunks(column: pl.Series) -> Iterator[pl.Series]:
    return (column.slice(start, CHUNK_SIZE) for start in range(0, len(column), CHUNK_SIZE))


def build_exam(
    responses: RawResponses,
    mark_dictionary: MarkDictionary,
    *,
    items: list[Item] | None,
    booklets: dict[str, list[int]] | None,
    options: Options,
    reading: Reading,
) -> LoadedExam:
    """Validate ids, marks and keys together and build the exam, or raise `InputError`."""
    faults = mark_dictionary.faults
    columns_are_items = not items and reading.layout == "wide" and options.header
    items = items or [
        validate_document(Item, {"item_id": item_id}, "responses") for item_id in responses.item_ids
    ]
    if encoding_fault := next(
        id_checks.check_assumed_encoding(responses, mark_dictionary, reading), None
    ):
        raise faults.build_error(encoding_fault)
    if reading.responses.format != "json":
        faults.extend(id_checks.check_altered_ids(responses, options, reading))
    id_order = _sort_ids(responses, reading, options, faults)
    marks, item_marks = sort_marks(responses.cells, mark_dictionary, options.codes)
    absent = Absence(marks, options.codes).find_absent(responses.cells)
    responses = replace(responses, cells=_clear_absent(responses.cells, absent))
    choice_marks = collect_choice_marks(items, marks, item_marks)
    scheme = _build_scheme(
        items, choice_marks, examinee_count=len(responses.ids), options=options, faults=faults
    )
    marking = Marking.from_scheme(scheme, marks, item_marks)
    mark_counts = responses.cells.count_codes(marking.outcome.shape[1])
    if reading.layout:  # JSON and platform exports contain only examinee rows
        faults.extend(check_key_rows(responses, marking, options, reading))
    _check_marks(
        marking,
        mark_counts,
        marks=marks,
        responses=responses,
        mark_dictionary=mark_dictionary,
        rules=scheme.rules,
        columns_are_items=columns_are_items,
    )
    _check_item_marks(marking, mark_counts, mark_dictionary)
    faults.extend(
        plausibility.check_booklet_positions(
            responses, marking, booklets=booklets, options=options, reading=reading
        )
    )
    faults.raise_if_any()
    if not options.choices:
        faults.extend(
            plausibility.check_inferred_choices(scheme, marking, mark_counts, mark_dictionary)
        )
    if reading.layout == "wide":
        faults.extend(plausibility.check_item_pool(responses, scheme, mark_counts))
    faults.raise_if_any()
    attribute = responses.booklet_attribute
    by_position = reading.answers_by == "position"
    contents = Contents(
        examinee_count=len(responses.ids),
        absent_count=len(absent),
        marks=marks,
        own_marks=item_marks,
        tally=[
            row[: len(mark_list)].tolist()
            for row, mark_list in zip(mark_counts, marking.marks, strict=True)
        ],
        attributes=list(responses.attributes),
        booklets=Booklets(attribute=attribute, items=booklets, by_position=by_position)
        if booklets
        else None,
        data_hash=compute_data_hash(responses, marks, item_marks),
    )
    return LoadedExam(
        name=options.name,
        scheme=scheme,
        contents=contents,
        reading=reading,
        responses=responses,
        id_order=id_order,
    )


def _sort_ids(
    responses: RawResponses, reading: Reading, options: Options, faults: FaultCollector
) -> Integers:
    """Return the indices that sort the ids, and add a fault for each duplicate."""
    order = responses.ids.arg_sort()
    ids = responses.ids.gather(order)
    if (ids == ids.shift()).any():
        for examinee_index in (~responses.ids.is_first_distinct()).arg_true().head(MAX_FAULTS // 2):
            if responses.ids[examinee_index] is not None:
                faults.add(_build_duplicate_id_fault(responses, reading, options, examinee_index))
    return order.to_numpy()


def _build_duplicate_id_fault(
    responses: RawResponses, reading: Reading, options: Options, examinee_index: int
) -> Fault:
    value = responses.ids[examinee_index]
    row = responses.rows[examinee_index]
    first_row = responses.rows[responses.ids.index_of(value) or 0]
    is_json = reading.responses.format == "json"
    first = f"examinees.{first_row}" if is_json else f"row {first_row}"
    message = f"duplicate examinee id '{value}', first at {first}; make each id unique"
    if is_json:
        return Fault(message=message, field=f"examinees.{row}", value=value)
    return Fault(
        message=f"{message}, or if this column holds no ids, list it in `attribute_columns`",
        file="responses",
        row=row,
        column=reading.id_column,
        value=value,
        option="id_column",
        options=[{"attribute_columns": [reading.id_column]}]
        if reading.layout and reading.id_column and not options.id_column
        else [],
    )


def _clear_absent(cells: CodeMatrix, absent: Integers) -> CodeMatrix:
    """Clear absent examinees, and choose dense or sparse storage by density, not by layout."""
    if isinstance(cells, DenseCodeMatrix):
        cells.codes[:, absent] = NO_CELL  # in place, to avoid a copy
    else:
        cells = cells.clear_block(range(cells.shape[0]), absent)
    is_sparse = cells.nonzero_count < MAX_SPARSE_DENSITY * cells.shape[0] * cells.shape[1]
    return SparseCodeMatrix(cells.to_sparse()) if is_sparse else DenseCodeMatrix(cells.to_dense())


def _build_scheme(
    items: list[Item],
    marks: set[str],
    *,
    examinee_count: int,
    options: Options,
    faults: FaultCollector,
) -> Scheme:
    declared = {mark for _, codes in options.codes for mark in codes}
    keys = {key for item in items if not item.annulled for key in item.choice_keys}
    rules = Rules(
        choices=options.choices
        or [
            choice
            for choice in infer_choices(keys, marks - declared)
            if choice not in DEFAULT_BLANKS
        ],
        codes=options.codes,
        points=options.points,
        annulled_items=options.annulled_items,
    )
    spellings: dict[str, str] = {}  # `algebra` and `Algebra` are one section
    sections = [spellings.setdefault(normalize_name(item.section), item.section) for item in items]
    items = [
        item if name == item.section else item.model_copy(update={"section": name})
        for item, name in zip(items, sections, strict=True)
    ]
    scheme = Scheme(items=items, rules=rules)
    for item, reason in find_scheme_conflicts(scheme, marks, examinee_count):
        message = (
            f"item '{item.item_id}': {reason}; write A|C for either of two, use `annulled`, "
            "or list the key in `choices`"
        )
        faults.add(Fault(message=message, file="items", column="key", value=item.key))
    if len(scheme.get_section_indices()) > MAX_SECTIONS:
        message = f"there are more sections than the limit of {MAX_SECTIONS}"
        faults.add(Fault(message=message, file="items", column="section"))
    return scheme


def _check_marks(
    marking: Marking,
    mark_counts: Integers,
    *,
    marks: list[str],
    responses: RawResponses,
    mark_dictionary: MarkDictionary,
    rules: Rules,
    columns_are_items: bool,
) -> None:
    """Add a fault for each mark that occurs on an item for which it is undeclared.

    `columns_are_items` is whether only the header lists the items, so that one may be an attribute.
    """
    has_shared_marks = np.array([not item.has_item_marks for item in marking.items])
    mark_counts = mark_counts * has_shared_marks[:, None]
    undeclared = (mark_counts > 0) & ~marking.declared
    for mark, location in mark_dictionary.first_seen.items():
        code = marks.index(mark)
        if not undeclared[:, code].any():
            continue
        item = marking.items[int(undeclared[:, code].argmax())]
        cells = responses.cells.select(np.flatnonzero(undeclared[:, code]))
        if (mark_counts[:, code] > 0)[marking.declared[:, code]].any():
            # The mark is valid on other items, so its first occurrence may not be the fault.
            row = responses.rows[int((cells.select([0]).to_dense() == code).argmax())]
            update = (
                {"row": row, "column": item.item_id}
                if location.file
                else {"field": f"examinees.{row}.answers.{item.item_id}"}
            )
            location = location.model_copy(update=update)
        cell_count = int(mark_counts[undeclared[:, code], code].sum())
        explanation = (
            f"is not among the choices ({', '.join(rules.choices)}); list it in `choices`, or"
            if item.key
            else "has no meaning on an item without a key; give the items keys or a `max_score`, "
            "name a column that "
            "is not an item in `attribute_columns`, or"
        )
        message = (
            f"undeclared code '{location.value}' ({cell_count:,} "
            f"{'cell' if cell_count == 1 else 'cells'}) "
            f"{explanation} declare it in `codes` as correct, wrong, blank or not_presented"
        )
        options = suggest_codes(mark)
        if item.key:
            options.append({"choices": [*rules.choices, mark]})
        elif columns_are_items:
            options.append({"attribute_columns": [item.item_id]})
        if location.file and np.count_nonzero(cells.count_by_examinee(code, code)) == 1:
            message += "; if the row is not an examinee, list it in `skip_rows`"
            options.append({"skip_rows": [location.row]})
        mark_dictionary.faults.add(
            location.model_copy(update={"message": message, "option": "codes", "options": options})
        )


def _check_item_marks(
    marking: Marking, mark_counts: Integers, mark_dictionary: MarkDictionary
) -> None:
    for item_index, code in np.argwhere((mark_counts > 0) & ~marking.declared).tolist():
        if (item := marking.items[item_index]).has_item_marks:
            mark = marking.marks[item_index][code]
            fault = build_undeclared_mark_fault(
                item, mark_dictionary.encoder.first_seen[item_index, mark]
            )
            options = suggest_codes(split_booklet_mark(mark)[1], UNANSWERED)
            mark_dictionary.faults.add(fault.model_copy(update={"options": options}))
