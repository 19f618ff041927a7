"""A job's results by group, summed from its stored scores and its dataset's marks.

The sums of each attribute, and each table of them, are cached until the job's next erasure.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import pyarrow as pa

from examlens.analysis.groups.aggregation import GroupedExam, build_group_table, compute_group_sums
from examlens.analysis.groups.table import GroupTable
from examlens.core.principal import SYSTEM
from examlens.exams.exam import Texts
from examlens.services.results import JobScores, load_job_items
from examlens.storage.database import Database
from examlens.storage.repositories.datasets import IDS, StoredExam, get_attribute_table
from examlens.storage.repositories.revisions import load_scheme


def compute_group_results(
    database: Database,
    scores: JobScores,
    attribute: str,
    min_size: int,
    check_names: Callable[[Texts], None] = lambda names: None,
    *,
    separate: bool = False,
) -> GroupTable:
    """Aggregate by `attribute`.

    On a cache miss, `check_names` can reject the groups before any score is read.
    """
    exam = scores.exam
    exam.contents.check_attribute(attribute, "query.attribute")

    def build_table() -> GroupTable:
        _, scheme = load_scheme(database, exam.id, exam.revision)
        items = load_job_items(database, SYSTEM, scores.job_id, {}).values()
        grouped = GroupedExam(exam, scheme, items, scores, attribute)
        sums = scores.load_cached(
            ("group sums", attribute), lambda: compute_group_sums(grouped, check_names)
        )
        return build_group_table(grouped, sums, min_size, separate=separate)

    return scores.load_cached(("group table", attribute, min_size, separate), build_table)


def list_group_members(scores: JobScores, attribute: str, group: str, limit: int) -> list[str]:
    """Return the ids of the group's first `limit` examinees, in upload order."""
    scores.exam.contents.check_attribute(attribute, "query.attribute")
    ids, ranges = scores.load_cached(
        ("group members", attribute), lambda: _sort_ids_by_group(scores.exam, attribute)
    )
    start, stop = ranges.get(group, (0, 0))
    return list(filter(None, ids[start : min(stop, start + limit)].to_pylist()))


def _sort_ids_by_group(
    exam: StoredExam, attribute: str
) -> tuple[pa.StringArray, dict[str, tuple[int, int]]]:
    """Return the sorted ids, and each group's range in them. An erased examinee has no group."""
    count = exam.contents.examinee_count
    groups = exam.load_texts(get_attribute_table(attribute), 0, count).dictionary_encode()
    names = groups.dictionary.to_pylist()
    codes = groups.indices.fill_null(len(names)).to_numpy()
    bounds = [0, *np.bincount(codes, minlength=len(names)).cumsum().tolist()]
    ids = exam.load_texts(IDS, 0, count).take(np.argsort(codes, kind="stable"))
    return ids, dict(zip(names, pairwise(bounds), strict=False))
