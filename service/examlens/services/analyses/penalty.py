"""A job's penalty analysis."""

from examlens.analysis.penalty.blanks import find_penalized_items
from examlens.analysis.pipeline.stages import PENALTY
from examlens.core.errors import ConflictError
from examlens.core.principal import Principal
from examlens.schemas.penalty.results import PenaltyAnalysis
from examlens.services.results import load_succeeded_job
from examlens.storage.database import Database
from examlens.storage.repositories.results import find_document
from examlens.storage.repositories.revisions import load_scheme


def load_penalty_analysis(database: Database, principal: Principal, job_id: str) -> PenaltyAnalysis:
    """Return the stored analysis, or an empty one if no section has a penalty."""
    job = load_succeeded_job(database, principal, job_id)
    if analysis := find_document(database, job.id, PENALTY.name, PenaltyAnalysis):
        return analysis
    _, scheme = load_scheme(database, job.dataset_id, job.revision)
    if find_penalized_items(scheme, scheme.get_scored_indices()):
        raise ConflictError(
            "The job has no penalty analysis, because it only calibrated or ran before version "
            "0.3.0. Run it again with the setting `penalty_analysis`."
        )
    return PenaltyAnalysis()
