"""Submitting, reading, cancelling and deleting jobs."""

from collections.abc import Callable
from typing import Annotated

from pydantic import Field
from sqlalchemy.exc import IntegrityError

from examlens.analysis.pipeline.stages import validate_stages
from examlens.core.documents import Name
from examlens.core.errors import ConflictError
from examlens.core.logging import log
from examlens.core.principal import Principal
from examlens.schemas.job_settings import AnalysisSettings
from examlens.schemas.jobs import StoredJob
from examlens.storage import tables
from examlens.storage.database import Database
from examlens.storage.queue import tasks
from examlens.storage.queue.scheduling import select_queue
from examlens.storage.repositories import jobs
from examlens.storage.repositories.datasets import build_dataset_not_found
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.tasks.planning import plan_job, plan_tasks

ANSWERS_PER_SECOND = 1e7  # approximate; used only to order the queue

# Takes a job's id and its ready task count. It may fail, as workers also poll for ready tasks.
NotifyWorkers = Callable[[str, int], None]


class JobRequest(AnalysisSettings):
    """A request for a job: which dataset to analyse, and with which settings."""

    dataset_id: Name
    """The id of the dataset to analyse."""
    revision: Annotated[int, Field(ge=1, le=10**6)] | None = None
    """The number of the dataset's revision to analyse. The default is the latest."""
    name: Name | None = None
    """A display name for the job. It has no effect on the results."""


def submit_job(
    database: Database,
    principal: Principal,
    notify_workers: NotifyWorkers,
    request: JobRequest,
    idempotency_key: str | None = None,
) -> str:
    """Validate `request`, commit the job, and then notify the workers. Return the job's id."""
    settings = AnalysisSettings(**request.model_dump(include=set(AnalysisSettings.model_fields)))
    identity = RequestIdentity.from_request(idempotency_key, request)

    def create_job() -> str:
        context = plan_job(
            database, principal, request.dataset_id, request.revision, settings, is_new=True
        )
        validate_stages(context.select_exam(), context.plan)
        new_tasks = plan_tasks(context, database.settings.shard_answers)
        answer_count = context.exam.contents.count_answers(range(len(context.plan.scheme.items)))
        job_id = tasks.enqueue_job(
            database,
            request.dataset_id,
            context.revision,
            context.plan.settings,
            new_tasks=new_tasks,
            seconds=answer_count / ANSWERS_PER_SECOND,
            identity=identity,
            queue=select_queue(answer_count),
            name=request.name,
            api_key=principal.key_name,
        )
        log.info("job accepted", job_id=job_id, dataset_id=request.dataset_id)
        notify_workers(job_id, sum(not task.dependencies for task in new_tasks))
        return job_id

    try:
        return identity.find_or_create(database, tables.jobs, create_job)
    except IntegrityError:  # the dataset was deleted concurrently
        raise build_dataset_not_found(request.dataset_id) from None


def stop_job(
    database: Database, principal: Principal, job_id: str, reason: str | None
) -> StoredJob:
    """Cancel a job. This is idempotent, but a job that has succeeded or failed is a conflict."""
    jobs.check_readable(database, principal, job_id)
    tasks.cancel_job(database, job_id, principal.key_name, reason)
    job = load_job(database, principal, job_id)
    if job.status != "cancelled":
        raise ConflictError(f"The job has already {job.status}.")
    return job


def load_job(database: Database, principal: Principal, job_id: str) -> StoredJob:
    return jobs.load_job(database, principal, job_id)


def list_jobs(
    database: Database,
    principal: Principal,
    filters: dict[str, str],
    before: str | None,
    limit: int,
) -> list[StoredJob]:
    return jobs.list_jobs(database, principal, filters, before, limit)


def delete_job(database: Database, principal: Principal, job_id: str, reason: str | None) -> None:
    jobs.delete_job(database, principal, job_id, reason)
