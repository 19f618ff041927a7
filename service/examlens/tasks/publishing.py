"""The operation that computes and stores a version of a publication."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import chain

import numpy as np

from examlens.analysis.data.attributes import get_group_indices
from examlens.analysis.planning.plan import plan_analysis
from examlens.analysis.publication.comparison import build_lists, flag_examinees
from examlens.analysis.publication.protection import (
    Floor,
    GradingInputs,
    compute_overlay,
    find_incomparable_settings,
)
from examlens.analysis.publication.rescoring import add_new_raters, rescore_exam
from examlens.analysis.publication.results import LISTED, RELEASE, SECTION, TOTALS, ResultSet
from examlens.core.documents import Document
from examlens.core.errors import ConflictError, ExamlensError, Fault
from examlens.core.principal import SYSTEM
from examlens.core.progress import Progress
from examlens.exams.adjustments import ADJUSTMENT_ATTRIBUTE, compute_score_denominator
from examlens.exams.answer_pooling import AnswerPooling
from examlens.exams.exam import CHUNK_SIZE
from examlens.psychometrics.data.arrays import Bools, Integers
from examlens.schemas.jobs import StoredJob
from examlens.schemas.publications import Amendment, AmendmentLists
from examlens.storage.database import Database
from examlens.storage.publications import reading
from examlens.storage.publications.reading import StoredVersion
from examlens.storage.publications.writing import (
    VersionDraft,
    VersionRequest,
    build_withdrawn_error,
    save_version,
)
from examlens.storage.queue.operations import Operation
from examlens.storage.repositories import results
from examlens.storage.repositories.calibrations import load_calibration
from examlens.storage.repositories.corrections import DraftExam
from examlens.storage.repositories.datasets import StoredExam, load_dataset
from examlens.storage.repositories.jobs import load_job
from examlens.storage.repositories.revisions import list_revisions, load_scheme
from examlens.storage.repositories.scores import load_scores
from examlens.tasks.import_sources import load_imported_column
from examlens.tasks.previews import build_frozen_settings, has_percentile_rules, restore_bases

PUBLISHING = "publishing"


class PublishingResult(Document):
    """Empty if the version is stored."""

    preview: Amendment | None = None
    conflict: str | None = None
    faults: list[Fault] = []


def run_publishing(
    database: Database, operation: Operation, progress: Progress
) -> PublishingResult:
    """Store the version, unless an earlier attempt or a duplicate request has stored it."""
    assert operation.dataset_id is not None
    request = VersionRequest.model_validate_json(operation.payload)
    try:
        while True:
            progress("summary", 0.0)
            latest_exam = load_dataset(database, SYSTEM, operation.dataset_id)
            current = reading.find_current_version(database, operation.dataset_id)
            if reading.find_stored_version(database, request.id, request.identity):
                return PublishingResult()
            job = load_job(database, SYSTEM, request.job_id)
            check_succession(request, job, current)
            draft = _draft_version(database, request, job, current)
            if request.dry_run:
                return PublishingResult(preview=_describe_draft(request, draft))
            progress("summary", 0.5)
            if save_version(database, request, draft, latest_exam):
                return PublishingResult()
    except ExamlensError as error:
        return PublishingResult(conflict=error.detail, faults=error.faults)


def check_succession(
    request: VersionRequest, job: StoredJob, current: StoredVersion | None
) -> None:
    """Check that `job` can follow `current`, the dataset's current version."""
    if not request.is_amendment:
        if current:
            raise ConflictError(
                f"The dataset already has the publication '{current.publication_id}'. "
                "Amend it, or withdraw it first."
            )
    elif current is None or current.publication_id != request.publication_id:
        raise build_withdrawn_error()
    elif job.revision < current.revision:
        raise ConflictError(
            f"The job analyzed revision {job.revision}, and the publication already has revision "
            f"{current.revision}. Run a job on the latest revision."
        )
    elif job.id == current.job_id and request.no_detriment:
        raise ConflictError(f"Version {current.version} of the publication already has this job.")


def _describe_draft(request: VersionRequest, draft: VersionDraft) -> Amendment:
    values = dict(request) | dict(draft.lists or {}) | draft.counts
    values |= {"version": draft.version, "revision": draft.job.revision}
    return Amendment.model_validate(values | {"created_at": datetime.now(UTC)}, extra="ignore")


def _load_job_results(exam: StoredExam, job: StoredJob) -> ResultSet:
    """`exam` is the dataset as of the job's revision."""
    names = {TOTALS: results.TOTALS}
    for section in results.load_summary(exam.database, job.id).sections:
        names[SECTION + section] = results.get_section_result_name(section)
    if job.settings.get_release_rules():
        names[RELEASE] = results.RELEASE
    tables = {
        table: load_scores(exam.database, job.id, name, 0, exam.contents.examinee_count)
        for table, name in names.items()
    }
    return ResultSet(tables, job.settings)


def _load_official_results(database: Database, version: StoredVersion) -> ResultSet:
    job = load_job(database, SYSTEM, version.job_id)
    exam = load_dataset(database, SYSTEM, job.dataset_id, job.revision)
    overlay = reading.load_overlay(database, version, 0, exam.contents.examinee_count)
    return _load_job_results(exam, job).apply_overlay(overlay)


def _draft_version(
    database: Database, request: VersionRequest, job: StoredJob, current: StoredVersion | None
) -> VersionDraft:
    exam = load_dataset(database, SYSTEM, job.dataset_id, job.revision)
    ids = list(chain.from_iterable(exam.iter_examinee_ids()))
    job_results = _load_job_results(exam, job)
    if current is None:
        counts = {f"{name}_count": 0 for name in AmendmentLists.model_fields}
        return VersionDraft(1, job, ids, job_results, {}, counts, None)

    previous = _load_official_results(database, current)
    imports = (*previous.settings.imports.values(), *job.settings.imports.values())
    imported_attributes = {imported.attribute for imported in imports if imported.attribute}
    corrected_mask = _find_corrected_sheets(exam, ids, current.revision, imported_attributes)
    unerased_mask = np.array([bool(examinee_id) for examinee_id in ids])
    overlay = {}
    if request.no_detriment:
        _check_comparable(database, current, previous, job, job_results)
        versions = _list_protected_versions(database, current)
        indices = np.flatnonzero((unerased_mask & ~corrected_mask)[: previous.examinee_count])
        floors = [
            Floor(previous, indices, indices),
            *_rescore_corrected_sheets(exam, np.flatnonzero(corrected_mask), versions, job),
        ]
        overlay = compute_overlay(job_results, floors, _load_grading_inputs(exam, job, versions))
    official = job_results.apply_overlay(overlay)
    flags = flag_examinees(previous, official, corrected_mask, unerased_mask)
    lists = build_lists(flags, ids, previous=previous, official=official, job=job_results)
    counts = {f"{name}_count": int(mask.sum()) for name, mask in flags.items()}
    overlay |= {LISTED: flags}
    return VersionDraft(current.version + 1, job, ids, official, overlay, counts, lists)


def _check_comparable(
    database: Database,
    current: StoredVersion,
    previous: ResultSet,
    job: StoredJob,
    job_results: ResultSet,
) -> None:
    old_summary, new_summary = (
        results.load_summary(database, job_id) for job_id in (current.job_id, job.id)
    )
    if reasons := list(find_incomparable_settings(previous, old_summary, job_results, new_summary)):
        raise ConflictError(
            f"`no_detriment` cannot compare the job with the publication: {reasons[0]}. Run the "
            "job with the published job's settings, or set `no_detriment` to false.",
            [Fault(message=reason, field="job_id") for reason in reasons],
        )


def _find_corrected_sheets(
    exam: StoredExam,
    ids: Sequence[str],
    published_revision: int,
    imported_attributes: Collection[str],
) -> Bools:
    """Mask the sheets whose own marks or adjustment changed after `published_revision`.

    The values of `imported_attributes` count as marks. A change to another attribute is not a
    correction of the result, and neither is an adjustment in a revision of the key, which may only
    offset that revision's points.
    """
    revisions = list_revisions(
        exam.database, exam.id, published_revision + 1, exam.revision - published_revision
    )
    corrected_ids = {
        sheet.examinee_id
        for revision in revisions
        for sheet in revision.sheets
        if sheet.late
        or sheet.item_ids
        or any(name in imported_attributes for name in sheet.attributes)
        or (ADJUSTMENT_ATTRIBUTE in sheet.attributes and not (revision.changes or revision.points))
    }
    return np.array([examinee_id in corrected_ids for examinee_id in ids])


def _list_protected_versions(database: Database, current: StoredVersion) -> list[StoredVersion]:
    """List the versions from the last one without `no_detriment`, which may be version 1."""
    versions = reading.list_versions(database, current.publication_id)[: current.version]
    first_index = max(index for index, version in enumerate(versions) if not version.no_detriment)
    return versions[first_index:]


def _load_grading_inputs(
    exam: StoredExam, job: StoredJob, versions: Sequence[StoredVersion]
) -> GradingInputs:
    revisions = {job.revision, *(version.revision for version in versions)}
    schemes = (load_scheme(exam.database, exam.id, revision)[1] for revision in revisions)
    within = job.settings.ranking and job.settings.ranking.within
    return GradingInputs(
        results.load_summary(exam.database, job.id).composites,
        math.lcm(*(compute_score_denominator(scheme, exam.contents) for scheme in schemes)),
        get_group_indices(exam, within)
        if within
        else np.zeros(exam.contents.examinee_count, np.intp),
        [load_job(exam.database, SYSTEM, version.job_id).settings for version in versions],
    )


def _rescore_corrected_sheets(
    exam: StoredExam,
    corrected_indices: Integers,
    versions: Sequence[StoredVersion],
    amending_job: StoredJob,
) -> Iterator[Floor]:
    """Yield what the corrected sheets would have earned in each of `versions`.

    These floors replace the published results, so the correction applies, and another key,
    calibration or minimum does no harm. A sheet gets no floor from a version that predates it.
    """
    database = exam.database
    for version in versions:
        _, scheme = load_scheme(database, exam.id, version.revision)
        published_contents = load_dataset(database, SYSTEM, exam.id, version.revision).contents
        indices = corrected_indices[corrected_indices < published_contents.examinee_count]
        if not len(indices):
            continue
        job = load_job(database, SYSTEM, version.job_id)
        settings = build_frozen_settings(database, job).model_copy(
            update={
                "calibration_id": job.calibration_id,
                "dif": None,
                "similarity": None,
                "penalty_analysis": None,
            }
        )
        item_ids = [item.item_id for item in scheme.items]
        reference = (
            load_calibration(database, SYSTEM, job.calibration_id, item_ids)
            if job.calibration_id
            else None
        )
        if reference and exam.contents.rater_items and amending_job.calibration_id:
            later = load_calibration(database, SYSTEM, amending_job.calibration_id, item_ids)
            reference = add_new_raters(reference, later)
        pooling = AnswerPooling.from_contents(exam.contents, scheme)
        plan = plan_analysis(pooling.contents, scheme, settings, reference)
        plan = replace(plan, load_source=partial(load_imported_column, database, job.id))
        chunk_numbers = (
            None if has_percentile_rules(settings) else np.unique(indices // CHUNK_SIZE).tolist()
        )
        subset = DraftExam.from_correction(exam, None, chunk_numbers)
        summary = results.load_summary(database, job.id)
        modeled_sections = reference.sections if reference and "scoring" in settings.steps else ()
        rescored = rescore_exam(
            pooling.apply(subset), restore_bases(plan, summary), summary.sections, modeled_sections
        )
        chunk_offsets = np.searchsorted(subset.numbers, indices // CHUNK_SIZE) * CHUNK_SIZE
        yield Floor(rescored, chunk_offsets + indices % CHUNK_SIZE, indices)
