"""Jobs."""

import re
from typing import Annotated

from fastapi import Body, Depends, Header, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from examlens.api import examples
from examlens.api.paging import NameFilter, Page, build_page
from examlens.api.routing import JobId, ReasonQuery, create_router
from examlens.api.state import AppState, AppStateDep, IdempotencyKeyDep, PrincipalDep
from examlens.core.documents import Document, Name
from examlens.core.principal import Principal
from examlens.schemas.jobs import Status, StoredJob
from examlens.services import jobs
from examlens.services.jobs import JobRequest, stop_job, submit_job

MAX_WAIT_SECONDS = 600

router = create_router("/v1/jobs", "jobs")


async def _join_preferences(
    request: Request,
    prefer: Annotated[
        str | None,
        Header(
            description="With `wait=N`, the response waits up to N seconds for the work to end. "
            f"The longest wait is {MAX_WAIT_SECONDS} seconds."
        ),
    ] = None,
) -> str | None:
    """Join all `Prefer` headers (RFC 7240). FastAPI's `prefer` is only the first."""
    return None if prefer is None else ", ".join(request.headers.getlist("prefer"))


Prefer = Annotated[str | None, Depends(_join_preferences)]


def parse_wait_seconds(prefer: str | None) -> int:
    wait_match = re.search(r'\bwait\s*=\s*"?([0-9]{1,9})', prefer or "", re.IGNORECASE)
    return min(int(wait_match[1]), MAX_WAIT_SECONDS) if wait_match else 0


class JobLinks(Document):
    """The paths of a job's results on this service. A result answers 409 until the job has
    succeeded."""

    dataset: str
    """The path of the dataset that the job analyses."""
    report: str
    """The path of the report, which is an HTML page."""
    summary: str
    """The path of the job's summary."""
    items: str
    """The path of the list of item reports."""
    items_csv: str
    """The path of the items' main figures as CSV."""
    examinees: str
    """The path of the list of examinees' scores."""
    examinees_csv: str
    """The path of the examinees' scores as CSV."""
    calibration: str | None
    """The path of the calibration that `calibration_id` names, if there is one."""


class Job(StoredJob):
    """An analysis of one revision of a dataset."""

    links: JobLinks
    """The paths at which the job's results can be read."""


class JobFilter(NameFilter):
    dataset_id: Name | None = None
    """List only the jobs on this dataset."""
    status: Status | None = None
    """List only the jobs that have this status."""


def _add_links(service: AppState, job: StoredJob) -> Job:
    root = f"{service.settings.root_path}/v1"
    job_path = f"{root}/jobs/{job.id}"
    links = JobLinks(
        dataset=f"{root}/datasets/{job.dataset_id}",
        report=f"{job_path}/report",
        summary=f"{job_path}/summary",
        items=f"{job_path}/items",
        items_csv=f"{job_path}/items.csv",
        examinees=f"{job_path}/examinees",
        examinees_csv=f"{job_path}/examinees.csv",
        calibration=job.calibration_id and f"{root}/calibrations/{job.calibration_id}",
    )
    return Job(**dict(job), links=links)


async def _wait_for_job(
    service: AppState, principal: Principal, request: Request, job_id: str, prefer: str | None
) -> Job:
    """Return the job once it has ended, or the timeout in `Prefer: wait=N` has expired."""
    if seconds := parse_wait_seconds(prefer):
        # Authorized first, or the delay would reveal another project's unfinished job.
        await run_in_threadpool(jobs.load_job, service.database, principal, job_id)
        await service.job_poller.wait(request, job_id, seconds)
    return _add_links(
        service, await run_in_threadpool(jobs.load_job, service.database, principal, job_id)
    )


@router.post("", status_code=202)
async def create_job(
    body: Annotated[JobRequest, Body(examples=examples.JOBS)],
    request: Request,
    response: Response,
    service: AppStateDep,
    principal: PrincipalDep,
    idempotency_key: IdempotencyKeyDep,
    prefer: Prefer = None,
) -> Job:
    """Submit an analysis of a dataset."""
    job_id = await run_in_threadpool(
        submit_job, service.database, principal, service.notify_workers, body, idempotency_key
    )
    response.headers["Location"] = f"{router.prefix}/{job_id}"
    return await _wait_for_job(service, principal, request, job_id, prefer)


@router.get("", response_model=Page[Job])
def list_jobs(
    query: Annotated[JobFilter, Query()], service: AppStateDep, principal: PrincipalDep
) -> Response:
    """List the jobs, newest first."""
    stored_jobs = jobs.list_jobs(
        service.database, principal, query.to_filters(), query.cursor, query.fetch_count
    )
    linked_jobs = [_add_links(service, job) for job in stored_jobs]
    return build_page(query, linked_jobs, cursor_after=lambda last: last.id)


@router.get("/{job_id}")
async def get_job(
    job_id: JobId,
    request: Request,
    service: AppStateDep,
    principal: PrincipalDep,
    prefer: Prefer = None,
) -> Job:
    """Get a job, with its status and progress."""
    return await _wait_for_job(service, principal, request, job_id, prefer)


@router.post("/{job_id}/cancel")
def cancel_job(
    job_id: JobId, query: ReasonQuery, service: AppStateDep, principal: PrincipalDep
) -> Job:
    """Stop a job that has not ended. A cancelled job keeps no results."""
    return _add_links(service, stop_job(service.database, principal, job_id, query.reason))


@router.delete("/{job_id}", status_code=204)
def delete_job(
    job_id: JobId, query: ReasonQuery, service: AppStateDep, principal: PrincipalDep
) -> None:
    """Delete a job with its results, even while it runs. A calibration that it made is kept."""
    jobs.delete_job(service.database, principal, job_id, query.reason)
    service.cache.clear()
