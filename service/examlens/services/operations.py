"""Lets a use case wait for a worker without holding a thread."""

from examlens.core.errors import ExamlensError
from examlens.storage.database import Database
from examlens.storage.queue import operations

# How often a waiting request must call `check_operation`, so that a transient one does not expire.
CHECK_INTERVAL_SECONDS = operations.TRANSIENT_TTL_SECONDS / 3


class OperationPendingError(Exception):
    """The use case needs an operation's result. Call it again once the operation has finished."""

    def __init__(self, operation_id: str) -> None:
        super().__init__(operation_id)
        self.operation_id = operation_id


class OperationFailedError(ExamlensError):
    status = 503


class WorkerUnavailableError(Exception):
    """No worker has claimed the operation in time."""


def get_result(database: Database, operation_id: str) -> str:
    """Return the result as JSON, or raise `OperationPendingError`."""
    operation = operations.load_operation(database, operation_id)
    if operation is None or operation.result is None:
        raise OperationPendingError(operation_id)
    return operation.result


def check_operation(database: Database, pending: OperationPendingError, *, timed_out: bool) -> bool:
    """Return whether the use case that raised `pending` can be called again.

    Raises if the operation has failed, or has no worker although the request has `timed_out`.
    """
    operation = operations.load_operation(database, pending.operation_id)
    if operation is None or operation.status in ("succeeded", "cancelled"):
        return True
    if operation.status == "failed":
        raise OperationFailedError(
            f"The {operation.kind} task failed. {operation.error} A new request retries it."
        )
    if timed_out and operation.is_unassigned:
        raise WorkerUnavailableError(f"No worker has been free to run the {operation.kind} task.")
    operations.extend_expiry(database, operation.id)
    return False
