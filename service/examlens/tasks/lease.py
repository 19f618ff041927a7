"""Renews a running task's lease from a heartbeat thread."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Self

from sqlalchemy.exc import SQLAlchemyError

from examlens.core.logging import log
from examlens.storage.database import Database
from examlens.storage.queue import tasks
from examlens.storage.queue.tasks import Claim, LeaseLostError

_HEARTBEAT_SECONDS = 0.5
_MIN_GRACE_SECONDS = 10


class WorkerShutdownError(Exception):
    """The worker has been asked to stop."""


class Lease:
    def __init__(
        self, database: Database, task: Claim, seconds: float, stopping: Callable[[], bool]
    ) -> None:
        self._database = database
        self._task = task
        self._seconds = seconds
        self._stopping = stopping
        self._progress = "reading", 0.0
        self._is_lost = False
        self._finished = threading.Event()
        self._heartbeat_thread = threading.Thread(target=self._send_heartbeats, daemon=True)

    def __enter__(self) -> Self:
        self._heartbeat_thread.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._finished.set()

    def report_progress(self, stage: str, fraction: float) -> None:
        """Record the progress, and raise if the lease is lost or the worker is stopping."""
        self._progress = stage, fraction
        if self._is_lost:
            raise LeaseLostError
        if self._stopping():
            raise WorkerShutdownError

    def _send_heartbeats(self) -> None:
        while not self._is_lost:
            if self._finished.wait(min(_HEARTBEAT_SECONDS, self._seconds / 4)):
                return
            with suppress(SQLAlchemyError):  # the database may recover before the lease expires
                self._is_lost = not tasks.renew_lease(
                    self._database, self._task, self._seconds, *self._progress
                )
        if not self._finished.wait(max(self._seconds, _MIN_GRACE_SECONDS)):
            # Only ending the process frees a worker from hung code. Its pool replaces it.
            log.error("task hangs; ending its worker", owner_id=self._task.owner_id)
            os._exit(70)
