"""Loads what a bank needs from a finished job."""

from examlens.analysis.banks.sitting import Sitting
from examlens.analysis.grading.gate import iter_blocking_warnings
from examlens.core.errors import ConflictError
from examlens.core.principal import Principal
from examlens.psychometrics.linking.equating import MIN_EXAMINEES_FOR_SD
from examlens.schemas.calibration import CalibrationDocument
from examlens.schemas.jobs import StoredJob
from examlens.schemas.results.summary import Caution, SectionSummary
from examlens.services.results import load_succeeded_job
from examlens.storage.database import Database
from examlens.storage.repositories.calibrations import (
    find_job_id,
    load_calibration,
    load_superseded,
)
from examlens.storage.repositories.results import load_items, load_summary


def load_sitting(
    database: Database, principal: Principal, job_id: str, *, is_update: bool = False
) -> tuple[StoredJob, Sitting]:
    """Load a job's estimates. Reject a job whose estimates must not enter a bank."""
    job = load_succeeded_job(database, principal, job_id)
    if not job.calibration_id:
        raise ConflictError(f"The job '{job_id}' has no calibration, so it is on no scale.")
    summary = load_summary(database, job_id)
    _check_not_superseded(database, principal, job.calibration_id)
    reports = load_items(database, job_id, {}, 0, None).values()
    item_ids = [report.item_id for report in reports]
    calibration = load_calibration(database, principal, job.calibration_id, item_ids)
    for name, warning in iter_blocking_warnings(summary, calibration):
        is_weak_update = is_update and warning.code == "weak_link"
        if not (is_weak_update and _only_refines_anchors(summary.sections[name])):
            raise _build_blocked_error("job", name, warning)
    return job, Sitting(summary, {report.item_id: report for report in reports}, calibration)


def load_source_calibration(
    database: Database, principal: Principal, calibration_id: str
) -> CalibrationDocument:
    """Load a calibration to start a bank from. Reject it for the same reasons as its job."""
    calibration = load_calibration(database, principal, calibration_id)
    _check_not_superseded(database, principal, calibration_id)
    job_id = find_job_id(database, principal, calibration_id)
    summary = load_summary(database, job_id) if job_id else None
    for name, warning in iter_blocking_warnings(summary, calibration):
        raise _build_blocked_error("calibration", name, warning)
    return calibration


def _build_blocked_error(resource: str, section_name: str, warning: Caution) -> ConflictError:
    return ConflictError(
        f"Section '{section_name}' of the {resource} is blocked by `{warning.code}`. "
        f"{warning.message}"
    )


def _check_not_superseded(database: Database, principal: Principal, calibration_id: str) -> None:
    if superseded := load_superseded(database, principal, calibration_id):
        raise ConflictError(
            f"Revision {superseded.revision} of the dataset changes item "
            f"'{superseded.item_ids[0]}'. Run a job on that revision, and use it instead."
        )


def _only_refines_anchors(section: SectionSummary) -> bool:
    """Test for a large sitting whose items are all anchors.

    It places no new item on the scale, so its link error cannot enter the bank. Its link is weak
    because the anchors disagree, which only pooling such a sitting can repair.
    """
    anchors = section.equating.anchors if section.equating else []
    anchor_count = sum(anchor.trait == "proficiency" for anchor in anchors)
    return anchor_count >= section.item_count and section.examinee_count >= MIN_EXAMINEES_FOR_SD
