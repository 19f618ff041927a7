"""Actions and checks that the tests of the pages share."""

import io
import os
import re
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import polars as pl
from playwright.sync_api import expect

from tests.support.appearance import check_accessibility, check_layout
from tests.support.exams import ROOT

PREFIX, WRITE, READ = "/exams", "wr1te-secret", "r3ad-secret"
RESULTS = "resu1ts-secret"
MARKUP_NAME = "<img src=x onerror=alert(1)>'/?#&" + "W" * 120
EXAMPLES = ROOT / "examples"
RESPONSES, ITEMS = ((EXAMPLES / f"{name}.csv").read_text() for name in ("responses", "items"))

expect.set_options(timeout=20_000)


def press_button(page, name, *, exact=False):
    """Activate a button or link by keyboard, since no step may require a mouse."""
    query = {"name": name, "exact": exact}
    page.get_by_role("button", **query).or_(page.get_by_role("link", **query)).press("Enter")


def open_details(page, summary):
    page.locator("summary", has_text=summary).filter(visible=True).press("Enter")


def fill_fields(page, values):
    """Set the last visible control with each label in `values`. A tuple selects an option."""
    for label, value in values.items():
        pattern = re.compile(rf"^\s*{re.escape(label)}".replace("/", r"\/"))
        control = page.get_by_label(pattern).filter(visible=True).last
        if isinstance(value, tuple):
            control.select_option(label=value[0])
        elif isinstance(value, bool):
            control.set_checked(value)
        else:
            control.fill(str(value))


def add_rows(page, button, labels, rows):
    for row in rows:
        press_button(page, button, exact=True)
        fill_fields(page, dict(zip(labels, row, strict=False)))


def get_page_parameter(page, name):
    return parse_qs(urlsplit(page.url).query)[name][0]


def run_job(page, button):
    """Press `button`, wait for the results of the job that it starts, and return the job's id."""
    previous_url = page.url
    press_button(page, button, exact=True)
    page.wait_for_url(lambda url: url != previous_url)
    expect(page.locator("#results")).to_be_visible(timeout=90_000)
    return get_page_parameter(page, "job")


def download_table(page, button):
    """Return the suggested file name, and the CSV with `examinee_id` as text."""
    with page.expect_download() as download:
        press_button(page, button)
    table = pl.read_csv(download.value.path(), schema_overrides={"examinee_id": pl.String})
    return download.value.suggested_filename, table


def expect_text(page, text):
    expect(page.get_by_text(text).first).to_be_visible()


def enter_key(page, secret):
    page.get_by_label("API key").fill(secret)
    press_button(page, "Continue")


def choose_file(page, part, text):
    file = {"name": f"{part}.csv", "mimeType": "text/csv", "buffer": text.encode()}
    page.locator(f"input[name={part}]").set_input_files(file)


def check_files(page, responses=RESPONSES, items=ITEMS, *, name="Spring", wrong="0"):
    expect_text(page, "Stored exams")
    if not page.get_by_label("Name of the exam").is_visible():
        page.get_by_text("Upload an exam").press("Enter")
    choose_file(page, "responses", responses)
    choose_file(page, "items", items)
    page.get_by_label("Name of the exam").fill(name)
    page.get_by_label("For a wrong answer").fill(wrong)
    press_button(page, "Check the files")


def download_scores(page):
    _, table = download_table(page, "Download the scores")
    return dict(table.select("examinee_id", "score").rows())


def compute_expected_scores(points_wrong, **new_keys):
    keys = dict(pl.read_csv(io.StringIO(ITEMS)).rows()) | new_keys
    sheets = pl.read_csv(io.StringIO(RESPONSES), infer_schema=False).to_dicts()
    return {
        sheet["id"]: sum(
            1 if sheet[item] == key else points_wrong for item, key in keys.items() if sheet[item]
        )
        for sheet in sheets
    }


_CONTROLS = """() => [...document.querySelectorAll("a, button, input, select, textarea, summary")]
    .filter(control => control.checkVisibility() && !control.matches("[type=radio]:not(:checked)"))
"""


def check_keyboard(page):
    """Assert that the Tab key focuses every visible control."""
    page.evaluate(f"""() => {{
        window.unfocused = new Set(({_CONTROLS})());
        addEventListener("focusin", event => unfocused.delete(event.target));
        document.activeElement.blur();
        document.querySelector("a").focus();
    }}""")
    date_stop_count = 8 * page.locator("[type=datetime-local]").count()  # one for each segment
    for _ in range(
        page.evaluate("unfocused.size") + page.locator(".scroll").count() + date_stop_count
    ):
        page.keyboard.press("Tab")
    assert page.evaluate("[...unfocused].map(control => control.outerHTML)") == []


def _save_screenshots(page, path):
    for width, scheme in ((320, "dark"), (1280, "light")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media="screen", color_scheme=scheme)
        page.screenshot(path=f"{path}-{width}.png", full_page=True)
    page.emulate_media(media="print")
    page.pdf(path=f"{path}.pdf")
    page.emulate_media(media="screen")


def check_appearance(page, name):
    """If `SCREENSHOT_DIRECTORY` is set, also save screenshots and a PDF under `name`."""
    if directory := os.environ.get("SCREENSHOT_DIRECTORY"):
        _save_screenshots(page, Path(directory) / name)
    assert page.locator("img").count() == 0  # `MARKUP_NAME` would create one
    check_layout(page)
    check_accessibility(page)
    check_keyboard(page)
