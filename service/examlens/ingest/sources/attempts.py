"""Selects the attempt that is scored for each examinee."""

import polars as pl

from examlens.core.errors import truncate
from examlens.exams.uploads.options import Attempt
from examlens.ingest.formats.table import ROW, Table
from examlens.ingest.sources.export import Export, parse_leading_numbers


def select_attempts(
    table: Table, export: Export, ids: pl.Series, choice: Attempt | None
) -> pl.DataFrame:
    """Return a row for each examinee: the attempt's `index` in `export.rows`, `id`, `finished`."""
    attempts = export.rows.select(
        ROW,
        index=pl.int_range(pl.len()),
        id=ids,
        finished=True if export.finished is None else export.finished,
        order=pl.col(ROW) if export.order is None else export.order,
        total=pl.lit(None)
        if export.total is None
        else parse_leading_numbers(export.rows[str(export.total)]),
    )
    if ids.is_unique().all():
        return attempts
    finished = attempts.filter("finished")
    repeated = finished.filter(pl.col("id").is_duplicated())
    if repeated.height and (choice is None or (choice == "best" and repeated["total"].has_nulls())):
        rows = repeated.filter(id=repeated["id"][0])[ROW]
        allowed_values = (
            "`first` or `last`, since the file has no totals"
            if repeated["total"].has_nulls()
            else "`first`, `last` or `best`"
        )
        message = (
            f"'{truncate(repeated['id'][0])}' has finished attempts in rows "
            f"{rows[0]} and {rows[1]}; "
            f"say which counts by setting `attempt` to {allowed_values}"
        )
        choices = ["first", "last", *([] if repeated["total"].has_nulls() else ["best"])]
        suggestions = [{"attempt": value} for value in choices]
        raise table.part.build_error(message, rows[1], "attempt", options=suggestions)
    # Ties go to the first attempt.
    sort_keys = {"finished": True, **({"total": True} if choice == "best" else {})}
    sort_keys |= dict.fromkeys(["order", ROW], choice == "last")
    selected = attempts.sort(
        list(sort_keys), descending=list(sort_keys.values()), nulls_last=True
    ).unique("id", keep="first")
    for row in attempts.join(selected, ROW, "anti")[ROW].sort():
        table.skip("Another attempt of the same examinee counts.", row=row)
    return selected.sort(ROW)
