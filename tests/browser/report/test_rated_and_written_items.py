"""What the report and items.csv show of rated, written and pretest items."""

import io

import numpy as np
import polars as pl
import pytest

from examlens.report.charts import item_charts
from examlens.report.exports.tables import render_item_csv
from examlens.report.page import render_report
from examlens.schemas.calibration import NodeParameters
from examlens.schemas.results.items import ReportedParameters
from tests.support.exams import read_exam, run_analysis, to_wide_csv

STEPS = NodeParameters(
    a=1, b=0, b_steps=[-1.25, 0, 1.25], b_steps_se=[0.11, None, 0.13], step_credits=[0.3, 0.6, 1]
)


@pytest.fixture(scope="module")
def result():
    """A summary, and the reports on a rated item with known steps, an essay and a numeric item."""
    rng = np.random.default_rng(0)
    theta = rng.normal(size=800)
    correct = rng.logistic(size=(13, 800)) < 1.5 * theta
    rated = np.rint(1.5 + 0.6 * theta + 0.7 * rng.normal(size=800)).clip(0, 3).astype(int)
    essay = (5 + 1.5 * theta + rng.normal(size=800)).clip(0, 10).round(1)
    numeric = np.where(correct[0], 42, rng.geometric(0.2, 800))
    items = "item_id,max_score,type,key\nq0,3,,\nq1,10,,\nq2,,numeric,42\n"
    items += "".join(f"q{n},,,\n" for n in range(3, 15))
    marks = np.array([row.astype(str) for row in (rated, essay, numeric, *correct[1:].astype(int))])
    result = run_analysis(read_exam(to_wide_csv(marks), items), steps=["profiles"]).result
    updates = [
        {"max_score": 3, "pretest": True, "parameters": ReportedParameters(proficiency=STEPS)},
        {"max_score": 10, "topics": ["Writing", "Argument"]},
        {"type": "numeric"},
    ]
    reports = zip(result.items[:3], updates, strict=True)
    return result.summary, [item.model_copy(update=update) for item, update in reports]


def compute_category_curves(section, items, theta):
    odds = np.exp(np.cumsum([0 * theta, *(theta - step for step in STEPS.b_steps)], axis=0))
    return {"q0": {str(index): row for index, row in enumerate(odds / odds.sum(axis=0))}}


def test_cards_show_categories_steps_and_common_answers(result, page, monkeypatch):
    monkeypatch.setattr(item_charts, "compute_fitted_curves", compute_category_curves)
    page.set_content(render_report(*result))
    rated, essay, numeric = page.locator("article").all()
    assert rated.locator("figcaption").all_text_contents()[1:] == ["Fitted model", "Categories"]
    assert rated.locator(".legend span").all_text_contents() == list("0123")
    assert rated.locator("td:nth-child(2)").all_text_contents() == list("0123")
    assert "b1 = −1.25 ± 0.11, b2 = 0.00, b3 = 1.25 ± 0.13" in rated.inner_text()
    assert [card.locator(".pretest").count() for card in (rated, essay)] == [1, 0]
    assert "rounded to tenths" in essay.text_content()
    answers = numeric.locator("td:nth-child(2)").all_text_contents()
    assert (answers[0], answers[-1]) == ("42 key", "All others")


def test_item_type_columns_follow_the_flags(result):
    table = pl.read_csv(io.BytesIO(render_item_csv(result[1])))
    assert table.columns[table.columns.index("flags") + 1] == "pretest"
    assert table["proficiency_b_step_1"].to_list() == [-1.25, None, None]
    assert table["proficiency_b_step_3_se"][0] == 0.13
    assert (table["category_marks"][0], table["topics"][1]) == ("0|1|2|3", "Writing|Argument")


@pytest.mark.parametrize("steps", [[-1, 0, 1], [0.5, -0.5, 1]])
def test_the_rated_model_is_named_and_reversed_steps_are_explained(result, monkeypatch, steps):
    monkeypatch.setattr(item_charts, "compute_fitted_curves", compute_category_curves)
    summary, (item, *_) = result
    parameters = ReportedParameters(proficiency=STEPS.model_copy(update={"b_steps": steps}))
    html = render_report(summary, [item.model_copy(update={"parameters": parameters})])
    assert "<b>gpcm</b>, the generalized partial credit model" in html
    assert ("The steps are reversed" in html) == (steps != sorted(steps))
