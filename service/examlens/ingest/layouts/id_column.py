"""Infers the examinee id column when `id_column` is not set."""

from examlens.core.errors import InputError
from examlens.ingest.formats.table import Table, normalize_name
from examlens.ingest.layouts.context import ReadContext
from examlens.ingest.suggestions import suggest_values
from examlens.ingest.text_patterns import is_counter, is_measurement_column

# In descending order of likelihood.
ID_NAMES = ("examinee_id", "id", "student_id", "candidate_id", "examinee", "student", "candidate")
_MIN_ROWS = 10  # with fewer rows, a school or a town may be unique too


def find_id_column(table: Table, context: ReadContext, unassigned: list[int]) -> int | None:
    """Return the id column's index in a wide or string file, or None to number the rows."""
    first = unassigned[0]
    # Without an items file, every column but the first is an item unless its name says otherwise.
    column_indices = [first]
    if context.options.header:
        column_indices += [
            column_index
            for column_index in unassigned[1:]
            if context.item_ids or _get_name_rank(table, column_index) is not None
        ]
        # After an unnamed row index, the next column is in effect the first.
        if not table.columns[first] and len(unassigned) > 1 and unassigned[1] not in column_indices:
            column_indices.append(unassigned[1])
    candidates = [
        column_index
        for column_index in column_indices
        if _is_id_candidate(table, context, column_index)
    ]
    ranks = {
        column_index: rank
        for column_index in candidates
        if (rank := _get_name_rank(table, column_index)) is not None
    }
    if ranks:
        return min(ranks, key=lambda column_index: ranks[column_index])
    others = [
        column_index
        for column_index in candidates
        if column_index != first and _is_nearly_unique(table, column_index)
    ]
    if first not in candidates:
        if others and table.head.height >= _MIN_ROWS:
            raise _build_ambiguity_error(table, others)
        return None
    if alternatives := [
        column_index for column_index in others if _is_alternative_id(table, column_index, first)
    ]:
        raise _build_ambiguity_error(table, [first, *alternatives])
    if _is_possible_attribute(table, context, first):
        raise _build_ambiguity_error(table, [first])
    return first


def _get_name_rank(table: Table, column_index: int) -> int | None:
    """Return the index of the column's name in `ID_NAMES`, or None."""
    name = normalize_name(table.columns[column_index]).replace("_", "")
    return next(
        (rank for rank, id_name in enumerate(ID_NAMES) if id_name.replace("_", "") == name), None
    )


def _is_id_candidate(table: Table, context: ReadContext, column_index: int) -> bool:
    name, header = table.columns[column_index], context.options.header
    if header and context.items.get(name) is not None:
        return False
    cells = table.sample(column_index)
    distinct = cells.drop_nulls().unique()
    # Mostly distinct suffices, so that a duplicate id is reported as a duplicate.
    mostly_distinct = 2 * len(distinct) > len(cells)
    if _get_name_rank(table, column_index) is not None:
        return mostly_distinct or column_index == 0
    if not mostly_distinct or is_measurement_column(cells):
        return False
    could_be_item = bool(name) and not (header and context.item_ids)
    return not (could_be_item and 2 * sum(map(context.is_mark, distinct)) >= len(distinct))


def _is_nearly_unique(table: Table, column_index: int) -> bool:
    cells = table.sample(column_index)
    return cells.drop_nulls().n_unique() >= 0.95 * len(cells)


def _is_alternative_id(table: Table, column_index: int, first: int) -> bool:
    """Return whether column `column_index` is as likely to be the id as column `first`."""
    alternative_cells = table.sample(column_index)
    cells = table.sample(first)
    if len(cells) > 2 and is_counter(cells):
        return True
    # A majority suffices, since the id column also holds the labels of key rows and footers.
    has_numbered_ids = 2 * alternative_cells.str.contains("[0-9]").sum() > alternative_cells.count()
    if len(cells) < _MIN_ROWS or not has_numbered_ids:
        return False
    unix_times = cells.str.contains("^[12][0-9]{9}([0-9]{3})?$").all() and cells.is_sorted()
    return not table.columns[first] or unix_times or not cells.str.contains("[0-9]").any()


def _is_possible_attribute(table: Table, context: ReadContext, column_index: int) -> bool:
    """Return whether the column has a few distinct words under a name that suggests no id."""
    name, cells = normalize_name(table.columns[column_index]), table.sample(column_index)
    has_other_name = context.options.header and name not in ("", "name")
    is_small_sample = len(cells) < _MIN_ROWS and _is_nearly_unique(table, column_index)
    return has_other_name and is_small_sample and not cells.str.contains("[0-9]").any()


def _build_ambiguity_error(table: Table, column_indices: list[int]) -> InputError:
    names = " or ".join(
        f"'{table.get_column_name(column_index)}'" for column_index in column_indices[:5]
    )
    message = (
        f"the examinees' ids may be in column {names}; name their column in `id_column`, or to "
        "have the rows numbered, list these columns in `attribute_columns`"
    )
    candidates = [table.get_option_name(index) for index in column_indices]
    options = [*suggest_values("id_column", candidates), {"attribute_columns": candidates}]
    fault = table.build_fault(message, table.reading.header_row, column_indices[0], options=options)
    return table.part.faults.build_error(fault)
