"""Response styles: the effects on an examinee's choices other than ability.

Two independent examinees are similar if both are strong in one subject, guess at random, favor one
letter or fill in a pattern. Before a pair is tested, the curves are fitted to each one's style.
"""

from dataclasses import dataclass

import numpy as np
import scipy  # loads `scipy.ndimage`, which is slow to import, at its first use

from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.psychometrics.similarity.choice_curves import ChoiceCurves
from examlens.psychometrics.similarity.logit import IMPOSSIBLE, fit_logits

MAX_LETTERS = 6
_MAX_FACTORS = 4
_MAX_PERIOD = 10
# The odds against a run starting at a position by chance, from which it counts as a pattern.
_ODDS_OF_ONE_LETTER, _ODDS_OF_A_PATTERN = 1000, 16_000
_ROW_CONNECTIVITY = np.array([[0, 0, 0], [1, 1, 1], [0, 0, 0]])


@dataclass(frozen=True)
class BookletLayout:
    """The items as a booklet shows them."""

    order: Integers  # the items in the order of presentation
    letter: (
        Integers  # (items, choices): a number for each printed mark, from 0 by descending frequency
    )


def estimate_latent_factors(
    curves: ChoiceCurves, answers: Integers, level: Integers, weights: Floats
) -> Floats:
    """Estimate (factors, items): the effect of one SD of each factor on the correct logit.

    They are the principal components of the residuals that pass the largest eigenvalue of pure
    noise, (1 + √(items / examinees))² (Marchenko and Pastur). Only right and wrong enter, so
    a group that shares its wrong choices cannot be absorbed as a factor.
    """
    correct = curves.choices.correct
    is_correct = np.take_along_axis(curves.choices.with_no_answer(correct), answers, axis=1)
    expected = (curves.probability * correct).sum(axis=2)[level].T
    residuals = (is_correct - expected) * (answers > 0) * np.sqrt(weights)
    norms = np.linalg.norm(residuals, axis=1, keepdims=True).clip(1)
    vectors, values, _ = np.linalg.svd(residuals / norms, full_matrices=False)
    noise = (1 + np.sqrt(len(answers) / weights.sum())) ** 2
    factor_indices = np.flatnonzero(values[:_MAX_FACTORS] ** 2 > noise)
    item_sd = norms / np.sqrt(((answers > 0) @ weights).clip(1))[:, None]
    factors: Floats = (
        vectors[:, factor_indices] * np.sqrt(values[factor_indices] ** 2 - 1) / item_sd.clip(0.2)
    ).T
    return factors


def find_patterned_runs(letters: Integers, wrong: Bools, choice_count: float) -> Bools:
    """Mask the (examinees, positions) in a run such as CCCCCC, ABCDABCDABC or AAABBBCCC.

    A negative letter is no answer. The fewer choices the items have, the longer a run must be.
    """
    one_letter, pattern = np.log([_ODDS_OF_ONE_LETTER, _ODDS_OF_A_PATTERN]) / np.log(choice_count)
    pattern_mask = np.zeros(letters.shape, dtype=bool)
    for period in range(1, _MAX_PERIOD + 1):
        repeats = np.zeros_like(pattern_mask)
        repeats[:, period:] = letters[:, period:] == letters[:, :-period]
        repeats &= letters >= 0
        if period == 1:
            structure = np.ones((1, 2), dtype=bool)
            blocks = scipy.ndimage.binary_closing(
                scipy.ndimage.binary_opening(repeats, structure), structure
            )
            in_run = _find_long_runs(repeats, wrong, one_letter) | _find_long_runs(
                blocks, wrong, pattern + 1
            )
        else:
            in_run = _find_long_runs(repeats, wrong, pattern)
        pattern_mask |= in_run
        pattern_mask[:, :-period] |= in_run[:, period:]
    return pattern_mask


def _find_long_runs(flags: Bools, wrong: Bools, min_length: float) -> Bools:
    """Mask runs of `min_length` or more that are at least half wrong, and so not from the key."""
    run, _ = scipy.ndimage.label(flags, _ROW_CONNECTIVITY)
    length = np.bincount(run.ravel())
    is_pattern = (length >= min_length) & (2 * np.bincount(run.ravel(), wrong.ravel()) >= length)
    pattern_mask: Bools = is_pattern[run] & flags
    return pattern_mask


@dataclass(frozen=True)
class ResponseStyleModel:
    curves: ChoiceCurves
    subjects: Floats  # (subjects, items): what a strength in each adds to a right choice's logit
    booklet_layouts: list[BookletLayout]

    def compute_probabilities(
        self, answers: Integers, level: Integers, booklet: Integers
    ) -> Floats:
        """Compute (examinees, choices, items) of probabilities for `answers`, (items, examinees).

        An answer in a pattern is certain, which makes it no evidence.
        """
        choices = self.curves.choices
        chosen = encode_one_hot(answers, choices.offered.shape[1])
        letter = np.stack(
            [self.booklet_layouts[booklet_index].letter.T for booklet_index in booklet]
        )
        pattern_mask = self._find_patterned_answers(chosen, letter, booklet)[:, None]

        baseline_logits = np.log(self.curves.probability[level].mT.clip(1e-9))
        strengths = self.subjects[:, None] * choices.correct.T
        design = np.concatenate(
            [
                np.broadcast_to(strengths, (len(level), *strengths.shape)),
                letter[:, None] == np.arange(min(letter.max() + 1, MAX_LETTERS))[:, None, None],
                # A negative coefficient flattens the probabilities, as random guessing does.
                0.5 * (baseline_logits * choices.offered.T)[:, None],
            ],
            axis=1,
        )
        offset = np.where(choices.offered.T, baseline_logits, IMPOSSIBLE)
        fitted = fit_logits(offset, design, (chosen & ~pattern_mask).astype(float))
        return np.where(pattern_mask, chosen, fitted)

    def _find_patterned_answers(self, chosen: Bools, letter: Integers, booklet: Integers) -> Bools:
        marked = np.where(chosen, letter, -1).max(axis=1)
        wrong = np.logical_or.reduce(chosen & ~self.curves.choices.correct.T, axis=1)
        pattern_mask = np.zeros(marked.shape, dtype=bool)
        choice_count = np.median(self.curves.choices.offered.sum(axis=1)).clip(2, 4)
        for booklet_index in np.unique(booklet):
            cells = np.ix_(
                np.flatnonzero(booklet == booklet_index), self.booklet_layouts[booklet_index].order
            )
            pattern_mask[cells] = find_patterned_runs(
                marked[cells], wrong[cells], float(choice_count)
            )
        return pattern_mask


def encode_one_hot(answers: Integers, width: int) -> Bools:
    """Encode `answers`, (items, examinees), as (examinees, choices, items)."""
    chosen: Bools = np.ascontiguousarray(answers.T)[:, None] == np.arange(1, width + 1)[:, None]
    return chosen
