"""Prioritizes short requests over long ones, whose threads share the interpreter lock."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_MAX_PAUSE_SECONDS = 0.025  # so that continuous short requests cannot starve a long one


class RequestPriority:
    def __init__(self) -> None:
        self._active_count = 0
        self._idle = threading.Event()
        self._idle.set()

    @contextmanager
    def prioritize_request(self) -> Iterator[None]:
        """Call it only on the event loop, which serializes the changes of `_active_count`."""
        self._active_count += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._active_count -= 1
            if not self._active_count:
                self._idle.set()

    def yield_cpu(self) -> None:
        """Pause a long request's thread, between two steps, while a prioritized request runs."""
        self._idle.wait(_MAX_PAUSE_SECONDS)
