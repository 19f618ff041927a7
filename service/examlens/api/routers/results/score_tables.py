"""A job's tables from raw score to reported score."""

from typing import Annotated

from fastapi import Query, Response

from examlens.api.downloads import CSV, build_download_headers, describe_file_response
from examlens.api.paging import IndexPaging, Page, build_list_page
from examlens.api.routing import JobId, create_router
from examlens.api.state import AppStateDep, PrincipalDep
from examlens.report.exports.tables import render_score_table_csv
from examlens.schemas.results.score_table import ScoreTable
from examlens.services.results import load_job_score_tables

router = create_router("/v1/jobs/{job_id}", "results")


@router.get("/score-table", response_model=Page[ScoreTable])
def list_score_tables(
    job_id: JobId,
    paging: Annotated[IndexPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the tables that convert a raw score to a proficiency, a scale score and a grade. There
    is one for each section and form."""
    return build_list_page(paging, load_job_score_tables(service.database, principal, job_id))


@router.get("/score-table.csv", **describe_file_response(CSV))
def export_score_tables_csv(
    job_id: JobId, service: AppStateDep, principal: PrincipalDep
) -> Response:
    """Download the score tables as CSV, with a row for each section, form and raw score."""
    content = render_score_table_csv(load_job_score_tables(service.database, principal, job_id))
    return Response(content, headers=build_download_headers("score-table.csv"), media_type=CSV)
