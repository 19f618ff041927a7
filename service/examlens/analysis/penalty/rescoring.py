"""An exam's scores under other points, with blanks kept or with simulated answers to them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from examlens.analysis.data.scores import TOPIC, Scores, add_ranks
from examlens.analysis.penalty.blanks import PenalizedAnswers, get_point_table
from examlens.analysis.planning.plan import ItemOrder, Plan
from examlens.analysis.scoring.totals import compute_total_scores
from examlens.analysis.section.model import fit_section_model, has_common_scale
from examlens.analysis.section.scoring import ModeledSection
from examlens.analysis.section.section_data import SectionData
from examlens.exams.adjustments import build_marking
from examlens.exams.exam import Exam
from examlens.exams.scheme import Scheme
from examlens.psychometrics.classical.blanks import sum_blanks_by_examinee
from examlens.psychometrics.data.arrays import Floats, Integers, safe_divide
from examlens.psychometrics.models.definitions import BLANK


class ExamScores(NamedTuple):
    total: Scores
    sections: dict[str, Scores]


def replace_scheme(exam: Exam, plan: Plan, scheme: Scheme) -> Plan:
    """Return a plan that is valid for the rule-based scores under `scheme`."""
    sections = [
        replace(section, order=ItemOrder.from_scheme(scheme, section.items))
        for section in plan.sections
    ]
    marking = build_marking(scheme, exam.contents)
    return replace(plan, scheme=scheme, marking=marking, sections=sections)


def rescore_exam(exam: Exam, plan: Plan, modeled_sections: Collection[str | None]) -> ExamScores:
    """Score the sheets as they are, and calibrate `modeled_sections` again.

    So is a section whose points are adjusted for its raters' severity.
    """
    modeled_sections = {*modeled_sections, *(s.name for s in plan.sections if s.adjusts_points)}
    if len(plan.sections) == 1 and not modeled_sections:
        total, _ = compute_total_scores(exam, plan, {})
        return ExamScores(total, {plan.sections[0].name: total})
    sections, calibrations = {}, {}
    for section in plan.sections:
        data, model = SectionData(exam, plan, section), None
        if section.name in modeled_sections:
            model = fit_section_model(data, lambda *_: None)
        if model and section.adjusts_points:
            calibrations[section.name] = model.calibration
        scores = ModeledSection(data, model).score() if model else data.compute_rule_scores()
        sections[section.name] = add_ranks(scores, comparable=has_common_scale(model))
    total, _ = compute_total_scores(exam, plan, calibrations)
    return ExamScores(total, sections)


@dataclass(frozen=True)
class BlankSet:
    """Each examinee's blanks on items that count in the same score columns."""

    section: str | None  # None if only the total is needed
    topic_columns: tuple[str, ...]
    counts: Integers
    gain_if_wrong: Floats  # the change in points if every answer is wrong
    gain_per_success: Floats  # the mean of correct minus wrong points
    probabilities: Floats  # of success, weighted by points; a row for each bound

    def compute_gain(self, success_counts: Floats | Integers) -> Floats:
        return self.gain_if_wrong + success_counts * self.gain_per_success


def collect_blank_sets(
    answers: PenalizedAnswers, scheme: Scheme, columns: Collection[str]
) -> list[BlankSet]:
    """Split the blanks by the topic `columns` that they count in. `scheme` has the new points."""
    rows_by_topics: dict[tuple[str, ...], list[int]] = {}
    for row, item_index in enumerate(answers.item_indices):
        topics = {TOPIC + topic for topic in scheme.items[item_index].topics}
        rows_by_topics.setdefault(tuple(sorted(topics.intersection(columns))), []).append(row)
    return [
        _build_blank_set(answers, scheme, topic_columns, rows)
        for topic_columns, rows in rows_by_topics.items()
    ]


def _build_blank_set(
    answers: PenalizedAnswers, scheme: Scheme, topic_columns: tuple[str, ...], rows: list[int]
) -> BlankSet:
    outcomes, bounds = answers.outcomes.select(rows), answers.success_bounds
    correct, wrong, blank = get_point_table(scheme, [answers.item_indices[row] for row in rows])
    counts, spread = outcomes.count_by_examinee(BLANK, BLANK), correct - wrong

    def sum_blanks(table: Floats) -> Floats:
        if not np.ptp(table):  # the usual case needs no pass over the answers
            return np.asarray(counts * table.flat[0])
        by_stratum = np.broadcast_to(table, bounds.high[rows].shape)
        return sum_blanks_by_examinee(outcomes, answers.strata, by_stratum)

    spreads = sum_blanks(spread[:, None])
    expected = [sum_blanks(table[rows] * spread[:, None]) for table in (bounds.low, bounds.high)]
    return BlankSet(
        answers.section.name,
        topic_columns,
        counts,
        gain_if_wrong=sum_blanks((wrong - blank)[:, None]),
        gain_per_success=safe_divide(spreads, counts, 0),
        probabilities=safe_divide(expected, spreads, 0).clip(0, 1),
    )


def merge_blank_sets(
    blank_sets: Sequence[BlankSet], needed_sections: Collection[str | None]
) -> list[BlankSet]:
    """Merge the sets that differ only in a section whose own score is not needed."""
    parts: dict[tuple[str | None, tuple[str, ...]], list[BlankSet]] = {}
    for blanks in blank_sets:
        section = blanks.section if blanks.section in needed_sections else None
        parts.setdefault((section, blanks.topic_columns), []).append(blanks)
    merged = []
    for (section, topic_columns), sets in parts.items():
        spreads = [blanks.counts * blanks.gain_per_success for blanks in sets]
        counts, spread = reduce(np.add, (it.counts for it in sets)), reduce(np.add, spreads)
        expected = reduce(
            np.add, (it.probabilities * part for it, part in zip(sets, spreads, strict=True))
        )
        merged.append(
            BlankSet(
                section,
                topic_columns,
                counts,
                gain_if_wrong=reduce(np.add, (it.gain_if_wrong for it in sets)),
                gain_per_success=safe_divide(spread, counts, 0),
                probabilities=safe_divide(expected, spread, 0).clip(0, 1),
            )
        )
    return merged


def add_answers(
    scores: ExamScores,
    blank_sets: Sequence[BlankSet],
    success_counts: Sequence[Floats | Integers],
    denominator: int | None,
) -> ExamScores:
    """Replace the blanks with answers, of which `success_counts` are correct.

    Points are rounded to multiples of 1/`denominator`, if given. Ranks are not updated.
    """
    total = dict(scores.total)
    sections = {name: dict(section) for name, section in scores.sections.items()}
    for blanks, successes in zip(blank_sets, success_counts, strict=True):
        gain = blanks.compute_gain(successes)
        targets = [(total, ["score", *blanks.topic_columns])]
        if blanks.section:
            targets.append((sections[blanks.section], ["score"]))
        for table, point_columns in targets:
            for name in point_columns:
                points = table[name] + gain
                table[name] = np.rint(points * denominator) / denominator if denominator else points
            table["correct"] = table["correct"] + successes
            table["wrong"] = table["wrong"] + (blanks.counts - successes)
            table["blank"] = table["blank"] - blanks.counts
    return ExamScores(total, sections)
