"""The exam report: one self-contained HTML page that also works without JavaScript."""

from collections.abc import Sequence
from urllib.parse import quote

from examlens.report import serving
from examlens.report.assessment import assess_release
from examlens.report.charts.item_charts import build_item_figures
from examlens.report.charts.section_charts import build_score_charts, build_section_charts
from examlens.report.columns import RuleColumns
from examlens.report.context import ReportContext, count_erased, count_present, has_score_conversion
from examlens.report.templating import TEMPLATES
from examlens.schemas.results.items import ItemReport
from examlens.schemas.results.summary import Summary

# The parts of the report, in order: anchor -> label in the table of contents. A part is the
# template `report/<anchor>.html`. It sees the page's variables, and is omitted if it is empty.
_PART_LABELS = {
    "flagged-items": "Flagged items",
    "all-items": "All items",
    "reliability": "Precision",
    "results": "Results",
    "raters": "Raters",
    "penalty": "Negative marking",
    "equating": "Equating",
    "groups": "Groups",
    "mixups": "Booklet mix-ups",
    "similar": "Similar answers",
    "compromise": "Reused items",
}


def render_report(
    summary: Summary, items: Sequence[ItemReport], context: ReportContext | None = None
) -> str:
    context = context or ReportContext()
    erased_count = count_erased(summary, items)
    sections = []
    for name, section in summary.sections.items():
        section_items = [item for item in items if item.section == name]
        sections.append(
            (
                name,
                section_items,
                list(build_section_charts(section, section_items)),
                build_item_figures(section, section_items),
            )
        )
    return TEMPLATES.get_template("report.html").render(
        summary=summary,
        sections=sections,
        items={item.item_id: item for item in items},
        anchors={item.item_id: build_item_anchor(item.item_id) for item in items},
        settings=summary.provenance.settings,
        assessment=assess_release(summary, context),
        part_labels=_PART_LABELS,
        columns=RuleColumns(summary),
        context=context,
        erased_count=erased_count,
        present_count=count_present(summary, erased_count),
        score_tables=context.score_tables if has_score_conversion(summary) else [],
        links=serving.Links.from_job_id(context.job_id) if context.job_id else None,
        serving=serving,
        build_score_charts=build_score_charts,
    )


def build_item_anchor(item_id: str) -> str:
    """Percent-encode `item_id` with `~` for `%`, which browsers decode, so ids cannot collide."""
    return "item-" + quote(item_id, safe="").replace("~", "%7E").replace("%", "~")
