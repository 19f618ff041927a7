"""Whether an exam passes an automatic check of its items."""

from collections.abc import Iterator

from examlens.analysis.calibration.link_precision import check_link_precision
from examlens.core.errors import Fault
from examlens.schemas.calibration import CalibrationDocument
from examlens.schemas.results.items import Verdict
from examlens.schemas.results.summary import Caution, FlaggedItem, Summary


def find_gate_failures(summary: Summary, fail_on: Verdict) -> Iterator[str]:
    """Yield the reasons why the exam fails the check; nothing if it passes."""
    for name, section in summary.sections.items():
        for warning in section.blocking_warnings:
            yield f"section {name} cannot be trusted ({warning.code})"
    for section_name, warning in summary.list_rule_obstacles():
        scope = f"section {section_name}" if section_name else "the exam"
        yield f"the results of {scope} cannot be released ({warning.code})"
    if reason := explain_unchecked(summary):
        yield reason
    for item in find_failing_items(summary, fail_on):
        yield f"item {item.item_id} is `{item.verdict}`"


def iter_blocking_warnings(
    summary: Summary | None, calibration: CalibrationDocument | None
) -> Iterator[tuple[str, Caution]]:
    """Yield each blocking warning of a job and its calibration, with its section's name.

    The links are checked again, because a job from before version 0.3.0 did not check them.
    """
    sections = summary.sections if summary else {}
    for name, section in sections.items():
        yield from ((name, warning) for warning in section.blocking_warnings)
    for name, calibrated in calibration.sections.items() if calibration else ():
        if not summary or (name in sections and not sections[name].blocking_warnings):
            yield from ((name, warning) for warning in check_link_precision(calibrated))


def find_publication_obstacles(
    summary: Summary, calibration: CalibrationDocument | None
) -> Iterator[Fault]:
    """Yield the reasons why the job cannot be published.

    Unlike `find_gate_failures`, this admits a cohort that is too small for any item to be checked.
    """
    warnings = [*iter_blocking_warnings(summary, calibration), *summary.list_rule_obstacles()]
    for name, warning in warnings:
        scope = f"section '{name}'" if name else "the exam"
        message = f"{scope} has the warning `{warning.code}`. {warning.message}"
        yield Fault(message=message, field="job_id", value=warning.code)
    if "profiles" not in summary.provenance.settings.steps:
        message = "it omitted the `profiles` step, which checks the items; add that to `steps`"
        yield Fault(message=message, field="job_id", value="profiles")
    for item in find_failing_items(summary, "reject"):
        message = (
            f"item '{item.item_id}' is rejected; correct its key, annul it, or list it in the "
            "job's `accepted`"
        )
        yield Fault(message=message, field="job_id", value=item.item_id)


def explain_unchecked(summary: Summary) -> str | None:
    """Return the reason why no item was checked, or None if any was."""
    if "profiles" not in summary.provenance.settings.steps:
        return "the job left out the `profiles` step, which checks the items"
    item_count = sum(section.item_count for section in summary.sections.values())
    return "no item could be checked" if summary.unchecked_count == item_count else None


def find_failing_items(summary: Summary, fail_on: Verdict) -> list[FlaggedItem]:
    accepted = summary.provenance.settings.accepted
    return [
        item
        for item in summary.flagged_items
        if item.verdict in (fail_on, "reject") and item.item_id not in accepted
    ]
