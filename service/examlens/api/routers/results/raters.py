"""A job's results on raters."""

from typing import Annotated

from fastapi import Query, Response

from examlens.api.downloads import CSV, build_download_headers, describe_file_response
from examlens.api.paging import IndexPaging, Page, build_index_page, build_list_page
from examlens.api.routing import JobId, create_router
from examlens.api.state import AppStateDep, PrincipalDep
from examlens.report.exports.rater_tables import render_discrepancy_csv, render_rater_csv
from examlens.schemas.results.raters import RaterReport, RaterSummary, RatingDiscrepancy
from examlens.services.analyses.raters import DiscrepancyList, load_rater_results

router = create_router("/v1/jobs/{job_id}", "results")


class RaterPage(Page[RaterReport]):
    """A page of raters, by section and id."""

    summary: RaterSummary
    """Each item's agreement, each section's subsets, and the effect on decisions."""


@router.get("/raters", response_model=RaterPage)
def list_raters(
    job_id: JobId,
    paging: Annotated[IndexPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the raters, each with severity, fit, agreement and flags."""
    results = load_rater_results(service.database, principal, job_id)
    return build_list_page(paging, results.raters, summary=results.summarize())


@router.get("/raters.csv", **describe_file_response(CSV))
def export_raters_csv(job_id: JobId, service: AppStateDep, principal: PrincipalDep) -> Response:
    """Download the raters as CSV."""
    content = render_rater_csv(load_rater_results(service.database, principal, job_id).raters)
    return Response(content, headers=build_download_headers("raters.csv"), media_type=CSV)


@router.get("/rating-discrepancies", response_model=Page[RatingDiscrepancy])
def list_rating_discrepancies(
    job_id: JobId,
    paging: Annotated[IndexPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the scripts that need another rating. Those of examinees nearest a cut come first."""
    discrepancies = DiscrepancyList(service.database, principal, job_id)
    return build_index_page(
        paging,
        range(paging.start, len(discrepancies)),
        lambda indices: discrepancies.describe(paging.start, paging.start + len(indices)),
    )


@router.get("/rating-discrepancies.csv", **describe_file_response(CSV))
async def export_rating_discrepancies_csv(
    job_id: JobId, service: AppStateDep, principal: PrincipalDep
) -> Response:
    """Download the scripts that need another rating as CSV."""

    def render_csv() -> bytes:
        discrepancies = DiscrepancyList(service.database, principal, job_id)
        return render_discrepancy_csv(discrepancies.describe(0, len(discrepancies)))

    content = await service.run_in_limited_threadpool(render_csv)
    headers = build_download_headers("rating-discrepancies.csv")
    return Response(content, headers=headers, media_type=CSV)
