"""Runs independent array operations on idle cores. NumPy releases the GIL while it computes."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import batched
from pathlib import Path

from examlens.core.cpu_count import count_usable_cores

MAX_THREADS = 4  # with more, the threads mostly wait for the GIL
_BATCH_SIZE = 24  # results that are in memory at once; divisible by every thread count
_LOAD_PATH = Path("/proc/loadavg")
_latest_idle_counts: deque[int] = deque(maxlen=3)


def map_in_threads[T, R](function: Callable[[T], R], arguments: Sequence[T]) -> Iterator[R]:
    """Yield the results in the order of `arguments`, so that no sum depends on the thread count."""
    for batch in batched(arguments, _BATCH_SIZE, strict=False):
        thread_count = min(len(batch), count_threads()) if len(batch) > 1 else 1
        yield from (
            _map_batch(function, batch, thread_count) if thread_count > 1 else map(function, batch)
        )


def _map_batch[T, R](
    function: Callable[[T], R], arguments: Sequence[T], thread_count: int
) -> list[R]:
    """The calling thread works too, since waking it for each result would contend for the GIL."""
    results: dict[int, R] = {}
    pending = threading.serialize_iterator(enumerate(arguments))

    def process_pending() -> None:
        for index, argument in pending:
            results[index] = function(argument)

    futures = [_get_executor().submit(process_pending) for _ in range(thread_count - 1)]
    process_pending()
    for future in futures:
        if not future.cancel():
            future.result()
    return [results[index] for index in range(len(arguments))]


@cache
def _get_executor() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(MAX_THREADS - 1)


if hasattr(os, "register_at_fork"):  # a forked process has none of its parent's threads
    os.register_at_fork(after_in_child=_get_executor.cache_clear)


def count_threads() -> int:
    """Count the caller's core and the idle ones, up to `MAX_THREADS` and the CPU quota."""
    return min(1 + _count_idle_cores(), _get_max_threads())


@cache
def _get_max_threads() -> int:
    return min(count_usable_cores(), MAX_THREADS)


def _count_idle_cores() -> int:
    """Return the maximum of the latest observations, since a thread that runs briefly, such as the
    API's poll, does not make a core busy."""
    try:  # the fourth field is "runnable/total" threads, and includes the caller
        runnable_count = int(_LOAD_PATH.read_text().split()[3].partition("/")[0])
    except OSError:  # not Linux
        runnable_count = 1
    _latest_idle_counts.append(max((os.cpu_count() or 1) - runnable_count, 0))
    return max(_latest_idle_counts.copy())
