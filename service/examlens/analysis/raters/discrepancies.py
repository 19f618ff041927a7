"""The scripts that need another rating, in order of urgency.

They are stored as score columns, with one set of columns for each of an examinee's scripts. An
erasure then removes them with the examinee's other scores.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import get_args

import numpy as np

from examlens.analysis.data.answers import SectionAnswers
from examlens.analysis.data.scores import Scores
from examlens.analysis.planning.plan import SectionPlan
from examlens.analysis.raters.statistics import get_max_difference
from examlens.analysis.section.rater_warnings import find_unrated_scripts
from examlens.exams.exam import CHUNK_SIZE
from examlens.exams.ratings import RatingTable
from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.raters.agreement import find_discrepant_scripts
from examlens.schemas.results.raters import Cut, DiscrepancyReason, RatingDiscrepancy, ScriptRating

REASONS: tuple[DiscrepancyReason, ...] = get_args(DiscrepancyReason)
_DISAGREEMENT, _ERRATIC_RATER, _UNRATED = range(1, len(REASONS) + 1)  # 0 is no discrepancy
_DECIMALS = 4


@dataclass(frozen=True)
class Discrepancies:
    """One entry per script."""

    examinees: Integers
    items: Integers  # indices into the exam's items
    reasons: Integers
    spreads: Floats  # the range of the ratings, as a proportion of `max_score`
    cuts: Integers  # the index of the nearest cut
    distances: Floats  # NaN without a cut

    def __len__(self) -> int:
        return len(self.examinees)

    def _get_columns(self) -> Scores:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def select(self, rows: Integers | slice) -> Discrepancies:
        return Discrepancies(**{name: column[rows] for name, column in self._get_columns().items()})

    @classmethod
    def concatenate(cls, parts: Sequence[Discrepancies]) -> Discrepancies:
        """Merge `parts` and sort them: nearest a cut first, and then by spread."""
        indices, floats = np.zeros(0, dtype=np.intp), np.zeros(0)
        empty = cls(indices, indices, indices, floats, indices, floats)
        columns = [part._get_columns() for part in (empty, *parts)]
        merged = cls(
            **{
                name: np.concatenate([part_columns[name] for part_columns in columns])
                for name in columns[0]
            }
        )
        keys = merged.items, merged.examinees, -merged.spreads, merged.distances
        return merged.select(np.lexsort(keys))

    def to_scores(self, examinee_count: int) -> Scores:
        by_examinee = self.select(np.argsort(self.examinees, kind="stable"))
        examinees, scores = by_examinee.examinees, Scores()
        slots = np.arange(len(examinees)) - examinees.searchsorted(examinees)
        for slot in range(slots.max(initial=0) + 1):
            columns = by_examinee.select(np.flatnonzero(slots == slot))._get_columns()
            rows = columns.pop("examinees")
            for name, values in columns.items():
                scores[f"{name}:{slot}"] = np.zeros(examinee_count, dtype=values.dtype)
                scores[f"{name}:{slot}"][rows] = values
        return scores

    @classmethod
    def from_scores(cls, scores: Scores) -> Discrepancies:
        names, parts = [field.name for field in fields(cls)][1:], []
        for slot in range(len(scores) // len(names)):
            rows = np.flatnonzero(scores[f"reasons:{slot}"])
            parts.append(cls(rows, *(scores[f"{name}:{slot}"][rows] for name in names)))
        return cls.concatenate(parts)

    def describe(
        self,
        item_ids: Sequence[str],
        cuts: Sequence[Cut],
        load_chunk: Callable[[int], tuple[Sequence[str], RatingTable]],
    ) -> list[RatingDiscrepancy]:
        """`load_chunk` returns the examinee ids and the ratings of the chunk with an index.

        An examinee who was erased after these discrepancies were loaded is omitted.
        """
        documents, chunk_indices = {}, self.examinees // CHUNK_SIZE
        for chunk_index in np.unique(chunk_indices).tolist():
            examinee_ids, table = load_chunk(chunk_index)
            for row in np.flatnonzero(chunk_indices == chunk_index).tolist():
                examinee, item = int(self.examinees[row]) % CHUNK_SIZE, int(self.items[row])
                if not examinee_ids[examinee]:
                    continue
                ratings = list(_iter_script_ratings(table, examinee, item))
                scores, has_cut = (
                    [rating.score for rating in ratings],
                    not np.isnan(self.distances[row]),
                )
                documents[row] = RatingDiscrepancy(
                    examinee_id=examinee_ids[examinee],
                    item_id=item_ids[item],
                    reason=REASONS[self.reasons[row] - 1],
                    ratings=ratings,
                    difference=round(max(scores) - min(scores), 9) if scores else None,
                    nearest_cut=cuts[self.cuts[row]] if has_cut else None,
                    cut_distance=self.distances[row] if has_cut else None,
                )
        return [documents[row] for row in sorted(documents)]


def _iter_script_ratings(table: RatingTable, examinee: int, item: int) -> Iterator[ScriptRating]:
    ratings = table.ratings
    for row in range(*ratings.examinees.searchsorted(np.array([examinee, examinee + 1], np.int32))):
        if ratings.items[row] == item and ratings.raters[row] >= 0:
            rater_id = table.rater_ids[ratings.raters[row]]
            yield ScriptRating(rater_id=rater_id, score=ratings.values[row])


def find_discrepancies(
    section: SectionPlan,
    answers: SectionAnswers,
    erratic_ids: Collection[str],
    cut_distances: Mapping[int, Floats],
) -> Discrepancies:
    """`answers` are those to the scored items. `cut_distances` has, by the index of each cut that
    the section can affect, every examinee's distance from it."""
    assert answers.ratings is not None
    table, items = answers.ratings.table, answers.marking.items
    ratings = table.ratings
    ranges = find_discrepant_scripts(
        ratings, np.array([get_max_difference(item, section) for item in items])
    )
    is_erratic = np.array([rater_id in erratic_ids for rater_id in table.rater_ids], dtype=bool)
    is_all_erratic = ratings.average_by_script(is_erratic[ratings.raters]) == 1
    reasons = np.where(ranges > 0, _DISAGREEMENT, is_all_erratic * _ERRATIC_RATER)
    scripts, (unrated_rows, unrated_examinees) = (
        np.flatnonzero(reasons),
        find_unrated_scripts(answers),
    )
    examinees = np.concatenate([ratings.script_examinees[scripts], unrated_examinees])
    maximums = np.array([item.max_score or 1 for item in items])
    spreads = (ranges / maximums[ratings.script_items])[scripts]
    cuts, distances = np.zeros(len(examinees), dtype=np.intp), np.full(len(examinees), np.inf)
    for cut_index, cut_distance in cut_distances.items():
        is_nearer = cut_distance[examinees] < distances
        cuts[is_nearer], distances[is_nearer] = cut_index, cut_distance[examinees[is_nearer]]
    return Discrepancies(
        examinees=examinees,
        items=np.array(answers.item_indices)[
            np.concatenate([ratings.script_items[scripts], unrated_rows])
        ],
        reasons=np.concatenate([reasons[scripts], np.full(len(unrated_rows), _UNRATED)]),
        spreads=np.concatenate([spreads, np.ones(len(unrated_rows))]).round(_DECIMALS),
        cuts=cuts,
        distances=np.where(np.isinf(distances), np.nan, distances.round(_DECIMALS)),
    )
