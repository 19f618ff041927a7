"""Computes a section's item statistics and verdicts, without a model."""

from examlens.analysis.items.evidence import (
    compare_groups,
    compute_item_evidence,
    compute_section_alpha,
)
from examlens.analysis.items.reports import assign_verdicts, build_count_reports
from examlens.analysis.section import warnings as cautions
from examlens.analysis.section.section_data import SectionData
from examlens.core.documents import Document, to_finite
from examlens.psychometrics.models.definitions import BLANK
from examlens.schemas.results.items import ItemReport
from examlens.schemas.results.summary import Caution


class SectionItems(Document):
    """Passed between tasks as JSON."""

    reports: list[ItemReport]  # in the section's order, so with the annulled items last
    alpha: float | None
    reached_end_count: int | None
    key_warnings: list[Caution]  # each indicates that the whole key may be wrong


def analyze_items(data: SectionData) -> SectionItems:
    section, contents, scored = data.section, data.exam.contents, data.scored
    answers, reached_end_count = data.reached
    reports = build_count_reports(
        section,
        data.with_annulled,
        not_reached=(data.answers.outcome_counts - answers.outcome_counts)[:, BLANK],
        erased=contents.erased_count,
    )
    warnings = list(cautions.check_key_shift(data.plan, section, contents.get_mark_counts()))
    evidence = dif = alpha = None
    if answers.examinee_count and "profiles" in section.settings.steps:
        evidence, alpha = compute_item_evidence(answers), compute_section_alpha(data.answers)
        warnings += cautions.check_consistency(
            alpha, len(scored.item_indices), scored.examinee_count
        )
    if answers.examinee_count and (groups := data.attributes.dif):
        dif = compare_groups(answers, groups.names, groups.indices)
    analyzed = slice(len(answers.item_indices))
    reports[analyzed] = assign_verdicts(
        reports[analyzed],
        section.settings.thresholds,
        evidence=evidence,
        dif=dif,
        is_section_key_suspect=bool(warnings),
    )
    return SectionItems(
        reports=reports,
        alpha=None if alpha is None else to_finite(alpha),
        reached_end_count=reached_end_count,
        key_warnings=warnings,
    )
