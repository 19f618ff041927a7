"""An assembly problem, in terms of item indices."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from examlens.psychometrics.data.arrays import Bools, Floats, Integers

ITEM_COUNT, MAX_OVERLAP, SETS = "item_count", "max_overlap", "sets"
FEASIBILITY_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Constraint:
    """In each form, `lower` <= the sum of the `weights` of its `item_indices` <= `upper`."""

    name: str
    item_indices: Integers
    lower: float = 0
    upper: float = np.inf
    weights: Floats | None = None  # non-negative; None counts the items
    is_optional: bool = False  # a form may instead have none of the items


@dataclass(frozen=True)
class ItemSets:
    """Disjoint sets, such as passages. A form takes 0 of a set, or `min_items` to `max_items`."""

    members: tuple[Integers, ...]
    min_items: int
    max_items: int
    min_count: int  # of sets in a form
    max_count: int
    is_exclusive: bool = False  # a set appears in at most one form


@dataclass(frozen=True)
class Blueprint:
    """Everything that decides feasibility. None stands for a constraint that is absent."""

    pool_size: int
    form_count: int
    item_count: int | None
    max_overlap: int | None  # items that any two forms may share
    constraints: tuple[Constraint, ...] = ()
    sets: ItemSets | None = None

    def list_names(self) -> list[str]:
        fields = {SETS: self.sets, ITEM_COUNT: self.item_count, MAX_OVERLAP: self.max_overlap}
        names = [constraint.name for constraint in self.constraints]
        return names + [name for name, value in fields.items() if value is not None]

    def select_constraints(self, names: Collection[str]) -> Blueprint:
        selected = set(names)
        return replace(
            self,
            item_count=self.item_count if ITEM_COUNT in selected else None,
            max_overlap=self.max_overlap if MAX_OVERLAP in selected else None,
            constraints=tuple(row for row in self.constraints if row.name in selected),
            sets=self.sets if SETS in selected else None,
        )

    @cached_property
    def rows(self) -> ConstraintRows:
        constraints = list(self.constraints)
        if self.item_count is not None:
            size = self.item_count
            constraints.append(Constraint(ITEM_COUNT, np.arange(self.pool_size), size, size))
        first_set_row = len(constraints)
        if sets := self.sets:
            constraints += [
                Constraint(SETS, members, sets.min_items, sets.max_items, is_optional=True)
                for members in sets.members
            ]
        return ConstraintRows.from_constraints(constraints, self.pool_size, first_set_row)


@dataclass(frozen=True)
class ConstraintRows:
    """The constraints on a single form, as a matrix."""

    weights: sparse.csr_array  # (items, rows)
    lower: Floats
    upper: Floats  # finite
    is_optional: Bools
    is_set: Bools

    @classmethod
    def from_constraints(
        cls, constraints: list[Constraint], pool_size: int, first_set_row: int
    ) -> ConstraintRows:
        sizes = [len(row.item_indices) for row in constraints]
        data = [
            np.ones(len(r.item_indices)) if r.weights is None else r.weights for r in constraints
        ]
        indices = np.concatenate([np.zeros(0, np.intp), *(row.item_indices for row in constraints)])
        weights = sparse.csc_array(
            (np.concatenate([[], *data]), indices, np.cumsum([0, *sizes])),
            shape=(pool_size, len(constraints)),
        ).tocsr()
        weights.eliminate_zeros()
        lower = np.array([row.lower for row in constraints], dtype=float)
        max_sums = np.maximum(weights.sum(axis=0), lower)
        return cls(
            weights,
            lower,
            np.minimum(np.array([row.upper for row in constraints], dtype=float), max_sums),
            np.array([row.is_optional for row in constraints], dtype=bool),
            np.arange(len(constraints)) >= first_set_row,
        )

    @cached_property
    def is_available(self) -> Bools:
        """(items,): False for an item that an upper bound of 0 excludes."""
        is_available: Bools = self.weights @ (self.upper <= 0).astype(float) == 0
        return is_available

    @cached_property
    def max_weights(self) -> Floats:
        """(rows,): the largest weight of each row, or 1 for a row without items."""
        max_weights = np.zeros(len(self.lower))
        np.maximum.at(max_weights, self.weights.indices, self.weights.data)
        return np.where(max_weights > 0, max_weights, 1.0)


@dataclass(frozen=True)
class Objective:
    """Minimize the deviation: the largest |a form's sum of `values` − `targets`| over all forms."""

    values: Floats  # (items, dimensions)
    targets: Floats  # (dimensions,)

    @classmethod
    def from_maximin(cls, values: Floats, item_count: int) -> Objective:
        """Maximize the smallest sum, by aiming all sums at one target that none can exceed."""
        target = np.sort(values, axis=0)[-item_count:].sum(axis=0).max()
        return cls(values, np.full(values.shape[1], target))
