"""The API processes of `examlens serve`, which all accept connections from one socket.

The main process is one of them. It alone runs the embedded pool and the webhook sender.
"""

import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.process import BaseProcess
from pathlib import Path

import uvicorn
from prometheus_client import values

from examlens.api.app import create_app
from examlens.api.auth.middleware import AuthConfig
from examlens.api.state import AppState
from examlens.core.logging import configure_logs
from examlens.core.runtime import tune_runtime
from examlens.core.settings import Settings
from examlens.services.jobs import NotifyWorkers
from examlens.storage.database import Database
from examlens_workers.supervision import supervise_processes
lazy from examlens_workers.publisher import BackgroundPublisher

_GRACEFUL_SHUTDOWN_SECONDS = 20
# A short request waits this long for the interpreter lock after each query; the default is 5 ms.
_THREAD_SWITCH_SECONDS = 0.001
_SHARED_MEMORY = Path("/dev/shm")  # a memory-mapped file on a full disk would crash the process


@dataclass(frozen=True)
class ApiConfig:
    """What the API processes share. It is pickled for each child process."""

    settings: Settings
    auth_config: AuthConfig
    notify_pool: NotifyWorkers | None  # None with a broker
    metrics_directory: str | None  # None with one process


def exit_on_signals() -> None:
    """Uvicorn raises the signal that stopped it again, which must not skip any clean-up."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))


def create_metrics_directory(stack: ExitStack) -> str:
    parent = _SHARED_MEMORY if os.access(_SHARED_MEMORY, os.W_OK) else None
    return stack.enter_context(tempfile.TemporaryDirectory(prefix="examlens-metrics-", dir=parent))


def create_server(
    config: ApiConfig, database: Database, stack: ExitStack
) -> tuple[uvicorn.Server, AppState]:
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    if config.metrics_directory:
        os.environ["PROMETHEUS_MULTIPROC_DIR"] = config.metrics_directory
        # The library reads the variable when it is imported, which has already happened.
        values.ValueClass = values.get_value_class()  # type: ignore[no-untyped-call]
    notify_workers = config.notify_pool or _start_publisher(config.settings, stack)
    service = AppState(config.settings, database, notify_workers)
    server = uvicorn.Server(
        uvicorn.Config(
            create_app(service, config.auth_config, config.metrics_directory),
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=75,
            timeout_graceful_shutdown=_GRACEFUL_SHUTDOWN_SECONDS,
        )
    )
    service.stopping = lambda: server.should_exit
    return server, service


def _start_publisher(settings: Settings, stack: ExitStack) -> NotifyWorkers:
    assert settings.broker_url
    publisher = BackgroundPublisher(settings, settings.broker_url.get_secret_value())
    return stack.enter_context(publisher).notify_workers


@contextmanager
def run_child_processes(
    config: ApiConfig, listener: socket.socket, count: int, server: uvicorn.Server
) -> Iterator[None]:
    """Keep `count` more API processes running. They shut down concurrently with `server`."""

    def start_process() -> BaseProcess:
        context = multiprocessing.get_context("spawn")
        process = context.Process(target=_run_child_process, args=(config, listener))
        process.start()
        return process

    def supervise() -> None:
        processes = supervise_processes(
            start_process, count, lambda: server.should_exit, "an API process"
        )
        for process in processes:
            process.terminate()
        for process in processes:
            process.join(_GRACEFUL_SHUTDOWN_SECONDS + 1)
            process.kill()

    supervisor = threading.Thread(target=supervise, daemon=True)
    supervisor.start()
    try:
        yield
    finally:
        server.should_exit = True
        supervisor.join()


def _run_child_process(config: ApiConfig, listener: socket.socket) -> None:
    exit_on_signals()
    tune_runtime()
    configure_logs()
    with ExitStack() as stack:
        server, _ = create_server(config, Database(config.settings), stack)
        threading.Thread(target=_stop_after_parent, args=(server,), daemon=True).start()
        server.run([listener])


def _stop_after_parent(server: uvicorn.Server) -> None:
    """An orphan would keep the port, and accept jobs that no embedded pool runs."""
    if parent := multiprocessing.parent_process():
        parent.join()
    server.should_exit = True
