"""A job's penalty analysis."""

from examlens.api.routing import JobId, create_router
from examlens.api.state import AppStateDep, PrincipalDep
from examlens.schemas.penalty.results import PenaltyAnalysis
from examlens.services.analyses.penalty import load_penalty_analysis

router = create_router("/v1/jobs/{job_id}", "results")


@router.get("/penalty-analysis")
def get_penalty_analysis(
    job_id: JobId, service: AppStateDep, principal: PrincipalDep
) -> PenaltyAnalysis:
    """Get what negative marking does in each section with a penalty: the points that blanks cost,
    the differences between groups, and the results of the job's scenarios."""
    return load_penalty_analysis(service.database, principal, job_id)
