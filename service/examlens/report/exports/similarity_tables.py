"""Similar pairs and center summaries as CSV."""

from collections.abc import Sequence

import polars as pl

from examlens.report.exports.tables import render_spreadsheet_csv
from examlens.schemas.results.similarity import CentreSummary, SimilarPair


def render_pair_csv(pairs: Sequence[SimilarPair]) -> bytes:
    columns = {
        "first_examinee_id": [pair.examinee_ids[0] for pair in pairs],
        "second_examinee_id": [pair.examinee_ids[1] for pair in pairs],
    }
    names = (name for name in SimilarPair.model_fields if name != "examinee_ids")
    columns |= {name: [getattr(pair, name) for pair in pairs] for name in names}
    return render_spreadsheet_csv(pl.DataFrame(columns), header=True)


def render_center_csv(centers: Sequence[CentreSummary]) -> bytes:
    columns = {
        name: [getattr(center, name) for center in centers] for name in CentreSummary.model_fields
    }
    return render_spreadsheet_csv(pl.DataFrame(columns), header=True)
