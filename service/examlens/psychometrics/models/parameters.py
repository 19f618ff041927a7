"""The parameters of one section."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Floats
from examlens.psychometrics.families.family import MAX_SLOPE as MAX_SLOPE
from examlens.psychometrics.families.family import Family
from examlens.psychometrics.models.definitions import LOGISTIC, Model
from examlens.psychometrics.models.layout import Layout, NodeSet

MAX_CORRELATION = 0.99

# By trait and item: a node's family and values.
Nodes = Mapping[tuple[int, int], tuple[Family, Floats]]


@dataclass(frozen=True)
class Population:
    """A normal distribution of the traits."""

    mean: Floats  # (traits,)
    sd: Floats
    correlation: float = 0.0

    @classmethod
    def create_standard(cls, traits: int, correlation: float = 0.0) -> Population:
        return cls(np.zeros(traits), np.ones(traits), correlation)

    def to_vector(self) -> Floats:
        """Return the means, the log SDs and Fisher's z, which are unconstrained."""
        return np.concatenate([self.mean, np.log(self.sd), [np.arctanh(self.correlation)]])

    @classmethod
    def from_vector(cls, vector: Floats) -> Population:
        traits = len(vector) // 2
        return cls(vector[:traits], np.exp(vector[traits:-1]), float(np.tanh(vector[-1])))


@dataclass(frozen=True)
class Parameters:
    layout: Layout
    values: Floats  # of all nodes, indexed by `layout`
    populations: tuple[Population, ...]  # of each group of examinees, the reference first

    @classmethod
    def from_nodes(
        cls, model: Model, item_count: int, nodes: Nodes, populations: tuple[Population, ...]
    ) -> Parameters:
        members: dict[tuple[int, Family], list[int]] = {}
        for trait, item in sorted(nodes):
            members.setdefault((trait, nodes[trait, item][0]), []).append(item)
        sets = ((trait, family, np.array(items)) for (trait, family), items in members.items())
        values = [nodes[trait, item][1] for (trait, _), items in members.items() for item in items]
        return cls(
            Layout.from_sets(model, item_count, sets), np.concatenate([[], *values]), populations
        )

    @classmethod
    def from_dichotomous(cls, model: Model, values: Floats, correlation: float = 0.0) -> Parameters:
        """Build dichotomous items and standard normal traits from (traits, items, 3) of a, d, c."""
        families = [*[LOGISTIC] * (len(values) - 1), model.choice_family]
        nodes = {
            (trait, item): (family, node_values[: family.size])
            for trait, family in enumerate(families)
            for item, node_values in enumerate(values[trait])
        }
        return cls.from_nodes(
            model, values.shape[1], nodes, (Population.create_standard(len(values), correlation),)
        )

    @property
    def model(self) -> Model:
        return self.layout.model

    @property
    def active_mask(self) -> Bools:
        return self.layout.active_mask

    @property
    def population(self) -> Population:
        return self.populations[0]

    @property
    def measured(self) -> Bools:
        """(traits,): whether any node measures each trait."""
        return np.array([bool(design.sets) for design in self.layout.designs])

    @property
    def slopes(self) -> Floats:
        """(traits, items), 0 for an inactive node."""
        slopes: Floats = np.append(self.values, 0.0)[self.layout.slope_indices]
        return slopes

    def iter_sets(self, trait: int | None = None) -> Iterator[tuple[NodeSet, Floats]]:
        """Yield each node set, or only those of `trait`, with its values."""
        node_sets = self.layout.sets if trait is None else self.layout.designs[trait].sets
        return ((nodes, nodes.get_view(self.values)) for nodes in node_sets)

    def to_nodes(self) -> Nodes:
        return {
            (nodes.trait, item): (nodes.family, node_values)
            for nodes, values in self.iter_sets()
            for item, node_values in zip(nodes.items.tolist(), values, strict=True)
        }

    def with_nodes(self, nodes: Nodes) -> Parameters:
        """Return a copy with `nodes` added or replaced."""
        return self.from_nodes(
            self.model, self.layout.item_count, {**self.to_nodes(), **nodes}, self.populations
        )

    def select_nodes(self, keep_mask: Bools) -> Parameters:
        """Select the nodes in `keep_mask`, which is (traits, items)."""
        parts = [
            (nodes, values, keep_mask[nodes.trait, nodes.items])
            for nodes, values in self.iter_sets()
        ]
        sets = ((nodes.trait, nodes.family, nodes.items[set_mask]) for nodes, _, set_mask in parts)
        values = np.concatenate([[], *(values[set_mask].ravel() for _, values, set_mask in parts)])
        return Parameters(
            Layout.from_sets(self.model, self.layout.item_count, sets), values, self.populations
        )

    def select_trait(self, trait: int) -> Parameters:
        """Select one trait, with its marginal distribution."""
        model, trait_sets = (
            replace(self.model, nodes=(self.model.nodes[trait],)),
            list(self.iter_sets(trait)),
        )
        sets = ((0, nodes.family, nodes.items) for nodes, _ in trait_sets)
        return Parameters(
            Layout.from_sets(model, self.layout.item_count, sets),
            np.concatenate([[], *(values.ravel() for _, values in trait_sets)]),
            tuple(
                Population(population.mean[[trait]], population.sd[[trait]])
                for population in self.populations
            ),
        )

    def to_vector(self) -> Floats:
        """Concatenate the nodes' values and then each population's parameters."""
        return np.concatenate(
            [self.values, *(population.to_vector() for population in self.populations)]
        )

    def with_vector(self, vector: Floats) -> Parameters:
        populations = tuple(map(Population.from_vector, self.get_population_view(vector)))
        return Parameters(self.layout, vector[: self.layout.size], populations)

    def get_population_view(self, vector: Floats) -> Floats:
        """Return the populations' part of `vector`, as a view of (populations, 2·traits + 1)."""
        return vector[self.layout.size :].reshape(len(self.populations), -1)

    def normalize_signs(self, traits: Bools | bool = True) -> Parameters:
        """Return the equivalent model in which the slopes of each of `traits` sum to at least 0."""
        signs = np.where(traits & (self.slopes.sum(axis=1) < 0), -1.0, 1.0)
        values = self.values.copy()
        values[self.layout.slope_indices[self.active_mask]] = (self.slopes * signs[:, None])[
            self.active_mask
        ]
        correlation_sign = float(signs.prod())
        populations = (
            Population(
                population.mean * signs + 0.0,
                population.sd,
                population.correlation * correlation_sign,
            )
            for population in self.populations
        )
        return Parameters(self.layout, values, tuple(populations))
