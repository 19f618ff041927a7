"""Arrays of exact fractions, so that rounding error cannot move a score across a boundary."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import NDArray

from examlens.psychometrics.data.arrays import Bools, Floats

MILLIONTHS = 10**6
_MAX_EXACT_FLOAT = 2**53
_MAX_FRACTION_DENOMINATOR, _MAX_INFERRED_DENOMINATOR = 10**7, 10**9


@dataclass(frozen=True)
class FractionArray:
    numerators: NDArray[Any]  # int64, or Python integers where int64 could overflow
    denominator: int
    has_value: Bools
    absent: Bools  # whether the value is missing because the examinee was absent

    @classmethod
    def from_floats(cls, values: Floats, denominator: int, absent: Bools) -> FractionArray:
        """Convert `values`, which are multiples of 1/`denominator` up to floating-point error."""
        has_value = ~(np.isnan(values) | absent)
        numerators = np.rint(np.where(has_value, values, 0) * float(denominator))
        if np.abs(numerators).max(initial=0) >= _MAX_EXACT_FLOAT:
            return cls(
                np.array([*map(int, numerators)], dtype=object), denominator, has_value, absent
            )
        return cls(numerators.astype(np.int64), denominator, has_value, absent)

    def to_floats(self) -> Floats:
        numerators = (
            self.numerators
            if self.denominator < _MAX_EXACT_FLOAT
            else self.numerators.astype(object)
        )
        values: Floats = np.where(
            self.has_value, (numerators / self.denominator).astype(float), np.nan
        )
        return values

    def is_at_least(self, minimum: Fraction) -> Bools:
        return np.asarray(
            self.has_value & (self.numerators >= math.ceil(minimum * self.denominator))
        )

    def fill_zero(self, absentees: Bools) -> FractionArray:
        """Replace the missing values of `absentees` with 0."""
        return replace(self, has_value=self.has_value | absentees, absent=self.absent & ~absentees)

    def round(self, decimals: int) -> FractionArray:
        """Round to `decimals` places, with halves away from zero."""
        numerators = _multiply_exactly(
            np.abs(self.numerators), 2 * 10**decimals, 2 * self.denominator
        )
        rounded = (numerators + self.denominator) // (2 * self.denominator)
        return replace(
            self,
            numerators=np.where(self.numerators < 0, -rounded, rounded),
            denominator=10**decimals,
        )


def infer_denominator(values: Floats) -> int:
    """Return a common denominator of `values`, such as 3 for scores in thirds of a point.

    If there is none up to `_MAX_INFERRED_DENOMINATOR`, return that limit.
    """
    remaining, denominator = np.unique(values[~np.isnan(values)]), 1
    while len(remaining := remaining[np.rint(remaining * denominator) / denominator != remaining]):
        fraction = Fraction(float(remaining[0])).limit_denominator(_MAX_FRACTION_DENOMINATOR)
        denominator = math.lcm(denominator, fraction.denominator)
        if float(fraction) != remaining[0] or denominator > _MAX_INFERRED_DENOMINATOR:
            return _MAX_INFERRED_DENOMINATOR
        remaining = remaining[1:]
    return denominator


def apply_weights(terms: Sequence[tuple[FractionArray, Fraction]]) -> list[FractionArray]:
    """Multiply each column by its weight, over a common denominator and a dtype that fits the
    sum."""
    factors = [weight / column.denominator for column, weight in terms]
    denominator = math.lcm(*(factor.denominator for factor in factors))
    multipliers = [int(factor * denominator) for factor in factors]
    max_sum = sum(
        _compute_max_magnitude(column.numerators) * abs(multiplier)
        for (column, _), multiplier in zip(terms, multipliers, strict=True)
    )
    return [
        replace(
            column,
            numerators=_multiply_exactly(column.numerators, multiplier, max_sum),
            denominator=denominator,
        )
        for (column, _), multiplier in zip(terms, multipliers, strict=True)
    ]


def _compute_max_magnitude(numerators: NDArray[Any]) -> int:
    return int(np.abs(numerators).max(initial=1))


def _multiply_exactly(numerators: NDArray[Any], factor: int, headroom: int) -> NDArray[Any]:
    """Multiply by `factor`, in Python integers if the product plus `headroom` could reach 2⁵³."""
    fits = _compute_max_magnitude(numerators) * abs(factor) + headroom < _MAX_EXACT_FLOAT
    return np.asarray((numerators if fits else numerators.astype(object)) * factor)
