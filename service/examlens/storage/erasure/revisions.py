"""Removes an erased examinee from a dataset's revisions and from its audit entries."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from examlens.analysis.revisions.impact import make_scorer
from examlens.exams.exam import Contents
from examlens.exams.scheme import Scheme
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix
from examlens.storage.erasure.redaction import Redactor
from examlens.storage.repositories import audit
from examlens.storage.tables import audit_entries, revisions


def erase_from_revisions(
    connection: Connection,
    dataset_id: str,
    redactor: Redactor,
    contents: Contents,
    get_marks: Callable[[int], Integers | None],
) -> None:
    """Rewrite each revision's reason, sheet list and impact, and the dataset's audit entries.

    `contents` are the latest revision's, whose mark codes cover all earlier ones. `get_marks`
    returns the examinee's marks in a revision, or None before their late sheet was added.
    """
    examinee_id, is_of_dataset = redactor.examinee_id, revisions.c.dataset_id == dataset_id
    columns = (column for column in revisions.c if column.name != "contents")
    query = select(*columns).where(is_of_dataset).order_by(revisions.c.number)
    updates: dict[int, dict[str, Any]] = {}
    previous_score = score = 0.0
    for row in connection.execute(query).all():
        previous_score, marks = score, get_marks(row.number)
        if marks is not None and (row.number == 1 or row.examinees_changed):
            scorer = make_scorer(contents, Scheme.model_validate_json(row.scheme))
            score = float(scorer(DenseCodeMatrix(marks[:, None]))[0])
        if row.number == 1:
            continue
        sheets = json.loads(row.sheets or "[]")
        other_sheets = [sheet for sheet in sheets if sheet["examinee_id"] != examinee_id]
        is_subject = len(other_sheets) < len(sheets)
        is_sole_subject = (
            is_subject and not other_sheets and not (json.loads(row.changes) or row.points)
        )
        values = {
            "reason": redactor.redact(
                row.reason, is_subject=is_subject, is_sole_subject=is_sole_subject
            ),
            "author": row.author and redactor.redact(row.author),
            "examinees_changed": row.examinees_changed - (score != previous_score),
        }
        updates[row.number] = dict(values)
        if is_subject:  # the hash covers the examinee's answers, which could be found by search
            values |= {"sheets": json.dumps(other_sheets), "request_hash": None}
        elif (values["reason"], values["author"]) != (row.reason, row.author):
            values["request_hash"] = None
        if row.impact:
            values["impact"] = _subtract_impact(row.impact, examinee_id, previous_score, score)
        is_revision = revisions.c.number == row.number
        connection.execute(revisions.update().where(is_of_dataset, is_revision).values(values))
    is_entry = audit_entries.c.dataset_id == dataset_id
    audit.redact_entries(connection, is_entry, redactor, updates)


def _subtract_impact(document: str, examinee_id: str, before: float, after: float) -> str:
    """Return the `Impact` document without one examinee, whose scores are `before` and `after`."""
    impact = json.loads(document)

    def exclude_examinee(entries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [entry for entry in entries if entry["examinee_id"] != examinee_id]

    impact["examinees"] = exclude_examinee(impact["examinees"])
    impact["examinees_changed"] -= before != after
    for change in impact["changes"]:
        change["examinee_count"] -= change["change"] == float(np.round(after - before, 9))
    impact["changes"] = [change for change in impact["changes"] if change["examinee_count"]]
    for cut in impact["cuts"]:
        crossings = {
            "rise": before < cut["cut_score"] <= after,
            "fall": after < cut["cut_score"] <= before,
        }
        for direction, has_crossed in crossings.items():
            is_truncated = cut[f"{direction}_count"] > len(cut[direction])
            cut[f"{direction}_count"] -= examinee_id in cut[direction] or (
                is_truncated and has_crossed
            )
            cut[direction] = [listed_id for listed_id in cut[direction] if listed_id != examinee_id]
    if (results := impact["results"]) and results["changed_count"]:
        other_results = exclude_examinee(results["examinees"])
        results["changed_count"] -= len(results["examinees"]) - len(other_results)
        results["examinees"] = other_results
    return json.dumps(impact)
