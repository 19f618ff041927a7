"""Repeats a use case that is waiting for an operation, without holding a thread in between."""

import time
from collections.abc import Awaitable, Callable
from functools import partial

from fastapi import HTTPException, Request
from fastapi.concurrency import run_in_threadpool

from examlens.api.state import AppState
from examlens.services.operations import (
    CHECK_INTERVAL_SECONDS,
    OperationPendingError,
    WorkerUnavailableError,
    check_operation,
)


async def retry_after_operations[T](request: Request, call: Callable[[], Awaitable[T]]) -> T:
    """Await `call`, and again after each operation that it reports as pending has finished."""
    while True:
        try:
            return await call()
        except OperationPendingError as pending:
            await _wait_for_operation(request, pending)


async def _wait_for_operation(request: Request, pending: OperationPendingError) -> None:
    state: AppState = request.app.state.service
    state.notify_workers(pending.operation_id, 1)
    timeout = state.settings.report_wait_seconds
    deadline, interval = time.monotonic() + timeout, min(timeout, CHECK_INTERVAL_SECONDS)
    check = partial(check_operation, state.database, pending)
    while True:
        has_finished = await state.operation_poller.wait(request, pending.operation_id, interval)
        if state.stopping() and not has_finished:
            raise _build_retry_error("The service is stopping.")
        try:
            if await run_in_threadpool(check, timed_out=time.monotonic() >= deadline):
                return
        except WorkerUnavailableError as error:
            raise _build_retry_error(str(error)) from None


def _build_retry_error(cause: str) -> HTTPException:
    return HTTPException(503, f"{cause} Try again.", headers={"Retry-After": "10"})
