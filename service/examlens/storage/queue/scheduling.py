"""The queues, which are named for the size of the job, and the order in which they are served."""

import math
import time
from collections.abc import Iterable

# A job goes to the first queue whose limit exceeds its answer count.
_ANSWER_LIMITS = {"small": 1_000_000, "medium": 20_000_000, "large": math.inf}
QUEUES = tuple(_ANSWER_LIMITS)
STARVATION_TIMEOUT_SECONDS = 10


def select_queue(answer_count: int) -> str:
    return next(queue for queue, limit in _ANSWER_LIMITS.items() if answer_count < limit)


class QueueScheduler:
    """One worker's queue priority: smaller first, but a starved queue gets one claim."""

    def __init__(self, queues: Iterable[str] = QUEUES) -> None:
        self._default_order = sorted(set(queues), key=QUEUES.index)
        self._last_order = self._default_order
        self._skipped_since: dict[str, float] = {}

    def get_order(self) -> list[str]:
        """Return the order in which to poll the queues for the next task."""
        cutoff = time.monotonic() - STARVATION_TIMEOUT_SECONDS
        starved = [queue for queue, since in self._skipped_since.items() if since < cutoff]
        self._last_order = starved + [
            queue for queue in self._default_order if queue not in starved
        ]
        return self._last_order

    def record_claim(self, claimed_queue: str) -> None:
        """The queues before `claimed_queue` were empty, and those after it were skipped."""
        polled_count = self._last_order.index(claimed_queue) + 1
        for queue in self._last_order[:polled_count]:
            self._skipped_since.pop(queue, None)
        for queue in self._last_order[polled_count:]:
            self._skipped_since.setdefault(queue, time.monotonic())
