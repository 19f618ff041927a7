"""Computes group statistics from sums, and withholds those of small groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from examlens.analysis.groups.disclosure_plan import DisclosurePlan
from examlens.analysis.groups.sums import GroupSums, Statistic, StatisticSums
from examlens.analysis.groups.withholding import Disclosure
from examlens.exams.exam import Texts
from examlens.psychometrics.data.arrays import Bools, Floats, Integers

_DECIMALS = 6


@dataclass(frozen=True)
class Means:
    count: Integers
    mean: Floats
    se: Floats


@dataclass(frozen=True)
class GroupTable:
    """Columns with the total in row 0, and then a row for each group. NaN represents null."""

    names: Texts
    examinee_count: Integers
    absent_count: Integers
    withheld: Bools
    means: dict[Statistic, Means]
    grades: dict[str, Floats]
    items: dict[str, Floats]
    row_indices: dict[str, int]  # by group name

    @classmethod
    def from_sums(cls, sums: GroupSums, plan: DisclosurePlan) -> GroupTable:
        def compute_item_means(item_index: int) -> Floats:
            disclosure = plan.plan_item(item_index)
            credits = _prepend_total(sums.item_credits[item_index], disclosure)
            counts = _prepend_total(sums.item_counts[item_index], disclosure)
            return _mask_and_round(_divide_by_count(credits, counts), disclosure)

        present_counts = sums.statistics["score",].count
        graded = plan.plan_independent(sum(sums.grades.values(), np.zeros_like(present_counts)))
        return cls(
            names=[None, *sums.names],
            row_indices={name: row for row, name in enumerate(sums.names, 1) if name is not None},
            examinee_count=_prepend_total(sums.examinees),
            absent_count=_prepend_total(sums.examinees - present_counts),
            withheld=plan.overall.row_mask,
            means={
                name: _compute_means(moments, plan.plan_mean(name))
                for name, moments in sums.statistics.items()
            },
            grades={
                name: _mask_and_round(_prepend_total(counts, graded), graded)
                for name, counts in sums.grades.items()
            },
            items={
                item.item_id: compute_item_means(index)
                for index, item in enumerate(sums.marking.items)
                if not item.annulled
            },
        )

    def get_row(self, row_index: int) -> dict[str, Any]:
        """Return the row at `row_index`, in the shape of a `GroupResult`."""
        row: dict[str, Any] = {
            "group": self.names[row_index],
            "examinee_count": int(self.examinee_count[row_index]),
            "absent_count": int(self.absent_count[row_index]),
            "withheld": bool(self.withheld[row_index]),
            "score": None,
            "sections": {},
            "composites": {},
            "topics": {},
            "pass_rate": None,
            "grades": {
                name: _to_optional_number(counts[row_index], int)
                for name, counts in self.grades.items()
            },
            "items": {
                name: _to_optional_number(credits[row_index])
                for name, credits in self.items.items()
            },
        }
        for statistic, means in self.means.items():
            mean = {
                "count": int(means.count[row_index]),
                "mean": _to_optional_number(means.mean[row_index]),
                "se": _to_optional_number(means.se[row_index]),
            }
            match statistic:
                case ("sections", section, name):
                    empty = dict.fromkeys(("score", "scale_score", "proficiency"))
                    row["sections"].setdefault(section, empty)[name] = mean
                case (field, name):
                    row[field][name] = mean
                case (field,):
                    row[field] = mean
        return row


def _compute_means(moments: StatisticSums, disclosure: Disclosure) -> Means:
    count, total, squares = (
        _prepend_total(sums, disclosure) for sums in (moments.count, moments.sum, moments.squares)
    )
    mean = _divide_by_count(total, count)
    variance = _divide_by_count(np.maximum(squares - total * mean, 0), count - 1)
    se = np.sqrt(_divide_by_count(variance, count))
    return Means(
        count, _mask_and_round(mean + moments.origin, disclosure), _mask_and_round(se, disclosure)
    )


def _prepend_total(sums: Any, disclosure: Disclosure | None = None) -> Any:
    """Prepend the sum over the groups that the total covers, or over all if it is withheld."""
    covered = sums[disclosure.total_mask] if disclosure and disclosure.total_mask.any() else sums
    return np.concatenate([[covered.sum()], sums])


def _divide_by_count(total: Floats, count: Integers) -> Floats:
    quotient: Floats = total / np.where(count > 0, count, np.nan)
    return quotient


def _mask_and_round(values: Floats, disclosure: Disclosure) -> Floats:
    return np.where(disclosure.row_mask, np.nan, values).round(_DECIMALS) + 0.0  # no -0.0


def _to_optional_number(value: float, number_type: type[float] | type[int] = float) -> float | None:
    return number_type(value) if value == value else None  # not NaN
