"""Sums an exam's scores and marks by the values of an attribute."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import batched, chain, compress, islice

from examlens.analysis.groups.disclosure_plan import DisclosurePlan
from examlens.analysis.groups.rare_items import count_rare_item_examinees
from examlens.analysis.groups.sums import ExamineeBatch, GroupSums
from examlens.analysis.groups.table import GroupTable
from examlens.analysis.scoring.rows import ScoreSource
from examlens.exams.absence import Absence
from examlens.exams.exam import Exam, Texts
from examlens.exams.marking import CompactMarking
from examlens.exams.scheme import Scheme
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.schemas.results.items import ItemReport

_CHUNKS_PER_BATCH = 16


@dataclass(frozen=True)
class GroupedExam:
    """An exam and a job's results for it, grouped by `attribute`."""

    exam: Exam
    scheme: Scheme
    items: Collection[ItemReport]
    source: ScoreSource
    attribute: str

    @cached_property
    def sections(self) -> dict[str, list[int]]:
        """From `items`, not `scheme`, since a frozen job has its calibration's sections."""
        sections: dict[str, list[int]] = {}
        for item_index, item in enumerate(self.items):
            sections.setdefault(item.section, []).append(item_index)
        return sections

    def iter_batches(self) -> Iterator[ExamineeBatch]:
        """Align the scores with the marks and attribute values, skipping erased examinees."""
        absence = Absence(self.exam.contents.marks, self.scheme.rules.codes)
        values, start = self.exam.iter_attribute(self.attribute), 0
        mark_chunks = self.exam.iter_marks(range(len(self.scheme.items)))
        for chunks in batched(mark_chunks, _CHUNKS_PER_BATCH, strict=False):
            groups = list(chain.from_iterable(islice(values, len(chunks))))
            scores = self.source.get_scores(start, start + len(groups))
            marks = CodeMatrix.concatenate(chunks)
            start += len(groups)
            if scores.kept_indices is not None:
                groups = [groups[index] for index in scores.kept_indices]
                marks = marks.take(scores.kept_indices)
            yield ExamineeBatch(groups, scores, absence.clear_absent(marks, self.sections.values()))


def compute_group_sums(
    grouped: GroupedExam, validate_names: Callable[[Texts], None] = lambda names: None
) -> GroupSums:
    """`validate_names` receives the group names before any score is read."""
    marking = CompactMarking(grouped.scheme, grouped.exam.contents)
    sums = GroupSums(_iter_values(grouped.exam, grouped.attribute), marking)
    validate_names(sums.names)
    for batch in grouped.iter_batches():
        sums.add(batch)
    return sums


def build_group_table(
    grouped: GroupedExam, sums: GroupSums, min_size: int, *, separate: bool = False
) -> GroupTable:
    """Apply disclosure control to `sums`. `separate` is as in `DisclosurePlan`."""
    rare_items = count_rare_item_examinees(
        sums, min_size, grouped.scheme, grouped.sections, grouped.iter_batches
    )
    return GroupTable.from_sums(sums, DisclosurePlan(sums, rare_items, min_size, separate=separate))


def _iter_values(exam: Exam, attribute: str) -> Iterator[Texts]:
    """Yield the attribute's values by chunk, without the empty ones of erased examinees."""
    if not exam.contents.erased_count:
        return exam.iter_attribute(attribute)
    chunks = zip(exam.iter_attribute(attribute), exam.iter_examinee_ids(), strict=True)
    return (list(compress(values, ids)) for values, ids in chunks)
