"""The application state, and the dependencies that routes inject."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Annotated
from weakref import WeakValueDictionary

import anyio
from fastapi import Depends, Header, Request

from examlens.api.polling import JobPoller
from examlens.api.priority import RequestPriority
from examlens.core.cache import ByteBoundedCache
from examlens.core.principal import Principal
from examlens.core.settings import Settings
from examlens.services.calibrations import ScorerCache
from examlens.services.jobs import NotifyWorkers
from examlens.services.results import JobScoresCache
from examlens.storage.database import Database
from examlens.storage.queue import operations
from examlens.storage.repositories import jobs

_MAX_LONG_CALLS = 3
_MAX_REVISION_THREADS = 2


class AppState:
    def __init__(
        self, settings: Settings, database: Database, notify_workers: NotifyWorkers
    ) -> None:
        self.settings, self.database, self.notify_workers = settings, database, notify_workers
        self.stopping: Callable[[], bool] = lambda: False  # ends long waits at shutdown
        self.job_poller = JobPoller(
            partial(jobs.filter_unfinished, database), lambda: self.stopping()
        )
        self.operation_poller = JobPoller(
            partial(operations.filter_unfinished, database), lambda: self.stopping()
        )
        self.cache = ByteBoundedCache(settings.cache_bytes, shared_objects=[database])
        self.job_scores = JobScoresCache(database, self.cache)
        self.scorers = ScorerCache(database, self.cache)
        self.priority = RequestPriority()
        # Revisions of one dataset run one at a time, so that they do not make each other retry.
        self.revision_locks = WeakValueDictionary[str, asyncio.Lock]()
        self.revision_limiter = anyio.CapacityLimiter(_MAX_REVISION_THREADS)
        self._long_call_limiter = anyio.CapacityLimiter(_MAX_LONG_CALLS)

    async def run_in_limited_threadpool[T](self, work: Callable[[], T]) -> T:
        """Run long `work` in a thread, with limited concurrency to bound memory and threads."""
        return await anyio.to_thread.run_sync(work, limiter=self._long_call_limiter)


async def get_app_state(request: Request) -> AppState:
    service: AppState = request.app.state.service
    return service


async def get_principal(request: Request) -> Principal:
    principal: Principal = request.state.principal
    return principal


PrincipalDep = Annotated[Principal, Depends(get_principal)]


async def _get_idempotency_key(
    principal: PrincipalDep,
    idempotency_key: Annotated[
        str | None,
        Header(
            max_length=200,
            description="Any text that identifies this request. Repeating the request with the "
            "same key returns the first result, and creates nothing new.",
        ),
    ] = None,
) -> str | None:
    return principal.scope_idempotency_key(idempotency_key) if idempotency_key else None


AppStateDep = Annotated[AppState, Depends(get_app_state)]
IdempotencyKeyDep = Annotated[str | None, Depends(_get_idempotency_key)]
