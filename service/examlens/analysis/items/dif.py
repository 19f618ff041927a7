"""Each item's comparisons of the focal groups with the reference group."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from examlens.analysis.items.criterion import Criterion
from examlens.psychometrics.classical.dif import (
    MODERATE_SMD,
    Comparison,
    classify_delta,
    classify_smd,
    compute_mantel,
    compute_mantel_haenszel,
    iter_comparisons,
)
from examlens.psychometrics.classical.purification import find_suspect_items
from examlens.psychometrics.classical.strata import Matching, assign_form_indices
from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.psychometrics.models.definitions import BLANK, CORRECT, NOT_PRESENTED
from examlens.schemas.results.items import Dif

MAX_PURIFICATIONS = 3
DifOutcome = Literal["correctness", "omission"]


class DifResult(NamedTuple):
    item: int  # its row
    dif: Dif
    effect_size: float  # Δ, or the `smd` on Δ's scale
    standard_error: float


class DifAnalysis:
    def __init__(self, criterion: Criterion, groups: list[str], group: Integers) -> None:
        """`groups` has the names, reference first, and `group` has each examinee's index."""
        self.criterion = criterion
        self.answers = criterion.answers
        self.groups = groups
        # An examinee who was presented only pretest items has no matching score.
        self.group = np.where(criterion.possible > 0, group, len(groups))
        self.matching = Matching(
            assign_form_indices(criterion.outcomes), criterion.total, criterion.possible
        )
        self.criterion_mask = criterion.weight > 0
        marking = self.answers.marking
        is_observed = self.answers.mark_counts > 0
        is_partial = is_observed & (marking.credit > 0) & (marking.credit < 1)
        self.has_partial_credit = np.asarray(is_partial.any(axis=1))
        self.has_blanks = (is_observed & (marking.outcome == BLANK)).any(axis=1)

    def iter_results(self) -> Iterator[tuple[int, Dif]]:
        """Yield (item row, comparison) for each comparison that is defined."""
        results, purified = self._purify()
        results += self._test_correctness(~self.criterion_mask, purified, in_score=False)
        results += self._test_omission()
        return ((result.item, result.dif) for result in results)

    def _purify(self) -> tuple[list[DifResult], Matching]:
        """Return the results for the criterion items, and the matching score without DIF items."""
        matching = self.matching
        excluded_mask = np.zeros_like(self.criterion_mask)
        results = list(self._test_correctness(self.criterion_mask, matching, in_score=True))
        for _ in range(MAX_PURIFICATIONS):
            dif_mask = self._find_dif_items(results, excluded_mask)
            if np.array_equal(dif_mask, excluded_mask):
                break
            excluded_mask = dif_mask
            matching = self._exclude_from_matching(np.flatnonzero(excluded_mask))
            results = [
                *self._test_correctness(
                    self.criterion_mask & ~excluded_mask, matching, in_score=True
                ),
                *self._test_correctness(excluded_mask, matching, in_score=False),
            ]
        return results, matching

    def _find_dif_items(self, results: list[DifResult], excluded_mask: Bools) -> Bools:
        focal = {name: index for index, name in enumerate(self.groups[1:])}
        effect_size, error = np.full((2, len(focal), self.criterion_mask.sum()), np.nan)
        for result in results:
            index = focal[result.dif.group], result.item
            effect_size[index], error[index] = result.effect_size, result.standard_error
        dif_mask = np.zeros_like(excluded_mask)
        dif_mask[self.criterion_mask] = find_suspect_items(
            effect_size, error, excluded_mask[self.criterion_mask]
        )
        return dif_mask

    def _exclude_from_matching(self, items: Integers) -> Matching:
        if not len(items):
            return self.matching
        marking, marks = self.answers.marking, self.answers.marks.select(items)
        item_weights = self.criterion.weight[items, None] * (
            marking.outcome[items] != NOT_PRESENTED
        )
        return replace(
            self.matching,
            total=self.matching.total - marks.sum_by_examinee(item_weights * marking.credit[items]),
            possible=self.matching.possible - marks.sum_by_examinee(item_weights),
        )

    def _test_correctness(
        self, item_mask: Bools, matching: Matching, *, in_score: bool
    ) -> Iterator[DifResult]:
        if len(items := np.flatnonzero(item_mask & ~self.has_partial_credit)):
            pairs = self._compare("correctness", items, matching, in_score=in_score)
            yield from self._test_odds_ratios("correctness", items, pairs)
        if len(items := np.flatnonzero(item_mask & self.has_partial_credit)):
            pairs = self._compare("correctness", items, matching, in_score=in_score)
            yield from self._test_mean_differences(items, pairs)

    def _test_omission(self) -> Iterator[DifResult]:
        if not self.has_blanks.any():
            return
        matching = self.matching.with_blanks(self.criterion.outcomes)
        for item_mask, in_score in ((self.criterion_mask, True), (~self.criterion_mask, False)):
            if len(items := np.flatnonzero(item_mask & self.has_blanks)):
                pairs = self._compare("omission", items, matching, in_score=in_score)
                yield from self._test_odds_ratios("omission", items, pairs)

    def _compare(
        self, on: DifOutcome, items: Integers, matching: Matching, *, in_score: bool
    ) -> Iterator[Comparison]:
        """Compare the groups on `items`.

        An item that is not in the matching score is added to it for its own comparison. Otherwise
        it would appear to favor the more proficient group (Holland and Thayer, 1988).
        """
        outcome: Integers
        if self.has_partial_credit[items].any():
            cells = self.answers.marks.select(items)
            credit = self.answers.marking.credit[items]
            outcome = self.answers.marking.outcome[items]
        else:
            cells = self.answers.outcomes.select(items)
            outcome = np.tile(np.arange(CORRECT + 1), (len(items), 1))
            credit = (outcome == CORRECT).astype(float)
        blank = outcome == BLANK
        value = credit if on == "correctness" else blank.astype(float)
        compare = partial(iter_comparisons, cells, value, group=self.group, groups=len(self.groups))
        if in_score:
            return compare(stratum=matching.assign_strata())
        unique_matching, index = matching.find_unique()
        weight = self.criterion.item_weight[items]

        def stratify_with_item(item: Integers, code: Integers, index: Integers) -> Integers:
            examinee_matching = unique_matching.take(index)
            return examinee_matching.add_item(
                credit[item, code], weight[item], blank[item, code]
            ).assign_strata()

        return compare(stratum=index, restratify=stratify_with_item)

    def _test_odds_ratios(
        self, on: DifOutcome, items: Integers, pairs: Iterator[Comparison]
    ) -> Iterator[DifResult]:
        for name, pair in zip(self.groups[1:], pairs, strict=True):
            for item, delta, se, p in zip(
                items.tolist(), *compute_mantel_haenszel(pair), strict=True
            ):
                if not np.isnan(delta + p):
                    ets_class = classify_delta(delta, se, p)
                    dif = Dif(
                        group=name, on=on, delta=delta, delta_se=se, p_value=p, ets_class=ets_class
                    )
                    yield DifResult(item, dif, delta, se)

    def _test_mean_differences(
        self, items: Integers, pairs: Iterator[Comparison]
    ) -> Iterator[DifResult]:
        for name, pair in zip(self.groups[1:], pairs, strict=True):
            for item, smd, p, error in zip(
                items.tolist(), *compute_mantel(pair), pair.compute_unmatched_error(), strict=True
            ):
                if not np.isnan(smd + p):
                    dif = Dif(
                        group=name,
                        on="correctness",
                        delta=None,
                        delta_se=None,
                        smd=smd,
                        p_value=p,
                        ets_class=classify_smd(smd, p),
                    )
                    yield DifResult(item, dif, smd / MODERATE_SMD, error / MODERATE_SMD)
