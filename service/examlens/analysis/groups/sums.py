"""Sums by group, accumulated over batches of examinees."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from examlens.analysis.data.columns import get_topic_column
from examlens.analysis.data.scores import COMPOSITE, TOPIC, get_present_mask
from examlens.analysis.scoring.rows import ScoreBatch
from examlens.core.errors import build_field_error
from examlens.exams.exam import Texts
from examlens.exams.marking import CompactMarking
from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix, SparseCodeMatrix
from examlens.psychometrics.models.definitions import NOT_PRESENTED
from examlens.schemas.release_rules import Composite, expand_composites

MAX_GROUPS = 100_000
MAX_GROUP_ITEMS = 20_000_000  # groups × items; each takes 16 bytes
_SECTION_STATISTICS = ("score", "scale_score", "proficiency")

# The path of a statistic in a `GroupResult`, such as ("sections", "Maths", "score").
Statistic = tuple[str, ...]


@dataclass(frozen=True)
class ExamineeBatch:
    """The same examinees, in the same order, in each field."""

    groups: Texts
    scores: ScoreBatch
    marks: CodeMatrix  # without the cells of sections that the examinee was absent from


class StatisticSums:
    """The count, sum and sum of squares of one statistic in each group."""

    def __init__(self, group_count: int) -> None:
        self.count = np.zeros(group_count, dtype=np.int64)
        self.sum, self.squares = np.zeros(group_count), np.zeros(group_count)
        # Values are shifted by `origin`, to avoid catastrophic cancellation in the variance.
        self.origin = 0.0

    def add(self, group: Integers, values: Floats) -> None:
        has_value = ~np.isnan(values)
        group, values, group_count = group[has_value], values[has_value], len(self.count)
        if len(values) and not self.count.any():
            self.origin = float(values[0])
        shifted = values - self.origin
        self.count += np.bincount(group, minlength=group_count)
        self.sum += np.bincount(group, shifted, group_count)
        self.squares += np.bincount(group, shifted**2, group_count)


@dataclass(frozen=True)
class CompositeTerms:
    """How a composite relates to the other statistics."""

    has_topic: bool
    # By group, the examinees who have a term but no composite. The terms' sums minus the
    # composite's give their scores. It is 0 if a term is not among the statistics.
    incomplete_counts: Integers


class GroupSums:
    def __init__(self, values: Iterable[Texts], marking: CompactMarking) -> None:
        """`values` yields the attribute's values in chunks."""
        self.names = _collect_group_names(
            values, min(MAX_GROUPS, MAX_GROUP_ITEMS // len(marking.items))
        )
        self._indices_by_name = {name: index for index, name in enumerate(self.names)}
        self.marking, group_count = marking, len(self.names)
        self._presented = marking.outcome != NOT_PRESENTED
        self._credit = marking.credit * self._presented
        self.examinees = np.zeros(group_count, dtype=np.int64)
        self.statistics: dict[Statistic, StatisticSums] = defaultdict(
            lambda: StatisticSums(group_count)
        )
        self.grades: dict[str, Integers] = defaultdict(
            lambda: np.zeros(group_count, dtype=np.int64)
        )
        self.composites: dict[str, CompositeTerms] = {}
        self.item_counts = np.zeros((len(marking.items), group_count), dtype=np.int64)
        self.item_credits = np.zeros((len(marking.items), group_count))

    def get_group_indices(self, batch: ExamineeBatch) -> Integers:
        return np.fromiter(map(self._indices_by_name.__getitem__, batch.groups), dtype=np.intp)

    def find_presented_cells(
        self, marks: CodeMatrix, item_mask: Bools, group: Integers
    ) -> sparse.csr_array:
        """Return an (items, examinees) matrix with an entry for each presented item that the
        (items, groups) `item_mask` selects for the examinee's `group`."""
        cells = marks.to_sparse().tocoo()
        is_selected = item_mask[cells.row, group[cells.col]]
        is_selected &= self._presented[self.marking.offsets[cells.row] + cells.data]
        coordinates = cells.row[is_selected], cells.col[is_selected]
        return sparse.csr_array((cells.data[is_selected], coordinates), shape=marks.shape)

    def add(self, batch: ExamineeBatch) -> None:
        group = self.get_group_indices(batch)
        self.examinees += np.bincount(group, minlength=len(self.names))
        is_present = get_present_mask(batch.scores.total)
        statistics = {name: values[is_present] for name, values in _iter_statistics(batch.scores)}
        for statistic, values in statistics.items():
            self.statistics[statistic].add(group[is_present], values)
        self._add_composite_terms(group[is_present], statistics, batch.scores.rules.composites)
        for name, has_grade in _iter_grade_masks(batch.scores):
            self.grades[name] += np.bincount(
                group[has_grade & is_present], minlength=len(self.names)
            )
        self._add_items(group, batch.marks)

    def _add_composite_terms(
        self,
        group: Integers,
        statistics: Mapping[Statistic, Floats],
        composites: Mapping[str, Composite],
    ) -> None:
        by_column = {_get_rule_column(statistic): statistic for statistic in statistics}
        for name in composites:
            columns = expand_composites([name], composites) - composites.keys()
            terms = [by_column[column] for column in columns & by_column.keys()]
            if name not in self.composites:
                has_topic = any(term[0] == "topics" for term in terms)
                self.composites[name] = CompositeTerms(has_topic, np.zeros_like(self.examinees))
            if len(terms) == len(columns):
                has_term = np.any([~np.isnan(statistics[term]) for term in terms], axis=0)
                is_incomplete = has_term & np.isnan(statistics["composites", name])
                np.add.at(self.composites[name].incomplete_counts, group[is_incomplete], 1)

    def _add_items(self, group: Integers, marks: CodeMatrix) -> None:
        group_count = len(self.names)
        if isinstance(marks, SparseCodeMatrix):
            items = marks.matrix.indices
            cells = self.marking.offsets[items] + marks.matrix.data
            flat_index = items.astype(np.intp) * group_count + group[marks.examinee_indices]
            np.add.at(self.item_counts.reshape(-1), flat_index[self._presented[cells]], 1)
            np.add.at(self.item_credits.reshape(-1), flat_index, self._credit[cells])
            return
        for item, row in enumerate(marks.to_dense()):
            cells = row.astype(np.intp) + self.marking.offsets[item]
            presented = self._presented.take(cells)
            self.item_counts[item] += np.bincount(group[presented], minlength=group_count)
            self.item_credits[item] += np.bincount(group, self._credit.take(cells), group_count)


def _collect_group_names(values: Iterable[Texts], max_group_count: int) -> Texts:
    """Return the sorted distinct `values`, with None last."""
    names: set[str | None] = set()
    for chunk in values:
        names.update(chunk)
        if len(names) > max_group_count:
            raise build_field_error(
                "query.attribute", f"the attribute has more than {max_group_count:,} values"
            )
    return sorted(names, key=lambda name: (name is None, name))


def _iter_statistics(batch: ScoreBatch) -> Iterator[tuple[Statistic, Floats]]:
    yield ("score",), batch.total["score"]
    for section, scores in batch.sections.items():
        is_present = get_present_mask(scores)
        for name in _SECTION_STATISTICS:
            if name in scores:
                yield ("sections", section, name), np.where(is_present, scores[name], np.nan)
    for field, prefix, columns in (
        ("composites", COMPOSITE, batch.release),
        ("topics", TOPIC, batch.total),
    ):
        for name, values in columns.items():
            if name.startswith(prefix):
                yield (field, name.removeprefix(prefix)), values
    if "passed" in batch.release:
        yield ("pass_rate",), batch.release["passed"]


def _get_rule_column(statistic: Statistic) -> str | None:
    """Return the column name of `statistic` in a composite, or None for a rule's result."""
    match statistic:
        case ("score",):
            return "score"
        case ("sections", section, name):
            return f"{section}_{name}"
        case ("topics", name):
            return get_topic_column(name)
    return None


def _iter_grade_masks(batch: ScoreBatch) -> Iterator[tuple[str, Bools]]:
    """Yield each grade's name and the mask of the examinees who have it."""
    for index, name in enumerate(batch.rules.grades.names if batch.rules.grades else ()):
        yield name, batch.release["grade"] == index
