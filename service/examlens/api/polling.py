"""Long polling: all waiting requests share one database query."""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field

from fastapi import Request
from fastapi.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

# The interval grows with the waiter count and the time waited, to limit CPU usage.
_MIN_INTERVAL_SECONDS = 0.004
_MAX_INTERVAL_SECONDS = 0.1
_INTERVAL_PER_WAITER_SECONDS = 0.0002
_INTERVAL_PER_SECOND_WAITED = 0.01


@dataclass(frozen=True)
class _Waiter:
    job_id: str
    ended: asyncio.Future[bool] = field(default_factory=asyncio.Future)
    start_time: float = field(default_factory=time.monotonic)


class JobPoller:
    """`pending` takes ids, and returns those whose work is unfinished."""

    def __init__(
        self, pending: Callable[[Collection[str]], set[str]], stopping: Callable[[], bool]
    ) -> None:
        self._pending, self._stopping = pending, stopping
        self._waiters: set[_Waiter] = set()
        self._waiter_added = asyncio.Event()
        self._polling_task: asyncio.Task[None] | None = None

    async def wait(self, request: Request, job_id: str, seconds: float) -> bool:
        """Return whether the work finished within `seconds` and before shutdown began.

        Raises `ClientDisconnect` as soon as the client disconnects.
        """
        waiter, disconnect = _Waiter(job_id), asyncio.create_task(_raise_on_disconnect(request))
        self._waiters.add(waiter)
        self._waiter_added.set()
        if self._polling_task is None or self._polling_task.done():
            self._polling_task = asyncio.create_task(self._poll_while_needed())
        try:
            futures: list[asyncio.Future[bool]] = [waiter.ended, disconnect]
            done, _ = await asyncio.wait(
                futures, timeout=seconds, return_when=asyncio.FIRST_COMPLETED
            )
            return any(future.result() for future in done)
        finally:
            self._waiters.discard(waiter)
            disconnect.cancel()

    async def _poll_while_needed(self) -> None:
        while self._waiters:
            self._waiter_added.clear()
            await self._poll()
            with suppress(TimeoutError):
                await asyncio.wait_for(self._waiter_added.wait(), self._compute_interval())

    async def _poll(self) -> None:
        # A waiter added during the query is deferred to the next poll, since the query may have
        # started before its work was queued.
        polled_waiters = set(self._waiters)
        try:
            pending = await run_in_threadpool(
                self._pending, {waiter.job_id for waiter in polled_waiters}
            )
        except Exception as error:
            for waiter in polled_waiters & self._waiters:
                self._waiters.remove(waiter)
                waiter.ended.set_exception(error)
            return
        stopping = self._stopping()
        for waiter in polled_waiters & self._waiters:
            if (has_ended := waiter.job_id not in pending) or stopping:
                self._waiters.remove(waiter)
                waiter.ended.set_result(has_ended)

    def _compute_interval(self) -> float:
        now = time.monotonic()
        min_wait_seconds = min((now - waiter.start_time for waiter in self._waiters), default=0)
        interval = (
            _MIN_INTERVAL_SECONDS
            + _INTERVAL_PER_WAITER_SECONDS * len(self._waiters)
            + _INTERVAL_PER_SECOND_WAITED * min_wait_seconds
        )
        return min(interval, _MAX_INTERVAL_SECONDS)


async def _raise_on_disconnect(request: Request) -> bool:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect
