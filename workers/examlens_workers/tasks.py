"""The task and signal handlers of a Celery worker process.

A spawned process inherits only the environment, so it is configured from environment variables.
"""

import os
import signal
import threading
import time
from functools import cache

from celery import shared_task, signals

from examlens.core.logging import configure_logs
from examlens.core.runtime import tune_runtime
from examlens.core.settings import Settings
from examlens.tasks.worker import Worker
from examlens_workers.broker import TASK
from examlens_workers.publisher import BrokerUnavailableError, Publisher, suppress_and_log_errors

QUEUES_VARIABLE = "EXAMLENS_QUEUES"
# Asks a process to release its task. Celery does not use this signal, and a process that is
# still starting ignores it.
RELEASE_SIGNAL = signal.SIGURG
_BROKER_RETRY_INTERVAL_SECONDS = 10  # a connection attempt during an outage may hang


class TaskFailedError(Exception):
    """Holds only ids, since Celery sends it to monitors and the cause may quote an examinee."""


class WorkerProcess:
    def __init__(self) -> None:
        settings = Settings()
        assert settings.broker_url  # validated at worker startup
        self.stopping = False
        self.task_lock = threading.Lock()  # serializes tasks, whether from the broker or polled
        self._poll_seconds = settings.poll_seconds
        queues = os.environ[QUEUES_VARIABLE].split(",")
        self._worker = Worker(settings, lambda: self.stopping, queues=queues)
        broker_url = settings.broker_url.get_secret_value()
        self._publisher = Publisher(broker_url, self._worker.database, settings.poll_seconds)

    def run(self, owner_id: str, number: int) -> str:
        outcome = "failed"  # if the database is down; the task then gets another message
        with self.task_lock, suppress_and_log_errors():
            outcome = self._worker.run(owner_id, number)
            # Under the lock, so that a large job is not claimed before the dependent tasks.
            self._publisher.send_ready()
        return outcome

    def run_recovery_loop(self) -> None:
        while not self.stopping:
            time.sleep(self._poll_seconds)
            with suppress_and_log_errors():
                try:
                    self._publisher.recover_lost_messages()
                except BrokerUnavailableError:
                    self._run_tasks_without_broker()

    def _run_tasks_without_broker(self) -> None:
        deadline = time.monotonic() + _BROKER_RETRY_INTERVAL_SECONDS
        with self.task_lock:
            while time.monotonic() < deadline and self._worker.run_next():
                pass


@cache
def _get_process() -> WorkerProcess:
    return WorkerProcess()


@shared_task(name=TASK)
def run_task(owner_id: str, number: int) -> str:
    outcome = _get_process().run(owner_id, number)
    if outcome == "failed":
        raise TaskFailedError(
            f"Task {number} of {owner_id} failed. The job's `error` or the log says why."
        )
    return outcome


@signals.setup_logging.connect
def _set_up_logging(**_: object) -> None:
    """Celery does not configure logging if this signal has a receiver."""
    configure_logs()


@signals.worker_process_init.connect
def _start_process(**_: object) -> None:
    tune_runtime()
    process = _get_process()
    signal.signal(RELEASE_SIGNAL, lambda *_: setattr(process, "stopping", True))
    threading.Thread(target=process.run_recovery_loop, daemon=True).start()


@signals.worker_process_shutdown.connect
def _stop_process(**_: object) -> None:
    """Wait for a polled task, which Celery does not track because it has no message."""
    process = _get_process()
    process.stopping = True
    process.task_lock.acquire()
