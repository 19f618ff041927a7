"""Reads the ratings file, which has one row per rating."""

from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from examlens.core.documents import MAX_NAME_LENGTH
from examlens.core.errors import MAX_FAULTS, OptionsPatch
from examlens.core.limits import MAX_RATERS, Limits
from examlens.exams.coding import to_shared_mark
from examlens.exams.constructed_responses import normalize_number, parse_decimal
from examlens.exams.mark_evaluation import DEFAULT_BLANKS
from examlens.exams.ratings import RATING_COLUMNS
from examlens.exams.uploads.options import Options
from examlens.ingest.formats.table import ROW, Table, normalize_name, strip_zero_decimals
from examlens.ingest.parsed.id_checks import build_encoding_fault

EXAMINEE, ITEM, RATER, SCORE = RATING_COLUMNS
# Each is used only if the file has none of the names before it.
COLUMN_NAMES = {
    EXAMINEE: (EXAMINEE, "examinee", "candidate_id", "candidate", "student_id", "student", "id"),
    ITEM: (ITEM, "item", "question_id", "question", "criterion", "task"),
    RATER: (RATER, "rater", "marker_id", "marker", "grader_id", "grader", "examiner", "judge"),
    SCORE: (SCORE, "rating", "mark", "points"),
}


@dataclass(frozen=True)
class RatingsFile:
    table: Table
    column_indices: dict[str, int]  # by the standard name of a column, or by attribute name
    rows: pl.DataFrame  # `ROW` and the text of those columns

    def reject_rows(
        self,
        rows: pl.DataFrame,
        column: str,
        message: str,
        options: Iterable[OptionsPatch] = (),
    ) -> None:
        """Add a fault for `column` in each of `rows`."""
        for row, value in rows.select(ROW, column).head(MAX_FAULTS).iter_rows():
            index, patches = self.column_indices[column], list(options)
            self.table.part.faults.add(
                self.table.build_fault(message, row, index, value, options=patches)
            )


def read_ratings_file(
    table: Table, options: Options, limits: Limits, *, is_only_part: bool
) -> RatingsFile:
    """With `is_only_part`, the options that name columns of the responses apply to this file."""
    column_indices = _find_columns(table, options, is_only_part=is_only_part)
    batches, row_count = [], 0
    for batch in table.iter_batches():
        if (row_count := row_count + batch.height) > limits.max_ratings:
            message = f"there are more ratings than the limit of {limits.max_ratings:,}"
            raise table.part.build_error(message)
        columns = (
            table.get_text_column(batch, index, MAX_NAME_LENGTH).alias(name)
            for name, index in column_indices.items()
        )
        batches.append(pl.DataFrame([batch[ROW], *columns]))
    rows = pl.concat(batches)
    rows = rows.with_columns(strip_zero_decimals(rows[name]) for name in column_indices)
    file = RatingsFile(table, column_indices, rows)
    for name in (EXAMINEE, ITEM):
        file.reject_rows(
            rows.filter(pl.col(name).is_null()), name, f"`{name}` is empty; fill it in"
        )
    for name in (EXAMINEE, ITEM, RATER) if table.reading.encoding_assumed else ():
        foreign = rows.filter(pl.col(name).str.contains(r"[^\x00-\x7f]")).head(1)
        for row, value in foreign.select(ROW, name).iter_rows():
            fault = build_encoding_fault(table.build_fault("", row, column_indices[name], value))
            raise table.part.faults.build_error(fault)
    table.part.faults.raise_if_any()
    _check_raters(file)
    return file


def _find_columns(table: Table, options: Options, *, is_only_part: bool) -> dict[str, int]:
    """Any other column is skipped. `ItemID`, `Item ID` and `item_id` are the same name."""

    def normalize(name: str) -> str:
        return normalize_name(name).replace("_", "")

    ignored = set(map(normalize, options.ignore_columns))
    names = [None if name in ignored else name for name in map(normalize, table.columns)]
    candidates = dict(COLUMN_NAMES)
    if options.id_column:
        candidates[EXAMINEE] = (options.id_column, *candidates[EXAMINEE])
    if is_only_part:
        candidates = {
            name: (name,) for name in options.attribute_columns if name != ROW
        } | candidates
    column_indices, header_row = {}, table.reading.header_row
    for column, spellings in candidates.items():
        name = next((name for name in map(normalize, spellings) if name in names), None)
        if name and names.count(name) == 1:
            column_indices[column] = names.index(name)
            continue
        problem = "are two columns" if name else "is no column"
        message = (
            f"there {problem} called {column}; the file needs a header row with "
            f"{', '.join(RATING_COLUMNS)}, and one row for each rating"
        )
        table.part.faults.add(table.build_fault(message, header_row))
    table.part.faults.raise_if_any()
    for index in range(len(names)):
        if index not in column_indices.values() and table.columns[index]:
            table.skip("It is not one of the known columns.", column=index)
    return column_indices


def _check_raters(file: RatingsFile) -> None:
    raters = (
        file.rows.select(ROW, RATER).drop_nulls().unique(RATER, keep="first", maintain_order=True)
    )
    if raters.height > MAX_RATERS:
        raise file.table.part.build_error(f"there are more raters than the limit of {MAX_RATERS:,}")
    for name, other in find_respellings(raters[RATER]):
        message = f"this rater id is also written '{other}'; write each id in one way"
        file.reject_rows(raters.filter(pl.col(RATER) == name), RATER, message)


def find_respellings(ids: pl.Series) -> list[tuple[str, str]]:
    """Pair each of the distinct `ids` with an earlier one of other case or leading zeros."""
    frame = pl.DataFrame({"id": ids, "key": ids.str.to_lowercase().str.strip_chars_start("0")})
    repeated = frame.filter(pl.col("key").is_duplicated())
    pairs = repeated.select("id", first=pl.col("id").first().over("key"))
    return pairs.filter(pl.col("id") != pl.col("first")).head(MAX_FAULTS).rows()


def parse_scores(file: RatingsFile) -> pl.Series:
    """Return each row's score as a number, or null if it is not numeric."""
    spellings = file.rows[SCORE].drop_nulls().unique()
    numbers = (parse_decimal(normalize_number(text, fractions=False)) for text in spellings)
    scores = pl.Series(
        [None if number is None else float(number) for number in numbers], dtype=pl.Float64
    )
    return file.rows[SCORE].replace_strict(spellings, scores, default=None, return_dtype=pl.Float64)


def find_coded_rows(file: RatingsFile, codes: Iterable[str]) -> pl.Series:
    """Return whether each row's score is one of `codes`. An empty cell has the code ''."""
    scores, marks = file.rows[SCORE].fill_null(""), set(codes)
    return scores.is_in([text for text in scores.unique() if to_shared_mark(text) in marks])


def find_blank_rows(file: RatingsFile, options: Options) -> pl.Series:
    return find_coded_rows(file, [*DEFAULT_BLANKS, *options.codes.blank])
