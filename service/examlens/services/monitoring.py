"""Readiness, and the metrics that are read from the database, so that they cover every process."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import get_args

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from examlens.core.disk_space import has_disk_space
from examlens.core.errors import (
    DatabaseFullError,
    ServiceUnavailableError,
    TemporaryDirectoryFullError,
)
from examlens.core.principal import Principal
from examlens.schemas.jobs import Status
from examlens.storage.database import Database
from examlens.storage.queue import outbox
from examlens.storage.queue.scheduling import QUEUES
from examlens.storage.queue.tasks import UNFINISHED_TASKS, count_tasks
from examlens.storage.repositories.jobs import count_jobs, get_max_wait_seconds
from examlens.storage.tables import jobs


def check_readiness(database: Database) -> None:
    """Raise unless the database responds, and both it and TMPDIR have disk space."""
    database.read(select(jobs.c.id).limit(1))
    if not database.has_disk_space():
        raise ServiceUnavailableError(DatabaseFullError().detail)
    if not has_disk_space():
        raise ServiceUnavailableError(TemporaryDirectoryFullError().detail)


@dataclass(eq=False)
class JobMetrics(Collector):
    """The metrics of the jobs that `principal` can read."""

    database: Database
    principal: Principal

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with suppress(SQLAlchemyError):
            counts = count_jobs(self.database, self.principal)
            by_status = GaugeMetricFamily("examlens_jobs", "Jobs by status.", labels=["status"])
            for status in get_args(Status):
                by_status.add_metric([status], counts.get(status, 0))
            yield by_status
            wait = get_max_wait_seconds(self.database, self.principal)
            yield GaugeMetricFamily(
                "examlens_queue_wait_seconds", "The age of the oldest job without a worker.", wait
            )


@dataclass(eq=False)
class TaskMetrics(Collector):
    database: Database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with suppress(SQLAlchemyError):
            counts = count_tasks(self.database)
            gauge = GaugeMetricFamily(
                "examlens_tasks",
                "Unfinished tasks by status and queue.",
                labels=["status", "queue"],
            )
            for labels in product(UNFINISHED_TASKS, QUEUES):
                gauge.add_metric(labels, counts.get(labels, 0))
            yield gauge


@dataclass(eq=False)
class WebhookMetrics(Collector):
    database: Database

    def collect(self) -> Iterator[GaugeMetricFamily]:
        with suppress(SQLAlchemyError):
            count, age = outbox.get_backlog(self.database)
            yield GaugeMetricFamily(
                "examlens_webhooks_undelivered", "Events that the receiver has not accepted.", count
            )
            yield GaugeMetricFamily(
                "examlens_webhook_wait_seconds", "The age of the oldest undelivered event.", age
            )
