"""Select the choices of an item to plot, and assign their line styles."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from examlens.report.charts.canvas import MARKERS, Style
from examlens.schemas.results.items import Choice, ItemReport

KEY_STYLE = Style("blue", bold=True)
WRONG_STYLE = Style("red", "dashed")
BLANK_STYLE = Style("neutral", "dotted")
_COLORS = ("red", "green", "purple", "amber", "gray")
_DASHES = ("dashed", "solid", "long", "mixed")
_MAX_LINES = len(MARKERS) + 1  # the first key needs no marker
_MAX_ROWS = 30  # a multiple-response item has hundreds of combinations
_MIN_PLOTTED_PROPORTION = 0.005  # the line of a rarer choice would overlap the axis


@dataclass(frozen=True)
class ChoiceRow:
    choice: Choice
    role: str  # such as "key"; empty for a plain wrong choice
    style: Style | None  # None if the choice is not plotted


@dataclass(frozen=True)
class ChoiceTable:
    """An item's choices, or those of one booklet if keys differ by booklet."""

    booklet: str | None
    rows: list[ChoiceRow]
    other_proportion: float | None  # of the choices without a row

    @property
    def max_mark_length(self) -> int:
        return max((len(row.choice.mark or "") for row in self.rows), default=0)


def build_style(index: int) -> Style:
    """Build a style that differs in marker or dash as well as color, for grayscale printing."""
    markers = list(MARKERS)
    return Style(
        color=_COLORS[index % len(_COLORS)],
        dash=_DASHES[index % len(_DASHES)],
        marker=markers[index % len(markers)],
    )


def build_category_styles(count: int) -> list[Style]:
    """Build styles in ascending category order; the highest category uses the key's style."""
    return [KEY_STYLE if index == count - 1 else build_style(index) for index in range(count)]


def build_choice_tables(item: ItemReport, *, lines: bool) -> list[ChoiceTable]:
    """Build one table per booklet. The first is plotted: the flagged booklet, else the largest."""
    if not (item.statistics and item.statistics.choices):
        return []
    booklets: dict[str | None, list[Choice]] = defaultdict(list)
    for choice in item.statistics.choices:
        if choice.mark is not None:
            booklets[choice.booklet].append(choice)
    flagged = {flag.booklet for flag in item.flags if flag.choice}

    def compute_priority(booklet: str | None) -> tuple[bool, int]:
        return booklet in flagged, sum(choice.count or 0 for choice in booklets[booklet])

    plotted_booklet = max(booklets, key=compute_priority, default=None)
    booklets[plotted_booklet] += [
        choice for choice in item.statistics.choices if choice.mark is None
    ]
    first = _build_choice_table(item, plotted_booklet, booklets.pop(plotted_booklet), lines=lines)
    return [
        first,
        *(
            _build_choice_table(item, name, choices, lines=False)
            for name, choices in booklets.items()
        ),
    ]


def _build_choice_table(
    item: ItemReport, booklet: str | None, choices: Sequence[Choice], *, lines: bool
) -> ChoiceTable:
    flagged_marks = {flag.choice for flag in item.flags if flag.choice and flag.booklet == booklet}

    def compute_priority(choice: Choice) -> float:
        return choice.share + 2 * (choice.mark in flagged_marks) + (choice.outcome != "wrong")

    ranked = sorted(choices, key=compute_priority, reverse=True)
    listed = {choice.mark for choice in ranked[:_MAX_ROWS]}
    # Blanks are not counted by booklet, so a booklet's chart has no line for them.
    visible = [
        choice.mark
        for choice in ranked
        if choice.trace
        and choice.booklet == booklet
        and compute_priority(choice) >= _MIN_PLOTTED_PROPORTION
    ]
    styles = _assign_styles(
        [choice for choice in choices if choice.mark in visible[:_MAX_LINES]], flagged_marks
    )
    rows = [
        ChoiceRow(
            choice,
            _describe_role(item, choice, flagged_marks),
            styles.get(choice.mark) if lines else None,
        )
        for choice in choices
        if choice.mark in listed
    ]
    other_proportion = item.statistics.other_answers_share if item.statistics else None
    if unlisted := ranked[_MAX_ROWS:]:
        other_proportion = (other_proportion or 0) + sum(choice.share for choice in unlisted)
    return ChoiceTable(booklet, rows, other_proportion)


def _assign_styles(choices: Sequence[Choice], flagged_marks: set[str]) -> dict[str | None, Style]:
    styles: dict[str | None, Style] = {}
    index = 0
    for choice in choices:
        if choice.mark is None:
            styles[None] = BLANK_STYLE
        elif choice.outcome == "correct" and KEY_STYLE not in styles.values():
            styles[choice.mark] = KEY_STYLE
        else:
            style = build_style(index)
            index += 1
            if choice.outcome == "correct":
                style = replace(KEY_STYLE, marker=style.marker)
            elif choice.mark in flagged_marks:
                style = replace(style, dash="dashed", bold=True)
            styles[choice.mark] = style
    return styles


def _describe_role(item: ItemReport, choice: Choice, flagged_marks: set[str]) -> str:
    if choice.mark is None:
        return ""
    if not (item.key or item.booklet_keys):  # the responses were uploaded already scored
        return choice.outcome
    if choice.outcome == "correct":
        return "key"
    if choice.mark in flagged_marks:
        return "suspect"
    return f"{choice.credit:.0%} credit" if choice.credit else ""
