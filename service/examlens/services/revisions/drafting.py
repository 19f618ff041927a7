"""Applies a request to a dataset's latest revision and measures its impact, storing nothing."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import chain

from rapidfuzz import process
from rapidfuzz.distance import OSA

from examlens.analysis.data.imports import normalize_id
from examlens.analysis.revisions.adjustments import revise_adjustments
from examlens.analysis.revisions.impact import (
    measure_impact,
    normalize_changes,
    revise_scheme,
)
from examlens.core.errors import ConflictError, Fault, FaultCollector, build_field_error, truncate
from examlens.core.limits import MAX_LISTED, Limits
from examlens.core.principal import Principal
from examlens.exams.adjustments import ADJUSTMENT_ATTRIBUTE
from examlens.exams.revisions.points import apply_point_change
from examlens.exams.revisions.sheets import Correction, correct_sheets
from examlens.exams.scheme import Scheme
from examlens.schemas.jobs import StoredJob
from examlens.services.results import load_succeeded_job
from examlens.services.revisions.documents import RevisionReply, RevisionRequest
from examlens.storage.database import Database
from examlens.storage.publications.reading import find_current_version
from examlens.storage.repositories.corrections import (
    EncodedCorrection,
    encode_correction,
    load_sheets,
)
from examlens.storage.repositories.datasets import StoredExam
from examlens.storage.repositories.jobs import list_jobs
from examlens.storage.repositories.revisions import (
    ChangedSheet,
    load_scheme,
)

_MAX_SEARCHED_JOBS = 100


@dataclass(frozen=True)
class Draft:
    exam: StoredExam  # as it was read
    scheme: Scheme
    correction: EncodedCorrection | None
    reply: RevisionReply  # without `impact.results`
    grading_job: StoredJob | None


def draft_revision(
    principal: Principal,
    exam: StoredExam,
    request: RevisionRequest,
    limits: Limits,
    max_listed: int | None = MAX_LISTED,
) -> Draft:
    """Apply `request` to `exam`, which is the dataset's latest revision, without storing it."""
    database, dataset_id = exam.database, exam.id
    if request.expected_revision not in (None, exam.revision):
        raise ConflictError(
            f"The dataset's latest revision is {exam.revision}, but `expected_revision` is "
            f"{request.expected_revision}. Nothing was stored; preview the change again."
        )
    _, scheme = load_scheme(database, dataset_id, exam.revision)
    revised = revise_scheme(scheme, exam.contents, request.changes) if request.changes else scheme
    rekeyed = revised
    if request.points:
        revised = apply_point_change(rekeyed, request.points, "points")
    correction = _build_correction(exam, revised, request, limits)
    correction = revise_adjustments(
        exam,
        scheme,
        revised,
        correction,
        policy=request.adjustments,
        explicit_ids={
            sheet.examinee_id
            for sheet in request.sheets
            if ADJUSTMENT_ATTRIBUTE in sheet.attributes
        },
        load_sheets=partial(load_sheets, exam),
    )
    impact = measure_impact(
        exam, scheme, revised, request.cut_scores, correction, max_listed=max_listed
    )
    job = _find_grading_job(database, principal, dataset_id, request.job_id)
    sheets = _list_changed_sheets(exam, revised, correction) if correction else []
    has_changes = revised != scheme or bool(sheets)
    reply = RevisionReply(
        revision=exam.revision + 1 if has_changes else exam.revision,
        reason=request.reason,
        author=request.author or principal.key_name,
        api_key=principal.key_name,
        created_at=datetime.now(UTC),
        changes=normalize_changes(request.changes, revised) if has_changes else [],
        points=request.points if revised != rekeyed else None,
        sheets=sheets,
        examinees_changed=impact.examinees_changed,
        impact=impact,
    )
    encoded = encode_correction(exam, correction) if correction else None
    return Draft(exam, revised, encoded, reply, job)


def _find_grading_job(
    database: Database, principal: Principal, dataset_id: str, job_id: str | None
) -> StoredJob | None:
    """Return the job `job_id`, or by default the published job, or else the latest one.

    It must have grades or a pass rule.
    """
    published = None if job_id else find_current_version(database, dataset_id)
    filters = {"dataset_id": dataset_id, "status": "succeeded"}
    if published:
        filters["id"] = published.job_id
    jobs = (
        [load_succeeded_job(database, principal, job_id)]
        if job_id
        else list_jobs(database, principal, filters, None, _MAX_SEARCHED_JOBS)
    )
    for job in jobs:
        if job.dataset_id == dataset_id and (job.settings.grades or job.settings.pass_rule):
            return job
    if job_id:
        message = "must name a job on this dataset that has `grades` or a `pass_rule`"
        raise build_field_error("job_id", message)
    return None


def _reject_unknown_ids(
    exam: StoredExam, request: RevisionRequest, known_ids: Collection[str]
) -> None:
    """Reject each change whose id is unknown and never `late`, naming the nearest id."""
    changes = {
        f"{field}.{index}.examinee_id": change
        for field in ("sheets", "ratings")
        for index, change in enumerate(getattr(request, field))
    }
    accepted_ids = {*known_ids, *(change.examinee_id for change in changes.values() if change.late)}
    unknown_ids = {
        field: change.examinee_id
        for field, change in changes.items()
        if change.examinee_id not in accepted_ids
    }
    if not unknown_ids:
        return
    existing_ids = list(filter(None, chain.from_iterable(exam.iter_examinee_ids())))
    normalized_ids, faults = list(map(normalize_id, existing_ids)), FaultCollector()
    for field, examinee_id in unknown_ids.items():
        message = f"the dataset has no examinee '{truncate(examinee_id)}'"
        query = normalize_id(examinee_id)
        if nearest := process.extractOne(query, normalized_ids, scorer=OSA.distance):
            message += f"; the nearest id is '{truncate(existing_ids[nearest[2]])}'"
        message += ". Correct the id, or set `late` to true to add a new examinee"
        faults.add(Fault(message=message, field=field, value=truncate(examinee_id)))
    faults.raise_if_any()


def _build_correction(
    exam: StoredExam, scheme: Scheme, request: RevisionRequest, limits: Limits
) -> Correction | None:
    examinee_ids = {sheet.examinee_id for sheet in request.sheets} | {
        rating.examinee_id for rating in request.ratings
    }
    if not examinee_ids:
        return None
    stored = load_sheets(exam, examinee_ids)
    _reject_unknown_ids(exam, request, stored)
    correction = correct_sheets(exam.contents, scheme, request.sheets, stored, request.ratings)
    has_late = len(stored) < len(examinee_ids)
    if has_late and correction.contents.unerased_count > limits.max_examinees:
        message = f"there would be more examinees than the limit of {limits.max_examinees:,}"
        raise build_field_error("sheets", message)
    return correction


def _list_changed_sheets(
    exam: StoredExam, scheme: Scheme, correction: Correction
) -> list[ChangedSheet]:
    sheets = [
        ChangedSheet(
            examinee_id=new.examinee_id,
            late=new.examinee_index >= exam.contents.examinee_count,
            item_ids=[
                scheme.items[item_index].item_id for item_index in old.find_changed_items(new)
            ],
            attributes=[
                name for name, value in new.attributes.items() if value != old.attributes[name]
            ],
        )
        for old, new in zip(correction.before, correction.after, strict=True)
    ]
    return [sheet for sheet in sheets if sheet.late or sheet.item_ids or sheet.attributes]
