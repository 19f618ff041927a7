"""The charts and the item cards."""

import re
from itertools import combinations

import numpy as np
import pytest

from examlens.report.charts import canvas
from examlens.report.charts.canvas import Axes, compute_ticks
from examlens.report.charts.item_charts import build_item_figures
from examlens.report.charts.legends import build_category_styles, build_choice_tables
from examlens.report.charts.section_charts import build_section_charts
from examlens.report.templating import TEMPLATES
from examlens.schemas.results.items import Choice
from examlens.schemas.results.summary import Histogram
from tests.support.appearance import check_accessibility, check_layout
from tests.support.exams import get_section_summary, read_exam, run_analysis, to_wide_csv

EXAMINEE_COUNT = 2000
MARKUP = "</svg><i>&"
LONG_ANSWER = "photosynthesis in the chloroplasts of Pneumonoultramicroscopicsilicovolcanoconiosis"
REASON = "The committee confirmed <b>A</b>"
CARDS = TEMPLATES.from_string("""
{% from "item.html" import render_card, render_section_charts, render_shared_axes %}
<!doctype html><html lang="en"><title>Cards</title>
<style>{% include "base.css" %}{% include "charts.css" %}</style>
{{ render_section_charts(charts) }}{{ render_shared_axes(figures, "axes") }}
{% for item in items %}
{{ render_card(item, anchors[item.item_id], figures, "axes", links, anchors,
               accepted.get(item.item_id)) }}
{% endfor %}
""")
_FIND_CLIPPED_OR_OVERLAPPING_TEXT = """svg => {
  const frame = svg.querySelector("use");
  const parts = frame ? [svg, document.querySelector(frame.getAttribute("href"))] : [svg];
  const texts = parts.flatMap(part => [...part.querySelectorAll(":not([transform]) > text")]);
  const boxes = texts.map(text => text.getBBox()), view = svg.viewBox.baseVal;
  const overlaps = (a, b) => a !== b && a.x < b.x + b.width && b.x < a.x + a.width
    && a.y + 2 < b.y + b.height && b.y + 2 < a.y + a.height;
  const isInvalid = box => box.x < 0 || box.x + box.width > view.width || !box.width
    || boxes.some(other => overlaps(box, other));
  return texts.filter((_, index) => isInvalid(boxes[index])).map(text => text.textContent);
}"""


@pytest.fixture(scope="module")
def analysis():
    """Eight choices, a miskey, several letters, long answers, ratings and duplicates."""
    rng = np.random.default_rng(0)
    theta = rng.normal(size=EXAMINEE_COUNT)

    def draw_marks(key, distractors):
        correct_mask = rng.logistic(size=EXAMINEE_COUNT) < 1.5 * theta
        return np.where(correct_mask, key, rng.choice(list(distractors), EXAMINEE_COUNT))

    duplicate = draw_marks("A", "BCD")
    rated = (
        np.rint(1.5 + 0.6 * theta + 0.7 * rng.normal(size=EXAMINEE_COUNT)).clip(0, 3).astype(int)
    )
    items = {
        "eight": ("C,,", draw_marks("C", "ABDEFGH.")),
        MARKUP: ("A,,", draw_marks("B", "ACD")),
        "letters": ("ACD,text,", draw_marks("ACD", map("".join, combinations("BCDEF", 3)))),
        "written": (f"{LONG_ANSWER},text,", draw_marks(LONG_ANSWER, [MARKUP, "respiration"])),
        "rated": (",,3", rated.astype(str)),
        "twin": ("A,,", duplicate),
        "other_twin": ("A,,", duplicate),
        **{f"q{index}": ("A,,", draw_marks("A", "BCD")) for index in range(12)},
    }
    keys = "".join(f"{name},{key}\n" for name, (key, _) in items.items())
    responses = to_wide_csv(np.array([item_marks for _, item_marks in items.values()]), list(items))
    return run_analysis(read_exam(responses, f"item_id,key,type,max_score\n{keys}"), model="2pl")


def render_cards(analysis, links=None, items=None):
    summary, items = get_section_summary(analysis), items or analysis.result.items[:8]
    return CARDS.render(
        items=items,
        charts=build_section_charts(summary, analysis.result.items),
        figures=build_item_figures(summary, items),
        anchors={item.item_id: f"card-{index}" for index, item in enumerate(items)},
        links=links,
        accepted={MARKUP: REASON},
    )


def read_rows(card):
    return card.locator("tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].slice(1).map(cell => cell.textContent))"
    )


def read_line_styles(lines):
    """Return the color-independent style of each line: width, dashes and marker shape."""
    return lines.evaluate_all("""lines => lines.map(line => {
      const style = getComputedStyle(line), next = line.nextElementSibling;
      const marker = next?.matches(".markers") ? next.getAttribute("d").split(/M\\d+ \\d+/)[1] : "";
      return [style.strokeWidth, style.strokeDasharray, marker].join();
    })""")


def test_each_of_eight_choices_has_a_proportion_and_a_distinct_line(analysis, page):
    page.set_content(render_cards(analysis))
    card, choices = page.locator("#card-0"), analysis.result.items[0].statistics.choices
    labels, shares, correlations = zip(*read_rows(card), strict=True)
    assert sorted(labels) == ["A", "B", "C key", *"DEFGH", "blank"]
    assert list(shares) == [f"{choice.count / EXAMINEE_COUNT:.0%}" for choice in choices]
    assert [float(value.replace("−", "-")) for value in correlations] == [
        round(choice.correlation, 2) for choice in choices
    ]
    swatches = read_line_styles(card.locator("table path:not(.markers)"))
    assert len(set(swatches)) == 9
    assert sorted(
        read_line_styles(card.locator("svg.plot").last.locator("path:not(.markers)"))
    ) == sorted(swatches)
    assert "wrong choices may rise too" in card.text_content()
    assert "may rise too" not in page.locator("#card-7").text_content()  # which nobody left blank


def test_eleven_categories_differ_without_color():
    assert len({(style.dash, style.marker) for style in build_category_styles(11)}) == 11


def test_card_text_is_escaped_and_not_truncated(analysis, page):
    page.set_content(render_cards(analysis))
    written = [label.lower() for label, *_ in read_rows(page.locator("#card-3"))]
    assert {f"{LONG_ANSWER.lower()} key", MARKUP} < set(written)
    assert page.locator("#card-1 h3").text_content() == MARKUP
    assert REASON in page.locator("#card-1 .good").text_content()
    assert page.locator(".good").count() == 1
    assert page.locator("i").all_text_contents() == ["blank"]
    assert MARKUP in page.locator("svg .labels text").all_text_contents()


def test_a_card_links_to_its_row_its_q3_pair_and_a_revision(analysis, page):
    def read_hrefs(card):
        return [link.get_attribute("href") for link in page.locator(f"#{card} a").all()]

    page.set_content(render_cards(analysis, links={"revise": "/revise?item="}))
    assert read_hrefs("card-1")[:2] == ["/revise?item=%3C/svg%3E%3Ci%3E%26", "#row-card-1"]
    assert read_hrefs("card-7")[0] == "#row-card-7"
    assert read_hrefs("card-5")[-1] == "#card-6"
    assert [row[0] for row in read_rows(page.locator("#card-1")) if "B" in row[0]] == ["B suspect"]
    assert "Preview a new key" not in render_cards(analysis)


def test_cards_pass_layout_and_accessibility_checks(analysis, page):
    page.set_content(render_cards(analysis))
    # Content that the browser skips or clips would not be checked.
    page.add_style_tag(
        content=".card, .card-figures { content-visibility: visible; contain: none }"
    )
    page.locator("details").evaluate_all("nodes => nodes.forEach(node => node.open = true)")
    for chart in page.locator("svg.plot").all():
        assert chart.evaluate(_FIND_CLIPPED_OR_OVERLAPPING_TEXT) == []
    check_layout(page)
    check_accessibility(page)


def test_a_link_reaches_a_card_past_skipped_figures_and_print_skips_none(analysis, page):
    page.set_viewport_size({"width": 390, "height": 600})
    page.set_content(render_cards(analysis))
    page.evaluate("location.hash = 'card-6'")
    page.evaluate(
        "async () => { for (const _ of Array(5)) await new Promise(requestAnimationFrame) }"
    )
    assert abs(page.locator("#card-6").bounding_box()["y"]) < 2
    page.emulate_media(media="print")
    first = page.locator(".card-figures").first
    assert first.evaluate("figures => getComputedStyle(figures).contentVisibility") == "visible"


def replace_choices(item, choices, **changes):
    statistics = item.statistics.model_copy(update={"choices": choices})
    return item.model_copy(update={"statistics": statistics, **changes})


def make_choice(mark, share, outcome="wrong", booklet=None):
    trace = [[0.2, share], [0.8, share]]
    return Choice(
        mark=mark, outcome=outcome, share=share, correlation=0, trace=trace, booklet=booklet
    )


def test_the_flagged_booklet_is_drawn_and_the_others_are_listed(analysis, page):
    miskeyed = analysis.result.items[1]
    choices = [
        make_choice("B", 0.7, "correct", "V1"),
        make_choice("A", 0.3, booklet="V1"),
        make_choice("A", 0.2, "correct", "V2"),
        make_choice("B", 0.8, booklet="V2"),
        make_choice(None, 0.1, "blank"),
    ]
    flag = miskeyed.flags[0].model_copy(update={"booklet": "V2"})
    item = replace_choices(miskeyed, choices, flags=[flag])
    tables = build_choice_tables(item, lines=True)
    assert {
        table.booklet: [(row.choice.mark, row.role, bool(row.style)) for row in table.rows]
        for table in tables
    } == {
        "V2": [("A", "key", True), ("B", "suspect", True), (None, "", False)],
        "V1": [("B", "key", False), ("A", "", False)],
    }
    page.set_content(render_cards(analysis, items=[item]))
    assert page.locator("figcaption").last.text_content() == "Choices in booklet V2"
    assert page.locator("caption").all_text_contents() == ["Booklet V2", "Booklet V1"]
    assert read_rows(page.locator("details")) == [["B key", "70%", "0.00"], ["A", "30%", "0.00"]]


def test_a_rare_key_is_plotted_and_proportions_sum_to_one(analysis):
    choices = [make_choice(f"M{n}", 0.01) for n in range(99)] + [make_choice("AC", 0.01, "correct")]
    (table,) = build_choice_tables(replace_choices(analysis.result.items[0], choices), lines=True)
    assert table.rows[-1].choice.mark == "AC" and table.rows[-1].style.bold
    assert sum(row.choice.share for row in table.rows) + table.other_proportion == pytest.approx(1)


def test_a_spline_beyond_0_and_1_stays_within_its_axes(analysis):
    item = analysis.result.items[0].model_copy(deep=True)
    item.profiles.conditional.knots[0][1], item.profiles.conditional.knots[-1][1] = -0.4, 1.35
    spline = (
        build_item_figures(get_section_summary(analysis), [item]).figures[item.item_id].charts[0]
    )
    heights = [int(y) for y in re.search(r'd="M([^"]*)"', spline.svg)[1].split()[1::2]]
    assert canvas.TOP < min(heights) < canvas.TOP + 20
    assert canvas.BOTTOM - 20 < max(heights) < canvas.BOTTOM


def test_a_bin_is_shaded_where_the_axes_put_it(analysis, page):
    summary = get_section_summary(analysis)
    one_bin = Histogram(x_edges=[0, 1, 2], y_edges=[0, 1, 2, 3], counts=[[0, 0, 0], [0, 0, 9]])
    trait = summary.traits.proficiency.model_copy(update={"score_distribution": one_bin})
    traits = summary.traits.model_copy(update={"proficiency": trait})
    charts = build_section_charts(
        summary.model_copy(update={"traits": traits}), analysis.result.items
    )
    svg = next(chart.svg for chart in charts if chart.title.startswith("Score"))
    page.set_content(f'<body style="margin: 0"><svg width="500" height="340">{svg}</svg>')
    box = page.locator(".bins path").evaluate("path => path.getBoundingClientRect().toJSON()")
    (x, top), (_, bottom) = Axes("", "", (0, 2), (0, 3)).to_pixels([(1.5, 3), (1.5, 2)])
    assert (box["x"], box["top"], box["bottom"]) == pytest.approx((x, top, bottom), abs=1)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (-0.03, 1.03, [0, 0.2, 0.4, 0.6, 0.8, 1]),
        (-3, 3, [-2, 0, 2]),
        (-12.5, 180.5, [0, 50, 100, 150]),
        (0.1, 0.3, [0.1, 0.15, 0.2, 0.25, 0.3]),
        (2, 2, [2]),
    ],
)
def test_ticks_are_round(low, high, expected):
    assert compute_ticks(low, high) == pytest.approx(expected)
