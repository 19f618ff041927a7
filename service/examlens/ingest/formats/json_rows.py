"""A table in JSON: an array with one object for each row."""

import json
import re
from itertools import chain
from typing import IO, Any

import polars as pl

from examlens.core.errors import PayloadTooLargeError
from examlens.core.json_parsing import parse_json
from examlens.core.limits import Limits
from examlens.exams.uploads.options import FileReading
from examlens.ingest.formats.table import ROW, Part, Table

JSON_START = re.compile(rb'[\xef\xbb\xbf\xff\xfe\s\0\[]*\{[\s\0]*"')
_MAX_FIELDS = 100  # bounds the null cells of objects that share no keys


def read_json_text(file: IO[bytes], limits: Limits) -> bytes:
    if len(text := file.read(limits.max_json_bytes + 1)) > limits.max_json_bytes:
        raise PayloadTooLargeError(f"JSON is limited to {limits.max_json_bytes:,} bytes; send CSV.")
    return text


def read_json_rows(file: IO[bytes], part: Part, limits: Limits) -> Table:
    """The array can also be the only value of an object, under the key `part.name`."""
    rows = parse_json(read_json_text(file, limits), part.name)
    if isinstance(rows, dict) and rows.keys() == {part.name}:
        rows = rows[part.name]
    if not (isinstance(rows, list) and rows and all(isinstance(row, dict) and row for row in rows)):
        raise part.build_error("a table in JSON must be an array with one object for each row")
    names = list(dict.fromkeys(chain.from_iterable(rows)))
    if len(names) > _MAX_FIELDS:
        raise part.build_error(
            f"the objects have more distinct keys than the limit of {_MAX_FIELDS}"
        )
    try:
        "".join(names).encode()
        columns = [
            pl.Series(str(index), [_format_value(row.get(name)) for row in rows], dtype=pl.String)
            for index, name in enumerate(names)
        ]
    except UnicodeEncodeError:
        raise part.build_error("a string contains an unpaired surrogate; write UTF-8") from None
    batch = pl.DataFrame(columns).with_row_index(ROW, 1).select(pl.exclude(ROW), ROW)
    return Table.from_batches(part, FileReading(format="json"), names, iter([batch]))


def _format_value(value: Any) -> str | None:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if value is None or isinstance(value, str) else json.dumps(value)
