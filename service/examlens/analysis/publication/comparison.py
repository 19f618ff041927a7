"""Lists the examinees whom an amendment changes, protects or corrects."""

from collections.abc import Sequence

import numpy as np

from examlens.analysis.data.scores import Scores
from examlens.analysis.publication.results import PROTECTED, RELEASE, ResultSet
from examlens.core.documents import to_finite
from examlens.core.limits import MAX_LISTED
from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.schemas.publications import AmendedResult, AmendmentLists, ReportedResult


def flag_examinees(
    previous: ResultSet, official: ResultSet, corrected_mask: Bools, unerased_mask: Bools
) -> Scores:
    """Flag the members of each list in `AmendmentLists`, by the list's name."""
    changed_mask = np.zeros(official.examinee_count, dtype=bool)
    shared_count = previous.examinee_count  # later rows are late sheets
    for label in previous.protectable_columns | official.protectable_columns:
        before, after = (
            _get_comparable_column(results, label)[:shared_count]
            for results in (previous, official)
        )
        is_null_in_both = (before != before) & (after != after)
        changed_mask[:shared_count] |= (before != after) & ~is_null_in_both
    protected_mask = np.zeros_like(changed_mask)
    for flags in official.tables.get(PROTECTED, {}).values():
        protected_mask |= flags > 0
    masks = {
        "changed": changed_mask & ~corrected_mask,
        "protected": protected_mask,
        "corrected": corrected_mask,
    }
    return {name: (mask & unerased_mask).astype(np.uint8) for name, mask in masks.items()}


def _get_comparable_column(results: ResultSet, label: str) -> np.ndarray:
    """Grades are compared by name, since two versions may have different lists of grades."""
    if label not in results.protectable_columns:
        return np.full(results.examinee_count, None if label == "grade" else np.nan)
    table, name = results.protectable_columns[label]
    column = results.tables[table][name]
    return np.array(results.settings.get_grade_names(column), object) if name == "grade" else column


def build_lists(
    flags: Scores,
    examinee_ids: Sequence[str],
    *,
    previous: ResultSet,
    official: ResultSet,
    job: ResultSet,
) -> AmendmentLists:
    def build_entries(indices: Integers) -> list[AmendedResult]:
        before = _report_results(previous, indices[indices < previous.examinee_count])
        after, unprotected = _report_results(official, indices), _report_results(job, indices)
        return [
            AmendedResult(
                examinee_id=examinee_ids[index],
                before=before.get(index),
                after=after[index],
                unprotected=unprotected[index] if flags["protected"][index] else None,
            )
            for index in indices.tolist()
        ]

    return AmendmentLists(
        **{name: build_entries(np.flatnonzero(mask)[:MAX_LISTED]) for name, mask in flags.items()}
    )


def _report_results(results: ResultSet, indices: Integers) -> dict[int, ReportedResult]:
    tables = results.take_rows(indices).tables
    release, null_column = tables.get(RELEASE, {}), np.full(len(indices), np.nan)
    grades = results.settings.get_grade_names(release.get("grade", null_column))
    passes = release.get("passed", null_column).tolist()
    scores = {
        label: tables[table][name].tolist()
        for label, (table, name) in results.reported_columns.items()
    }
    return {
        index: ReportedResult(
            passed={0.0: False, 1.0: True}.get(passes[row]),
            grade=grades[row],
            scores={label: to_finite(values[row]) for label, values in scores.items()},
        )
        for row, index in enumerate(indices.tolist())
    }
