"""`examlens analyze`."""

import io
import sys
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from examlens.analysis.grading.gate import find_gate_failures
from examlens.core.json_parsing import parse_json
from examlens.core.limits import Limits
from examlens.exams.uploads.options import Reading
from examlens.library.analysis import analyze
from examlens.schemas.results.items import Verdict
from examlens.schemas.results.similarity import SimilaritySummary
from examlens.schemas.results.summary import Summary

_MAX_LISTED_ITEMS = 20


def analyze_files(
    responses: Path | None,
    *,
    items: Path | None,
    booklets: Path | None,
    ratings: Path | None,
    options: str,
    job: str,
    calibration: Path | None,
    output_directory: Path,
    limits: Limits,
    candidate_reports: bool = False,
    group_reports: str | None = None,
) -> Summary:
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("reading", total=1.2)
        result = analyze(
            responses,
            items,
            booklets,
            parse_json(options, "options"),
            parse_json(job, "job"),
            ratings=ratings,
            calibration=calibration,
            limits=limits,
            progress=lambda label, fraction: bar.update(
                task, description=label, completed=fraction
            ),
        )
        bar.update(task, description="writing", completed=1)
        result.write(
            output_directory, candidate_reports=candidate_reports, group_reports=group_reports
        )
    _print_summary(result.summary, output_directory)
    if similarity := result.similarity_summary:
        _print_similarity(similarity, output_directory)
    if raters := result.rater_summary:
        print(
            f"Scripts that need another rating: {raters.discrepancy_count:,}. For the raters, see "
            f"{output_directory / 'raters.csv'}"
        )
    _print_reading(result.reading)
    return result.summary


def _print_similarity(summary: SimilaritySummary, output_directory: Path) -> None:
    """Print no ids, since terminal output is often logged."""
    print(
        f"Pairs with answers too alike for chance: {summary.pair_count:,} of "
        f"{summary.screened_pair_count:,} screened. See {output_directory / 'similar-pairs.csv'}"
    )
    for warning in summary.warnings:
        print(sanitize_text(warning))


def _print_reading(reading: Reading) -> None:
    if reading.source != "plain":
        print(f"The responses were read as the source {reading.source}.")
    if reading.adjustment_count:
        print(f"Scores adjusted to the file's totals: {reading.adjustment_count:,}.")
    if reading.total_difference_count:
        print(
            "Examinees whose total in the file is not their score: "
            f"{reading.total_difference_count:,}."
        )
    for difference in reading.total_differences:
        print(
            f"  {sanitize_text(difference.examinee_id)}: {difference.in_file:g} in the file, "
            f"and {difference.score:g} here"
        )


def check_gate(summary: Summary, fail_on: Verdict) -> bool:
    if failures := list(find_gate_failures(summary, fail_on)):
        suffix = "; and more" if len(failures) > _MAX_LISTED_ITEMS else ""
        print(f"The gate fails: {sanitize_text('; '.join(failures[:_MAX_LISTED_ITEMS]))}{suffix}.")
    return not failures


def _print_summary(summary: Summary, output_directory: Path) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")
    console = Console(markup=False, emoji=False, highlight=False)  # ids are text, not markup
    sections = Table(
        "Section", "Examinees", "Items", "Model", "Converged", "Reliability", box=box.SIMPLE
    )
    for name, section in summary.sections.items():
        converged = {True: "yes", False: "NO", None: "-"}[section.converged]
        reliability = "-" if section.reliability is None else f"{section.reliability:.2f}"
        counts = f"{section.examinee_count:,}", str(section.item_count)
        sections.add_row(sanitize_text(name), *counts, section.model or "-", converged, reliability)
    console.print(sections)
    for name, section in summary.sections.items():
        for warning in section.warnings:
            console.print(
                f"Section {sanitize_text(name)}: {sanitize_text(warning.message)}", style="yellow"
            )
    for warning in summary.warnings:
        console.print(warning.message, style="yellow")
    if summary.booklet_mixup_count:
        console.print(
            f"Sheets that fit another booklet: {summary.booklet_mixup_count:,}.", style="yellow"
        )
    flagged = Table("Item", "Section", "Verdict", "Flags", box=box.SIMPLE)
    for item in summary.flagged_items[:_MAX_LISTED_ITEMS]:
        cells = (
            sanitize_text(item.item_id),
            sanitize_text(item.section),
            item.verdict,
            ", ".join(item.codes),
        )
        flagged.add_row(*cells, style="red" if item.verdict == "reject" else None)
    if summary.flagged_items:
        console.print(flagged)
    if summary.unchecked_count:
        console.print(f"Items that could not be checked: {summary.unchecked_count}.")
    count = f"{len(summary.flagged_items)} of {summary.item_count}"
    console.print(
        f"Items that need attention: {count}. See {output_directory / 'report.html'}",
        soft_wrap=True,
    )


def sanitize_text(text: str) -> str:
    """Replace the control characters that a terminal would interpret."""
    return "".join(character if character.isprintable() else "?" for character in text)
