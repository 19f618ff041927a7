"""The item response models. Each gives an item one node for each of its traits."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Bytes, Integers
from examlens.psychometrics.families import RATED_FAMILIES
from examlens.psychometrics.families.family import Family
from examlens.psychometrics.families.guessing import Guessing
from examlens.psychometrics.families.partial_credit import PartialCredit

# The outcome codes. The response codes, which the models take, are the same, except
# that on an item with partial credit, category k is WRONG + k and a blank is category 0.
NOT_PRESENTED, BLANK, WRONG, CORRECT = range(4)
OUTCOMES = {"correct": CORRECT, "wrong": WRONG, "blank": BLANK, "not_presented": NOT_PRESENTED}
HIGHEST_RESPONSE = 15
MAX_STEPS = HIGHEST_RESPONSE - WRONG

LOGISTIC = PartialCredit(steps=1)


@dataclass(frozen=True)
class Node:
    """The part of an item that one trait explains: the responses from `lowest` to `highest`.

    Its category 1 starts at the response `first_step`.
    """

    trait: str
    lowest: int
    first_step: int
    highest: int = HIGHEST_RESPONSE

    @property
    def is_always_administered(self) -> bool:
        return self.lowest == BLANK and self.highest == HIGHEST_RESPONSE

    def is_administered(self, responses: Integers) -> Bools:
        return self._is_in_range(responses, self.lowest)

    def is_success(self, responses: Integers) -> Bools:
        """Return whether the category is 1 or more."""
        return self._is_in_range(responses, self.first_step)

    def to_categories(self, responses: Integers) -> Bytes:
        """Convert `responses` to categories, with 0 where the node was not administered."""
        if self.trait == "propensity":
            return self.is_success(responses).view(np.uint8)
        # NumPy vectorizes this product of bytes, but not their maximum with a scalar.
        categories: Bytes = responses.astype(np.uint8, copy=False) - WRONG
        categories *= (responses > WRONG).view(np.uint8)
        return categories

    def _is_in_range(self, responses: Integers, first: int) -> Bools:
        mask: Bools = responses == first if first == self.highest else responses >= first
        return (
            mask & (responses <= self.highest) if first < self.highest < HIGHEST_RESPONSE else mask
        )


@dataclass(frozen=True)
class Model:
    """A model's nodes, of which the proficiency node is the last."""

    name: str
    nodes: tuple[Node, ...]
    common_slope: bool = False
    choice_family: Family = LOGISTIC  # of proficiency, on right/wrong items that can be guessed
    rated_model: str = "gpcm"

    @property
    def traits(self) -> list[str]:
        return [node.trait for node in self.nodes]

    @property
    def has_lower_asymptote(self) -> bool:
        return self.choice_family.asymptote_index is not None

    def get_rated_family(self, steps: int) -> Family:
        return RATED_FAMILIES[self.rated_model](steps) if steps > 1 else LOGISTIC


_CORRECT = Node("proficiency", lowest=BLANK, first_step=CORRECT)
_WRONG_RATHER_THAN_BLANK = Node("propensity", lowest=BLANK, first_step=WRONG, highest=WRONG)
_ANSWERED = Node("propensity", lowest=BLANK, first_step=WRONG)
_CORRECT_IF_ANSWERED = Node("proficiency", lowest=WRONG, first_step=CORRECT)
MODELS = {
    model.name: model
    for model in (
        Model("propensity", (_WRONG_RATHER_THAN_BLANK, _CORRECT)),
        Model("omission", (_ANSWERED, _CORRECT_IF_ANSWERED)),
        Model("1pl", (_CORRECT,), common_slope=True),
        Model("2pl", (_CORRECT,)),
        Model("3pl", (_CORRECT,), choice_family=Guessing()),
    )
}
