"""Converts a platform's export to a validated exam, in the same way for every source."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from examlens.core.documents import MAX_NAME_LENGTH
from examlens.core.errors import Fault, InputError, truncate
from examlens.core.limits import Limits
from examlens.exams.mark_evaluation import DEFAULT_BLANKS
from examlens.exams.marks import NO_CELL, split_symbols
from examlens.exams.scheme import Item
from examlens.exams.shuffling import normalize_booklet_name
from examlens.exams.uploads.answer_sheets import downcast_codes
from examlens.exams.uploads.options import Options, Reading
from examlens.ingest.formats.table import (
    NUMBER,
    ROW,
    Table,
    clean_name,
    normalize_name,
    remove_formula_guard,
    strip_zero_decimals,
)
from examlens.ingest.item_files.items_file import ItemIndex
from examlens.ingest.parsed.mark_dictionary import MarkDictionary
from examlens.ingest.parsed.raw_responses import RawResponses, check_size
from examlens.ingest.sources.attempts import select_attempts
from examlens.ingest.sources.export import (
    Answer,
    Export,
    Question,
    Source,
    UnreadableExportError,
    parse_leading_numbers,
)
from examlens.ingest.sources.items import (
    BLANK,
    DerivedItem,
    apply_points,
    derive_item,
    get_custom_points,
    merge_listed_item,
    overrides_points,
)
from examlens.ingest.sources.reported_totals import RESET_POINTS, SUM_ITEMS, reconcile_totals
from examlens.ingest.validation.loaded_exam import LoadedExam, build_exam
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix

_VERSION = "version"
_DEFAULT_VERSION = "A"  # a scanner leaves the version of its primary key empty


@dataclass(frozen=True)
class _QuestionAnswers:
    """A question's cells, with each distinct combination parsed once."""

    question: Question
    distinct: list[tuple[int, str, Answer | None]]  # the first row, the version, and the answer
    answer_indices: Integers  # index into `distinct` for each finished attempt

    @property
    def presented(self) -> list[tuple[str, Answer]]:
        return [(version, answer) for _, version, answer in self.distinct if answer]

    @property
    def has_exact_marks(self) -> bool:
        """Whether the exact weight is known, and each answer earns all of it or nothing."""
        return self.question.exact_points is not None and all(
            answer.points in (None, 0, answer.maximum) for _, answer in self.presented
        )


def load_export(
    name: str,
    source: Source,
    table: Table,
    *,
    items: list[Item] | None,
    options: Options,
    limits: Limits,
) -> LoadedExam:
    """Load `table` as an export of `source`. `items` come from the items file."""
    try:
        if not source.matches_header(table.columns):
            message = "its columns are not those of one; remove `source`"
            raise table.part.build_error(message, options=[{"source": None}])
        exam = _Loader(table, source, options, limits).load(items or [])
    except InputError as error:
        first, *others = error.faults
        message = f"this was read as {source.title}: {first.message}"
        suggestions = first.options
        if not (options.source or first.option or suggestions or name == "qti"):
            message += ". If that is incorrect, set `source` to `plain`"
            suggestions = [{"source": "plain"}]
        update = {"message": message, "options": suggestions}
        raise InputError(first.model_copy(update=update), *others) from None
    return replace(exam, reading=exam.reading.model_copy(update={"source": name}))


class _Loader:
    def __init__(self, table: Table, source: Source, options: Options, limits: Limits) -> None:
        self.table = table
        self.options = options
        batches = []
        row_count = 0
        for batch in table.iter_batches():
            row_count += batch.height
            check_size(row_count, 0, 0, limits)
            batches.append(batch)
        with self._translate_errors():
            export = source.adapt(table, pl.concat(batches))
        ignored = {normalize_name(name) for name in options.ignore_columns}
        questions = [
            question
            for question in export.questions
            if normalize_name(table.columns[question.columns[0]]) not in ignored
        ]
        if not questions:
            raise table.part.build_error("it has no question that is worth points")
        self._check_unread_columns(export)
        if len(questions) < len(export.questions):
            export = replace(export, mismatch_cause="`ignore_columns` removes a question")
        check_size(row_count, len(questions), row_count * len(questions), limits)
        self.id_index = (
            self._find_column(options.id_column, "id_column") if options.id_column else export.id
        )
        self.export: Export = replace(export, questions=questions)
        self.attempts = select_attempts(table, export, self._read_ids(), options.attempt)
        is_subset = self.attempts.height < row_count
        self.rows = export.rows[self.attempts["index"]] if is_subset else export.rows
        self.rows = self.rows.with_columns(self._read_versions().alias(_VERSION))

    def load(self, declared_items: list[Item]) -> LoadedExam:
        table, export = self.table, self.export
        finished = self.attempts["finished"]
        rows = self.rows if finished.all() else self.rows.filter(finished)
        answers = [self._read_answers(question, rows) for question in export.questions]
        versions = sorted(rows[_VERSION].unique())
        derived_items = self._derive_items(answers, declared_items, by_version=len(versions) > 1)
        items = [derived.item for derived in derived_items]
        if any(_changes_points(item) for item in declared_items):
            export = replace(export, mismatch_cause="the items file changes an item's points")
        mark_dictionary = MarkDictionary(
            table.part.faults,
            items,
            self.options.codes,
            number_format=table.get_number_format(self.options.decimal_separator),
        )
        codes = np.full((len(items), len(finished)), NO_CELL, dtype=np.uint16)
        columns = slice(None) if finished.all() else finished.to_numpy()
        for index, question_answers in enumerate(answers):
            codes[index, columns] = self._encode_answers(
                question_answers, derived_items[index], index, mark_dictionary
            )[question_answers.answer_indices]
        attributes = self._read_attributes()
        booklet = None
        if len(versions) > 1 and export.version is not None:
            booklet = table.columns[export.version]
            attributes[booklet] = self.rows[_VERSION]
        responses = RawResponses(
            item_ids=[item.item_id for item in items],
            cells=DenseCodeMatrix(downcast_codes(codes)),
            ids=self.attempts["id"],
            rows=self.rows[ROW],
            attributes=attributes,
            booklet_attribute=booklet,
        )
        reading = Reading(
            responses=table.describe_reading(),
            id_column=None if self.id_index is None else table.columns[self.id_index],
            booklet_column=booklet,
        )
        booklets = {version: list(range(len(items))) for version in versions} if booklet else None
        options = self.options.model_copy(
            update={"choices": self.options.choices or _collect_choices(answers)}
        )
        exam = build_exam(
            responses,
            mark_dictionary,
            items=items,
            booklets=booklets,
            options=options,
            reading=reading,
        )
        if export.total is None:
            return exam
        totals = parse_leading_numbers(self.rows[str(export.total)].set(~finished, None))
        has_exact_marks = all(question_answers.has_exact_marks for question_answers in answers)
        return reconcile_totals(
            exam, export, totals.to_numpy(), self.options, has_exact_marks=has_exact_marks
        )

    def _check_unread_columns(self, export: Export) -> None:
        options = self.options
        declared = {
            normalize_name(name) for name in (*options.ignore_columns, *options.attribute_columns)
        }
        read = {column for question in export.questions for column in question.columns}
        unread = [
            column
            for column in export.question_like_columns
            if column not in read and normalize_name(self.table.columns[column]) not in declared
        ]
        if unread:
            message = (
                "this column looks like part of a question, but its name or position differs from "
                "the export's format; export the file again, or list it in `ignore_columns`"
            )
            suggestion = {"ignore_columns": [self.table.columns[column] for column in unread]}
            fault = self.table.build_fault(message, column=unread[0], options=[suggestion])
            raise self.table.part.faults.build_error(fault)

    def _resolve_points(self, derived_items: list[DerivedItem]) -> list[DerivedItem]:
        """Apply `points` if `totals` is `items`. Otherwise it must agree with the export."""
        points = self.options.points
        if not get_custom_points(points):
            return derived_items
        is_applicable = any(not derived.item.max_score for derived in derived_items)
        if is_applicable and self.options.totals == "items":
            return [
                replace(derived, item=apply_points(derived.item, points))
                for derived in derived_items
            ]
        for derived in derived_items:
            if overrides_points(derived.item, points):
                message = (
                    f"the export's own marks on item '{derived.item.item_id}' would override "
                    "`points`; remove `points`"
                )
                suggestions = [RESET_POINTS]
                if is_applicable:
                    message += ", or set `totals` to `items` to score by `points` instead"
                    suggestions.append(SUM_ITEMS)
                raise self.table.part.build_error(message, options=suggestions)
        return derived_items

    @contextmanager
    def _translate_errors(self, column: int | None = None) -> Iterator[None]:
        try:
            yield
        except UnreadableExportError as error:
            raise self.table.part.faults.build_error(
                self.table.build_fault(str(error), column=column)
            ) from None

    def _find_column(self, name: str, option: str) -> int:
        for index, column_name in enumerate(self.table.columns):
            if normalize_name(column_name) == normalize_name(name):
                return index
        raise self.table.part.build_error(
            f"`{option}` names '{name}', which is not a column", option=option
        )

    def _read_ids(self) -> pl.Series:
        rows = self.export.rows
        if self.id_index is None:
            return rows[NUMBER].cast(pl.String)
        ids = strip_zero_decimals(self.table.get_text_column(rows, self.id_index, MAX_NAME_LENGTH))
        if (is_missing := ids.is_null() | ids.is_in(list(self.export.placeholder_ids))).any():
            message = (
                "the examinee has no id; fill it in, name another `id_column`, or list "
                "the row in `skip_rows`"
            )
            row_numbers = rows[ROW].filter(is_missing).to_list()
            suggestions = [] if is_missing.all() else [{"skip_rows": row_numbers}]
            fault = self.table.build_fault(
                message, row_numbers[0], self.id_index, option="id_column", options=suggestions
            )
            raise self.table.part.faults.build_error(fault)
        return ids

    def _read_versions(self) -> pl.Series:
        if self.export.version is None:
            return pl.repeat("", self.rows.height, eager=True)
        cells = self.table.get_text_column(
            self.rows, self.export.version, MAX_NAME_LENGTH
        ).fill_null(_DEFAULT_VERSION)
        return cells.replace({cell: normalize_booklet_name(cell) for cell in cells.unique()})

    def _read_answers(self, question: Question, rows: pl.DataFrame) -> _QuestionAnswers:
        names = [str(column) for column in question.columns]
        if question.cells:
            cells_by_name = {str(index): cell for index, cell in enumerate(question.cells)}
            rows, names = rows.select(ROW, _VERSION, **cells_by_name), list(cells_by_name)
        key_columns = names if self.export.version is None else [_VERSION, *names]
        hashes = rows[key_columns].hash_rows().rechunk()
        first = hashes.arg_unique()
        distinct = []
        for row, version, *cells in rows[[ROW, _VERSION, *names]][first].iter_rows():
            try:
                texts = (remove_formula_guard(clean_name(cell or "")) for cell in cells)
                distinct.append((row, version, question.read(*texts)))
            except UnreadableExportError as error:
                fault = self.table.build_fault(str(error), row, question.columns[0])
                raise self.table.part.faults.build_error(fault) from None
        # A binary search on the hash gives each attempt's index among the distinct answers.
        distinct_hashes = hashes[first].to_numpy()
        order = np.argsort(distinct_hashes).astype(np.int32)
        answer_indices = order[np.searchsorted(distinct_hashes[order], hashes.to_numpy())]
        return _QuestionAnswers(question, distinct, answer_indices)

    def _derive_items(
        self, answers: list[_QuestionAnswers], declared_items: list[Item], by_version: bool
    ) -> list[DerivedItem]:
        item_lookup = ItemIndex([item.item_id for item in declared_items])
        derived_items = []
        for question_answers in answers:
            with self._translate_errors(question_answers.question.columns[0]):
                derived_items.append(
                    derive_item(
                        question_answers.question,
                        question_answers.presented,
                        by_version=by_version and question_answers.question.has_choices,
                        prefers_dichotomous=bool(get_custom_points(self.options.points)),
                    )
                )
        derived_items = self._resolve_points(derived_items)
        for index, question in enumerate(question_answers.question for question_answers in answers):
            names = [question.item_id, *(self.table.columns[column] for column in question.columns)]
            for name in names:
                if (declared_index := item_lookup.get(name)) is not None:
                    with self._translate_errors(question.columns[0]):
                        item = merge_listed_item(
                            derived_items[index].item, declared_items[declared_index]
                        )
                    derived_items[index] = replace(derived_items[index], item=item)
                    break
        item_ids = pl.Series([derived.item.item_id for derived in derived_items])
        if item_ids.is_duplicated().any():
            raise self.table.part.build_error(
                f"two questions are '{item_ids.filter(item_ids.is_duplicated())[0]}'"
            )
        for missing in {item.item_id for item in declared_items} - set(item_ids):
            raise self.table.part.build_error(
                f"the items file's '{truncate(missing)}' is none of its questions"
            )
        return derived_items

    def _encode_answers(
        self,
        answers: _QuestionAnswers,
        derived: DerivedItem,
        index: int,
        mark_dictionary: MarkDictionary,
    ) -> Integers:
        def locate(row: int) -> Fault:
            return self.table.build_fault("", row, answers.question.columns[0])

        def encode_answer(row: int, version: str, answer: Answer | None) -> int:
            if answer is None:
                return NO_CELL
            mark = BLANK if answer.points is None else derived.mark(answer)
            return mark_dictionary.encoder.encode(
                index, version or None, mark, partial(locate, row)
            )

        return np.array([encode_answer(*entry) for entry in answers.distinct], dtype=np.uint16)

    def _read_attributes(self) -> dict[str, pl.Series]:
        """Read the attributes. Other columns may identify the examinee, so they are opt-in."""
        table, export = self.table, self.export
        ignored = {normalize_name(name) for name in self.options.ignore_columns}
        attribute_indices = {
            index
            for index in export.attributes
            if normalize_name(table.columns[index]) not in ignored
        }
        attribute_indices |= {
            self._find_column(name, "attribute_columns") for name in self.options.attribute_columns
        }
        used_indices = {self.id_index, export.total, export.version, *attribute_indices}
        used_indices |= {index for question in export.questions for index in question.columns}
        for index in range(len(table.columns)):
            if index not in used_indices:
                table.skip(
                    "It is no question, and `attribute_columns` does not list it.", column=index
                )
        return {
            table.columns[index]: table.get_text_column(self.rows, index)
            for index in sorted(attribute_indices)
        }


def _changes_points(item: Item) -> bool:
    points = item.points_correct, item.points_wrong, item.points_blank
    return item.annulled or item.pretest or any(value is not None for value in points)


def _collect_choices(answers: list[_QuestionAnswers]) -> list[str]:
    """Return every mark and key as a choice, since a scanner reads only printed choices."""
    marks = {
        mark
        for question_answers in answers
        if question_answers.question.has_choices
        for _, answer in question_answers.presented
        for mark in (answer.text, answer.key)
    }
    return sorted(
        {symbol for mark in marks if mark for symbol in split_symbols(mark)} - set(DEFAULT_BLANKS)
    )
