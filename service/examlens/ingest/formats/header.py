"""Finds a table's header row below any title, section or key rows."""

from collections import Counter
from collections.abc import Collection, Sequence

from examlens.ingest.text_patterns import get_stem, is_counter

_MAX_HEADING_ROWS = 3  # a row of section names, a key row and the header itself

Row = Sequence[str]


def find_header(rows: Sequence[Row], known_names: Collection[str]) -> int:
    """Return the header's index. `rows` and `known_names` must be normalized."""
    filled_by_row = [
        [column_index for column_index, cell in enumerate(row) if cell] for row in rows
    ]
    lengths = Counter(
        len(row) for row, column_indices in zip(rows, filled_by_row, strict=True) if column_indices
    )
    width = max(lengths, key=lambda length: (lengths[length], length))
    used_columns = {
        column_index
        for column_indices in filled_by_row
        for column_index in column_indices
        if column_index < width
    }
    # A title fills a cell or two, and a header most of the columns that the rows below it use.
    min_filled_count = min(len(used_columns), max(3, len(used_columns) // 2 + 1))
    is_wide = [
        _count_filled(column_indices, used_columns) >= min_filled_count
        for column_indices in filled_by_row
    ]
    known_counts = [
        len({cell for cell in row if cell in known_names})
        if len(column_indices) >= min(2, len(used_columns))
        else 0
        for row, column_indices in zip(rows, filled_by_row, strict=True)
    ]
    candidates = [
        row_index for row_index, column_indices in enumerate(filled_by_row) if column_indices
    ]
    first_wide = next((row_index for row_index in candidates if is_wide[row_index]), candidates[0])
    # One known name in a later row may be a coincidence, such as an examinee named Id.
    plausible_rows = [
        row_index
        for row_index in candidates
        if known_counts[row_index] > 1 or row_index < first_wide + _MAX_HEADING_ROWS
    ]
    best = max(
        plausible_rows,
        key=lambda row_index: (known_counts[row_index], is_wide[row_index], -row_index),
    )
    return _skip_section_rows(rows, best if known_counts[best] else first_wide, known_counts)


def _count_filled(column_indices: list[int], used_columns: Collection[int]) -> int:
    """Count the filled cells, including the first, which R and pandas leave empty in a header."""
    lacks_only_first = column_indices[:1] == [1] and 0 in used_columns
    return len(column_indices) + 1 if lacks_only_first else len(column_indices)


def _skip_section_rows(rows: Sequence[Row], start: int, known_counts: list[int]) -> int:
    """Return `start`, or the index of the header below if that row holds section names or keys.

    Such a row has repeated or empty cells. A header's names occur in no row below it.
    """
    best = start
    for row_index in range(start + 1, min(start + _MAX_HEADING_ROWS, len(rows) - 1)):
        upper = [cell for cell in rows[best] if cell]
        lower = [cell for cell in rows[row_index] if cell]
        is_irregular = len(set(upper)) < len(upper) or len(upper) < len(lower)
        unique_count = _count_unique_cells(rows, row_index)
        is_header = unique_count > 0.75 * len(lower) and unique_count > max(len(set(upper)), 2)
        if (
            is_irregular
            and is_header
            and (known_counts[best] < 2 or known_counts[row_index] >= known_counts[best])
        ):
            best = row_index
    return best


def _count_unique_cells(rows: Sequence[Row], row_index: int) -> int:
    """Count the distinct cells of `rows[row_index]` that occur in no row below it."""
    cells_below = {cell for row in rows[row_index + 1 :] for cell in row}
    return len(set(rows[row_index]) - cells_below - {""})


def find_answers_above(rows: Sequence[Row], header: int) -> int | None:
    """Return the index of the first of several rows above `header` that resemble data rows."""
    cells_below = {
        (column_index, cell)
        for row in rows[header + 1 :]
        for column_index, cell in enumerate(row)
        if cell
    }
    data_rows = [
        row_index
        for row_index, row in enumerate(rows[:header])
        if len(cells_below.intersection(enumerate(row))) > max(sum(map(bool, row)) / 2, 1)
    ]
    return data_rows[0] if len(data_rows) >= _MAX_HEADING_ROWS else None


def lacks_row_name_column(names: Row, rows: Sequence[Row]) -> bool:
    """Return whether each of `rows` starts with a row name that the header omits, as in R.

    A header that lacks its last name is one cell short too. So the first name must also fit the
    second column: as one of a series of item ids, or as the name of ids beside row numbers.
    """
    rows = [row for row in rows if any(row)]
    if len(names) < 2 or any(len(row) != len(names) + 1 for row in rows):
        return False
    row_names = [row[0] for row in rows]
    if not any(row[-1].strip() for row in rows) or len(set(row_names)) < len(rows):
        return False
    if get_stem(names[0]) is not None and get_stem(names[0]) == get_stem(names[1]):
        return True
    second_cells = {row[1] for row in rows}
    has_ids = len(second_cells) == len(rows) and any(len(cell) > 1 for cell in second_cells)
    return has_ids and is_counter(row_names)
