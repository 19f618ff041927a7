"""Claims and runs tasks, for both Celery workers and the embedded pool."""

import gc
import os
import socket
import time
from collections.abc import Callable, Sequence
from typing import Literal

import structlog

from examlens.core.errors import DatabaseFullError, ExamlensError, NotFoundError
from examlens.core.logging import log
from examlens.core.progress import Progress
from examlens.core.settings import Settings
from examlens.storage.database import OUTAGES, Database, is_full
from examlens.storage.queue import tasks
from examlens.storage.queue.scheduling import QUEUES, QueueScheduler
from examlens.storage.queue.tasks import Claim, LeaseLostError
from examlens.tasks.executor import run_job_task
from examlens.tasks.lease import Lease, WorkerShutdownError
from examlens.tasks.operation_types import OPERATION_HANDLERS, run_operation_task

_OUTAGE_RETRIES = 60  # half a second apart

Outcome = Literal["done", "failed", "released", "skipped"]


class Worker:
    def __init__(
        self,
        settings: Settings,
        stopping: Callable[[], bool],
        *,
        queues: Sequence[str] = QUEUES,
        on_claim: Callable[[], None] = lambda: None,
    ) -> None:
        self.settings, self.stopping = settings, stopping
        self.database = Database(settings)
        self.name = f"{socket.gethostname()}:{os.getpid()}"
        self._scheduler, self._on_claim = QueueScheduler(queues), on_claim
        gc.freeze()  # imported modules are permanent, so garbage collections need not traverse them

    def drain(self) -> None:
        """Work until no task is queued."""
        try:
            while self.run_next():
                pass
        except OUTAGES as error:
            log.warning(f"the database {'is full' if is_full(error) else 'is unreachable'}")

    def run_next(self) -> bool:
        """Run the next queued task. Return False if there is none."""
        if self.stopping():
            return False
        tasks.recover_stalled_tasks(self.database)
        lease, deadline = self.settings.lease_seconds, self.settings.deadline_seconds
        task = tasks.claim_next_task(
            self.database, self.name, lease, deadline, self._scheduler.get_order()
        )
        if task:
            self._scheduler.record_claim(task.queue)
            self._on_claim()
            self._run_with_log_context(task)
        return task is not None

    def run(self, owner_id: str, number: int) -> Outcome:
        """Run the task that a message names, unless it is cancelled or another worker has it."""
        lease, deadline = self.settings.lease_seconds, self.settings.deadline_seconds
        task = tasks.claim_task(
            self.database, owner_id, number, worker=self.name, lease=lease, deadline=deadline
        )
        return self._run_with_log_context(task) if task else "skipped"

    def _run_with_log_context(self, task: Claim) -> Outcome:
        id_field = "operation_id" if task.kind in OPERATION_HANDLERS else "job_id"
        with structlog.contextvars.bound_contextvars(
            **{id_field: task.owner_id}, task=task.number, kind=task.kind, attempt=task.attempt
        ):
            return self._run_attempt(task)

    def _run_attempt(self, task: Claim) -> Outcome:
        started = time.monotonic()
        try:
            with Lease(self.database, task, self.settings.lease_seconds, self.stopping) as lease:
                self._retry_on_outage(task, lease.report_progress)
            log.info("task done", seconds=round(time.monotonic() - started, 3))
            return "done"
        except LeaseLostError, NotFoundError:  # cancelled, taken over or deleted
            log.info("task lease lost")
            return "skipped"
        except WorkerShutdownError:
            tasks.release_task(self.database, task)
            log.info("task released")
            return "released"
        except SystemExit:  # Celery raises this in a pool process that receives SIGTERM
            tasks.release_task(self.database, task)
            raise
        except ExamlensError as error:
            tasks.fail_task(self.database, task, error.detail)
            log.info("task rejected")
        except OUTAGES:
            raise  # its lease will expire, and `recover_stalled_tasks` will requeue it
        except Exception as error:
            log.exception("task failed")
            tasks.fail_task(
                self.database, task, f"An internal error ({type(error).__name__}); see the log."
            )
        return "failed"

    def _retry_on_outage(self, task: Claim, progress: Progress) -> None:
        """Retry during a database outage, so that a restart costs the task no attempt."""
        for _ in range(_OUTAGE_RETRIES):
            try:
                return self._dispatch(task, progress)
            except OUTAGES as error:
                if is_full(error):
                    raise DatabaseFullError from error
                time.sleep(0.5)
                progress("reading", 0.0)
        return self._dispatch(task, progress)

    def _dispatch(self, task: Claim, progress: Progress) -> None:
        run_task = run_operation_task if task.kind in OPERATION_HANDLERS else run_job_task
        run_task(self.database, task, progress)
