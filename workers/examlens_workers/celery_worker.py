"""`examlens worker`: the main process, which dispatches messages to its pool."""

import os
import signal
import socket
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from billiard.process import active_children
from celery import signals
from celery.worker.control import inspect_command

from examlens.core.logging import log
from examlens.core.settings import Settings
from examlens_workers import SHUTDOWN_SECONDS, tasks
from examlens_workers.broker import create_celery_app, get_queue_name


def run_worker(settings: Settings, broker_url: str, queues: Sequence[str]) -> int:
    """Run until stopped, and return the exit code."""
    app = create_celery_app(broker_url)
    app.conf.imports = [tasks.__name__]  # for processes that are spawned rather than forked
    os.environ[tasks.QUEUES_VARIABLE] = ",".join(queues)
    signals.worker_shutting_down.connect(_shut_down)
    worker = app.Worker(
        hostname=f"examlens-{os.getpid()}@{socket.gethostname()}",
        concurrency=settings.concurrency,
        queues=[get_queue_name(queue) for queue in queues],
        quiet=True,
        redirect_stdouts=False,
        without_gossip=True,
        without_mingle=True,
    )
    worker.start()
    return int(worker.exitcode or 0)


@inspect_command(name="stats")
def _get_stats(state: Any, **_: object) -> dict[str, Any]:
    """Replace Celery's command, which would show monitors the passwords in these two fields."""
    stats: dict[str, Any] = state.consumer.controller.stats()
    for field in ("alternates", "transport_options"):
        stats.get("broker", {}).pop(field, None)
    return stats


def _shut_down(**_: object) -> None:
    _signal_pool(tasks.RELEASE_SIGNAL)
    # While Redis is unresponsive, Celery retries its heartbeat forever and ignores the signal.
    exit_timer = threading.Timer(SHUTDOWN_SECONDS, _force_exit)
    exit_timer.daemon = True
    exit_timer.start()


def _force_exit() -> None:
    log.error("the worker did not stop in time; ending it")
    _signal_pool(signal.SIGKILL)
    os._exit(1)


def _signal_pool(signal_number: signal.Signals) -> None:
    for process in active_children():
        if process.pid:
            with suppress(ProcessLookupError):
                os.kill(process.pid, signal_number)
