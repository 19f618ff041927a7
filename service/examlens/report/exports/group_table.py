"""Results by group as CSV."""

import numpy as np
import polars as pl

from examlens.analysis.groups.sums import Statistic
from examlens.analysis.groups.table import GroupTable
from examlens.report.exports.tables import render_spreadsheet_csv

# Each kind of column has a distinct prefix, so that user-defined names cannot collide.
_PREFIXES = {"sections": "section", "composites": "composite", "topics": "topic"}


def render_group_csv(table: GroupTable) -> bytes:
    columns = [
        pl.Series("group", table.names, dtype=pl.String),
        pl.Series("everyone", np.arange(len(table.names)) == 0),
        pl.Series("examinee_count", table.examinee_count),
        pl.Series("absent_count", table.absent_count),
        pl.Series("withheld", table.withheld),
    ]
    for statistic, means in table.means.items():
        columns += [
            pl.Series(f"{_build_column_prefix(statistic)}_{name}", values, nan_to_null=True)
            for name, values in vars(means).items()
        ]
    for name, counts in table.grades.items():
        columns.append(pl.Series(f"grade_{name}", counts, nan_to_null=True).cast(pl.Int64))
    for name, credits in table.items.items():
        columns.append(pl.Series(f"item_{name}", credits, nan_to_null=True))
    return render_spreadsheet_csv(pl.DataFrame(columns), header=True)


def _build_column_prefix(statistic: Statistic) -> str:
    kind, *names = statistic
    return "_".join([_PREFIXES.get(kind, kind), *names])
