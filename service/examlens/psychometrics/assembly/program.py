"""A blueprint as a mixed-integer linear program.

The program has one block of variables for each entry of `multiplicities`. A block of multiplicity 1
is one form. A block of multiplicity m is the sum of m forms, which is a relaxation. So [1, …, 1] is
exact, [1, F − 1] finds one form that leaves enough items for the others, and [F] is the smallest.

Items that no constraint tells apart form a class, and share one integer variable in each block.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from typing import Any, cast

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, OptimizeResult, linprog, milp

from examlens.psychometrics.assembly.budget import Budget
from examlens.psychometrics.assembly.problem import Blueprint
from examlens.psychometrics.data.arrays import Floats, Integers

OPTIMAL, LIMIT_REACHED, INFEASIBLE = range(3)  # SciPy's status codes
# HiGHS cannot be interrupted. A solve restarts with twice the time whenever this much has passed,
# so that the progress callback gets to cancel it.
_FIRST_SOLVE_SECONDS = 15.0
_MAX_TIER_VARIABLES = 30_000

type Matrix = sparse.sparray | Floats


class Program:
    """Variables are added in ranges, and each range is identified by its first index."""

    def __init__(self) -> None:
        self.upper: Floats = np.zeros(0)
        self.costs: Floats = np.zeros(0)
        self.integrality: Integers = np.zeros(0, dtype=np.uint8)
        self._entries: list[tuple[Floats, Integers, Integers]] = []
        self._row_bounds: list[Floats] = []
        self._row_count = 0

    def add_variables(
        self, upper: Floats, *, is_integer: bool = False, costs: Floats | float = 0.0
    ) -> int:
        start = len(self.upper)
        self.upper = np.append(self.upper, upper)
        self.costs = np.append(self.costs, np.broadcast_to(costs, len(upper)))
        self.integrality = np.append(self.integrality, np.full(len(upper), is_integer))
        return start

    def add_rows(
        self,
        terms: Mapping[int, Matrix],
        lower: Floats | float = -np.inf,
        upper: Floats | float = np.inf,
    ) -> None:
        """lower <= Σ matrix @ (the variables from start) <= upper, over `terms`' start: matrix."""
        row_count = 0
        for start, matrix in terms.items():
            entries = sparse.coo_array(cast(Any, matrix))
            row_count = entries.shape[0]
            self._entries.append((entries.data, entries.row + self._row_count, entries.col + start))
        self._row_bounds.append(np.array([np.broadcast_to(b, row_count) for b in (lower, upper)]))
        self._row_count += row_count

    def build_rows(self) -> tuple[sparse.csr_array, Floats, Floats]:
        data, rows, columns = (np.concatenate(part) for part in zip(*self._entries, strict=True))
        lower, upper = np.hstack(self._row_bounds)
        shape = (self._row_count, len(self.upper))
        return sparse.csr_array((data, (rows, columns)), shape=shape), lower, upper

    def solve_integer(self, budget: Budget, **options: float) -> OptimizeResult:
        """Raise `TimeLimitError` rather than return a result that depends on the clock."""
        matrix, lower, upper = self.build_rows()
        solve_seconds = _FIRST_SOLVE_SECONDS
        while True:
            budget.add_work(5000 + 10 * matrix.nnz)
            time_limit = max(min(solve_seconds, budget.remaining_seconds), 0)
            result = milp(
                self.costs,
                integrality=self.integrality,
                bounds=Bounds(0, self.upper),
                constraints=LinearConstraint(matrix, lower, upper),
                options=cast(Any, {"time_limit": time_limit, **options}),
            )
            if "Time limit" not in result.message:
                return result
            solve_seconds *= 2

    def solve_linear(self, budget: Budget) -> OptimizeResult:
        """Solve without integrality. The result has reduced costs, which `milp` does not give."""
        matrix, lower, upper = self.build_rows()
        limits = np.concatenate([upper, -lower])
        matrix = sparse.vstack([matrix, -matrix], format="csr")
        can_bind = matrix.maximum(0) @ self.upper > limits
        budget.add_work(5000 + 2 * matrix.nnz)
        result = linprog(
            self.costs,
            A_ub=matrix[can_bind],
            b_ub=limits[can_bind],
            bounds=np.column_stack([np.zeros(len(self.upper)), self.upper]),
            method="highs-ipm",
            options={"time_limit": max(budget.remaining_seconds, 0), "presolve": False},
        )
        budget.check_time()
        return result


@dataclass(frozen=True)
class Block:
    """The first index of each range of a block's variables."""

    class_counts: int  # the number of items taken from each class
    activations: int  # for each optional row, the number of forms that have its items


def group_items(blueprint: Blueprint) -> list[Integers]:
    """Partition the available items into classes with equal weights in every row."""
    weights = blueprint.rows.weights
    classes: dict[tuple[bytes, bytes], list[int]] = {}
    for item_index in np.flatnonzero(blueprint.rows.is_available).tolist():
        entries = slice(weights.indptr[item_index], weights.indptr[item_index + 1])
        key = weights.indices[entries].tobytes(), weights.data[entries].tobytes()
        classes.setdefault(key, []).append(item_index)
    return [np.array(members) for members in classes.values()]


def has_partial_overlap(blueprint: Blueprint) -> bool:
    return blueprint.form_count > 1 and bool(blueprint.max_overlap)


class BlueprintProgram(Program):
    """`classes` partitions the items that the forms may use.

    With `is_elastic`, a form may fall short of a minimum, and the cost is the number of items by
    which the forms do so in total.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        classes: Sequence[Integers],
        multiplicities: Sequence[int],
        *,
        is_elastic: bool = False,
    ) -> None:
        super().__init__()
        self.blueprint, self.classes, self._is_elastic = blueprint, classes, is_elastic
        self._sizes = np.array([len(members) for members in classes], dtype=float)
        first_members = np.array([members[0] for members in classes], dtype=np.intp)
        self._weights = blueprint.rows.weights[first_members].T.tocsr()
        self._identity = sparse.eye_array(len(classes))
        self.deviation = self.add_variables(np.array([np.inf]))
        self.blocks = [self._add_block(count) for count in multiplicities if count]
        if blueprint.sets and blueprint.sets.is_exclusive:
            is_set = blueprint.rows.is_set[blueprint.rows.is_optional]
            set_rows = sparse.eye_array(len(is_set), format="csr")[is_set]
            self.add_rows({block.activations: set_rows for block in self.blocks}, upper=1)
        totals: dict[int, Matrix] = {block.class_counts: self._identity for block in self.blocks}
        if blueprint.max_overlap == 0 and len(self.blocks) > 1:
            self.add_rows(totals, upper=self._sizes)
        elif has_partial_overlap(blueprint):
            self._limit_total_overlap(totals)

    def _add_block(self, multiplicity: int) -> Block:
        rows, sets = self.blueprint.rows, self.blueprint.sets
        is_integer = multiplicity == 1 or self._is_elastic
        max_uses = 1 if self.blueprint.max_overlap == 0 else multiplicity
        counts = self.add_variables(self._sizes * max_uses, is_integer=is_integer)
        optional, required = rows.is_optional, ~rows.is_optional
        activations = self.add_variables(
            np.full(optional.sum(), float(multiplicity)), is_integer=is_integer
        )
        lower, upper = multiplicity * rows.lower[required], multiplicity * rows.upper[required]
        terms: dict[int, Matrix] = {counts: self._weights[required]}
        if self._is_elastic:
            self.add_rows(terms, upper=upper)
            missing = self.add_variables(np.full(len(lower), np.inf), is_integer=True, costs=1.0)
            self.add_rows(terms | {missing: sparse.diags_array(rows.max_weights[required])}, lower)
        else:
            self.add_rows(terms, lower, upper)
        terms = {counts: self._weights[optional]}
        self.add_rows(terms | {activations: sparse.diags_array(-rows.lower[optional])}, lower=0)
        self.add_rows(terms | {activations: sparse.diags_array(-rows.upper[optional])}, upper=0)
        if sets:
            terms = {activations: rows.is_set[None, optional].astype(float)}
            if self._is_elastic:
                missing = self.add_variables(
                    np.array([np.inf]), is_integer=True, costs=sets.min_items
                )
                terms[missing] = np.ones((1, 1))
            self.add_rows(terms, multiplicity * sets.min_count, multiplicity * sets.max_count)
        return Block(counts, activations)

    def _limit_total_overlap(self, totals: dict[int, Matrix]) -> None:
        """Bound the sum of the overlaps of all pairs of forms.

        An item's use number k + 1 adds k to that sum. Uses are grouped in tiers, each at the cost
        of its first use, which keeps a large program small and is still a relaxation.
        """
        form_count, class_count = self.blueprint.form_count, len(self.classes)
        tier_count = min(form_count, max(2, _MAX_TIER_VARIABLES // max(class_count, 1)))
        edges = [0, *np.unique(np.linspace(1, form_count, tier_count).round()).tolist()]
        tiers = {
            self.add_variables(self._sizes * (stop - start)): start
            for start, stop in pairwise(edges)
        }
        self.add_rows(totals | dict.fromkeys(tiers, -self._identity), upper=0)
        pair_count = form_count * (form_count - 1) / 2
        self.add_rows(
            {tier: np.full((1, class_count), float(cost)) for tier, cost in tiers.items()},
            upper=pair_count * (self.blueprint.max_overlap or 0),
        )

    def require_integers(self, block_index: int) -> None:
        block = self.blocks[block_index]
        stop = block.activations + self.blueprint.rows.is_optional.sum()
        self.integrality[block.class_counts : stop] = 1

    def link_items_to_activations(self) -> None:
        """Tighten the relaxation: no item is in more forms than activate its optional rows."""
        entries = self._weights[self.blueprint.rows.is_optional].tocoo()
        row_indices = np.arange(entries.nnz)
        counts = sparse.coo_array(
            (np.ones(entries.nnz), (row_indices, entries.col)),
            shape=(entries.nnz, entries.shape[1]),
        )
        sizes = sparse.coo_array(
            (-self._sizes[entries.col], (row_indices, entries.row)),
            shape=(entries.nnz, entries.shape[0]),
        )
        for block in self.blocks:
            self.add_rows({block.class_counts: counts, block.activations: sizes}, upper=0)

    def limit_pairwise_overlap(self) -> None:
        """Make the overlap exact. Every class must be one item, and every block one form."""
        identity, ones = self._identity, np.ones(len(self.classes))
        for first, second in combinations(self.blocks, 2):
            shared = self.add_variables(ones)
            terms = {first.class_counts: identity, second.class_counts: identity, shared: -identity}
            self.add_rows(terms, upper=1)
            self.add_rows({shared: ones[None]}, upper=self.blueprint.max_overlap or 0)

    def get_class_counts(self, solution: Floats, block_index: int) -> Floats:
        start = self.blocks[block_index].class_counts
        return solution[start : start + len(self.classes)]

    def extract_forms(self, solution: Floats, form_count: int) -> list[Integers]:
        """The first `form_count` blocks, which take each class's items in rotation."""
        forms, offsets = [], np.zeros(len(self.classes), dtype=np.intp)
        for block_index in range(form_count):
            counts = self.get_class_counts(solution, block_index).round().astype(np.intp)
            parts = (
                np.roll(self.classes[index], -offsets[index])[: counts[index]]
                for index in np.flatnonzero(counts).tolist()
            )
            forms.append(np.concatenate([np.zeros(0, np.intp), *parts]))
            offsets += counts
        return forms
