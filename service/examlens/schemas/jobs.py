"""A job and its progress."""

from datetime import datetime
from typing import Literal

from examlens.core.documents import Document
from examlens.schemas.job_settings import AnalysisSettings

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]


class JobProgress(Document):
    """How far a job has come."""

    stage: str
    """While the job runs, its current stage: `reading`, `calibration`, `scoring`, `fit`,
    `profiles`, `similarity` or `summary`. At other times, this is the job's status."""
    fraction: float
    """The share of the job's work that is done, from 0 to 1."""


class StoredJob(Document):
    """A job as it is stored. The API adds links to it."""

    id: str
    """The job's id."""
    name: str | None
    """The name that the job was given in its request."""
    project: str | None
    """The project of the job's dataset, if it has one."""
    dataset_id: str
    """The id of the dataset that the job analyses."""
    revision: int
    """The number of the dataset's revision that the job analyses."""
    newer_revision: int | None
    """The number of the dataset's latest revision, if that is later than the job's."""
    status: Status
    """The state of the job. Its results can be read once it has `succeeded`."""
    progress: JobProgress
    """How far the job has come."""
    attempts: int
    """How many times the job was tried. Its tasks are retried separately, and this is the highest
    count among them."""
    error: str | None
    """If the job failed, the reason."""
    calibration_id: str | None
    """The id of the calibration that the job made, or of the frozen one that it uses."""
    settings: AnalysisSettings
    """The job's settings, including the defaults."""
    created_at: datetime
    """When the job was accepted."""
    started_at: datetime | None
    """When a worker first started on the job."""
    finished_at: datetime | None
    """When the job ended."""
