"""Renders a finished job's report."""

import json

from examlens import __version__
from examlens.analysis.pipeline.stages import COMPROMISE, PENALTY, RATERS
from examlens.analysis.similarity.report import SimilarityReport
from examlens.core.errors import ConflictError
from examlens.core.principal import SYSTEM
from examlens.core.progress import Progress
from examlens.report.context import ReportContext, has_score_conversion
from examlens.report.page import render_report
from examlens.report.serving import link_printed_reports
from examlens.schemas.penalty.results import PenaltyAnalysis
from examlens.schemas.results.compromise import Compromise
from examlens.schemas.results.raters import RaterResults
from examlens.storage.database import Database
from examlens.storage.queue.operations import Operation
from examlens.storage.repositories import results
from examlens.storage.repositories.datasets import load_dataset
from examlens.storage.repositories.jobs import load_job
from examlens.storage.repositories.revisions import load_scheme
from examlens.tasks.recomputation import run_recomputation

REPORT = "report"


def run_report(database: Database, operation: Operation, progress: Progress) -> str:
    """Return the page's HTML. The payload is the version of the API that serves it."""
    assert operation.job_id is not None
    if (api_version := json.loads(operation.payload)) != __version__:
        raise ConflictError(f"The worker runs examlens {__version__}, and the API {api_version}.")
    run_recomputation(database, operation, progress)  # an erasure may have raced with the request
    progress("report", 0.0)
    return _render_page(database, operation.job_id)


def _render_page(database: Database, job_id: str) -> str:
    job, summary = load_job(database, SYSTEM, job_id), results.load_summary(database, job_id)
    _, scheme = load_scheme(database, job.dataset_id, job.revision)
    exam = load_dataset(database, SYSTEM, job.dataset_id, job.revision)
    score_tables, similarity = [], None
    if has_score_conversion(summary):
        for section in summary.sections:  # a job from version 0.1.0 has no tables
            score_tables += results.load_score_tables(database, job_id, section) or []
    if job.settings.similarity:
        screening = results.load_screening(database, job_id, exam.contents.examinee_count)
        similarity = SimilarityReport(exam, job.settings.similarity, screening)
    context = ReportContext(
        analyzed_at=job.finished_at,
        job_id=job.id,
        job_name=job.name,
        scheme=scheme,
        score_tables=score_tables,
        similarity=similarity,
        penalty=results.find_document(database, job_id, PENALTY.name, PenaltyAnalysis),
        compromise=results.find_document(database, job_id, COMPROMISE.name, Compromise),
        printed_reports=link_printed_reports(job.id, exam.contents.attributes),
        raters=results.find_document(database, job_id, RATERS.name, RaterResults),
    )
    return render_report(summary, list(results.load_items(database, job_id, {}).values()), context)
