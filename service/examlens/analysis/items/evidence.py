"""The model-free statistics of a section's items."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from examlens.analysis.data.answers import SectionAnswers
from examlens.analysis.data.attributes import MIN_GROUP_SIZE
from examlens.analysis.items.category_statistics import describe_categories
from examlens.analysis.items.choices import DECIMALS, OPEN_KINDS, describe_choices
from examlens.analysis.items.criterion import Criterion, compute_total_credit
from examlens.analysis.items.dif import DifAnalysis
from examlens.analysis.items.key_check import KeyCheck, MiskeyThresholds
from examlens.analysis.items.key_comparison import compare_keys
from examlens.analysis.items.profiles import build_spline_profiles
from examlens.core.documents import to_finite
from examlens.psychometrics.classical.item_statistics import (
    Bands,
    ProfileShape,
    RestMoments,
    compute_cronbach_alpha,
)
from examlens.psychometrics.classical.level_table import LevelTable
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.threads import map_in_threads
from examlens.psychometrics.models.definitions import BLANK, OUTCOMES
from examlens.schemas.results.items import ClassicalStatistics, Dif, SplineProfiles

_MIN_THREADED_ANSWERS = 500_000


@dataclass(frozen=True)
class ItemEvidence:
    """For every item, pretest items included."""

    statistics: list[ClassicalStatistics]
    profiles: list[SplineProfiles]
    shape: ProfileShape
    keys: list[KeyCheck]


def compute_section_alpha(answers: SectionAnswers) -> float:
    """Compute Cronbach's alpha of the scored items; NaN unless all were presented to everyone."""
    if (scored_count := answers.scored_count) < 2:
        return np.nan
    lengths = answers.outcomes.select(range(scored_count)).count_by_examinee(BLANK)
    if not lengths.any() or (lengths[lengths > 0] != scored_count).any():
        return np.nan
    weight = np.array([item.max_score or 1.0 for item in answers.marking.items[:scored_count]])
    weighted_credit = answers.marking.credit[:scored_count] * weight[:, None]
    return compute_cronbach_alpha(
        answers.mark_counts[:scored_count],
        weighted_credit,
        compute_total_credit(answers, weight)[lengths > 0],
    )


def _build_with_moments(
    build_table: Callable[[], LevelTable | None],
) -> tuple[LevelTable, RestMoments] | None:
    return (table, RestMoments.from_table(table)) if (table := build_table()) else None


def compute_item_evidence(answers: SectionAnswers) -> ItemEvidence:
    criterion = Criterion.from_answers(answers)
    # NumPy holds the GIL only briefly on a long test's tables, so both are computed at once.
    is_large = answers.marks.nonzero_count >= _MIN_THREADED_ANSWERS
    by_credit, by_formula_score = (map_in_threads if is_large else map)(
        _build_with_moments, [criterion.build_level_table, criterion.build_formula_score_table]
    )
    assert by_credit is not None
    (table, moments), (choice_table, choice_moments) = by_credit, by_formula_score or by_credit
    bands = Bands.from_table(table)
    choices = describe_choices(answers.marking, table, choice_moments, bands)
    categories = describe_categories(answers, table, moments, bands)

    conditional = table.compute_conditional_curves()
    documents, profiles = build_spline_profiles(conditional, table.compute_cumulative_curves())
    _, compared_variance = table.compute_credit_moments(table.compared)
    shape = ProfileShape.from_profiles(conditional, profiles, compared_variance)
    mean_credit, variance = table.compute_credit_moments(table.examinees)
    outcome = answers.marking.outcome[table.item, table.mark]
    item_rest = moments.compute_correlation(
        table.credit, outcome >= BLANK, table.item, table.item_count
    )
    item_rest = item_rest.round(DECIMALS)
    sd = np.sqrt(variance)
    statistics = [
        ClassicalStatistics(
            share_correct=to_finite(mean_credit[item]),
            difficulty=to_finite(1 - mean_credit[item]),
            credit_sd=to_finite(sd[item]),
            item_rest_correlation=to_finite(item_rest[item]),
            discrimination=to_finite(shape.slope[item]),
            choices=choices[item].choices,
            other_answers_share=choices[item].other_proportion,
            categories=categories[item].categories,
            categories_note=categories[item].note,
        )
        for item in range(table.item_count)
    ]
    comparisons = compare_keys(answers.marking, choice_table)
    # Pretest items must not affect the verdicts of scored items.
    thresholds = MiskeyThresholds.from_comparisons(comparisons[: answers.scored_count or None])
    keys = [
        KeyCheck(
            item_comparisons, thresholds, "the answer" if item.kind in OPEN_KINDS else "choice"
        )
        for item, item_comparisons in zip(answers.marking.items, comparisons, strict=True)
    ]
    return ItemEvidence(statistics, documents, shape, keys)


def compare_groups(answers: SectionAnswers, groups: list[str], group: Integers) -> list[list[Dif]]:
    """Compare every focal group with the first group, for each item.

    A comparison is omitted unless `MIN_GROUP_SIZE` examinees of each group were presented the item.
    """
    has_min_size = {}
    for index, name in enumerate(groups):
        outcome_counts = answers.outcomes.take(np.flatnonzero(group == index)).count_codes(
            len(OUTCOMES)
        )
        has_min_size[name] = outcome_counts[:, BLANK:].sum(axis=1) >= MIN_GROUP_SIZE
    results: list[list[Dif]] = [[] for _ in answers.marking.items]
    for item, dif in DifAnalysis(Criterion.from_answers(answers), groups, group).iter_results():
        if has_min_size[groups[0]][item] and has_min_size[dif.group][item]:
            results[item].append(dif)
    return results
