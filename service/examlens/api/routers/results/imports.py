"""The columns that a job imported."""

from typing import Annotated

from fastapi import Query, Response

from examlens.api.paging import IndexPaging, Page, build_list_page
from examlens.api.routing import JobId, create_router
from examlens.api.state import AppStateDep, PrincipalDep
from examlens.schemas.imports.reports import ImportReport
from examlens.services.analyses.imports import list_import_reports

router = create_router("/v1/jobs/{job_id}", "results")


@router.get("/imports", response_model=Page[ImportReport])
def list_imports(
    job_id: JobId,
    paging: Annotated[IndexPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the job's imports, each with the examinee ids that are on only one side of its join."""
    return build_list_page(paging, list_import_reports(service.database, principal, job_id))
