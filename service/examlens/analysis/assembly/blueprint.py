"""Translate a request's constraints into the engine's blueprint."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from examlens.analysis.assembly.attributes import (
    MISSING_VALUES,
    AttributeReaders,
    normalize_value,
    parse_number,
)
from examlens.core.errors import build_field_error
from examlens.core.limits import MAX_LISTED
from examlens.psychometrics.assembly.problem import Blueprint, Constraint, ItemSets
from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.schemas.assembly import AssemblyRequest, ItemPool, PoolItem, Range, SetRules


class BlueprintBuilder:
    """The blueprint's item indices refer to `items`, which are the eligible ones."""

    def __init__(self, pool: ItemPool, request: AssemblyRequest, readers: AttributeReaders) -> None:
        self._pool, self._request, self._readers = pool, request, readers
        self._reasons = {item.item_id: self._explain_ineligibility(item) for item in pool.items}
        self.items = [item for item in pool.items if not self._reasons[item.item_id]]
        self.ineligible_item_counts = dict(Counter(filter(None, self._reasons.values())))
        self.warnings: list[str] = []
        self._indices = {item.item_id: index for index, item in enumerate(self.items)}
        self._value_indices: dict[str, dict[str, list[int]]] = {}

    def _explain_ineligibility(self, item: PoolItem) -> str | None:
        if item.status in ("retired", "compromised"):
            return item.status
        if item.annulled:
            return "annulled"
        if (item.status == "pretest" or item.pretest) and not self._request.allow_pretest:
            return "pretest"
        if not item.proficiency:
            return "no_parameters"
        # Information grows with a², although such an item counts against able examinees.
        if item.proficiency.a <= 0:
            return "nonpositive_slope"
        return "no_points" if item.get_points(self._pool.points)[0] <= 0 else None

    def build_blueprint(self) -> Blueprint:
        request = self._request
        constraints = (*self._build_attribute_constraints(), *self._build_item_constraints())
        return Blueprint(
            len(self.items),
            request.form_count,
            request.item_count,
            request.overlap_limit,
            constraints,
            self._build_sets(request.sets) if request.sets else None,
        )

    def _build_attribute_constraints(self) -> Iterator[Constraint]:
        request = self._request
        points = np.array([item.get_points(self._pool.points)[0] for item in self.items], float)
        for index, name in enumerate(request.get_constraint_names()):
            constraint, is_match = request.constraints[index], np.ones(len(self.items), dtype=bool)
            for attribute, condition in constraint.where.items():
                field = f"constraints.{index}.where.{attribute}"
                is_match &= self._match_condition(attribute, condition, field)
            weights = points[is_match] if constraint.measure == "points" else None
            lower, upper = constraint.min or 0, np.inf if constraint.max is None else constraint.max
            yield Constraint(name, np.flatnonzero(is_match), lower, upper, weights)

    def _index_values(self, attribute: str, field: str) -> dict[str, list[int]]:
        """The indices of the items that have each value of `attribute`."""
        if attribute not in self._value_indices:
            read_values = self._readers.get_reader(attribute, field)
            indices = self._value_indices[attribute] = {}
            for index, item in enumerate(self.items):
                for value in dict.fromkeys(read_values(item)):
                    indices.setdefault(value, []).append(index)
        return self._value_indices[attribute]

    def _match_condition(self, attribute: str, condition: list[str] | Range, field: str) -> Bools:
        value_indices = self._index_values(attribute, field)
        if isinstance(condition, Range):
            lower = -np.inf if condition.min is None else condition.min
            upper = np.inf if condition.max is None else condition.max
            values = [
                value
                for value, indices in value_indices.items()
                if lower <= parse_number(value, self.items[indices[0]], field) <= upper
            ]
        else:
            values = [normalize_value(value) for value in condition]
            if unknown := [v for v in condition if normalize_value(v) not in value_indices]:
                self.warnings.append(f"{field}: no eligible item has the value '{unknown[0]}'.")
        is_match = np.zeros(len(self.items), dtype=bool)
        is_match[[index for value in values for index in value_indices.get(value, ())]] = True
        return is_match

    def _find_items(self, item_ids: Sequence[str], field: str) -> Integers:
        """The indices of those of `item_ids` that are eligible."""
        for item_id in item_ids:
            if item_id not in self._reasons:
                raise build_field_error(field, f"the pool has no item '{item_id}'")
        indices = {self._indices[item_id] for item_id in item_ids if item_id in self._indices}
        return np.array(sorted(indices), dtype=np.intp)

    def _build_item_constraints(self) -> Iterator[Constraint]:
        request = self._request
        for index, group in enumerate(request.enemies):
            name = f"enemies.{index}"
            yield Constraint(name, self._find_items(group, name), upper=1)
        for index, group in enumerate(request.all_or_none):
            name, size = f"all_or_none.{index}", len(group)
            yield Constraint(name, self._find_items(group, name), size, size, is_optional=True)
        if request.include:
            for item_id in request.include:
                if reason := self._reasons.get(item_id):
                    raise build_field_error("include", f"item '{item_id}' is ineligible: {reason}")
            included = self._find_items(request.include, "include")
            yield Constraint("include", included, lower=len(included))
        if request.exclude:
            yield Constraint("exclude", self._find_items(request.exclude, "exclude"), upper=0)
        if request.match_item_ids:
            reference = self._find_items(request.match_item_ids, "match_item_ids")
            yield Constraint("match_item_ids", reference, upper=request.overlap_limit)
        if request.max_exposure is not None:
            if not any("exposure" in item.model_fields_set for item in self._pool.items):
                raise build_field_error("max_exposure", "no item of the pool has an `exposure`")
            is_overexposed = [item.exposure > request.max_exposure for item in self.items]
            yield Constraint("max_exposure", np.flatnonzero(is_overexposed), upper=0)
        if request.anchor_count:
            yield Constraint("anchor_count", self._find_anchors(), lower=request.anchor_count)

    def _find_anchors(self) -> Integers:
        request, indices, has_precision = self._request, [], False
        for index, item in enumerate(self.items):
            assert item.proficiency
            count, error = item.proficiency.examinee_count, item.proficiency.b_se
            if count is None and error is None:
                continue
            has_precision = True
            has_sample = count is None or count >= request.anchor_min_examinee_count
            is_precise = error is None or error <= request.anchor_max_se
            if has_sample and is_precise and item.status == "active" and not item.pretest:
                indices.append(index)
        if not has_precision:
            message = (
                "no eligible item has an `examinee_count` or a `b_se` to judge its estimate by"
            )
            raise build_field_error("anchor_count", message)
        return np.array(indices, dtype=np.intp)

    def _build_sets(self, rules: SetRules) -> ItemSets:
        field = "sets.attribute"
        value_indices = self._index_values(rules.attribute, field)
        members = [
            indices for value, indices in value_indices.items() if value not in MISSING_VALUES
        ]
        if len(members) > MAX_LISTED:
            message = f"there are {len(members):,} sets, over the limit of {MAX_LISTED:,}"
            raise build_field_error(field, message)
        for index, count in Counter(index for indices in members for index in indices).items():
            if count > 1:
                message = f"item '{self.items[index].item_id}' belongs to {count} sets; allow one"
                raise build_field_error(field, message)
        counts = rules.count_range
        return ItemSets(
            tuple(map(np.array, members)),
            rules.min_items,
            rules.max_items,
            math.ceil(max(counts.min or 0, 0)),
            self._request.item_count if counts.max is None else math.floor(counts.max),
            rules.exclusive,
        )
