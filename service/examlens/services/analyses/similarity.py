"""The results of a job's answer-similarity screening."""

from examlens.analysis.similarity.report import SimilarityReport
from examlens.core.errors import ConflictError
from examlens.core.principal import Principal
from examlens.services.results import load_succeeded_job
from examlens.storage.database import Database
from examlens.storage.repositories.datasets import load_dataset
from examlens.storage.repositories.results import load_screening


def load_similarity_report(
    database: Database, principal: Principal, job_id: str
) -> SimilarityReport:
    job = load_succeeded_job(database, principal, job_id)
    if not job.settings.similarity:
        raise ConflictError(
            'The job did not screen for copied answers. Run one with `"similarity": {}`, or with '
            "the attribute that names the centres as its `within`."
        )
    exam = load_dataset(database, principal, job.dataset_id, job.revision)
    screening = load_screening(database, job_id, exam.contents.examinee_count)
    return SimilarityReport(exam, job.settings.similarity, screening)
