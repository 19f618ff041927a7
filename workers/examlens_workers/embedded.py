"""The pool of worker processes that `examlens serve` runs when there is no broker."""

import ctypes
import multiprocessing
import os
import signal
import threading
from functools import partial
from multiprocessing.process import BaseProcess
from multiprocessing.synchronize import Semaphore
from typing import Self

from examlens.core.logging import configure_logs
from examlens.core.runtime import tune_runtime
from examlens.core.settings import Settings
from examlens_workers import SHUTDOWN_SECONDS
from examlens_workers.supervision import supervise_processes


class EmbeddedPool:
    """Spawned rather than forked, because the API's threads and Polars do not survive a fork."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._context = multiprocessing.get_context("spawn")
        # Neither has a lock that a killed worker could leave held.
        self._wakeup_semaphore = self._context.Semaphore(0)
        self._stop = self._context.RawValue(ctypes.c_bool, False)
        # Picklable, so that other API processes can call it.
        self.notify_workers = partial(_notify_workers, self._wakeup_semaphore, settings.concurrency)
        self._closed = threading.Event()
        self._supervisor = threading.Thread(target=self._supervise, daemon=True)

    def __enter__(self) -> Self:
        self._supervisor.start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._stop.value = True
        self._closed.set()
        self.notify_workers("", self._settings.concurrency)
        self._supervisor.join()

    def _supervise(self) -> None:
        workers = supervise_processes(
            self._spawn, self._settings.concurrency, self._closed.is_set, "a worker"
        )
        for worker in workers:
            worker.join(SHUTDOWN_SECONDS)
            worker.kill()

    def _spawn(self) -> BaseProcess:
        worker = self._context.Process(
            target=_run_worker, args=(self._settings, self._wakeup_semaphore, self._stop)
        )
        worker.start()
        return worker


def _notify_workers(
    wakeup_semaphore: Semaphore, worker_count: int, _owner_id: str, task_count: int
) -> None:
    for _ in range(min(task_count, worker_count)):
        wakeup_semaphore.release()


def _run_worker(settings: Settings, wakeup_semaphore: Semaphore, stop: ctypes.c_bool) -> None:
    # The pool handles signals that are sent to the whole process group.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    if hasattr(os, "nice"):
        os.nice(5)  # requests come before jobs
    tune_runtime()
    configure_logs()
    from examlens.tasks.worker import Worker  # slow to import, so only once signals are ignored

    parent = multiprocessing.parent_process()
    worker = Worker(
        settings,
        lambda: stop.value or not (parent and parent.is_alive()),
        # Each process that finds a task wakes another, so that all wake when many become ready.
        on_claim=wakeup_semaphore.release,
    )
    while not worker.stopping():
        worker.drain()
        wakeup_semaphore.acquire(timeout=settings.poll_seconds)
