"""The responses, weights and groups from which a section is calibrated."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from examlens.analysis.data.answers import SectionAnswers
from examlens.analysis.data.attributes import MIN_GROUP_SIZE, POOLED_GROUP, Grouping, assign_groups
from examlens.analysis.data.responses import encode_responses
from examlens.core.errors import build_field_error
from examlens.exams.categories import Categories
from examlens.exams.choices import count_choices
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.estimation.calibration import Solver
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import BLANK
from examlens.psychometrics.models.item_metadata import ItemMetadata
from examlens.psychometrics.raters.calibration import fit_facets


@dataclass(frozen=True)
class Cohort:
    answers: SectionAnswers
    categories: list[Categories | None]  # per item: the reference's, or else the observed ones
    exam_choices: list[str]
    weights: Floats | None
    groups: Grouping | None
    is_assignment_random: bool = False  # of scripts to raters

    @cached_property
    def response_data(self) -> ResponseData:
        """A script's response is the category nearest to its mean rating."""
        answers, categories = self.answers, list(self.categories)
        for row in answers.ratings.rows if answers.ratings else ():
            if item_categories := categories[row]:
                categories[row] = item_categories.to_nearest()
        cells = encode_responses(answers.marking, answers.marks, answers.outcomes, categories)
        return ResponseData.from_responses(
            cells, self.weights, self.groups.indices if self.groups else None
        )

    @cached_property
    def solver(self) -> Solver | None:
        """The many-facet solver for `calibrate`, if raters score any item."""
        if not (ratings := self.answers.ratings):
            return None
        items, responses = self.answers.marking.items, self.response_data.codes
        encoded = ratings.encode(items, self.categories, responses)
        return partial(fit_facets, encoded, is_assignment_random=self.is_assignment_random)

    @cached_property
    def item_metadata(self) -> ItemMetadata:
        answers = self.answers
        steps = [
            len(item_categories.minimums) if item_categories else 0
            for item_categories in self.categories[: len(answers.item_indices)]
        ]
        is_constructed = np.array(
            [item.is_constructed_response for item in answers.marking.items], dtype=bool
        )
        has_choice_items = any(item.kind == "choice" for item in answers.marking.items)
        choice_counts = ItemMetadata.from_dichotomous(len(steps)).choices
        if has_choice_items:
            choice_counts = count_choices(answers.marking, answers.mark_counts, self.exam_choices)
        return ItemMetadata(
            np.array(steps, dtype=np.intp), np.where(is_constructed, 0, choice_counts)
        )


def select_present_weights(weights: Floats | None, answers: SectionAnswers) -> Floats | None:
    if weights is not None:
        present_weights = weights[answers.outcomes.count_by_examinee(BLANK) > 0]
        if np.isnan(present_weights).any() or not present_weights.any():
            raise build_field_error(
                "weights.attribute",
                "every examinee in a section must have a weight, and at least one must be positive",
            )
    return weights if weights is None else np.nan_to_num(weights)


def select_present_groups(groups: Grouping | None, answers: SectionAnswers) -> Grouping | None:
    """Return the groups with `MIN_GROUP_SIZE` examinees in the section. The first sets the scale.

    Smaller groups form `POOLED_GROUP`, or join the first group if even their union is too small.
    """
    if groups is None:
        return None
    present = answers.outcomes.count_by_examinee(BLANK) > 0
    sizes = np.bincount(groups.indices[present], minlength=len(groups.names) + 1)
    if sizes[-1]:
        raise build_field_error(
            "groups.attribute", f"{sizes[-1]:,} examinees have no value; the attribute is required"
        )
    names = [
        name
        for name, size in zip(groups.names, sizes, strict=False)
        if size >= MIN_GROUP_SIZE and name != POOLED_GROUP
    ]
    if sizes[:-1][~np.isin(groups.names, names)].sum() >= MIN_GROUP_SIZE:
        names.append(POOLED_GROUP)
    if not names:
        return None
    return Grouping(names, assign_groups([*groups.names, None], names)[groups.indices])
