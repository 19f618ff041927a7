"""The properties of a section's items that do not depend on the responses."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.psychometrics.families.family import Family
from examlens.psychometrics.models.definitions import LOGISTIC, Model
from examlens.psychometrics.models.priors import DEFAULT_CHOICE_COUNT


@dataclass(frozen=True)
class ItemMetadata:
    """Each array has an entry for each item."""

    steps: Integers  # between its categories if it gives partial credit, else 0
    choices: Integers  # the number of options; 0 for a free-response item

    @classmethod
    def from_dichotomous(cls, items: int, choices: int = DEFAULT_CHOICE_COUNT) -> ItemMetadata:
        return cls(np.zeros(items, dtype=np.intp), np.full(items, choices))

    def select(self, items: Integers | slice) -> ItemMetadata:
        return ItemMetadata(self.steps[items], self.choices[items])

    def get_family_masks(self, model: Model, trait: int) -> dict[Family, Bools]:
        """Return each family's item mask. A partial-credit item has no propensity node."""
        dichotomous_mask = self.steps == 0
        if model.nodes[trait].trait == "propensity":
            return {LOGISTIC: dichotomous_mask}
        members = [
            (model.choice_family, dichotomous_mask & (self.choices > 0)),
            (LOGISTIC, dichotomous_mask & (self.choices == 0)),
            *(
                (model.get_rated_family(step_count), self.steps == step_count)
                for step_count in np.unique(self.steps[~dichotomous_mask]).tolist()
            ),
        ]
        families: dict[Family, Bools] = {}
        for family, items in members:
            families[family] = families.get(family, items) | items
        return families
