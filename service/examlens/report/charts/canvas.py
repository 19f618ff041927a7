"""Render axes, lines and markers as inline SVG.

Colors and dashes are classes in `charts.css`. Coordinates are integers, to keep pages small.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from examlens.report.templating import format_number

Range = tuple[float, float]
Points = Iterable[Sequence[float]]  # each is (x, y)
Pixel = tuple[int, int]

WIDTH, HEIGHT = 500, 340
LEFT, RIGHT, TOP, BOTTOM = 88, 468, 14, 274  # the edges of the plot
MARGIN = 0.03  # padding of a proportion axis, so that points at 0 and 1 do not touch the frame
PROPORTION_RANGE = -MARGIN, 1 + MARGIN
_MAX_TICKS = 6
_MARKERS_PER_LINE = 4

# SVG paths relative to the marker's center.
MARKERS = {
    "circle": "m-6 0a6 6 0 1 0 12 0a6 6 0 1 0-12 0",
    "triangle": "m0-8l8 14h-16z",
    "square": "m-6-6h12v12h-12z",
    "cross": "m-6-6l12 12m0-12l-12 12",
    "diamond": "m0-8l8 8-8 8-8-8z",
    "down": "m0 8l8-14h-16z",
    "plus": "m-8 0h16m-8-8v16",
    "left": "m-8 0l14 8v-16z",
    "right": "m8 0l-14 8v-16z",
}


@dataclass(frozen=True)
class Style:
    """The appearance of a line or a set of points."""

    color: str
    dash: str = "solid"
    marker: str | None = None
    bold: bool = False

    def render_line(self, pixels: Sequence[Pixel], *, marked: Sequence[Pixel]) -> Markup:
        classes = f"{self.color} {self.dash}{' bold' if self.bold else ''}"
        coordinates = " ".join([f"{x} {y}" for x, y in pixels])
        return Markup(f'<path class="{classes}" d="M{coordinates}"/>{self.render_markers(marked)}')

    def render_markers(self, pixels: Sequence[Pixel]) -> Markup:
        if not (self.marker and pixels):
            return Markup()
        shapes = "".join([f"M{x} {y}{MARKERS[self.marker]}" for x, y in pixels])
        return Markup(f'<path class="{self.color} markers" d="{shapes}"/>')

    def render_swatch(self) -> Markup:
        """Render a short line segment for a legend."""
        line = self.render_line([(0, 10), (72, 10)], marked=[(36, 10)])
        return Markup(f'<svg class="swatch" viewBox="0 0 72 20" aria-hidden="true">{line}</svg>')


@dataclass(frozen=True)
class Axes:
    """The titles and ranges of a chart's x and y axes."""

    x_title: str
    y_title: str
    x_range: Range
    y_range: Range
    percent: bool = False  # whether both axes are proportions

    def to_pixels(self, points: Points) -> list[Pixel]:
        (x_low, x_high), (y_low, y_high) = self.x_range, self.y_range
        x_scale = (RIGHT - LEFT) / (x_high - x_low or 1)
        y_scale = (BOTTOM - TOP) / (y_high - y_low or 1)
        return [
            (round(LEFT + (x - x_low) * x_scale), round(BOTTOM - (y - y_low) * y_scale))
            for x, y in points
        ]

    def render_line(self, points: Points, style: Style) -> Markup:
        pixels = self.to_pixels(points)
        if not pixels:
            return Markup()
        step = math.ceil(len(pixels) / _MARKERS_PER_LINE)
        return style.render_line(pixels, marked=pixels[step // 2 :: step])

    def render_markers(self, points: Points, style: Style) -> Markup:
        return style.render_markers(self.to_pixels(points))

    def render_dots(self, points: Points, color: str) -> Markup:
        """Render each dot as a zero-length line with round caps, the most compact encoding."""
        dots = "".join([f"M{x} {y}h0" for x, y in self.to_pixels(points)])
        return Markup(f'<path class="{color} dots" d="{dots}"/>')

    def render_frame(self) -> Markup:
        """Render the axes with their grid, tick labels and titles."""
        grid, labels = [], []
        for value, label in self._compute_labeled_ticks(self.x_range):
            ((x, _),) = self.to_pixels([(value, 0)])
            grid.append(f"M{x} {BOTTOM}v7")
            labels.append(render_text((x, BOTTOM + 30), label))
        for value, label in self._compute_labeled_ticks(self.y_range):
            ((_, y),) = self.to_pixels([(0, value)])
            grid.append(f"M{LEFT} {y}H{RIGHT}")
            labels.append(render_text((LEFT - 6, y + 7), label, anchor="end"))
        labels.append(render_text(((LEFT + RIGHT) // 2, HEIGHT - 8), self.x_title))
        y_title = render_text((-(TOP + BOTTOM) // 2, 18), self.y_title)
        return Markup(
            f'<path class="grid" d="{"".join(grid)}"/>'
            f'<path class="axis" d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}"/>'
            f'{"".join(labels)}<g transform="rotate(-90)">{y_title}</g>'
        )

    def _compute_labeled_ticks(self, limits: Range) -> list[tuple[float, str]]:
        if self.percent:
            return [
                (value, f"{format_number(100 * value, 0)}%") for value in compute_ticks(*limits)
            ]
        return [(value, _format_tick(value)) for value in compute_ticks(*limits)]


def compute_ticks(low: float, high: float) -> list[float]:
    """Return the multiples in [low, high] of a step of 1, 2 or 5 times a power of ten."""
    if high <= low:
        return [low]
    min_step = (high - low) / _MAX_TICKS
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power > min_step)
    first, last = math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9)
    return [multiple * step for multiple in range(first, last + 1)]


def render_text(position: Pixel, content: str, anchor: str = "middle") -> Markup:
    return Markup('<text x="{}" y="{}" text-anchor="{}">{}</text>').format(
        *position, anchor, content
    )


def _format_tick(value: float) -> str:
    digits = f"{value / 1000:g}k" if abs(value) >= 1000 else f"{value:g}"
    return digits.replace("-", "−")
