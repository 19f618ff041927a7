"""Report rendering against its job, and scrolling through the report."""

import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks.harness import format_seconds, measure_median, print_table
from examlens import demo
from examlens.report.page import render_report
from tests.support.exams import build_keyed_exam, draw_outcomes, read_exam, run_analysis
from tests.support.infrastructure.servers import find_program

EXAMINEE_COUNT, ITEM_COUNT = 3000, 1000
# Scrolls from the middle of the page at 6,000 pixels per second, and times each frame.
_FRAME_TIMES = """async () => {
  const frame = () => new Promise(requestAnimationFrame), times = [];
  scrollTo(0, document.documentElement.scrollHeight / 2);
  await frame();
  for (let last = await frame(); times.length < 240; ) {
    scrollBy(0, 100);
    const now = await frame();
    times.push((now - last) / 1000);
    last = now;
  }
  return times;
}"""


def iter_exams():
    files = demo.simulate_demo()
    yield "The demo", read_exam(files.responses, files.items, points={"wrong": -1})
    outcomes = draw_outcomes("2pl", EXAMINEE_COUNT, ITEM_COUNT)
    yield (
        f"{ITEM_COUNT:,} items of four choices",
        build_keyed_exam(outcomes, "ABCD", np.random.default_rng(0)),
    )


def time_in_browser(html):
    """The time that Chromium takes to open the page, and that of each frame while it scrolls."""
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        path = Path(directory, "report.html")
        path.write_text(html, encoding="utf-8")
        page = playwright.chromium.launch(executable_path=find_program("chromium")).new_page()
        load_seconds, _ = measure_median(lambda: page.goto(path.as_uri()))
        return load_seconds, page.evaluate(_FRAME_TIMES)


def measure_report(exam):
    job_seconds, analysis = measure_median(lambda: run_analysis(exam), 3)
    render_seconds, html = measure_median(
        lambda: render_report(analysis.result.summary, analysis.result.items), 3
    )
    load_seconds, frames = time_in_browser(html)
    return (
        format_seconds(job_seconds),
        format_seconds(render_seconds),
        f"{render_seconds / job_seconds:.2f}",
        f"{len(html.encode()) / 1e6:.2f} MB",
        format_seconds(load_seconds),
        *map(format_seconds, np.percentile(frames, [50, 95, 100])),
    )


def main():
    columns = "Analysis", "Report", "Report / analysis", "Size", "Opens in"
    print_row = print_table(
        "The report", "Exam", *columns, "Median frame", "95th percentile", "Slowest"
    )
    for name, exam in iter_exams():
        print_row(name, *measure_report(exam))
