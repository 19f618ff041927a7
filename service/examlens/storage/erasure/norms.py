"""Clears the means of the norms that no result depends on.

The norm of a column that one examinee has, such as a rare elective, has their score as its mean.
Its SD is 0, so every z-score is 0 whatever the mean. Any other norm follows from the z-scores.
"""

from sqlalchemy import Connection

from examlens.storage.erasure.rewriting import (
    JsonObject,
    rewrite_rows,
    rewrite_summary,
    wrap_json_edit,
)
from examlens.storage.tables import calibrations, jobs


def clear_job_norms(connection: Connection, job_id: str) -> bool:
    """Edit the job's settings and summary, and return whether either changed."""

    def clear_summary(summary: JsonObject) -> None:
        _clear_unused_means(summary)
        _clear_unused_means(summary["provenance"]["settings"])

    edit = wrap_json_edit(_clear_unused_means)
    is_job_changed = rewrite_rows(connection, jobs, jobs.c.id == job_id, settings=edit)
    return rewrite_summary(connection, job_id, clear_summary) or is_job_changed


def clear_calibration_norms(connection: Connection, dataset_id: str) -> None:
    edit = wrap_json_edit(_clear_unused_means)
    rewrite_rows(connection, calibrations, calibrations.c.dataset_id == dataset_id, document=edit)


def _clear_unused_means(document: JsonObject) -> None:
    for composite in document.get("composites", {}).values():
        for norm in composite.get("norms", {}).values():
            if not norm["sd"]:
                norm["mean"] = 0.0
