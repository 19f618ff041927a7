"""Tests of whether the responses to an item contradict its key, confirm it, or are inconclusive.

On a hard exam many distractors resemble a key, so each threshold depends on the miskey log odds of
the section's median item. docs/verdicts.md gives the accuracy of each verdict.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from examlens.analysis.items.key_comparison import KeyComparison, OptionStatistics
from examlens.schemas.results.items import Flag

# Critical z values, with one-sided false positive rates of 1 in 1,000 and 1 in 44.
STRONG_Z, MODERATE_Z = 3.1, 2.0

# Each threshold is linear in the section's median miskey log odds, and then clipped.
# benchmarks/fitted_constants.py refits the intercepts and slopes, but not the limits.
CONFIRMED_SLOPE, MIN_CONFIRMED, MAX_CONFIRMED = 0.5, -2.5, -1
SUSPECT_INTERCEPT, SUSPECT_SLOPE, MIN_SUSPECT = 7, 1.0, 3
CERTAIN_INTERCEPT, CERTAIN_SLOPE, MIN_CERTAIN = 14, 1.5, 0
# A certain miskey's distractor has over this many times the key's count in the top quarter.
CERTAIN_TOP_QUARTER_RATIO = 2
# An item may be merely hard if the top quarter holds over 1 in this many of the key's responses.
KEY_TOP_QUARTER_DIVISOR = 3


@dataclass(frozen=True)
class MiskeyThresholds:
    """The miskey log odds at which a section's verdicts change."""

    confirmed: float
    suspect: float
    certain: float

    @classmethod
    def from_comparisons(cls, item_comparisons: list[list[KeyComparison]]) -> MiskeyThresholds:
        log_odds = [
            comparison.miskey_log_odds
            for comparisons in item_comparisons
            for comparison in comparisons
        ]
        median_log_odds = min(median(log_odds or [0.0]), 0.0)
        return cls(
            confirmed=min(max(CONFIRMED_SLOPE * median_log_odds, MIN_CONFIRMED), MAX_CONFIRMED),
            suspect=max(SUSPECT_INTERCEPT + SUSPECT_SLOPE * median_log_odds, MIN_SUSPECT),
            certain=max(CERTAIN_INTERCEPT + CERTAIN_SLOPE * median_log_odds, MIN_CERTAIN),
        )


@dataclass(frozen=True)
class KeyCheck:
    """The key tests of one item."""

    comparisons: list[KeyComparison]
    thresholds: MiskeyThresholds
    answer_word: str  # the noun for an option in messages

    def iter_flags(self, threshold: float) -> Iterator[Flag]:
        for comparison in self.comparisons:
            if self._correlates_with_ability(
                comparison.most_correlated_distractor, comparison, threshold
            ):
                size = comparison.most_correlated_distractor.correlation
                suspect = (
                    comparison.best_distractor
                    if comparison.miskey_log_odds > 0
                    else comparison.most_correlated_distractor
                )
            elif (
                self._outweighs_key(comparison)
                and _compute_distractor_advantage(comparison) >= threshold
            ):
                size, suspect = (
                    _compute_distractor_advantage(comparison),
                    comparison.best_distractor,
                )
            else:
                continue
            yield Flag(
                code="possible_miskey",
                value=size,
                threshold=threshold,
                message=self._format_message(comparison, suspect),
                choice=suspect.mark if comparison.key.mark else None,
                booklet=comparison.booklet,
            )

    def is_certainly_miskeyed(self, threshold: float) -> bool:
        return any(
            self._correlates_with_ability(comparison.best_distractor, comparison, threshold)
            and comparison.best_distractor.top_quarter_count
            > CERTAIN_TOP_QUARTER_RATIO * comparison.key.top_quarter_count
            and self._excludes_difficulty(comparison)
            for comparison in self.comparisons
        )

    @property
    def may_be_difficult(self) -> bool:
        return bool(self.comparisons) and not any(map(self._excludes_difficulty, self.comparisons))

    @property
    def is_confirmed(self) -> bool:
        return all(
            comparison.miskey_log_odds < self.thresholds.confirmed
            or comparison.to_z_score(comparison.key.correlation)
            > (MODERATE_Z if comparison.miskey_log_odds < MAX_CONFIRMED else STRONG_Z)
            or comparison.to_z_score(
                comparison.key.correlation - comparison.most_correlated_distractor.correlation
            )
            > STRONG_Z
            for comparison in self.comparisons
        )

    def _excludes_difficulty(self, comparison: KeyComparison) -> bool:
        """Return whether the item is not merely hard, where the top quantile prefers the key."""
        key = comparison.key
        is_hard_exam = self.thresholds.certain > MIN_CERTAIN
        has_top_correlation = key.top_quantile_z > (MODERATE_Z if is_hard_exam else STRONG_Z)
        top_quantile_prefers_key = (
            has_top_correlation or key.top_quarter_count > key.count / KEY_TOP_QUARTER_DIVISOR
        )
        return not top_quantile_prefers_key and comparison.miskey_log_odds > self.thresholds.certain

    def _correlates_with_ability(
        self, option: OptionStatistics, comparison: KeyComparison, threshold: float
    ) -> bool:
        """Return whether the correlation of `option` is significant, and above the key's."""
        # Keeps the familywise false positive rate constant in the number of booklets.
        critical_z = math.sqrt(STRONG_Z**2 + 2 * math.log(len(self.comparisons)))
        return (
            option.correlation >= threshold
            and comparison.to_z_score(option.correlation) > critical_z
            and comparison.to_z_score(option.correlation - comparison.key.correlation) > MODERATE_Z
        )

    def _outweighs_key(self, comparison: KeyComparison) -> bool:
        """Return whether the combined evidence favors the distractor, as a small class needs."""
        key = comparison.key
        if not key.mark:
            return False  # Prescored responses merge all distractors into one frequent mark.
        return (
            comparison.miskey_log_odds > self.thresholds.suspect + math.log(len(self.comparisons))
            and comparison.best_distractor.correlation >= key.correlation
            and comparison.to_z_score(key.correlation) <= MODERATE_Z
        )

    def _format_message(self, comparison: KeyComparison, suspect: OptionStatistics) -> str:
        key = comparison.key
        suspect_text, key_text = "an answer scored wrong", "one scored correct"
        if key.mark:
            suspect_text, key_text = f"{self.answer_word} {suspect.mark}", f"the key {key.mark}"
        if (
            comparison.to_z_score(suspect.correlation - key.correlation) > MODERATE_Z
            or suspect.count <= key.count
        ):
            finding = (
                f"abler examinees gave {suspect_text} (r = {suspect.correlation:.2f}) "
                f"rather than {key_text} (r = {key.correlation:.2f})"
            )
        else:
            finding = (
                f"{suspect.count} of {comparison.answered_count} examinees gave {suspect_text}, "
                f"and only {key.count} gave {key_text}"
            )
        if comparison.booklet:
            finding = f"in booklet {comparison.booklet}, {finding}"
        return (
            f"{finding[0].upper()}{finding[1:]}. Check the key, and whether a second answer can be "
            "defended."
        )


def _compute_distractor_advantage(comparison: KeyComparison) -> float:
    """Compute the best distractor's advantage over the key, in correlation or proportion."""
    key, best_distractor = comparison.key, comparison.best_distractor
    return max(
        best_distractor.correlation - key.correlation,
        (best_distractor.count - key.count) / comparison.answered_count,
    )
