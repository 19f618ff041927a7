"""A worksheet as a sparse list of its filled cells."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache

import polars as pl
from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.datetime import from_excel

CELLS = pl.Schema({"row": pl.Int32, "column": pl.Int32, "text": pl.String})  # counted from 0
_EXACT_INTEGER_LIMIT = 1e15  # a spreadsheet keeps fifteen digits
# A token of a number format: quoted text, an escape, a color or locale, or one character.
_FORMAT_TOKEN = re.compile(r'"[^"]*"|\\.|\[[^]]*]|.')


@dataclass(frozen=True)
class Block:
    """A batch of rows of a worksheet."""

    cells: pl.DataFrame
    # Each range is (top, left, bottom, right).
    merged: list[tuple[int, int, int, int]] = field(default_factory=list)
    unsaved: tuple[int, int] | None = None  # the first formula cell without a cached value


@dataclass(frozen=True)
class Worksheet:
    name: str
    visible: bool
    blocks: Callable[[], Iterator[Block]]


def format_number(number: float, number_format: str, epoch: datetime) -> str:
    """Format `number` as text. `number_format` applies to dates and ids, and never rounds."""
    if _is_date(number_format):
        try:
            return str(from_excel(number, epoch, timedelta=is_timedelta_format(number_format)))
        except OverflowError, ValueError:
            pass  # out of the range of dates, so it is read as a number
    if abs(number) >= _EXACT_INTEGER_LIMIT:
        return f"{number:.14E}"  # scientific notation is never accepted as an exact id
    if number >= 0 and number.is_integer() and (tokens := _parse_id_format(number_format)):
        digits = list(str(int(number)).zfill(tokens.count("0")))
        first = min(index for index, token in enumerate(tokens) if token in ("0", "#"))
        output = []
        for index, token in reversed(list(enumerate(tokens))):
            if index == first:
                output.append("".join(digits))
            elif token in ("0", "#"):
                output.append(digits.pop() if digits else "")
            else:
                output.append(token.removeprefix("\\").strip('"'))
        return "".join(reversed(output))
    return f"{number:.15g}"


@lru_cache
def _is_date(number_format: str) -> bool:
    return is_date_format(number_format)


@lru_cache
def _parse_id_format(number_format: str) -> tuple[str, ...]:
    """Return the tokens of a zero-padding format, such as `0000` or `"S"00-000`, else ()."""
    tokens = _FORMAT_TOKEN.findall(number_format.partition(";")[0])
    tokens = [token for token in tokens if not token.startswith("[")]
    is_plain = all(len(token) > 1 or token in "0#-/() " for token in tokens)
    return tuple(tokens) if is_plain and tokens.count("0") > 1 else ()
