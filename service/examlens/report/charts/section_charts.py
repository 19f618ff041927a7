"""The charts of a section, each with a note on how to read it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from markupsafe import Markup

from examlens.psychometrics.data.arrays import Floats
from examlens.report.charts.canvas import (
    BOTTOM,
    LEFT,
    PROPORTION_RANGE,
    RIGHT,
    TOP,
    WIDTH,
    Axes,
    Pixel,
    Range,
    Style,
    render_text,
)
from examlens.report.templating import format_number, format_percent
from examlens.schemas.results.items import ItemReport
from examlens.schemas.results.summary import Histogram, SectionSummary, TraitSummary

_MAX_PLOTTED_DIFFICULTY = 5  # a difficulty beyond this is clipped
_MAX_LABELS = 6
_MAX_LISTED_NAMES = 20
_MAX_LABEL_LENGTH = 12  # characters
_LETTER_WIDTH, _LINE_HEIGHT = 16, 26  # of an uppercase label
_SHADE_COUNT = 8
_MAX_OPACITY = 0.75  # of the bin with the highest count; a line must remain visible over it
_TRAIT_STYLES = {
    "proficiency": Style("blue", bold=True),
    "propensity": Style("red", "dashed", bold=True),
}
_PARAMETER_NOTES = {
    "proficiency": "Each dot is an item: harder to the right, and higher if it tells able from "
    "weak more sharply. Good items lie well above 0, spread from easy to hard.",
    "propensity": "Propensity is the leaning to answer rather than leave blank. Items to the "
    "right are left blank more often. No place is good or bad.",
}
_SCORE_NOTES = {
    "proficiency": "The line is the usual score at each proficiency. It should rise, with "
    "examinees close to it",
    "propensity": "The line is the usual score at each propensity. The steeper it is, the more "
    "the score goes with readiness to answer",
}
_SHADING_NOTE = "Stronger colour means more examinees."


@dataclass(frozen=True)
class Chart:
    title: str
    note: str
    svg: Markup


def build_section_charts(section: SectionSummary, items: Sequence[ItemReport]) -> Iterator[Chart]:
    traits = _get_traits(section)
    calibrated_traits = [
        name
        for name in _TRAIT_STYLES
        if any(getattr(item.parameters, name, None) for item in items)
    ]
    for name in calibrated_traits:
        yield _build_parameter_chart(name, items)
    if calibrated_traits:
        yield _build_fit_chart(section, items)
    yield from build_score_charts(section)
    if section.traits and section.traits.joint_distribution:
        note = (
            f"{_SHADING_NOTE} A cloud that rises means that abler examinees also answer more "
            f"readily{_format_statistic('ρ', section.correlation)}. No shape is a fault."
        )
        svg = _render_density(section.traits.joint_distribution, "proficiency", "propensity")
        yield Chart("The two traits together", note, svg)
    if traits:
        yield _build_information_chart(traits)
    if section.blanks and "propensity" in calibrated_traits:
        note = (
            f"{_SHADING_NOTE} Those far to the right left much blank; "
            f"{format_percent(section.blanks.none_blank_share)} left nothing blank."
        )
        svg = _render_density(section.blanks.against_correct, "blanks", "correct answers")
        yield Chart("Blanks against correct answers", note, svg)
        note = (
            f"{_SHADING_NOTE} At the top left they risk an answer; "
            "at the bottom right they hold back."
        )
        svg = _render_density(section.blanks.against_wrong, "blanks", "wrong answers")
        yield Chart("Blanks against wrong answers", note, svg)


def build_score_charts(section: SectionSummary) -> list[Chart]:
    """Plot the rule-based score against each trait."""
    return [_build_score_chart(name, trait) for name, trait in _get_traits(section).items()]


def _get_traits(section: SectionSummary) -> dict[str, TraitSummary]:
    named = [(name, getattr(section.traits, name, None)) for name in ("proficiency", "propensity")]
    return {name: trait for name, trait in named if trait}


def _format_statistic(symbol: str, value: float | None, decimals: int = 2) -> str:
    return "" if value is None else f" ({symbol}\xa0=\xa0{format_number(value, decimals)})"


def _compute_padded_range(values: Floats, margin: float = 0.1) -> Range:
    padding = margin * float(np.ptp(values)) + 0.02
    return float(values.min()) - padding, float(values.max()) + padding


def _build_parameter_chart(trait: str, items: Sequence[ItemReport]) -> Chart:
    nodes = [(item, node) for item in items if (node := getattr(item.parameters, trait, None))]
    a, b = np.array([(node.a, node.b) for _, node in nodes]).T
    points = np.column_stack([b.clip(-_MAX_PLOTTED_DIFFICULTY, _MAX_PLOTTED_DIFFICULTY), a])
    flagged = np.array([bool(item.flags) for item, _ in nodes])
    axes = Axes(
        "difficulty b",
        "slope a",
        _compute_padded_range(points[:, 0]),
        _compute_padded_range(np.append(a, 0), 0.15),
    )
    pixels = axes.to_pixels(points.tolist())
    rejected_labels, other_labels = [], []
    for (item, _), pixel in zip(nodes, pixels, strict=True):
        if item.verdict == "reject":
            rejected_labels.append((item.item_id, pixel))
        elif item.flags:
            other_labels.append((item.item_id, pixel))
    svg = (
        axes.render_frame()
        + axes.render_dots(points[~flagged].tolist(), "blue")
        + axes.render_markers(points[flagged].tolist(), Style("red", marker="triangle"))
        + _render_labels(rejected_labels, other_labels)
    )
    note = _PARAMETER_NOTES[trait]
    if flagged.any():
        note += " Triangles are flagged items."
    if rejected_labels:
        # The note also names those whose label is abbreviated or has no space.
        names = [name for name, _ in sorted(rejected_labels, key=lambda label: label[1])]
        suffix = " and more" if len(names) > _MAX_LISTED_NAMES else ""
        note += f" Rejected, from left to right: {', '.join(names[:_MAX_LISTED_NAMES])}{suffix}."
    if (abs(b) > _MAX_PLOTTED_DIFFICULTY).any():
        limit = f"±{_MAX_PLOTTED_DIFFICULTY}"
        note += f" A difficulty beyond {limit} is drawn at {limit}."
    return Chart(f"{trait.capitalize()}: slope against difficulty", note, svg)


def _render_labels(
    required: Sequence[tuple[str, Pixel]], optional: Sequence[tuple[str, Pixel]]
) -> Markup:
    """Label points without overlap: all `required` that fit, then `optional` up to the limit."""
    boxes: list[tuple[int, int, int]] = []
    labels = []
    for index, (name, (point_x, point_y)) in enumerate([*required, *optional]):
        if index >= len(required) and len(boxes) >= _MAX_LABELS:
            break
        if len(name) > _MAX_LABEL_LENGTH:
            name = "…" + name[1 - _MAX_LABEL_LENGTH :]  # ids tend to differ at the end
        half_width = _LETTER_WIDTH * len(name) // 2
        beside = half_width + 10
        for x_offset, y_offset in ((0, -13), (0, 28), (beside, 7), (-beside, 7)):
            x = min(max(point_x + x_offset, LEFT + half_width), WIDTH - half_width)
            y = point_y + y_offset
            if y <= BOTTOM and not any(
                abs(x - other_x) < half_width + other_half_width and abs(y - other_y) < _LINE_HEIGHT
                for other_x, other_y, other_half_width in boxes
            ):
                boxes.append((x, y, half_width))
                labels.append(render_text((x, y), name))
                break
    return Markup('<g class="labels">{}</g>').format(Markup().join(labels))


def _build_fit_chart(section: SectionSummary, items: Sequence[ItemReport]) -> Chart:
    axes = Axes(
        "observed share", "expected share", PROPORTION_RANGE, PROPORTION_RANGE, percent=True
    )
    svg = axes.render_frame() + axes.render_line([(0, 0), (1, 1)], Style("gray"))
    note = "Where the model fits, items lie close to the diagonal."
    rho = section.share_correlations
    if correct := _collect_fit_points(items, "correct"):
        svg += axes.render_dots(correct, "blue")
        note += (
            f" Dots are shares correct{_format_statistic('ρ', rho.correct if rho else None, 3)}."
        )
    if blank := _collect_fit_points(items, "blank"):
        svg += axes.render_markers(blank, Style("neutral", marker="cross"))
        note += f" Crosses are shares blank{_format_statistic('ρ', rho.blank if rho else None, 3)}."
    return Chart("Expected against observed", note, svg)


def _collect_fit_points(items: Sequence[ItemReport], outcome: str) -> list[tuple[float, float]]:
    fits = [item.fit for item in items if item.fit]
    pairs = [(getattr(fit.observed, outcome), getattr(fit.expected, outcome)) for fit in fits]
    return [pair for pair in pairs if None not in pair]


def _build_score_chart(name: str, trait: TraitSummary) -> Chart:
    drawing = _render_density(trait.score_distribution, name, "rule-based score", trait.score_loess)
    note = f"{_SHADING_NOTE} {_SCORE_NOTES[name]}{_format_statistic('r', trait.score_correlation)}."
    return Chart(f"Score against {name}", note, drawing)


def _build_information_chart(traits: dict[str, TraitSummary]) -> Chart:
    curves = np.array([trait.information for trait in traits.values()])
    top = 1.1 * float(curves[..., 1].max()) + 0.01
    axes = Axes(
        " or ".join(traits), "information", _compute_padded_range(curves[..., 0], 0), (0, top)
    )
    lines = [
        axes.render_line(trait.information, _TRAIT_STYLES[name]) for name, trait in traits.items()
    ]
    note = (
        "How precisely each level is measured. It should be high where decisions are made: "
        "10 gives a standard error of about 0.3."
    )
    if len(traits) == 2:
        note += " The solid line is proficiency, and the dashed one propensity."
    return Chart("Information", note, axes.render_frame() + Markup().join(lines))


def _render_density(
    histogram: Histogram, x_title: str, y_title: str, trend: Sequence[Sequence[float]] = ()
) -> Markup:
    x_range, y_range = ((edges[0], edges[-1]) for edges in (histogram.x_edges, histogram.y_edges))
    axes = Axes(x_title, y_title, x_range, y_range)
    return (
        axes.render_frame()
        + _render_bins(histogram)
        + axes.render_line(trend, Style("neutral", bold=True))
    )


def _render_bins(histogram: Histogram) -> Markup:
    """Render one path per shade, in bin units: a stroke one bin wide covers a run of bins."""
    # The square root keeps sparse bins visible beside dense ones.
    roots = np.sqrt(histogram.counts)
    shades = np.ceil(_SHADE_COUNT * roots / max(roots.max(), 1)).astype(int)
    strokes: dict[int, list[str]] = defaultdict(list)
    for column, values in enumerate(shades.tolist()):
        row = 0
        for shade, run in groupby(values):
            length = len(list(run))
            strokes[shade].append(f"M{column} {row}v{length}")
            row += length
    paths = "".join(
        f'<path opacity="{_MAX_OPACITY * shade / _SHADE_COUNT:.2f}" d="{"".join(values)}"/>'
        for shade, values in strokes.items()
        if shade
    )
    columns, rows = shades.shape
    width, height = (RIGHT - LEFT) / columns, (BOTTOM - TOP) / rows
    transform = f"translate({LEFT + width / 2:.2f} {BOTTOM}) scale({width:.3f} {-height:.3f})"
    return Markup(f'<g class="bins" transform="{transform}">{paths}</g>')
