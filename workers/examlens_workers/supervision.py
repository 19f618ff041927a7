"""Keeps a fixed number of child processes running."""

import time
from collections.abc import Callable
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess

from examlens.core.logging import log

_POLL_SECONDS = 0.2


def supervise_processes(
    start_process: Callable[[], BaseProcess],
    count: int,
    is_stopping: Callable[[], bool],
    label: str,
) -> list[BaseProcess]:
    """Replace each process that exits. Once `is_stopping`, return them for the caller to stop."""
    processes: list[BaseProcess] = []
    while not is_stopping():
        processes += [start_process() for _ in range(count - len(processes))]
        if wait([process.sentinel for process in processes], timeout=_POLL_SECONDS):
            time.sleep(0 if is_stopping() else _POLL_SECONDS)  # the exit may precede a shutdown
            if not is_stopping():
                log.warning(f"{label} died; starting another")
                processes = [process for process in processes if process.is_alive()]
    return processes
