"""Inputs and scores for tests of how files are read."""

from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import pyreadstat

from examlens.analysis.planning.plan import plan_analysis
from examlens.analysis.scoring.totals import compute_total_scores
from examlens.schemas.job_settings import AnalysisSettings


def compute_scores(exam):
    """Each examinee's rule-based score, in file order."""
    scores, _ = compute_total_scores(
        exam, plan_analysis(exam.contents, exam.scheme, AnalysisSettings())
    )
    return scores["score"].tolist()


def write_sav(columns, missing_ranges):
    """An SPSS file of numeric `columns`, with user-missing values or ranges by column name."""
    with TemporaryDirectory() as directory:
        path = Path(directory) / "responses.sav"
        frame = pl.DataFrame(columns).cast(pl.Float64)
        pyreadstat.write_sav(frame, path, missing_ranges=missing_ranges)
        return path.read_bytes()
