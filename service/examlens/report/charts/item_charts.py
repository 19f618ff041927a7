"""The three charts of each item. Items of a section share their axes, which are rendered once."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from markupsafe import Markup

from examlens.analysis.items.fitted_curves import compute_fitted_curves
from examlens.psychometrics.data.arrays import Floats
from examlens.report.charts.canvas import MARGIN, PROPORTION_RANGE, Axes, Range, Style
from examlens.report.charts.legends import (
    BLANK_STYLE,
    KEY_STYLE,
    WRONG_STYLE,
    ChoiceTable,
    build_category_styles,
    build_choice_tables,
)
from examlens.schemas.results.items import ItemReport, Profile
from examlens.schemas.results.summary import SectionSummary

_REST_SCORE_TITLE = "share of the other items correct"
_OUTCOME_STYLES = {"correct": KEY_STYLE, "wrong": WRONG_STYLE, "blank": BLANK_STYLE}
_SPLINE_STYLE = Style("blue", marker="diamond", bold=True)


@dataclass(frozen=True)
class ItemChart:
    kind: Literal["spline", "fitted", "choices", "categories"]
    axes: Axes
    svg: Markup
    legend: Sequence[tuple[str, Style]] = ()


@dataclass(frozen=True)
class ItemFigures:
    """A card's figures. `choice_tables[0]` or `category_styles` is the last chart's legend."""

    charts: list[ItemChart] = field(default_factory=list)
    choice_tables: list[ChoiceTable] = field(default_factory=list)
    category_styles: list[Style] = field(default_factory=list)


@dataclass(frozen=True)
class SectionItemFigures:
    """The figures of a section's items."""

    figures: dict[str, ItemFigures]  # by item id
    axes: dict[Axes, int]  # the index by which charts reference their shared axes


def build_item_figures(section: SectionSummary, items: Sequence[ItemReport]) -> SectionItemFigures:
    x_range, fitted = _compute_rest_score_range(items), _build_fitted_charts(section, items)
    figures = {
        item.item_id: _build_figures(item, x_range, fitted.get(item.item_id)) for item in items
    }
    axes = dict.fromkeys(
        chart.axes for item_figures in figures.values() for chart in item_figures.charts
    )
    return SectionItemFigures(figures, {chart_axes: index for index, chart_axes in enumerate(axes)})


def _get_profile(item: ItemReport) -> Profile | None:
    return item.profiles.conditional if item.profiles else None


def _compute_rest_score_range(items: Sequence[ItemReport]) -> Range:
    profiles = filter(None, map(_get_profile, items))
    levels = [level for profile in profiles for level, _ in (*profile.knots, *profile.points)]
    return _round_range_outward(min(levels, default=0), max(levels, default=1))


def _round_range_outward(low: float, high: float) -> Range:
    """Round a range outward to tenths, so that many charts can share their axes."""
    return math.floor(10 * low + 1e-6) / 10 - MARGIN, math.ceil(10 * high - 1e-6) / 10 + MARGIN


def _build_figures(item: ItemReport, x_range: Range, fitted: ItemChart | None) -> ItemFigures:
    profile = _get_profile(item)
    charts = [_build_spline_chart(profile, x_range)] if profile else []
    if fitted:
        charts.append(fitted)
    if not item.statistics:
        return ItemFigures(charts)
    axes = Axes(_REST_SCORE_TITLE, "share of examinees", x_range, PROPORTION_RANGE, percent=True)

    if item.type == "rated" or item.max_score:
        categories = item.statistics.categories
        if not (profile and categories):
            return ItemFigures(charts)
        styles = build_category_styles(len(categories))
        lines = map(
            axes.render_line, [category.trace for category in categories], styles, strict=True
        )
        charts.append(ItemChart("categories", axes, Markup().join(lines)))
        return ItemFigures(charts, category_styles=styles)

    tables = build_choice_tables(item, lines=profile is not None)
    if profile and tables:
        traces = [(row.choice.trace, row.style) for row in tables[0].rows if row.style]
        traces.sort(key=lambda trace: trace[1].bold)  # bold lines are rendered last, on top
        svg = Markup().join(axes.render_line(points, style) for points, style in traces)
        charts.append(ItemChart("choices", axes, svg))
    return ItemFigures(charts, choice_tables=tables)


def _build_spline_chart(profile: Profile, x_range: Range) -> ItemChart:
    heights = [height for _, height in profile.knots]  # can lie outside [0, 1]
    y_range = _round_range_outward(min(0, *heights), max(1, *heights))
    axes = Axes(_REST_SCORE_TITLE, "share correct", x_range, y_range, percent=True)
    svg = axes.render_line(profile.knots, _SPLINE_STYLE) + axes.render_dots(
        profile.points, "neutral"
    )
    return ItemChart("spline", axes, svg)


def _build_fitted_charts(
    section: SectionSummary, items: Sequence[ItemReport]
) -> dict[str, ItemChart]:
    fitted = [item for item in items if item.parameters and item.parameters.proficiency]
    if not fitted:
        return {}
    cohort = section.population.proficiency if section.population else None
    mean, sd = (cohort.mean, cohort.sd) if cohort else (0.0, 1.0)
    theta = mean + sd * np.linspace(-3, 3, 31)
    axes = Axes("proficiency", "probability", (mean - 3 * sd, mean + 3 * sd), PROPORTION_RANGE)
    curves = compute_fitted_curves(section, fitted, theta)
    return {
        item.item_id: _build_fitted_chart(item, axes, theta.tolist(), curves[item.item_id])
        for item in fitted
    }


def _build_fitted_chart(
    item: ItemReport, axes: Axes, theta: list[float], curves: Mapping[str, Floats]
) -> ItemChart:
    if "correct" in curves:
        labels, styles = list(curves), [_OUTCOME_STYLES[outcome] for outcome in curves]
    else:
        labels, styles = (
            _build_category_labels(item, len(curves)),
            build_category_styles(len(curves)),
        )
    svg = Markup().join(
        axes.render_line(zip(theta, probabilities.tolist(), strict=True), style)
        for probabilities, style in zip(curves.values(), styles, strict=True)
    )
    return ItemChart("fitted", axes, svg, list(zip(labels, styles, strict=True)))


def _build_category_labels(item: ItemReport, category_count: int) -> list[str]:
    """Label categories by their marks if the observed categories match the model's."""
    observed = item.statistics.categories if item.statistics else []
    node = item.parameters.proficiency if item.parameters else None
    steps = (node.step_credits if node else None) or []
    if len(steps) != category_count - 1:  # an imported calibration may have no step_credits
        return [str(index) for index in range(category_count)]
    model_categories = np.searchsorted(
        steps, [category.mean_credit + 1e-6 for category in observed]
    ).tolist()
    if model_categories == list(range(category_count)):
        return [category.marks for category in observed]
    return [f"≥{credit:.0%}" for credit in (0, *steps)]
