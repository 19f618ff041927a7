"""Evaluates a scenario: who passes and who takes the top places under other points."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from examlens.analysis.data.attributes import MIN_GROUP_SIZE, Grouping, get_group_indices
from examlens.analysis.data.columns import get_rule_columns
from examlens.analysis.data.scores import Scores, add_ranks, get_present_mask
from examlens.analysis.grading.rule_evaluation import apply_release_rules
from examlens.analysis.penalty.blanks import DECIMALS, build_bounds
from examlens.analysis.penalty.rescoring import BlankSet, ExamScores, add_answers, merge_blank_sets
from examlens.analysis.planning.plan import Plan
from examlens.exams.exam import Exam
from examlens.psychometrics.classical.blanks import compute_count_limits, compute_prediction_margin
from examlens.psychometrics.data.arrays import Bools, Floats, Integers
from examlens.schemas.penalty.results import ActualOutcome, Bounds, ScenarioOutcome
from examlens.schemas.release_rules import ReleaseRules

_DEFAULT_TOP_PROPORTION = 0.1
_SIMULATED_EXAMINEES = 100_000  # per bound; a smaller cohort is replicated to about this size
_MIN_REPLICATES, _MAX_REPLICATES = 2, 30


class Decisions(NamedTuple):
    passed: Bools | None
    ranks: Integers | None  # 0 for no rank


class Grader:
    """Applies the job's pass rule and ranking to actual or hypothetical scores."""

    def __init__(self, exam: Exam, plan: Plan, actual: ExamScores) -> None:
        self.rules = ReleaseRules(
            composites=plan.settings.composites,
            pass_rule=plan.settings.pass_rule,
            ranking=plan.settings.ranking,
        )
        self._sources = get_rule_columns(actual.sections, plan.scheme.get_topic_indices())
        within = self.rules.ranking and self.rules.ranking.within
        self._groups = (
            get_group_indices(exam, within)
            if within
            else np.zeros(len(actual.total["score"]), np.intp)
        )
        if exam.contents.erased_count:  # the stored ranks still count the erased examinees
            actual = actual._replace(total=add_ranks(actual.total))
        self.actual_scores = actual
        self.actual = self.decide(actual, plan.marking.denominator, self.rules)
        assert self.actual.ranks is not None
        ranked_groups = self._groups[self.actual.ranks > 0]
        mean_size = len(ranked_groups) / max(int(np.count_nonzero(np.bincount(ranked_groups))), 1)
        settings = plan.settings.penalty_analysis
        self.top_places = (settings and settings.top_count) or max(
            math.ceil(round(mean_size * _DEFAULT_TOP_PROPORTION, DECIMALS)), 1
        )

    def find_sources(self, rule: str) -> set[tuple[str | None, str]]:
        """Return the (section, field) of each score column that `pass_rule` or `ranking` uses."""
        return {
            self._sources[column]
            for column in self.rules.find_rule_inputs(rule)
            if column in self._sources
        }

    def decide(self, scores: ExamScores, denominator: int, rules: ReleaseRules) -> Decisions:
        """`rules` are the job's, or a subset. Without a ranking, `scores` must have ranks."""
        graded: Scores = {}
        if rules.pass_rule or rules.ranking:
            graded = apply_release_rules(
                rules, scores.total, scores.sections, denominator, self._groups
            ).scores
        return Decisions(
            graded["passed"] == 1 if rules.pass_rule else None,
            graded.get("rank") if self.rules.ranking else scores.total["rank"],
        )

    def is_top(self, ranks: Integers) -> Bools:
        return (ranks > 0) & (ranks <= self.top_places)

    def bound_top_weights(self, ranks: Integers) -> Floats:
        """Return two rows of each examinee's part in the top places: the least and the most.

        All who tie for the last place count, so a small change in scores can add anything from
        nobody to a whole tie. The rows fill exactly the places, and the places plus that tie.
        """
        is_ranked = ranks > 0
        groups = np.where(is_ranked, self._groups, 0)
        sizes = np.bincount(groups)
        tie_indices = np.where(is_ranked, (sizes.cumsum() - sizes)[groups] + ranks, 0)
        tie_sizes = np.bincount(tie_indices)[tie_indices]
        is_last = self.is_top(ranks) & (ranks + tie_sizes > self.top_places)
        surpluses = np.zeros(len(sizes), dtype=np.int64)
        surpluses[groups[is_last]] = tie_sizes[is_last] - 1
        limits = self.top_places + np.array([[0], [1]]) * surpluses[groups]
        return np.asarray(((limits - ranks + 1) / tie_sizes).clip(0, 1) * is_ranked)


@dataclass
class DecisionSums:
    """Each examinee's results, summed over the replicates of one assumption about blanks."""

    grader: Grader
    replicates: Sequence[Decisions]

    @cached_property
    def pass_counts(self) -> Integers | None:
        passes = [passed for passed, _ in self.replicates if passed is not None]
        return np.sum(passes, axis=0, dtype=np.uint8) if passes else None

    @cached_property
    def rank_sums(self) -> tuple[Floats, Floats, Floats, Floats] | None:
        """Rows of top-place counts, and the mean, absolute mean and variance of the rank gain."""
        actual = self.grader.actual.ranks
        ranks = np.array([ranks for _, ranks in self.replicates if ranks is not None])
        if actual is None or not len(ranks):
            return None
        gains = actual - ranks
        top_counts = self.grader.is_top(ranks).astype(float)
        if len(ranks) > 1:
            top_counts = np.add.reduce([self.grader.bound_top_weights(row) for row in ranks])
        return top_counts, gains.mean(axis=0), np.abs(gains).mean(axis=0), gains.var(axis=0)


def simulate_decisions(
    grader: Grader,
    rules: ReleaseRules,
    kept: ExamScores,
    blank_sets: Sequence[BlankSet],
    denominator: int,
    grouping: Grouping | None,
) -> Iterator[DecisionSums]:
    """Yield the decisions with everybody at the lower bound, and with everybody at the upper.

    Places are competitive, so a group does best at its upper bound with all others at their lower,
    and worst in the reverse case. Those assumptions follow, for each group.
    """
    examinee_count = len(kept.total["score"])
    replicate_count = min(
        max(_SIMULATED_EXAMINEES // examinee_count, _MIN_REPLICATES), _MAX_REPLICATES
    )
    sources = grader.find_sources("pass_rule") | grader.find_sources("ranking")
    blank_sets = merge_blank_sets(blank_sets, {section for section, _ in sources})
    draws = _draw_successes(kept, blank_sets, grouping, replicate_count)
    percentile_sections = {section for section, field in sources if field == "percentile"}
    if not grader.rules.ranking:
        percentile_sections.add(None)

    def decide(success_counts: list[Integers]) -> Decisions:
        total, sections = add_answers(kept, blank_sets, success_counts, denominator)
        sections |= {name: add_ranks(sections[name]) for name in percentile_sections if name}
        total = add_ranks(total) if None in percentile_sections else total
        return grader.decide(ExamScores(total, sections), denominator, rules)

    masks = [np.zeros(examinee_count, dtype=bool)]
    if grouping:
        masks += [grouping.indices == index for index in range(len(grouping.names))]
    # With two groups, one's best case is the other's worst.
    distinct_masks = {mask.tobytes(): mask for base in masks for mask in (base, ~base)}
    for is_high in distinct_masks.values():
        replicates = [
            decide([np.where(is_high, high, low) for low, high in draw]) for draw in draws
        ]
        yield DecisionSums(grader, replicates)


def _draw_successes(
    kept: ExamScores,
    blank_sets: Sequence[BlankSet],
    grouping: Grouping | None,
    replicate_count: int,
) -> list[list[Integers]]:
    """Draw the numbers of correct answers: (bounds, examinees) for each replicate and blank set."""
    # Drawn in an order that depends on the data alone, so that the order of the rows is irrelevant.
    key = kept.total["score"] + (math.e * grouping.indices if grouping else 0)
    for blanks in blank_sets:
        key = key * math.sqrt(2) + blanks.counts * (math.pi + blanks.probabilities[1])
    order, rng = np.argsort(key), np.random.default_rng(0)
    draws: list[list[Integers]] = [[] for _ in range(replicate_count)]
    for blanks in blank_sets:
        rows = order[blanks.counts[order] > 0]
        counts, probabilities = blanks.counts[rows], blanks.probabilities[:, rows].round(9)
        for draw in draws:
            draw.append(np.zeros(blanks.probabilities.shape, dtype=np.int16))
            draw[-1][:, rows] = rng.binomial(counts, probabilities)
    return draws


class OutcomeSummarizer:
    """Accumulates, over the assumptions about blanks, the range of each figure in each subset."""

    def __init__(self, grader: Grader, masks: Sequence[Bools]) -> None:
        self._grader = grader
        # Sections that everybody took have the same subsets, which are evaluated once.
        keys = [mask.tobytes() for mask in masks]
        distinct_masks = dict(zip(keys, masks, strict=True))
        indices_by_key = {key: index for index, key in enumerate(distinct_masks)}
        self._subset_indices = [indices_by_key[key] for key in keys]
        self._rows = [np.flatnonzero(mask) for mask in distinct_masks.values()]
        self._values: list[dict[str, list[float]]] = [{} for _ in distinct_masks]

    def add(self, sums: DecisionSums) -> None:
        for rows, values in zip(self._rows, self._values, strict=True):
            for name, limits in self._compute_figures(sums, rows):
                values.setdefault(name, []).extend(limits)

    def summarize(self, index: int, actual: Floats, scores: Sequence[Floats]) -> ScenarioOutcome:
        """`actual` are the subset's kind of score, and `scores` its expectation at each bound."""
        index = self._subset_indices[index]
        rows, (passed, ranks) = self._rows[index], self._grader.actual
        assert ranks is not None
        actual_mean = actual[rows].mean()
        means = np.array([column[rows].mean() for column in scores])
        figures: dict[str, Bounds] = {
            name: build_bounds(values) for name, values in self._values[index].items()
        }
        return ScenarioOutcome(
            examinee_count=len(rows),
            actual=ActualOutcome(
                mean_score=actual_mean.round(DECIMALS),
                passed_count=None if passed is None else int(passed[rows].sum()),
                top_count=int(self._grader.is_top(ranks[rows]).sum()),
            ),
            mean_score=build_bounds(means),
            score_change=build_bounds(means - actual_mean),
            **figures,
        )

    def _compute_figures(
        self, sums: DecisionSums, rows: Integers
    ) -> Iterator[tuple[str, Sequence[float]]]:
        passed, ranks = self._grader.actual
        replicate_count = len(sums.replicates)

        def bound_count(counts: Floats | Integers) -> Sequence[float]:
            return compute_count_limits(counts, replicate_count)

        if passed is not None and sums.pass_counts is not None:
            counts, has_passed = sums.pass_counts[rows], passed[rows]
            yield "passed_count", bound_count(counts)
            yield "newly_passed_count", bound_count(counts[~has_passed])
            yield "newly_failed_count", bound_count(replicate_count - counts[has_passed])
        if ranks is not None and sums.rank_sums and len(rows := rows[ranks[rows] > 0]):
            top_counts, gains, distances, variances = sums.rank_sums
            was_top = self._grader.is_top(ranks[rows])
            # The subset takes at least the places that all other examinees cannot fill.
            other_count = np.count_nonzero(ranks) - len(rows)
            min_count = round(top_counts[0].sum() / replicate_count) - other_count
            for top_row in top_counts.take(rows, axis=1):
                yield "top_count", [max(limit, min_count) for limit in bound_count(top_row)]
                yield "entered_top_count", bound_count(top_row[~was_top])
                yield "left_top_count", bound_count(replicate_count - top_row[was_top])
            margin = compute_prediction_margin(float(variances[rows].sum()), replicate_count) / len(
                rows
            )
            gain, distance = float(gains[rows].mean()), float(distances[rows].mean())
            yield "rank_gain", [gain - margin, gain + margin]
            yield "absolute_rank_change", [max(distance - margin, 0), distance + margin]


def select_disclosed_groups(scores: Scores, grouping: Grouping | None) -> dict[str, Bools | None]:
    """Return each group's mask of the examinees present in `scores`, or None if it is withheld.

    The total minus the disclosed groups describes all other examinees. If they are too few, the
    smallest group is withheld as well.
    """
    if grouping is None:
        return {}
    is_present = get_present_mask(scores)
    masks = {name: is_present & (grouping.indices == i) for i, name in enumerate(grouping.names)}
    sizes = {name: size for name, mask in masks.items() if (size := mask.sum()) >= MIN_GROUP_SIZE}
    if sizes and 0 < is_present.sum() - sum(sizes.values()) < MIN_GROUP_SIZE:
        del sizes[min(sizes, key=sizes.__getitem__)]
    return {name: mask if name in sizes else None for name, mask in masks.items()}
