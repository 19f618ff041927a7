"""Scores a dataset before and after a draft revision, as one of its jobs would."""

from dataclasses import replace
from functools import partial

from examlens.analysis.grading.rule_evaluation import find_referenced_sections
from examlens.analysis.pipeline.stages import RATERS
from examlens.analysis.planning.plan import Plan, plan_analysis
from examlens.analysis.planning.rule_checks import MODEL_FIELDS
from examlens.analysis.revisions.impact import ResultChanges
from examlens.analysis.revisions.result_changes import PublishedDecisions, compute_result_changes
from examlens.core.documents import Document
from examlens.core.errors import InputError, NotFoundError
from examlens.core.limits import MAX_LISTED
from examlens.core.principal import SYSTEM
from examlens.core.progress import Progress
from examlens.exams.answer_pooling import AnswerPooling
from examlens.exams.exam import CHUNK_SIZE, Exam
from examlens.exams.revisions.ratings import RatingChange
from examlens.exams.revisions.sheets import Correction, SheetChange, correct_sheets
from examlens.exams.scheme import Scheme
from examlens.schemas.job_settings import AnalysisSettings
from examlens.schemas.jobs import StoredJob
from examlens.schemas.results.raters import RaterResults
from examlens.schemas.results.summary import Summary
from examlens.storage.database import Database
from examlens.storage.publications.reading import find_current_version, load_overlay
from examlens.storage.queue.operations import Operation
from examlens.storage.repositories.calibrations import load_calibration
from examlens.storage.repositories.corrections import DraftExam, encode_correction, load_sheets
from examlens.storage.repositories.datasets import StoredExam, load_dataset
from examlens.storage.repositories.jobs import load_job
from examlens.storage.repositories.results import RELEASE, find_document, load_summary
from examlens.storage.repositories.revisions import load_scheme
from examlens.storage.repositories.scores import load_scores
from examlens.tasks.import_sources import load_source_column
from examlens.tasks.standards import resolve_standard

PREVIEW = "preview"


class PreviewPayload(Document):
    """A draft of the revision that follows `revision`."""

    job_id: str
    revision: int
    scheme: Scheme
    sheets: list[SheetChange]
    ratings: list[RatingChange] = []
    max_listed: int | None = MAX_LISTED


def run_preview(database: Database, operation: Operation, progress: Progress) -> ResultChanges:
    assert operation.dataset_id is not None
    payload = PreviewPayload.model_validate_json(operation.payload)
    exam = load_dataset(database, SYSTEM, operation.dataset_id, payload.revision)
    _, scheme = load_scheme(database, exam.id, exam.revision)
    correction = None
    if payload.sheets or payload.ratings:
        examinee_ids = [sheet.examinee_id for sheet in payload.sheets] + [
            rating.examinee_id for rating in payload.ratings
        ]
        stored_sheets = load_sheets(exam, set(examinee_ids))
        correction = correct_sheets(
            exam.contents, payload.scheme, payload.sheets, stored_sheets, payload.ratings
        )
    progress("scoring", 0.0)
    try:
        job = load_job(database, SYSTEM, payload.job_id)
        return _compare_results(
            job, exam, scheme, payload.scheme, correction, max_listed=payload.max_listed
        )
    except (InputError, NotFoundError) as error:
        return ResultChanges(job_id=payload.job_id, changed_count=None, obstacle=error.detail)


def _compare_results(
    job: StoredJob,
    exam: StoredExam,
    old_scheme: Scheme,
    new_scheme: Scheme,
    correction: Correction | None,
    *,
    max_listed: int | None,
) -> ResultChanges:
    """If the key is still the job's, its parameters and norms stay fixed, as in a frozen job."""
    database = exam.database
    _, job_scheme = load_scheme(database, exam.id, job.revision)
    is_frozen = new_scheme == old_scheme == job_scheme
    settings = build_frozen_settings(database, job) if is_frozen else job.settings
    settings = settings.model_copy(
        update={"dif": None, "similarity": None, "penalty_analysis": None}
    )

    published = _load_published_decisions(database, job)
    is_job_current = job.revision == exam.revision
    contents = exam.contents
    sheets_before = sheets_after = chunk_numbers = None
    if correction:
        contents = correction.contents
        # The reversed correction gives a late sheet an empty row in the earlier exam.
        reverse_correction = replace(correction, before=correction.after, after=correction.before)
        sheets_before = encode_correction(exam, reverse_correction)
        sheets_after = encode_correction(exam, correction)
        if is_frozen and (is_job_current or not published) and not has_percentile_rules(settings):
            # No other result can change, so only the corrected sheets' chunks are scored.
            chunk_numbers = {sheet.examinee_index // CHUNK_SIZE for sheet in correction.after}

    if published and chunk_numbers:
        published = published.select_chunks(chunk_numbers)

    # The reference is part of the job, which the caller has authorized.
    item_ids = [item.item_id for item in new_scheme.items]
    reference = (
        load_calibration(database, SYSTEM, settings.reference_id, item_ids)
        if settings.reference_id
        else None
    )
    exam_before = DraftExam.from_correction(exam, sheets_before, chunk_numbers)
    exam_after = DraftExam.from_correction(exam, sheets_after, chunk_numbers)
    summary = load_summary(database, job.id)

    def plan_exam(draft: Exam, scheme: Scheme) -> tuple[Exam, Plan]:
        scheme_settings = (
            settings
            if scheme == job_scheme
            else resolve_standard(database, settings, scheme, reference)
        )
        pooling = AnswerPooling.from_contents(contents, scheme)
        plan = plan_analysis(pooling.contents, scheme, scheme_settings, reference)
        plan = replace(plan, load_source=partial(load_source_column, database))
        return pooling.apply(draft), restore_bases(plan, summary)

    return compute_result_changes(
        job.id,
        before=plan_exam(exam_before, old_scheme),
        after=plan_exam(exam_after, new_scheme),
        published=published,
        max_listed=max_listed,
    )


def _load_published_decisions(database: Database, job: StoredJob) -> PublishedDecisions | None:
    """Return None unless `job` is the current version of its dataset's publication."""
    version = find_current_version(database, job.dataset_id)
    if version is None or version.job_id != job.id:
        return None
    count = load_dataset(database, SYSTEM, job.dataset_id, job.revision).contents.examinee_count
    scores = load_scores(database, job.id, RELEASE, 0, count)
    overlay = load_overlay(database, version, 0, count)
    return PublishedDecisions(scores | overlay.get(RELEASE, {}), scores)


def has_percentile_rules(settings: AnalysisSettings) -> bool:
    return any(name.endswith("percentile") for name, _ in settings.iter_referenced_columns())


def restore_bases(plan: Plan, summary: Summary) -> Plan:
    """A job from before 0.3.0 has scales without a `basis`, and applied them to proficiency."""
    scales = {
        name: section.scale.apply_default_basis("proficiency")
        for name, section in summary.sections.items()
        if section.scale and not section.scale.basis
    }
    sections = [
        replace(section, scale=scales.get(section.name, section.scale)) for section in plan.sections
    ]
    return replace(plan, sections=sections)


def build_frozen_settings(database: Database, job: StoredJob) -> AnalysisSettings:
    summary = load_summary(database, job.id)
    update: dict[str, object] = {
        "composites": summary.composites,
        "anchors": None,
        "weights": None,
        "groups": None,
    }
    raters = find_document(database, job.id, RATERS.name, RaterResults)
    adjusts_points = raters and any(
        section.points == "adjusted" for section in raters.sections.values()
    )
    if adjusts_points or find_referenced_sections(job.settings, summary.sections, MODEL_FIELDS):
        if not job.calibration_id:
            raise NotFoundError("The job's calibration has been deleted.")
        update["calibration_id"] = job.calibration_id
    return job.settings.model_copy(update=update)
