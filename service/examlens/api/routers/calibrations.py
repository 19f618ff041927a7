"""Calibrations, and live scoring with them."""

from typing import Annotated, Any

from fastapi import Body, Query, Response
from pydantic import Field

from examlens.analysis.section.warnings import build_superseded_warning
from examlens.api import examples
from examlens.api.auth.route_table import require_permission
from examlens.api.paging import NameFilter, Page, build_page
from examlens.api.routing import (
    BoundedRequest,
    CalibrationId,
    ReasonQuery,
    build_json_response,
    create_router,
)
from examlens.api.state import AppStateDep, PrincipalDep
from examlens.core.errors import build_field_error
from examlens.core.json_parsing import ObjectCheck
from examlens.exams.ratings import Rating
from examlens.exams.uploads.answer_sheets import AnswerSheet
from examlens.schemas.calibration import CalibrationDocument
from examlens.schemas.calibration_entries import CalibrationEntry, ImportedCalibration, Superseded
from examlens.schemas.results.examinees import ExamineeScore
from examlens.schemas.results.summary import Caution
from examlens.schemas.scales import CutScores
from examlens.services import calibrations

MAX_LIVE_EXAMINEES, MAX_LIVE_RATINGS = 1000, 20_000

router = create_router("/v1/calibrations", "calibrations")


class ScoringRequest(BoundedRequest):
    """A few answer sheets to score immediately, without a job."""

    examinees: Annotated[list[AnswerSheet], Field(min_length=1, max_length=MAX_LIVE_EXAMINEES)]
    """The answer sheets to score, one for each examinee."""
    ratings: Annotated[list[Rating], Field(max_length=MAX_LIVE_RATINGS)] = []
    """The ratings of these examinees' scripts. A rater whom the calibration lacks is assumed to be
    of average severity."""
    cut_scores: CutScores = []
    """The cut scores to compare each examinee with. They are scale scores if the calibration has a
    reporting scale, and proficiencies otherwise. Under a penalty they follow the points, as a
    job's do."""

    @classmethod
    def create_object_check(cls) -> ObjectCheck:
        sheet_count = object_count = rating_count = 0

        def count_object(mapping: dict[str, Any]) -> None:
            nonlocal sheet_count, object_count, rating_count
            if "rater_id" in mapping and "examinee_id" in mapping:
                if (rating_count := rating_count + 1) > MAX_LIVE_RATINGS:
                    message = f"a request takes at most {MAX_LIVE_RATINGS:,} ratings; split it"
                    raise build_field_error("ratings", message)
                return
            sheet_count += isinstance(mapping.get("answers"), dict)
            object_count += 1
            # A valid sheet has at most three objects: itself, `answers` and `attributes`.
            if sheet_count > MAX_LIVE_EXAMINEES or object_count > 4 * MAX_LIVE_EXAMINEES:
                message = (
                    f"a request takes at most {MAX_LIVE_EXAMINEES} examinees; split it, or upload "
                    "a dataset"
                )
                raise build_field_error("examinees", message)

        return count_object


class LiveScores(Page[ExamineeScore]):
    """The scores of the answer sheets, in the order in which they were sent."""

    superseded: Superseded | None
    """How the exam's key has been revised since this calibration was made. It is null if the
    calibration still follows the latest key."""
    warnings: list[Caution]
    """Reasons to be careful with these scores."""


@router.post("", status_code=201)
def create_calibration(
    body: Annotated[CalibrationDocument, Body(examples=[examples.CALIBRATION])],
    response: Response,
    service: AppStateDep,
    principal: PrincipalDep,
) -> ImportedCalibration:
    """Import item parameters that were estimated by examlens or by other software."""
    entry = calibrations.import_calibration(service.database, principal, body)
    response.headers["Location"] = f"{router.prefix}/{entry.id}"
    return entry


@router.get("", response_model=Page[CalibrationEntry])
def list_calibrations(
    query: Annotated[NameFilter, Query()], service: AppStateDep, principal: PrincipalDep
) -> Response:
    """List the calibrations, newest first."""
    entries = calibrations.list_calibrations(
        service.database, principal, query.to_filters(), query.cursor, query.fetch_count
    )
    return build_page(query, entries, cursor_after=lambda last: last.id)


@router.get("/{calibration_id}")
def get_calibration(
    calibration_id: CalibrationId, service: AppStateDep, principal: PrincipalDep
) -> CalibrationDocument:
    """Export a calibration, as a document that can be imported again."""
    return calibrations.load_calibration(service.database, principal, calibration_id)


@router.delete("/{calibration_id}", status_code=204)
def delete_calibration(
    calibration_id: CalibrationId, query: ReasonQuery, service: AppStateDep, principal: PrincipalDep
) -> None:
    """Delete a calibration, unless a queued or running job uses it. Finished jobs keep their
    results."""
    calibrations.delete_calibration(service.database, principal, calibration_id, query.reason)
    service.cache.clear()


@router.post(
    "/{calibration_id}/scores", response_model=LiveScores, openapi_extra=require_permission("read")
)
def score_examinees(
    calibration_id: CalibrationId,
    body: Annotated[ScoringRequest, Body(examples=[examples.SCORING])],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Score answer sheets immediately, exactly as a job would. Nothing is stored."""
    scorer, superseded = service.scorers.get(principal, calibration_id)
    rows = scorer.score(body.examinees, body.cut_scores, body.ratings).to_rows()
    warnings = [*scorer.warnings, *scorer.check_raters(body.examinees, body.ratings)]
    if superseded:
        warnings.append(build_superseded_warning(superseded.revision, superseded.item_ids))
    return build_json_response(
        {"data": rows, "next_cursor": None, "superseded": superseded, "warnings": warnings}
    )
