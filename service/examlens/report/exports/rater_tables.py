"""Ratings, raters and rating discrepancies as tables."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import polars as pl

from examlens.exams.exam import Exam
from examlens.exams.ratings import RATING_COLUMNS
from examlens.exams.scheme import Scheme
from examlens.report.exports.responses import build_escaped_column, render_csv_rows
from examlens.report.exports.tables import render_spreadsheet_csv
from examlens.schemas.results.raters import RaterReport, RatingDiscrepancy

_DISCREPANCY_SCHEMA = {
    "examinee_id": pl.String,
    "item_id": pl.String,
    "reason": pl.String,
    "rater_ids": pl.String,
    "scores": pl.String,
    "difference": pl.Float64,
    "cut_column": pl.String,
    "cut_score": pl.Float64,
    "cut_distance": pl.Float64,
}


def build_rater_frame(raters: Sequence[RaterReport]) -> pl.DataFrame:
    columns = {
        name: [getattr(rater, name) for rater in raters] for name in RaterReport.model_fields
    }
    return pl.DataFrame(columns | {"flags": [" ".join(rater.flags) for rater in raters]})


def render_rater_csv(raters: Sequence[RaterReport]) -> bytes:
    return render_spreadsheet_csv(build_rater_frame(raters), header=True)


def build_discrepancy_frame(discrepancies: Iterable[RatingDiscrepancy]) -> pl.DataFrame:
    """A script's raters and scores are joined with `|`."""
    rows = [
        (
            script.examinee_id,
            script.item_id,
            script.reason,
            "|".join(rating.rater_id for rating in script.ratings),
            "|".join(f"{rating.score:.10g}" for rating in script.ratings),
            script.difference,
            script.nearest_cut and script.nearest_cut.column,
            script.nearest_cut and script.nearest_cut.cut_score,
            script.cut_distance,
        )
        for script in discrepancies
    ]
    return pl.DataFrame(rows, _DISCREPANCY_SCHEMA, orient="row")


def render_discrepancy_csv(discrepancies: Iterable[RatingDiscrepancy]) -> bytes:
    return render_spreadsheet_csv(build_discrepancy_frame(discrepancies), header=True)


def stream_rating_csv(exam: Exam, scheme: Scheme) -> Iterator[bytes]:
    """Yield the header and then each chunk's rows, as a file that can be uploaded again."""
    yield (",".join(RATING_COLUMNS) + "\n").encode()
    item_ids = build_escaped_column([item.item_id for item in scheme.items])
    # The ids are read last, so that concurrently erased ratings never appear under an id.
    for table, ids in zip(exam.iter_ratings(), exam.iter_examinee_ids(), strict=True):
        ratings = table.ratings
        scores, score_indices = np.unique(ratings.values, return_inverse=True)
        texts = [
            None if np.isnan(score) else np.format_float_positional(score, trim="-")
            for score in scores
        ]
        columns = [
            build_escaped_column(list(ids)).gather(ratings.examinees),
            item_ids.gather(ratings.items),
            build_escaped_column([*table.rater_ids, None]).gather(ratings.raters),
            pl.Series(texts, dtype=pl.String).gather(score_indices),
        ]
        yield render_csv_rows(columns, keep_mask=columns[0].is_not_null())
