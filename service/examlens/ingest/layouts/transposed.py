"""The option `transpose`: a file with a row for each item and a column for each examinee."""

from dataclasses import replace
from itertools import chain

import polars as pl

from examlens.core.limits import MAX_ATTRIBUTES, Limits
from examlens.exams.scheme import Item
from examlens.exams.uploads.options import Options, Skipped
from examlens.ingest.formats.table import NUMBER, ROW, Part, Table, clean_name, normalize_name
from examlens.ingest.item_files.columns import AMBIGUOUS_NAMES, SYNONYMS
from examlens.ingest.item_files.items_file import ITEM_COLUMNS, read_items

_ITEM_PROPERTIES = {*ITEM_COLUMNS, *chain(*SYNONYMS.values()), *AMBIGUOUS_NAMES}


def create_source_part(part: Part) -> Part:
    """Return `part` without its row and column hints, which apply only after transposition."""
    return replace(part, known_columns=(), likely_columns=(), skip_rows=(), heading=[])


def transpose_table(
    source: Table, part: Part, options: Options, limits: Limits, *, find_items: bool
) -> tuple[Table, list[Item] | None]:
    """Return a table with a row for each column of `source`, numbered as those columns are.

    With `find_items`, columns such as `Key` are read as an items file's, and not as examinees.
    """
    batches, row_count = [], 0
    for batch in source.iter_batches():
        if (row_count := row_count + batch.height) > limits.max_items + MAX_ATTRIBUTES:
            raise part.build_error(
                f"there are more rows than the limit of {limits.max_items:,} items"
            )
        batches.append(batch)
    cells = pl.concat(batches)
    # A header of two rows names the items' properties above, and the examinees below.
    upper_names = source.part.heading[-1] if source.part.heading else ()
    labels = [
        name or (clean_name(upper_names[index]) if index < len(upper_names) else "")
        for index, name in enumerate(source.columns)
    ]
    numbers = [str(index + 1) for index in range(row_count)]
    grid = cells.drop(ROW, NUMBER).transpose(column_names=numbers)
    reading = source.reading
    items = None
    if options.header:
        names = [options.id_column or "examinee_id", *(name or "" for name in cells["0"])]
        grid = grid.insert_column(0, pl.Series("0", labels)).with_row_index(ROW, 1).slice(1)
        properties = [
            index
            for index, label in enumerate(labels)
            if index and normalize_name(label) in _ITEM_PROPERTIES
        ]
        if find_items and properties:
            items = _read_item_properties(source, cells, labels, properties, options, limits)
            grid = grid.filter(~(pl.col(ROW) - 1).is_in(properties))
        titles = [
            Skipped(reason=f"Row {row} of the file stands above the header.")
            for row in range(1, reading.header_row or 0)
        ]
        reading = reading.model_copy(
            update={"header_row": 1, "skipped": [*reading.skipped, *titles]}
        )
    else:
        names = numbers
        grid = grid.rename(lambda name: str(int(name) - 1)).with_row_index(ROW, 1)
    return Table.from_batches(
        part, reading, names, iter([grid.select(pl.exclude(ROW), ROW)])
    ), items


def _read_item_properties(
    source: Table,
    cells: pl.DataFrame,
    labels: list[str],
    column_indices: list[int],
    options: Options,
    limits: Limits,
) -> list[Item] | None:
    ignored = {normalize_name(name) for name in options.ignore_columns}
    # A weight of 1 for every item changes no score, so it needs no confirmation.
    column_indices = [
        index
        for index in column_indices
        if normalize_name(labels[index]) not in ignored
        and (
            normalize_name(labels[index]) != "weight"
            or set(source.get_text_column(cells, index)) - {"1", None}
        )
    ]
    if not column_indices:
        return None
    has_property = pl.any_horizontal(
        source.get_text_column(cells, i).is_not_null() for i in column_indices
    )
    selected = (
        pl.col(str(index)).alias(str(position))
        for position, index in enumerate([0, *column_indices])
    )
    # A row without properties is an attribute of the examinees.
    rows = cells.filter(has_property).select(*selected, ROW)
    names = ["item_id", *(labels[index] for index in column_indices)]
    part = Part("responses", source.part.faults)
    return read_items(
        Table.from_batches(part, source.reading, names, iter([rows])), options, limits
    )
