"""Builds the model-free reports on a section's items."""

from dataclasses import replace

import numpy as np

from examlens.analysis.data.answers import SectionAnswers
from examlens.analysis.items.evidence import ItemEvidence
from examlens.analysis.items.flags import FlagContext, assign_verdict
from examlens.analysis.planning.plan import SectionPlan
from examlens.core.documents import to_finite
from examlens.psychometrics.data.arrays import Integers, safe_divide
from examlens.psychometrics.models.definitions import OUTCOMES
from examlens.schemas.job_settings import Thresholds
from examlens.schemas.results.items import Counts, Dif, ItemReport

_SD_PER_MAD = 1.4826  # a normal distribution's SD, in median absolute deviations


def build_count_reports(
    section: SectionPlan, answers: SectionAnswers, *, not_reached: Integers, erased: int
) -> list[ItemReport]:
    """Build reports with only the counts. `not_reached` has no entries for annulled items."""
    outcome_counts = answers.outcome_counts
    pretest = {*section.order.external_anchors, *section.order.pretest}
    counts = {name: outcome_counts[:, outcome] for name, outcome in OUTCOMES.items()}
    counts["not_presented"] = counts["not_presented"] - erased
    not_reached = np.pad(not_reached, (0, len(outcome_counts) - len(not_reached)))
    wrong_proportion = safe_divide(counts["wrong"], counts["wrong"] + counts["blank"] - not_reached)
    return [
        ItemReport(
            item_id=item.item_id,
            section=section.name,
            pretest=item.pretest or section.items[item_index] in pretest,
            type=item.kind,
            max_score=item.max_score,
            topics=item.topics,
            booklet_keys=dict(item.booklet_keys),
            key=item.key,
            annulled=item.annulled,
            counts=Counts(**{name: int(column[item_index]) for name, column in counts.items()}),
            not_reached_count=not_reached[item_index],
            wrong_among_not_correct=to_finite(wrong_proportion[item_index]),
        )
        for item_index, item in enumerate(answers.marking.items)
    ]


def assign_verdicts(
    reports: list[ItemReport],
    thresholds: Thresholds,
    *,
    evidence: ItemEvidence | None,
    dif: list[list[Dif]] | None,
    is_section_key_suspect: bool,
) -> list[ItemReport]:
    """Add `evidence` and `dif`, which a job may omit, and assign each item's verdict."""
    blank_proportions = np.array(
        [report.blank_share for report in reports if report.reached_count and not report.pretest]
        or [0.0],
        dtype=float,
    )
    median = float(np.median(blank_proportions))
    robust_sd = _SD_PER_MAD * float(np.median(np.abs(blank_proportions - median)))
    items = [FlagContext(report, median, robust_sd, is_section_key_suspect) for report in reports]
    if evidence:
        items = [_add_evidence(item, item_index, evidence) for item_index, item in enumerate(items)]
    if dif:
        items = [
            item.with_report_fields(dif=item_dif) for item, item_dif in zip(items, dif, strict=True)
        ]
    return [assign_verdict(item, thresholds) for item in items]


def _add_evidence(item: FlagContext, item_index: int, evidence: ItemEvidence) -> FlagContext:
    return replace(
        item.with_report_fields(
            statistics=evidence.statistics[item_index], profiles=evidence.profiles[item_index]
        ),
        slope_se=evidence.shape.slope_se[item_index],
        non_monotonicity=evidence.shape.non_monotonicity[item_index],
        non_monotonicity_z=evidence.shape.non_monotonicity_z[item_index],
        key=evidence.keys[item_index],
    )
