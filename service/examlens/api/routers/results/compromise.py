"""The results of a job's screen for compromised items."""

from examlens.api.routing import JobId, create_router
from examlens.api.state import AppStateDep, PrincipalDep
from examlens.schemas.results.compromise import Compromise
from examlens.services.analyses.compromise import load_compromise

router = create_router("/v1/jobs/{job_id}", "results")


@router.get("/compromise")
def get_compromise(service: AppStateDep, principal: PrincipalDep, job_id: JobId) -> Compromise:
    """List the groups, such as centers, by their excess credit on reused items. A flag is a reason
    to investigate, and is no proof. A job without `compromise` returns 409."""
    return load_compromise(service.database, principal, job_id)
