"""The limits on one assembly, and its progress reports."""

import time
from collections.abc import Callable

from examlens.core.progress import Progress

# Work is a deterministic estimate of CPU time, in microseconds on a current server core. The search
# plans to use this much for each second of the time limit. The margin lets it end before the time
# limit, and so reproducibly, on a slower core too.
WORK_PER_SECOND = 1_000_000
_REPORT_INTERVAL_SECONDS = 0.2


class TimeLimitError(Exception):
    """The time limit passed before a solver finished."""


class Budget:
    """`progress` receives a stage and a fraction. An exception from it cancels the assembly.

    `max_iterations` replaces the work limit that `time_limit_seconds` implies.
    """

    def __init__(
        self,
        time_limit_seconds: float,
        max_iterations: int | None = None,
        progress: Progress = lambda stage, fraction: None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.time_limit_seconds, self.max_iterations = time_limit_seconds, max_iterations
        self.iteration_count, self.work = 0, 0.0
        self._progress, self._clock, self._start_time = progress, clock, clock()
        self._stage, self._report_time = "", -_REPORT_INTERVAL_SECONDS

    @property
    def remaining_seconds(self) -> float:
        return self.time_limit_seconds - (self._clock() - self._start_time)

    @property
    def work_fraction(self) -> float:
        if self.max_iterations is not None:
            return self.iteration_count / self.max_iterations
        return self.work / (WORK_PER_SECOND * self.time_limit_seconds)

    def start_stage(self, stage: str) -> None:
        self._stage, self._report_time = stage, -_REPORT_INTERVAL_SECONDS
        self.check_time()

    def add_work(self, work: float) -> None:
        self.work += work
        self.check_time()

    def check_time(self) -> None:
        """Report progress if a report is due, and raise `TimeLimitError` past the time limit."""
        elapsed = self._clock() - self._start_time
        if elapsed - self._report_time >= _REPORT_INTERVAL_SECONDS:
            self._report_time = elapsed
            fraction = max(self.work_fraction, elapsed / self.time_limit_seconds)
            self._progress(self._stage, min(fraction, 1.0))
        if elapsed >= self.time_limit_seconds:
            raise TimeLimitError
