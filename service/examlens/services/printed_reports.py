"""A finished job's reports for its candidates and for their groups."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, Protocol

from examlens.core.errors import NotFoundError, build_field_error, truncate
from examlens.core.principal import Principal
from examlens.report.printed import (
    MAX_PRINTED_REPORTS,
    ReportSource,
    render_candidates,
    render_groups,
)
from examlens.services.analyses.groups import compute_group_results, list_group_members
from examlens.services.results import JobScores, load_succeeded_job
from examlens.storage.database import Database
from examlens.storage.repositories.results import load_summary
from examlens.storage.repositories.revisions import load_scheme


class PublishedVersion(Protocol):
    """Replaces a job's results in its candidate reports with the official ones."""

    @property
    def version_label(self) -> str: ...

    def override_record(self, record: dict[str, Any]) -> dict[str, Any]: ...


def render_candidate_report(
    database: Database,
    principal: Principal,
    scores: JobScores,
    examinee_id: str,
    publication: PublishedVersion | None = None,
) -> str:
    return render_candidates(
        _load_report_source(database, principal, scores, publication),
        [_load_record(scores, examinee_id, publication)],
        scores.ranked_counts,
    )


def render_group_candidate_reports(
    database: Database,
    principal: Principal,
    scores: JobScores,
    attribute: str,
    group: str,
    *,
    yield_cpu: Callable[[], None] = lambda: None,
    publication: PublishedVersion | None = None,
) -> str:
    """Render the report of each candidate in `group`, calling `yield_cpu` before each."""
    yield_cpu()
    ids = list_group_members(scores, attribute, group, MAX_PRINTED_REPORTS + 1)
    if len(ids) > MAX_PRINTED_REPORTS:
        raise build_field_error(
            "query.group",
            f"the group has more than {MAX_PRINTED_REPORTS:,} examinees; "
            "ask by an attribute with smaller groups, or by `examinee_id`",
        )
    if not ids:
        raise _build_group_not_found(attribute, group)
    source, records = (
        _load_report_source(database, principal, scores, publication),
        _iter_records(database, principal, scores, _iter_yielding(ids, yield_cpu), publication),
    )
    return render_candidates(source, records, scores.ranked_counts, attribute)


def render_group_reports(
    database: Database,
    principal: Principal,
    scores: JobScores,
    *,
    attribute: str,
    group: str | None,
    min_size: int,
    yield_cpu: Callable[[], None] = lambda: None,
) -> str:
    """Render the report of `group`, or of every group. Examinees without a value get none."""

    def check_group_names(names: Collection[str | None]) -> None:
        count = len(names) - (None in names)
        if group is not None and group not in names:
            raise _build_group_not_found(attribute, group)
        if not count:
            raise NotFoundError(f"No examinee of the job has a value of '{truncate(attribute)}'.")
        if group is None and count > MAX_PRINTED_REPORTS:
            message = (
                f"the attribute has more than {MAX_PRINTED_REPORTS:,} values; ask for one at a time"
            )
            raise build_field_error("query.group", message)

    yield_cpu()
    table = compute_group_results(
        database, scores, attribute, min_size, check_group_names, separate=True
    )
    check_group_names(table.row_indices)  # a cached table has not been checked for this request
    row_indices = table.row_indices.values() if group is None else [table.row_indices[group]]
    source = _load_report_source(database, principal, scores)
    return render_groups(source, attribute, table, _iter_yielding(row_indices, yield_cpu))


def _iter_yielding[T](values: Iterable[T], yield_cpu: Callable[[], None]) -> Iterator[T]:
    for value in values:
        yield_cpu()
        yield value


def _load_record(
    scores: JobScores, examinee_id: str, publication: PublishedVersion | None
) -> dict[str, Any]:
    record = scores.get_record(examinee_id)
    return publication.override_record(record) if publication else record


def _iter_records(
    database: Database,
    principal: Principal,
    scores: JobScores,
    ids: Iterable[str],
    publication: PublishedVersion | None,
) -> Iterator[dict[str, Any]]:
    for examinee_id in ids:
        try:
            yield _load_record(scores, examinee_id, publication)
        except NotFoundError:  # erased concurrently, unless the job has been deleted
            load_succeeded_job(database, principal, scores.job_id)


def _load_report_source(
    database: Database,
    principal: Principal,
    scores: JobScores,
    publication: PublishedVersion | None = None,
) -> ReportSource:
    job = load_succeeded_job(database, principal, scores.job_id)
    summary, (_, scheme) = scores.load_cached(
        "report source",
        lambda: (
            load_summary(database, job.id),
            load_scheme(database, job.dataset_id, job.revision),
        ),
    )
    return ReportSource(
        job_id=job.id,
        date=(job.finished_at or job.created_at).date().isoformat(),
        summary=summary,
        scheme=scheme,
        newer_revision=None if publication else job.newer_revision,
        version_label=publication.version_label if publication else None,
    )


def _build_group_not_found(attribute: str, group: str) -> NotFoundError:
    return NotFoundError(
        f"The job has no examinee whose {truncate(attribute)} is '{truncate(group)}'."
    )
