"""A section's nodes, their families, and the indices of their values in the parameter vector."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.psychometrics.families.family import SLOPE, Family
from examlens.psychometrics.models.definitions import Model, Node


@dataclass(frozen=True)
class NodeSet:
    """Nodes of one trait and one family, which are processed together."""

    trait: int
    family: Family
    items: Integers  # ascending
    entries: slice  # of the vector

    def get_view(self, vector: Floats) -> Floats:
        """Return this set's part of `vector`, as a view of shape (items, size)."""
        return vector[self.entries].reshape(len(self.items), self.family.size)

    @cached_property
    def parameter_indices(self) -> Integers:
        """(items, size): the index of each value in the vector."""
        return np.arange(self.entries.start, self.entries.stop).reshape(len(self.items), -1)


@dataclass(frozen=True)
class TraitDesign:
    """The response features that one trait's likelihood needs.

    A linear node needs only its category. Any other needs an indicator for each of its steps.
    """

    node: Node
    sets: list[NodeSet]
    item_count: int

    @cached_property
    def has_linear(self) -> bool:
        return any(node_set.family.is_linear for node_set in self.sets)

    @cached_property
    def is_binary(self) -> bool:
        return all(node_set.family.steps == 1 for node_set in self.sets)

    @cached_property
    def indicator_items(self) -> Integers:
        """The item of each indicator, ordered by set, then by step, then by item."""
        return self._concatenate(
            np.tile(node_set.items, node_set.family.steps) for node_set in self._nonlinear_sets
        )

    @cached_property
    def indicator_responses(self) -> Integers:
        steps = self._concatenate(
            np.arange(node_set.family.steps).repeat(len(node_set.items))
            for node_set in self._nonlinear_sets
        )
        return (self.node.first_step + steps).astype(np.uint8)

    @cached_property
    def has_one_indicator_per_item(self) -> bool:
        return np.array_equal(self.indicator_items, np.arange(self.item_count))

    def get_indicator_slice(self, nodes: NodeSet) -> slice:
        preceding_sets = (
            node_set
            for node_set in self._nonlinear_sets
            if node_set.entries.start < nodes.entries.start
        )
        start = sum(len(node_set.items) * node_set.family.steps for node_set in preceding_sets)
        return slice(start, start + len(nodes.items) * nodes.family.steps)

    @property
    def _nonlinear_sets(self) -> list[NodeSet]:
        return [node_set for node_set in self.sets if not node_set.family.is_linear]

    @staticmethod
    def _concatenate(parts: Iterable[Integers]) -> Integers:
        return np.concatenate([np.zeros(0, dtype=np.intp), *parts])


@dataclass(frozen=True)
class Layout:
    """A node that is in no set is inactive: it is excluded from the likelihood."""

    model: Model
    item_count: int
    sets: tuple[NodeSet, ...]

    @classmethod
    def from_sets(
        cls, model: Model, item_count: int, sets: Iterable[tuple[int, Family, Integers]]
    ) -> Layout:
        node_sets, start = [], 0
        for trait, family, items in sets:
            if len(items):
                node_sets.append(
                    NodeSet(trait, family, items, slice(start, start + len(items) * family.size))
                )
                start = node_sets[-1].entries.stop
        return cls(model, item_count, tuple(node_sets))

    @property
    def size(self) -> int:
        return self.sets[-1].entries.stop if self.sets else 0

    @cached_property
    def designs(self) -> list[TraitDesign]:
        return [
            TraitDesign(
                node,
                [node_set for node_set in self.sets if node_set.trait == trait],
                self.item_count,
            )
            for trait, node in enumerate(self.model.nodes)
        ]

    @property
    def has_sufficient_statistic(self) -> bool:
        """Whether the posterior of a complete form's examinee depends only on Σ a·x."""
        design, *other_designs = self.designs
        is_linear = not (other_designs or len(design.indicator_items))
        return is_linear and design.node.is_always_administered

    @cached_property
    def slope_indices(self) -> Integers:
        """(traits, items): the index of each node's slope in the vector; −1 if it is inactive."""
        indices = np.full((len(self.model.nodes), self.item_count), -1)
        for nodes in self.sets:
            indices[nodes.trait, nodes.items] = nodes.parameter_indices[:, SLOPE]
        return indices

    @cached_property
    def active_mask(self) -> Bools:
        """(traits, items)."""
        return self.slope_indices >= 0
