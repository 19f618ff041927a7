"""Documents of one shape, stored by column, and their conversion to dicts or to JSON."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

Row = dict[str, Any]
# An array holds numbers or booleans, with NaN or None for null. A list holds any JSON values.
# None is null in every document.
type Column = NDArray[Any] | list[Any] | ColumnTree | None
type ColumnTree = Mapping[str, Column]


def build_rows(tree: ColumnTree, row_count: int) -> list[Row]:
    if not tree:
        return [{} for _ in range(row_count)]
    names, columns = list(tree), [_list_values(column, row_count) for column in tree.values()]
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def _list_values(column: Column, row_count: int) -> Iterable[Any]:
    if column is None:
        return repeat(None, row_count)
    if isinstance(column, np.ndarray):
        return [value if value == value else None for value in column.tolist()]
    return column if isinstance(column, list) else build_rows(column, row_count)


def encode_rows(tree: ColumnTree) -> list[bytes]:
    """Return the JSON of each of `build_rows`, without building them. `tree` must have a column."""
    template = _build_template(tree)
    return [template % values for values in zip(*_encode_columns(tree), strict=True)]


def _build_template(column: Column) -> bytes:
    if not isinstance(column, Mapping):
        return b"null" if column is None else b"%b"
    members = (
        to_json(name).replace(b"%", b"%%") + b":" + _build_template(member)
        for name, member in column.items()
    )
    return b"{" + b",".join(members) + b"}"


def _encode_columns(column: Column) -> Iterator[list[bytes]]:
    if isinstance(column, np.ndarray):
        values = to_json(column.tolist(), inf_nan_mode="null")[1:-1]
        yield values.split(b",") if values else []
    elif isinstance(column, list):
        yield [to_json(value) for value in column]
    elif column:
        for member in column.values():
            yield from _encode_columns(member)
