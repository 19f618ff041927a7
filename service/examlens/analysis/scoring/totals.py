"""Model-free results that span all sections: total and topic scores, and booklet checks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from examlens.analysis.booklets.booklet_fit import find_misfitting_booklets
from examlens.analysis.booklets.mixups import find_mixups
from examlens.analysis.data.imports import SourceRemainder, check_matches, join_imports
from examlens.analysis.data.ratings import SectionRatings
from examlens.analysis.data.scores import (
    Scores,
    add_ranks,
    compute_rule_scores,
    get_present_mask,
)
from examlens.analysis.planning.plan import Plan
from examlens.analysis.scoring.raters import PointAdjustments, RaterScorer
from examlens.analysis.scoring.topics import compute_topic_scores, describe_topic
from examlens.exams.adjustments import add_adjustments, read_adjustments
from examlens.exams.exam import Exam, gather_ratings, iter_mark_batches
from examlens.psychometrics.data.arrays import Integers
from examlens.schemas.calibration import SectionCalibration
from examlens.schemas.results.summary import BookletMixup, Caution, TopicSummary

type Calibrations = Mapping[str, SectionCalibration]  # by section name


@dataclass(frozen=True)
class Findings:
    mixups: list[BookletMixup]
    warnings: list[Caution]
    topics: dict[str, TopicSummary]
    source_remainders: dict[str, SourceRemainder] = field(default_factory=dict)  # by import


@dataclass(frozen=True)
class Totals:
    scores: Scores
    findings: Findings


def compute_totals(exam: Exam, plan: Plan, calibrations: Calibrations | None = None) -> Totals:
    (scores, mark_counts), marking = compute_total_scores(exam, plan, calibrations), plan.marking
    mixups = find_mixups(exam, marking, len(plan.scheme.rules.choices))
    topics = {
        name: describe_topic(name, item_indices, marking, mark_counts, scores)
        for name, item_indices in plan.scheme.get_topic_indices().items()
    }
    return Totals(scores, Findings(mixups, find_misfitting_booklets(exam, marking), topics))


def add_imports(exam: Exam, plan: Plan, totals: Totals) -> Totals:
    """Add the imported columns, and a warning for each that lacks an examinee who is present."""
    columns, remainders = join_imports(exam, plan.settings.imports, plan.load_source)
    warnings = list(check_matches(plan.settings.imports, columns, get_present_mask(totals.scores)))
    findings = replace(
        totals.findings, warnings=totals.findings.warnings + warnings, source_remainders=remainders
    )
    return Totals(totals.scores | columns, findings)


def compute_total_scores(
    exam: Exam, plan: Plan, calibrations: Calibrations | None = None
) -> tuple[Scores, Integers]:
    """Return the total scores and, if there are topics, the mark counts without absent sections.

    `calibrations` must have each section that adjusts points for severity and is not frozen.
    """
    marking, scored_indices, topics = (
        plan.marking,
        plan.scheme.get_scored_indices(),
        plan.scheme.get_topic_indices(),
    )
    sections = [section.items for section in plan.sections]
    mark_counts, batches = np.zeros(marking.outcome.shape, np.int64), []
    for marks in iter_mark_batches(exam, range(len(marking.items))):
        marks = plan.absence.clear_absent(marks, sections)
        outcomes = marking.to_outcomes(marks)
        batches.append(
            compute_rule_scores(marking, marks, outcomes.select(scored_indices))
            | compute_topic_scores(topics, marking, marks, outcomes)
        )
        mark_counts += marks.count_codes(marking.outcome.shape[1]) if topics else 0
    scores = {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}
    scores["score"] = add_adjustments(scores["score"], read_adjustments(exam), marking.denominator)
    for adjustments in _iter_rater_adjustments(exam, plan, calibrations or {}):
        scores = adjustments.add_to_totals(scores, marking.denominator, topics)
    return add_ranks(scores), mark_counts


def _iter_rater_adjustments(
    exam: Exam, plan: Plan, calibrations: Calibrations
) -> Iterator[PointAdjustments]:
    if not (sections := [section for section in plan.sections if section.adjusts_points]):
        return
    table = gather_ratings(exam)
    for section in sections:
        if calibration := calibrations.get(section.name, section.frozen):
            rows = section.order.scored
            ratings = SectionRatings.from_exam(table, exam.contents.rater_items, rows)
            items = [plan.scheme.items[item_index] for item_index in rows]
            scorer = RaterScorer(calibration, items, plan.scheme.rules.points)
            yield scorer.compute_adjustments(ratings).renumber_items(rows)
