"""A revision's impact as a table."""

import polars as pl

from examlens.analysis.revisions.impact import Impact
from examlens.report.exports.tables import render_spreadsheet_csv


def render_impact_csv(impact: Impact) -> bytes:
    """Render a row for each listed examinee. The columns of an unchanged result are empty."""
    scores = pl.DataFrame(
        [(change.examinee_id, change.before, change.after) for change in impact.examinees],
        schema={"examinee_id": pl.String, "score_before": pl.Float64, "score_after": pl.Float64},
        orient="row",
    )
    results = pl.DataFrame(
        [
            (
                change.examinee_id,
                change.before.grade,
                change.after.grade,
                change.before.passed,
                change.after.passed,
            )
            for change in (impact.results.examinees if impact.results else [])
        ],
        schema=dict.fromkeys(("examinee_id", "grade_before", "grade_after"), pl.String)
        | dict.fromkeys(("passed_before", "passed_after"), pl.Boolean),
        orient="row",
    )
    frame = scores.join(
        results, on="examinee_id", how="full", coalesce=True, maintain_order="left_right"
    )
    return render_spreadsheet_csv(frame, header=True)
