"""Selects the worksheet that holds a part, and records why the others are skipped."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from examlens.core.errors import InputError, truncate
from examlens.exams.uploads.options import Skipped
from examlens.ingest.formats.excel.worksheet import Worksheet
from examlens.ingest.formats.table import HEAD_ROWS, Part, normalize_name
from examlens.ingest.suggestions import suggest_values

_PART_NAMES = {"responses", "items", "booklets"}


@dataclass(frozen=True)
class _SheetSummary:
    """Properties of a worksheet's first rows."""

    sheet: Worksheet
    is_table: bool
    has_known_column: bool
    width: int  # of the widest row
    names: frozenset[str]  # in the row that is most likely the header

    def resembles(self, other: _SheetSummary) -> bool:
        shared_count = len(self.names & other.names)
        return self.is_table and (
            2 * shared_count > len(other.names) or self.width == other.width > 2
        )


def find_listed_sheets(
    sheets: list[Worksheet], names: Sequence[str], part: Part
) -> list[Worksheet]:
    """Return the worksheets that `names` lists, in that order and without duplicates."""
    selected = {
        sheet.name: sheet for name in names for sheet in _find_named(sheets, name, part)[:1]
    }
    for sheet in selected.values():
        if not _summarize_sheet(sheet, part):
            others = [name for name in selected if name != sheet.name]
            message = f"worksheet '{truncate(sheet.name)}' is empty; remove it from `sheet`"
            raise part.build_error(message, options=[{"sheet": others or None}])
    return list(selected.values())


def _find_named(sheets: list[Worksheet], name: str, part: Part) -> list[Worksheet]:
    """Return the worksheets called `name`, preferring an exact match."""
    matches = [sheet for sheet in sheets if sheet.name == name] or [
        sheet for sheet in sheets if normalize_name(sheet.name) == normalize_name(name)
    ]
    if part.sheet and not matches:
        message = f"there is no sheet '{name}', only {_format_sheet_names(sheets)}"
        # One worksheet in place of a list would drop the examinees of the others.
        names = [sheet.name for sheet in sheets] if isinstance(part.sheet, str) else []
        raise part.build_error(message, option="sheet", options=suggest_values("sheet", names))
    return matches


def choose_sheet(
    sheets: list[Worksheet], name: str | None, part: Part
) -> tuple[Worksheet, list[Skipped]]:
    """Select the sheet called `name`, else the one named after `part`, else the only table."""
    requested = _find_named(sheets, name or part.name, part)
    summaries = [summary for sheet in sheets if (summary := _summarize_sheet(sheet, part))]
    candidates = (
        [summary for summary in summaries if summary.sheet in requested] if requested else summaries
    )
    if not candidates:
        raise part.build_error("the file is empty")
    best = max(
        candidates,
        key=lambda summary: (
            not _is_another_part(summary, part),
            summary.sheet.visible,
            summary.is_table,
            summary.has_known_column,
            summary.width,
        ),
    )
    others = [summary for summary in summaries if summary is not best]
    is_named = best.sheet in requested
    # The name of a sheet is the only way to choose one for the items or the booklets.
    is_explicit = part.sheet or (is_named and part.name != "responses")
    alternatives = [
        summary.sheet for summary in others if _is_alternative(summary, best, is_named, part)
    ]
    if alternatives and not is_explicit:
        raise _build_ambiguity_error(
            [sheet for sheet in sheets if sheet in (best.sheet, *alternatives)], part
        )
    skipped = [
        Skipped(sheet=summary.sheet.name, reason=_describe_skip_reason(summary, best))
        for summary in others
    ]
    return best.sheet, skipped


def _summarize_sheet(sheet: Worksheet, part: Part) -> _SheetSummary | None:
    rows: dict[int, list[str]] = {}
    for block in sheet.blocks():
        by_row = block.cells.filter(pl.col("text").str.strip_chars() != "").group_by("row")
        for row, texts in by_row.agg("text").sort("row").head(HEAD_ROWS).rows():
            rows.setdefault(row, []).extend(map(normalize_name, texts))
        if len(rows) >= HEAD_ROWS:
            break
    if not rows:
        return None
    known_names = {normalize_name(name) for name in part.known_columns}
    header = next((row for row in rows.values() if known_names.intersection(row)), None)
    widest_row = max(rows.values(), key=len)
    is_table = sum(len(row) > 1 for row in rows.values()) > 1
    return _SheetSummary(
        sheet, is_table, bool(header), len(widest_row), frozenset(header or widest_row)
    )


def _is_another_part(summary: _SheetSummary, part: Part) -> bool:
    return normalize_name(summary.sheet.name) in _PART_NAMES - {part.name}


def _is_alternative(other: _SheetSummary, best: _SheetSummary, is_named: bool, part: Part) -> bool:
    """Return whether `other` may also hold rows of `part`."""
    if _is_another_part(other, part):
        return False
    if is_named:
        return other.resembles(best)
    if not other.sheet.visible:
        return other.resembles(best) or (other.is_table and not best.is_table)
    if other.is_table != best.is_table:
        return False
    if part.name != "responses":
        return other.has_known_column == best.has_known_column
    # A cover sheet may set labels beside their values, in two columns.
    return other.width > 2 or best.width <= 2 or other.has_known_column or other.resembles(best)


def _build_ambiguity_error(sheets: list[Worksheet], part: Part) -> InputError:
    name_list = _format_sheet_names(sheets)
    cause = f"several sheets hold tables ({name_list}); put all the rows on one sheet, or"
    if part.name == "responses":
        names = [sheet.name for sheet in sheets]
        options = suggest_values("sheet", [names, *names])
        return part.build_error(f"{cause} name one or more in `sheet`", options=options)
    return part.build_error(f"{cause} call one '{part.name}'")


def _format_sheet_names(sheets: list[Worksheet]) -> str:
    return ", ".join(
        f"'{truncate(sheet.name)}'" + ("" if sheet.visible else " (hidden)")
        for sheet in sheets[:20]
    )


def _describe_skip_reason(other: _SheetSummary, best: _SheetSummary) -> str:
    if not other.is_table:
        return "the worksheet holds no table"
    if not other.sheet.visible:
        return "the worksheet is hidden"
    return f"the worksheet '{best.sheet.name}' was read instead"
