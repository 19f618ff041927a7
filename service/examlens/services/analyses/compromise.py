"""The results of a job's screen for compromised items."""

from examlens.analysis.pipeline.stages import COMPROMISE
from examlens.core.errors import ConflictError
from examlens.core.principal import Principal
from examlens.schemas.results.compromise import Compromise
from examlens.services.results import load_succeeded_job
from examlens.storage.database import Database
from examlens.storage.repositories.results import load_document


def load_compromise(database: Database, principal: Principal, job_id: str) -> Compromise:
    job = load_succeeded_job(database, principal, job_id)
    if not job.settings.compromise:
        raise ConflictError(
            "The job did not screen for compromised items. Run an equated or frozen job with "
            '`"compromise": {"attribute": "centre"}`.'
        )
    return load_document(database, job_id, COMPROMISE.name, Compromise)
