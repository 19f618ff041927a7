"""Exams whose examinees answer above a personal confidence threshold, unlike any fitted model."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from examlens.psychometrics.data.code_matrix import DenseCodeMatrix
from examlens.psychometrics.models.definitions import BLANK, CORRECT, WRONG

CHOICES = np.array(list("ABCDE"))


@dataclass(frozen=True)
class ThresholdExam:
    """The arrays are (items, examinees). `is_correct` includes the answers that blanks withhold."""

    choice_count: int
    is_correct: np.ndarray
    is_blank: np.ndarray
    is_focal: np.ndarray

    @property
    def penalty(self):
        return 1 / (self.choice_count - 1)

    @property
    def outcomes(self):
        codes = np.where(self.is_blank, BLANK, np.where(self.is_correct, CORRECT, WRONG))
        return DenseCodeMatrix(codes.astype(np.uint8))

    def compute_points(self, penalty=None):
        penalty = self.penalty if penalty is None else penalty
        return np.where(self.is_correct, 1, -penalty) * ~self.is_blank

    def to_responses(self, *, answer_blanks=False):
        """Every key is A."""
        distractors = np.random.default_rng(0).integers(1, self.choice_count, self.is_blank.shape)
        codes = np.where(self.is_correct, 0, distractors)
        if not answer_blanks:
            codes[self.is_blank] = len(CHOICES)
        marks = pl.Series([*CHOICES, "."])
        columns = {
            "id": [f"p{index}" for index in range(len(self.is_focal))],
            "sex": np.where(self.is_focal, "F", "M"),
        }
        return pl.DataFrame(columns | {f"q{n}": marks.gather(row) for n, row in enumerate(codes)})

    def to_items(self, **columns):
        item_ids = [f"q{index}" for index in range(len(self.is_blank))]
        return pl.DataFrame({"item_id": item_ids, "key": ["A"] * len(item_ids), **columns})


def simulate_threshold_exam(
    seed, choice_count, examinee_count=3000, item_count=40, *, caution=0.0, knowledge=0.0
):
    """An examinee's confidence is their true probability of success, and they answer above their
    threshold. The focal half differs by `caution` and `knowledge`, in standard deviations."""
    rng, shape = np.random.default_rng(seed), (item_count, examinee_count)
    is_focal = np.arange(examinee_count) % 2
    ability = rng.normal(size=examinee_count) + knowledge * is_focal
    slope, difficulty = rng.uniform(0.8, 1.8, (item_count, 1)), rng.normal(size=(item_count, 1))
    certainty = slope * (ability - difficulty) + rng.standard_normal(shape, dtype=np.float32)
    confidence = 1 / choice_count + (1 - 1 / choice_count) / (1 + np.exp(-certainty))
    threshold = rng.normal(size=examinee_count) + caution * is_focal - 1.5
    is_correct = rng.random(shape, dtype=np.float32) < confidence
    return ThresholdExam(choice_count, is_correct, certainty < threshold, is_focal)
