"""The assessment that opens the report: whether the results can be released, per the gate."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from examlens.analysis.grading.gate import explain_unchecked, find_failing_items, find_gate_failures
from examlens.report.context import ReportContext
from examlens.schemas.results.summary import BLOCKING_WARNING_CODES, Caution, Summary


@dataclass(frozen=True)
class Concern:
    message: str
    sections: list[str] = field(default_factory=list)  # empty for an exam-level concern
    item_ids: list[str] = field(default_factory=list)  # to be listed after the message
    anchor: str | None = None  # id of the report part with the details


@dataclass(frozen=True)
class ReleaseAssessment:
    level: Literal["danger", "caution", "good"]  # `danger` is where `--fail-on reject` fails
    headline: str
    concerns: list[Concern]  # most severe first


def assess_release(summary: Summary, context: ReportContext | None = None) -> ReleaseAssessment:
    """Assess the results. The gate alone decides on `danger`; any concern rules out `good`."""
    context = context or ReportContext()
    blocking = _merge_warnings(
        (name, warning)
        for code in BLOCKING_WARNING_CODES
        for name, warning in summary.list_warnings()
        if warning.code == code
    )
    concerns = blocking + [
        concern for find_concerns in _CONCERN_FINDERS for concern in find_concerns(summary, context)
    ]
    if blocking:
        return ReleaseAssessment("danger", "These results cannot be trusted", concerns)
    if any(find_gate_failures(summary, "reject")):
        return ReleaseAssessment("danger", "Do not release these results yet", concerns)
    if concerns:
        headline = "No grave fault was found, but look into these points"
        return ReleaseAssessment("caution", headline, concerns)
    headline = "Nothing that was checked stands in the way of release"
    return ReleaseAssessment("good", headline, concerns)


def _find_item_failures(summary: Summary, _context: ReportContext) -> Iterator[Concern]:
    if reason := explain_unchecked(summary):
        yield Concern(f"Faulty items would not show: {reason.replace('`', '')}.")
    if item_ids := [item.item_id for item in find_failing_items(summary, "reject")]:
        message = "Items rejected because the key seems wrong or abler examinees do worse:"
        yield Concern(message, item_ids=item_ids)


def _find_rule_obstacles(summary: Summary, _context: ReportContext) -> Iterator[Concern]:
    yield from _merge_warnings(summary.list_rule_obstacles())


def _find_mixups(summary: Summary, _context: ReportContext) -> Iterator[Concern]:
    if count := summary.booklet_mixup_count:
        message = f"Sheets that score far better under another booklet: {count:,}."
        yield Concern(message, anchor="mixups")


def _find_similar_pairs(_summary: Summary, context: ReportContext) -> Iterator[Concern]:
    if context.similarity and context.similarity.pairs:
        counts = context.similarity.summarize()
        message = (
            f"Pairs of sheets too alike for chance: {counts.pair_count:,}, "
            f"among {counts.listed_count:,} examinees."
        )
        yield Concern(message, anchor="similar")


def _find_compromised_groups(_summary: Summary, context: ReportContext) -> Iterator[Concern]:
    if context.compromise and (totals := context.compromise.summary).flagged_count:
        message = (
            f"Groups by {totals.attribute} that did better on reused items than their other "
            f"answers predict: {totals.flagged_count:,} of {totals.group_count:,}."
        )
        yield Concern(message, anchor="compromise")


def _find_warnings(summary: Summary, _context: ReportContext) -> Iterator[Concern]:
    obstacles = summary.list_rule_obstacles()
    yield from _merge_warnings(
        (name, warning)
        for name, warning in summary.list_warnings()
        if warning.code not in BLOCKING_WARNING_CODES and (name, warning) not in obstacles
    )


def _find_blank_gaps(_summary: Summary, context: ReportContext) -> Iterator[Concern]:
    for name, section in context.penalty.sections.items() if context.penalty else ():
        if flagged := [group for group, result in section.groups.items() if result.flagged]:
            message = (
                "Groups whose blanks differ from the reference group's at equal score: "
                f"{', '.join(flagged)}."
            )
            yield Concern(message, [name], anchor="penalty")


def _find_drifted_anchors(summary: Summary, _context: ReportContext) -> Iterator[Concern]:
    for name, section in summary.sections.items():
        if section.equating and (item_ids := section.equating.drifted_items):
            yield Concern("Anchors that drifted:", [name], item_ids)


def _find_items_to_review(summary: Summary, _context: ReportContext) -> Iterator[Concern]:
    failing = find_failing_items(summary, "review")
    if item_ids := [item.item_id for item in failing if item.verdict == "review"]:
        yield Concern("Items to review:", item_ids=item_ids)
    if summary.unchecked_count and not explain_unchecked(summary):
        message = f"Items that could not be checked: {summary.unchecked_count:,}."
        yield Concern(message, anchor="all-items")


# Most severe first. Each takes the summary and the context, and yields concerns.
_CONCERN_FINDERS = (
    _find_item_failures,
    _find_rule_obstacles,
    _find_mixups,
    _find_similar_pairs,
    _find_compromised_groups,
    _find_warnings,
    _find_blank_gaps,
    _find_drifted_anchors,
    _find_items_to_review,
)


def _merge_warnings(warnings: Iterable[tuple[str | None, Caution]]) -> list[Concern]:
    """Merge the warnings that several sections share."""
    sections: dict[str, list[str]] = {}
    for name, warning in warnings:
        sections.setdefault(warning.message, []).extend([name] if name else [])
    return [Concern(message, names) for message, names in sections.items()]
