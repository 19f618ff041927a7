"""A section's forms: the distinct sets of scored items that were presented."""

import math
from dataclasses import dataclass

import numpy as np

from examlens.analysis.data.answers import SectionAnswers
from examlens.psychometrics.data.arrays import Floats, Integers
from examlens.psychometrics.models.definitions import BLANK, OUTCOMES

MAX_FORMS = 20  # limit on the modeled forms; with an item pool, each examinee may have another
_MAX_SAMPLE_SIZE = 2000


@dataclass(frozen=True)
class Form:
    items: Integers  # indices among the scored items
    examinees: Integers
    answers: SectionAnswers

    @property
    def sample(self) -> Integers:
        return self.examinees[:: math.ceil(len(self.examinees) / _MAX_SAMPLE_SIZE)]

    def compute_mean_offset(self, scores: Floats, included_items: Integers) -> float:
        """Compute the mean part of `scores` that does not come from `included_items`."""
        marking, sample = self.answers.marking, self.sample
        units = np.zeros_like(marking.units)
        units[included_items] = marking.units[included_items]
        included_points = (
            self.answers.marks.take(sample).sum_by_examinee(units) / marking.denominator
        )
        return float((scores[sample] - included_points).mean().round(9))


class Forms:
    def __init__(self, answers: SectionAnswers) -> None:
        self._answers, outcomes = answers, answers.outcomes
        lengths = outcomes.count_by_examinee(BLANK)
        self._present = present = np.flatnonzero(lengths)
        if lengths[present].min() == outcomes.shape[0]:
            self._form_indices = np.zeros(len(present), dtype=np.intp)
            self._sizes, self._lengths = np.array([len(present)]), lengths[present[:1]]
            return
        # Each item gets a random number, and their sum over the items presented identifies a form.
        keys = np.random.default_rng(0).integers(2**63, size=outcomes.shape[0], dtype=np.uint64)
        hashes = outcomes.sum_by_examinee(keys[:, None] * (np.arange(len(OUTCOMES)) >= BLANK))
        _, first_indices, self._form_indices, self._sizes = np.unique(
            hashes[present], return_index=True, return_inverse=True, return_counts=True
        )
        self._lengths = lengths[present[first_indices]]

    def __len__(self) -> int:
        return len(self._sizes)

    def get_most_frequent(self) -> list[Form]:
        return [
            self._build_form(form_index)
            for form_index in np.argsort(-self._sizes, kind="stable")[:MAX_FORMS]
        ]

    def sample_weighted(self) -> tuple[list[Form], Floats]:
        """Return forms and their weights: all forms, or a systematic sample by length and size."""
        if len(self) <= MAX_FORMS:
            return [
                self._build_form(form_index) for form_index in range(len(self))
            ], self._sizes.astype(float)
        order = np.lexsort((self._sizes, self._lengths))
        sampled_ranks = (np.arange(MAX_FORMS) + 0.5) / MAX_FORMS * len(self._present)
        sampled_forms, sample_counts = np.unique(
            order[self._sizes[order].cumsum().searchsorted(sampled_ranks)], return_counts=True
        )
        return [self._build_form(form_index) for form_index in sampled_forms], sample_counts.astype(
            float
        )

    def _build_form(self, form_index: int | np.integer) -> Form:
        examinees = self._present[self._form_indices == form_index]
        items = np.flatnonzero(self._answers.outcomes.take(examinees[:1]).to_dense())
        return Form(items, examinees, self._answers)
