"""A job's report. A worker renders it, and the API only waits for it and serves it."""

from fastapi import Response
from fastapi.responses import HTMLResponse

from examlens.api.routing import JobId, create_router
from examlens.api.state import AppStateDep, PrincipalDep
from examlens.report.serving import CONTENT_SECURITY_POLICY
from examlens.services.reports import load_report

router = create_router("/v1/jobs/{job_id}", "results")


@router.get("/report", response_class=HTMLResponse)
def get_report(job_id: JobId, service: AppStateDep, principal: PrincipalDep) -> Response:
    """Get the job's report as one self-contained HTML page.

    It shows whether the exam can be trusted, its results, and every item. The first request waits
    while a worker renders the page.
    """
    page = load_report(service.database, principal, job_id)
    return HTMLResponse(page, headers={"Content-Security-Policy": CONTENT_SECURITY_POLICY})
