"""The common representation of a platform's export, which every adapter produces."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import polars as pl

from examlens.core.errors import truncate
from examlens.ingest.formats.table import Table, normalize_name

NUMBER = r"-?[0-9]{1,9}(?:[.,][0-9]{1,20})?"


class UnreadableExportError(Exception):
    """A cell or a file does not conform to its source's format."""


@dataclass(frozen=True)
class Answer:
    """One examinee's answer to a question, as far as the file shows it."""

    points: float | None  # None for a blank
    text: str | None = None
    key: str | None = None
    maximum: float | None = None


@dataclass(frozen=True)
class Question:
    item_id: str
    columns: list[int]  # an items file may also call the question by the first one's name
    read: Callable[..., Answer | None]  # parses its cells; None means not presented
    has_choices: bool = False  # whether its answers are letters, rather than text
    exact_points: float | None = None  # exact points, if the file shows a rounded maximum
    cells: list[pl.Expr] | None = None  # the arguments of `read`, if they are not its `columns`


@dataclass(frozen=True)
class Export:
    rows: pl.DataFrame  # one for each attempt, and nothing else
    questions: list[Question]
    id: int | None  # `id`, `total` and `version` are column indices
    total: int | None = None
    version: int | None = None
    attributes: list[int] = field(default_factory=list)  # non-identifying, so stored by default
    finished: pl.Series | None = None
    order: pl.Series | None = None  # of the attempts in time; by default, that of the rows
    placeholder_ids: Sequence[str] = ()  # the source's placeholders for an unknown examinee
    total_decimals: int = 2  # the precision to which the totals are displayed
    # How far the rounding of the marks can move their sum. By default, 0.005 per fractional mark.
    max_rounding_error: float | None = None
    mismatch_cause: str = "a total was overridden, or the questions are weighted"
    question_like_columns: Sequence[int] = ()  # each must be read, or named in an option


@dataclass(frozen=True)
class Source:
    title: str
    matches_header: Callable[[Sequence[str]], bool]  # by the header alone
    adapt: Callable[[Table, pl.DataFrame], Export]


def parse_cell_number(cell: str) -> float:
    if not re.fullmatch(NUMBER, cell):
        raise UnreadableExportError(
            "this should be a number of points; finish the grading, and export again"
        )
    return float(cell.replace(",", "."))


def parse_leading_numbers(cells: pl.Series) -> pl.Series:
    """Parse the number that starts each cell, such as 2 in `2,00 / 3`, or give null."""
    return cells.str.extract(rf"^\s*'?({NUMBER})").str.replace(",", ".").cast(pl.Float64)


def deduplicate_ids(item_ids: Iterable[str]) -> list[str]:
    """Append ` (2)`, ` (3)` and so on to repeated ids."""
    counts, unique_ids = Counter[str](), []
    for item_id in item_ids:
        counts[item_id] += 1
        unique_ids.append(item_id if counts[item_id] == 1 else f"{item_id} ({counts[item_id]})")
    return unique_ids


def build_title_ids(titles: Iterable[str]) -> list[str]:
    """Build item ids for questions that have a title and no number."""
    return deduplicate_ids(truncate(" ".join(title.split())) for title in titles)


def find_named_columns(table: Table, *names: str) -> list[int]:
    """Return the indices of the columns called `names`, in that order."""
    column_indices = {
        normalize_name(name).replace("_", ""): index for index, name in enumerate(table.columns)
    }
    return [column_indices[name] for name in names if name in column_indices]


def find_email_columns(table: Table, column_indices: Sequence[int]) -> list[int]:
    """Return those of `column_indices` whose cells are mostly e-mail addresses."""
    samples = {index: table.head[str(index)].head(50).drop_nulls() for index in column_indices}
    matches = {index: cells.str.contains(r"^\s*\S+@\S+\s*$") for index, cells in samples.items()}
    return [
        index for index, is_email in matches.items() if 2 * is_email.sum() >= max(len(is_email), 1)
    ]
