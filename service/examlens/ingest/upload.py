"""Entry point of ingestion: reads files or JSON into a validated exam."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import IO

from examlens.core.errors import (
    ExamlensError,
    Fault,
    FaultCollector,
    InputError,
    build_field_error,
)
from examlens.core.limits import Limits
from examlens.exams.marks import infer_choices
from examlens.exams.number_format import NumberFormat, resolve_numeric_key
from examlens.exams.scheme import Item
from examlens.exams.uploads.options import FileReading, Options, Reading
from examlens.ingest.formats.files import open_table, peek, unpack
from examlens.ingest.formats.json_rows import JSON_START, read_json_rows, read_json_text
from examlens.ingest.formats.table import Part, Table
from examlens.ingest.item_files.booklets_file import BOOKLET_COLUMNS, read_booklets
from examlens.ingest.item_files.columns import SYNONYMS
from examlens.ingest.item_files.items_file import ITEM_COLUMNS, read_items
from examlens.ingest.item_files.key_list import MAX_KEY_LIST_BYTES, KeyList, read_key_list
from examlens.ingest.layouts.column_checks import find_unmapped_booklets
from examlens.ingest.layouts.columns import ANSWER_NAMES, ITEM_NAMES, Columns, assign_columns
from examlens.ingest.layouts.context import ReadContext
from examlens.ingest.layouts.id_column import ID_NAMES
from examlens.ingest.layouts.json_exam import parse_exam, read_sheets
from examlens.ingest.layouts.key_row import read_key_row
from examlens.ingest.layouts.long_format import LongReader
from examlens.ingest.layouts.missing_key import check_keys_exist
from examlens.ingest.layouts.responses_table import (
    ResponsesTable,
    explain_row_numbers,
    open_responses,
)
from examlens.ingest.layouts.wide_format import RowReader
from examlens.ingest.layouts.wrong_table import (
    build_swap_error,
    check_orientation,
    is_items_header,
)
from examlens.ingest.parsed.mark_dictionary import MarkDictionary
from examlens.ingest.parsed.missing_values import resolve_missing_values
from examlens.ingest.ratings.merge import add_ratings, create_empty_exam
from examlens.ingest.ratings.rated_items import match_items, select_unrated_items
from examlens.ingest.ratings.ratings_file import COLUMN_NAMES, read_ratings_file
from examlens.ingest.sources.loading import load_export
from examlens.ingest.sources.platforms import SOURCES
from examlens.ingest.sources.platforms.gradescope import is_missing_submission
from examlens.ingest.sources.platforms.qti import QTI, contains_results, read_results
from examlens.ingest.sources.unsupported import reject_moodle_json, reject_unsupported_export
from examlens.ingest.suggestions import complete_suggestions
from examlens.ingest.validation.adjustment_column import apply_adjustment_column
from examlens.ingest.validation.loaded_exam import LoadedExam, build_exam


def read_json(
    text: bytes, limits: Limits, items: list[Item] | None = None, options: Options | None = None
) -> LoadedExam:
    """Read an exam from a JSON document. `items` and explicit `options` override its values."""
    document = parse_exam(text)
    overrides = (
        {name: getattr(options, name) for name in options.model_fields_set} if options else {}
    )
    options = document.options.model_copy(update=overrides)
    faults, number_format = FaultCollector(), NumberFormat(options.decimal_separator)
    with complete_suggestions(options):
        items = items or [
            resolve_numeric_key(
                item, number_format, Fault(message="", field=f"items.{index}.key"), faults
            )
            for index, item in enumerate(document.items)
        ]
        document = document.model_copy(update={"items": items, "options": options})
        mark_dictionary = MarkDictionary(faults, items, options.codes, number_format=number_format)
        exam = build_exam(
            read_sheets(document, limits, mark_dictionary),
            mark_dictionary,
            items=document.items,
            booklets=None,
            options=document.options,
            reading=Reading(responses=FileReading(format="json")),
        )
        return apply_adjustment_column(exam)


def read_files(
    responses: IO[bytes] | None,
    items: IO[bytes] | None,
    booklets: IO[bytes] | None,
    options: Options,
    limits: Limits,
    *,
    ratings: IO[bytes] | None = None,
) -> LoadedExam:
    with complete_suggestions(options), ExitStack() as stack:
        if ratings is None:
            if responses is None:
                raise build_field_error("responses", "required, unless there are `ratings`")
            return apply_adjustment_column(_read_parts(responses, items, booklets, options, limits))
        part = _build_side_part("ratings", chain(*COLUMN_NAMES.values()), "rater_id", options)
        if responses is None:  # the options that describe the responses file apply to this one
            part = replace(
                part, separator=options.separator, sheet=options.sheet, skip_rows=options.skip_rows
            )
        table = _open_side_table(ratings, part, limits, stack)
        file = read_ratings_file(table, options, limits, is_only_part=responses is None)
        declared_items: list[Item] = []

        def remove_rated_items(all_items: list[Item]) -> list[Item]:
            declared_items.extend(all_items)
            return select_unrated_items(file, all_items)

        if responses:
            exam = _read_parts(responses, items, booklets, options, limits, remove_rated_items)
        elif booklets:
            raise build_field_error("booklets", "a booklets file needs `responses`")
        else:
            exam = create_empty_exam(file, options)
            if items:
                part = _build_side_part("items", ITEM_COLUMNS, "item_id", options)
                table = _open_side_table(items, part, limits, stack)
                if unrated := remove_rated_items(read_items(table, options, limits)):
                    message = f"item '{unrated[0].item_id}' has no ratings; remove it, or add them"
                    raise part.build_error(message)
                reading = exam.reading.model_copy(update={"items": table.describe_reading()})
                exam = replace(exam, reading=reading)
        exam = add_ratings(exam, file, match_items(file, declared_items, options, limits), limits)
        return apply_adjustment_column(exam)


def _build_side_part(name: str, columns: Iterable[str], required: str, options: Options) -> Part:
    return Part(
        name,
        FaultCollector(),
        known_columns=[required],
        likely_columns=[*columns, *chain(*SYNONYMS.values())],
        encoding=options.encoding,
    )


def _open_side_table(file: IO[bytes], part: Part, limits: Limits, stack: ExitStack) -> Table:
    unpacked = unpack(file, part, limits, stack)
    if JSON_START.match(peek(unpacked)):
        return read_json_rows(unpacked, part, limits)
    return open_table(unpacked, part, limits, gzipped=unpacked is not file)


def _read_parts(
    responses: IO[bytes],
    items: IO[bytes] | None,
    booklets: IO[bytes] | None,
    options: Options,
    limits: Limits,
    select_items: Callable[[list[Item]], list[Item]] = list,
) -> LoadedExam:
    """`select_items` returns those of the items file's items that `responses` must have."""
    faults = FaultCollector()
    side_tables: dict[str, Table] = {}
    with ExitStack() as stack:

        def open_side_table(file: IO[bytes], name: str, columns: list[str], required: str) -> Table:
            part = replace(_build_side_part(name, columns, required, options), faults=faults)
            side_tables[name] = _open_side_table(file, part, limits, stack)
            return side_tables[name]

        declared_items: list[Item] | None = None  # None if only the responses name the items
        booklet_orders = None
        key_list = None
        if items:
            items_start = peek(items, MAX_KEY_LIST_BYTES + 1)
            try:
                table = open_side_table(items, "items", ITEM_COLUMNS, "item_id")
                declared_items = select_items(read_items(table, options, limits)) or None
            except InputError:
                key_list = read_key_list(items_start, options, limits)
                is_ordered = not (booklets or options.key_row or options.layout == "long")
                if not key_list or not (key_list.item_ids or is_ordered):
                    _check_not_swapped(responses, options, limits, stack)
                    raise
                faults = FaultCollector()
                declared_items = (
                    key_list.create_items(key_list.item_ids) if key_list.item_ids else None
                )
        if booklets:
            table = open_side_table(booklets, "booklets", BOOKLET_COLUMNS, "position")
            design = read_booklets(table, declared_items, options)
            declared_items = design.items or None
            booklet_orders = design.orders
        options = _resolve_implied_options(options, has_booklets=bool(booklets))
        part = _build_responses_part(
            options,
            [item.item_id for item in declared_items or ()],
            faults,
            has_booklets=bool(booklets),
        )
        if _is_qti(responses, part, options):
            table = read_results(responses, part, limits)
            return load_export(
                "qti", QTI, table, items=declared_items, options=options, limits=limits
            )
        unpacked = unpack(responses, part, limits, stack)
        reject_moodle_json(peek(unpacked), part)
        if JSON_START.match(peek(unpacked)):
            if booklets:
                raise part.build_error("JSON names its items, so it takes no booklets file")
            return read_json(read_json_text(unpacked, limits), limits, declared_items, options)

        if key_list and not declared_items:
            declared_items = _match_key_list(unpacked, key_list, options, limits)
            part = _build_responses_part(options, [item.item_id for item in declared_items], faults)
        if row := options.key_row:
            declared_items = _apply_key_row(unpacked, row, declared_items, options, limits)
            part = _build_responses_part(options, [item.item_id for item in declared_items], faults)
            part = replace(part, skip_rows=[*options.skip_rows, row])
        table, options, embedded_items = open_responses(
            unpacked,
            part,
            options,
            limits,
            gzipped=unpacked is not responses,
            find_items=not declared_items,
        )
        declared_items = declared_items or embedded_items
        stack.enter_context(explain_row_numbers(part, options))
        if name := _detect_source(table.columns, options):
            return load_export(
                name, SOURCES[name], table, items=declared_items, options=options, limits=limits
            )
        reject_unsupported_export(table, [item.item_id for item in declared_items or ()], options)
        context = _build_read_context(declared_items or [], booklet_orders, options, limits)
        columns = assign_columns(table, context)
        table = resolve_missing_values(table, columns.answers, declared_items or [], options)
        mark_dictionary = MarkDictionary(
            faults,
            declared_items or [],
            options.codes,
            list(booklet_orders or ()),
            number_format=table.get_number_format(options.decimal_separator),
        )
        reader = LongReader if options.layout == "long" else RowReader
        raw_responses = reader(table, columns, context, mark_dictionary).read()
        faults.extend(find_unmapped_booklets(table, context, raw_responses))
        if not any(item.key or item.max_score for item in declared_items or ()):
            check_keys_exist(table, columns, context, raw_responses, mark_dictionary)
        side_readings = {
            name: side_table.describe_reading() for name, side_table in side_tables.items()
        }
        side_readings |= {"items": key_list.reading} if key_list else {}
        reading = _build_reading(table, columns, options).model_copy(update=side_readings)
        return build_exam(
            raw_responses,
            mark_dictionary,
            items=declared_items,
            booklets=booklet_orders,
            options=options,
            reading=reading,
        )


def _build_read_context(
    items: list[Item], booklets: dict[str, list[int]] | None, options: Options, limits: Limits
) -> ReadContext:
    keys = {key for item in items for key in item.choice_keys}
    return ReadContext(
        options=options,
        limits=limits,
        item_ids=[item.item_id for item in items] or None,
        booklets=booklets,
        key_symbols=frozenset(infer_choices(keys, ())),
        constructed_items=frozenset(
            index for index, item in enumerate(items) if item.is_constructed_response
        ),
    )


def _is_qti(file: IO[bytes], part: Part, options: Options) -> bool:
    is_qti = options.source in (None, "qti") and contains_results(file, part)
    if options.source == "qti" and not is_qti:
        message = "this is no assessmentResult document or zip archive of them; remove `source`"
        raise part.build_error(message, options=[{"source": None}])
    return is_qti


def _apply_key_row(
    file: IO[bytes], row: int, declared_items: list[Item] | None, options: Options, limits: Limits
) -> list[Item]:
    """Return the items with the keys from row `row` of the responses."""
    with _open_copy(file, options, limits) as (table, table_options, _):
        return read_key_row(table, row, declared_items, table_options)


def _match_key_list(
    file: IO[bytes], key_list: KeyList, options: Options, limits: Limits
) -> list[Item]:
    """Create items for keys without item ids, in the order of the answer columns of `file`."""
    items = key_list.create_items([str(index + 1) for index in range(len(key_list.keys))])
    if options.layout != "wide" or not options.header:
        return items
    with _open_copy(file, options, limits) as (table, table_options, _):
        context = replace(_build_read_context(items, None, table_options, limits), item_ids=None)
        names = [table.columns[index] for index in assign_columns(table, context).answers]
        return key_list.match_columns(names, table.part)


@contextmanager
def _open_copy(file: IO[bytes], options: Options, limits: Limits) -> Iterator[ResponsesTable]:
    """Open a temporary copy of `file` for a preliminary pass, since reading closes a file."""
    with TemporaryFile() as copy:
        copyfileobj(file, copy)
        yield open_responses(
            copy, _build_responses_part(options, [], FaultCollector()), options, limits
        )


def _check_not_swapped(
    responses: IO[bytes], options: Options, limits: Limits, stack: ExitStack
) -> None:
    """After a fault in the items file, report the cause if `responses` is the items file."""
    part = Part(
        "responses", FaultCollector(), likely_columns=ITEM_COLUMNS, encoding=options.encoding
    )
    try:
        table = open_table(unpack(responses, part, limits, stack), part, limits, gzipped=False)
    except ExamlensError:
        return
    if is_items_header(table.columns):
        raise build_swap_error(part, has_items_file=True) from None


def _resolve_implied_options(options: Options, *, has_booklets: bool) -> Options:
    """Return `options` with the values that other options imply filled in."""
    update: dict[str, object] = {}
    if options.key_row and (has_booklets or options.layout == "long"):
        raise build_field_error(
            "options.key_row", "with booklets or layout 'long', put the keys in the items file"
        )
    if options.source == "fixed_width" and not options.fixed_width:
        raise build_field_error(
            "options.fixed_width",
            "required: specify the character ranges of the answers and the id",
        )
    if options.transpose and (options.fixed_width or isinstance(options.sheet, list)):
        raise build_field_error(
            "options.transpose", "cannot be combined with `fixed_width` or with a list in `sheet`"
        )
    if ranges := options.fixed_width:
        update = {
            "source": "fixed_width",
            "layout": "string",
            "header": True,
            "id_column": ranges.id and "id",
        }
        update["attribute_columns"] = [
            *ranges.attributes,
            *(name for name in options.attribute_columns if name == "booklet"),
        ]
    elif (
        has_booklets
        or options.key_row
        or options.transpose
        or options.layout != "wide"
        or not options.header
    ):
        update = {"source": "plain"}
    if update and options.source not in (None, update["source"]):
        message = (
            "an export takes no booklets file, `key_row`, `fixed_width`, `layout`, `transpose` or "
            "`header`"
        )
        raise build_field_error("options.source", message)
    return options.model_copy(update=update)


def _detect_source(names: Sequence[str], options: Options) -> str | None:
    if options.source:
        return options.source if options.source in SOURCES else None
    return next((name for name, source in SOURCES.items() if source.matches_header(names)), None)


def _build_responses_part(
    options: Options, item_ids: list[str], faults: FaultCollector, *, has_booklets: bool = False
) -> Part:
    # An item id such as 3 or B could also be a mark, so it does not identify the header.
    items = (item_id for item_id in item_ids if not re.fullmatch("[0-9]{1,3}|.|[A-Ja-j]+", item_id))
    explicit_columns = (
        options.id_column,
        options.answers_column,
        options.item_column,
        options.booklet_column,
    )
    part = Part(
        "responses",
        faults,
        header=options.header,
        known_columns=[*filter(None, explicit_columns), *ID_NAMES[:2]],
        likely_columns=[*ID_NAMES, *ITEM_NAMES, *ANSWER_NAMES, *options.attribute_columns, *items],
        skip_rows=options.skip_rows,
        is_header=lambda names: (
            options.source != "plain"
            and any(source.matches_header(names) for source in SOURCES.values())
        ),
        allows_short_row=is_missing_submission,
        spaces_are_marks=options.layout == "string",
        separator=options.separator,
        encoding=options.encoding,
        sheet=options.sheet,
    )
    if options.layout != "wide" or not options.header or options.transpose or has_booklets:
        return part
    return replace(part, check_head=lambda rows: check_orientation(rows, part, item_ids, options))


def _build_reading(table: Table, columns: Columns, options: Options) -> Reading:
    def get_column_name(index: int | None) -> str | None:
        return None if index is None else table.columns[index] or str(index + 1)

    return Reading(
        responses=table.describe_reading(),
        source=options.source or "plain",
        layout=options.layout,
        id_column=get_column_name(columns.id),
        answers_column=None if options.layout == "wide" else get_column_name(columns.answers[0]),
        item_column=get_column_name(columns.item),
        booklet_column=get_column_name(columns.booklet),
        answers_by=columns.answers_by,
    )
