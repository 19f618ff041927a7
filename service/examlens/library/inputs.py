"""Presents paths, data frames and arrays as files, so that they are validated like an upload."""

import io
import os
import sys
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
import polars as pl
from numpy.typing import NDArray

from examlens.core.errors import Fault, InputError
from examlens.exams.uploads.options import Options
from examlens.ingest.formats.parquet import format_cells


class PandasFrame(Protocol):
    """A `pandas.DataFrame`. pandas is not a dependency."""

    @property
    def iloc(self) -> Any: ...


type TableInput = str | os.PathLike[str] | pl.DataFrame | pl.LazyFrame | PandasFrame | NDArray[Any]


def get_input_path(table: object) -> Path | None:
    return Path(table) if isinstance(table, str | os.PathLike) else None


def open_input(table: TableInput, parameter: str) -> IO[bytes]:
    """Open a path, or serialize a table with column names as Parquet in memory."""
    if path := get_input_path(table):
        return path.open("rb")
    file = io.BytesIO()
    _convert_to_frame(table, parameter).write_parquet(file, compression="lz4", statistics=False)
    file.seek(0)
    return file


def open_responses(responses: TableInput, options: Options) -> tuple[IO[bytes], Options]:
    """Also accept a 2-D array, as a file without a header, and return the options that read it."""
    if not isinstance(responses, np.ndarray) or responses.dtype.names:
        return open_input(responses, "responses"), options
    if responses.ndim != 2 or not responses.size:
        message = f"an array must have the shape (examinees, items); got {responses.shape}"
        raise InputError(Fault(message=message, file="responses"))
    columns = [
        format_cells(_convert_vector(str(n), column)) for n, column in enumerate(responses.T)
    ]
    update: dict[str, object] = {"header": False, "separator": ",", "encoding": "utf-8"}
    if options.id_column is None and options.layout != "long" and not options.transpose:
        # Explicit ids keep the reader from inferring that the first item is the id column.
        columns.append(pl.int_range(1, len(responses) + 1, eager=True).alias("id"))
        update["id_column"] = str(len(columns))
    file = io.BytesIO()
    pl.DataFrame(columns).write_csv(file, include_header=False)
    file.seek(0)
    return file, options.model_copy(update=update)


def check_key_count(responses: object, items: object, options: Options) -> None:
    """Require one key per column where both inputs are matched by position alone."""
    if not (isinstance(responses, np.ndarray) and isinstance(items, np.ndarray)):
        return
    only_answers = not (options.id_column or options.attribute_columns or options.ignore_columns)
    is_positional = only_answers and options.layout == "wide" and not options.transpose
    if (
        is_positional
        and responses.ndim == 2
        and items.ndim == 1
        and len(items) != responses.shape[1]
    ):
        message = f"got {len(items)} items, but `responses` has {responses.shape[1]} columns"
        raise InputError(Fault(message=message, file="items"))


def _convert_to_frame(table: Any, parameter: str) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame | pl.LazyFrame):
        frame = table.lazy().collect()
        if parameter != "items":
            return frame
        return frame.with_columns(pl.selectors.list().cast(pl.List(pl.String)).list.join("|"))
    if (pandas := sys.modules.get("pandas")) and isinstance(table, pandas.DataFrame):
        return _convert_pandas_frame(table, parameter)
    if not isinstance(table, np.ndarray):
        raise TypeError(
            f"`{parameter}` must be a path, a Polars or pandas data frame, or a NumPy array; "
            f"got {type(table).__name__}"
        )
    if table.ndim == 1 and table.dtype.names:
        return pl.DataFrame([_convert_vector(name, table[name]) for name in table.dtype.names])
    if table.ndim == 1 and parameter == "items":
        item_ids = pl.int_range(1, len(table) + 1, eager=True).alias("item_id")
        return pl.DataFrame([item_ids, _convert_vector("key", table)])
    message = f"an array of shape {table.shape} has no column names; use a 1-D structured array"
    raise InputError(Fault(message=message, file=parameter))


def _convert_pandas_frame(frame: Any, parameter: str) -> pl.DataFrame:
    """Keep the index where it may hold ids. An unnamed one is read like R's row names."""
    index = frame.index
    named_values = [(str(name), values) for name, values in frame.items()]
    if any(name is not None for name in index.names):
        levels = [(str(name), index.get_level_values(name)) for name in index.names if name]
        column_names = {name for name, _ in named_values}  # `set_index(drop=False)` repeats one
        named_values[:0] = [level for level in levels if level[0] not in column_names]
    elif parameter == "responses" and not np.array_equal(index, np.arange(len(index))):
        named_values.insert(0, ("", index))
    elif parameter == "items" and index.dtype.kind not in "iu" and "item_id" not in frame:
        named_values.insert(0, ("item_id", index))
    columns: dict[str, pl.Series] = {}
    for name, values in named_values:
        if name in columns:
            raise InputError(Fault(message="duplicate column name", file=parameter, column=name))
        is_plain_number = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
        vector = values.to_numpy() if is_plain_number else values.to_numpy(object, na_value=None)
        columns[name] = _convert_vector(name, vector)
    return pl.DataFrame(columns)


def _convert_vector(name: str, vector: NDArray[Any]) -> pl.Series:
    """Convert a 1-D array. Masked values, None and NaN become null."""
    if vector.dtype.kind in "biuf" and not np.ma.isMaskedArray(vector):
        return pl.Series(name, np.ascontiguousarray(vector))
    return pl.Series(name, [_format_value(value) for value in vector.tolist()], dtype=pl.String)


def _format_value(value: object) -> str | None:
    match value:
        case None:
            return None
        case bytes():
            return value.decode()
        case bool() | np.bool():
            return str(value).lower()
        case float() | np.floating():
            return None if np.isnan(value) else str(value).removesuffix(".0")
    return str(value)
