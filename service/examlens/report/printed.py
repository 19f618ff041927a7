"""The printable reports for candidates and for groups, such as schools.

They contain no key, pretest item, flag, person fit or similar pair.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from examlens.analysis.groups.table import GroupTable
from examlens.exams.marking import get_full_points
from examlens.exams.scheme import Item, Scheme
from examlens.report.assessment import assess_release
from examlens.report.columns import RuleColumns
from examlens.report.decisions import DecisionExplainer, format_rule_number, round_down
from examlens.report.templating import TEMPLATES, format_number
from examlens.schemas.results.summary import Summary
from examlens.schemas.scales import Scale

MAX_PRINTED_REPORTS = 2000  # per HTML page
_Z_95 = 1.96
_LISTED_ITEM_COUNT = 5

Row = Mapping[str, Any]


@dataclass(frozen=True)
class ReportSource:
    """The job that the reports are rendered from."""

    job_id: str | None  # None in `examlens analyze`
    date: str
    summary: Summary
    scheme: Scheme
    newer_revision: int | None = None
    version_label: str | None = None  # printed on every page, such as "Published, version 2"


@dataclass(frozen=True)
class AvailablePoints:
    """The maximum points of one candidate, over the items presented to them."""

    total: float
    sections: Mapping[str, float]
    topics: Mapping[str, float]


@dataclass(frozen=True)
class ItemGap:
    item: Item
    group: float
    everyone: float | None  # None if the report has no comparison

    @property
    def gap(self) -> float:
        return self.group - (self.everyone or 0)


def render_candidates(
    source: ReportSource,
    records: Iterable[Row],
    ranked_counts: Mapping[str | None, int],
    attribute: str | None = None,
) -> str:
    """Render one printed page per record.

    A record is an `ExamineeScore` dict with `attributes` (`ranking.within` and `attribute`) and
    `items` (only `section` and `outcome`). `ranked_counts` is from `count_ranked_examinees`, and
    the value of `attribute`, such as the school, is printed beside the candidate's id.
    """
    items = source.scheme.items
    full_points = [get_full_points(item, source.scheme.rules) for item in items]
    candidates = (
        (record, _compute_available_points(items, full_points, record)) for record in records
    )
    return _render(
        "candidate.html",
        source,
        candidates=candidates,
        ranked_counts=ranked_counts,
        attribute=attribute,
        explainer=DecisionExplainer(source.summary),
        format_scale_score=_format_scale_score,
    )


def render_groups(
    source: ReportSource, attribute: str, table: GroupTable, row_indices: Iterable[int]
) -> str:
    """Render one printed page per row of `table`, which must be built with `separate=True`."""
    scheme, everyone = source.scheme, table.get_row(0)
    scored = [scheme.items[index] for index in scheme.get_scored_indices()]
    groups = map(table.get_row, row_indices)
    pages = ((group, *_find_extreme_items(scored, group, everyone)) for group in groups)
    return _render("group.html", source, attribute=attribute, groups=pages, everyone=everyone)


def _render(template: str, source: ReportSource, **values: object) -> str:
    summary = source.summary
    return TEMPLATES.get_template(f"printed/{template}").render(
        source=source,
        summary=summary,
        settings=summary.provenance.settings,
        assessment=assess_release(summary),
        columns=RuleColumns(summary),
        format_rule_number=format_rule_number,
        **values,
    )


def _format_scale_score(section: Row, scale: Scale) -> tuple[str, str]:
    """Format the scale score and its margin of error, half the width of its 95% interval."""
    # Jobs from before 0.3.0 stored no `scale_score_se`, and scaled proficiency.
    error = section["scale_score_se"] or scale.slope * section["proficiency_se"]
    score, margin = section["scale_score"], _Z_95 * error
    decimals = scale.decimals
    if decimals is None:
        score, decimals = round_down(score), 2
    # On a coarse scale, a margin of 0 would claim that there is no error.
    return format_number(score, decimals), format_number(
        margin, decimals + (margin < 10**-decimals)
    )


def _compute_available_points(
    items: Sequence[Item], full_points: Sequence[float], record: Row
) -> AvailablePoints:
    """Sum `full_points` by section and topic, omitting sections without scored items."""
    sections: dict[str, float] = defaultdict(float)
    topics: dict[str, float] = defaultdict(float)
    for item, item_points, answer in zip(items, full_points, record["items"], strict=True):
        if item_points:
            points = 0 if answer["outcome"] == "not_presented" else item_points
            sections[answer["section"]] += points
            for topic in set(item.topics):
                topics[topic] += points
    return AvailablePoints(sum(sections.values()), sections, topics)


def _find_extreme_items(
    items: Sequence[Item], group: Row, everyone: Row
) -> tuple[list[ItemGap], list[ItemGap]]:
    """Return the items with the highest and the lowest gap to `everyone`, as disjoint lists.

    If `everyone` is withheld, the items are ordered by the group's mean credit.
    """
    gaps = [
        ItemGap(item, credit, everyone["items"][item.item_id])
        for item in items
        if (credit := group["items"].get(item.item_id)) is not None
        and (everyone["withheld"] or everyone["items"][item.item_id] is not None)
    ]
    if len({entry.gap for entry in gaps}) < 2:
        return [], []
    gaps.sort(key=lambda entry: entry.gap, reverse=True)
    count = min(_LISTED_ITEM_COUNT, len(gaps) // 2)
    return gaps[:count], list(reversed(gaps[-count:]))
