"""The types of operation. A new type is a handler and an entry in `OPERATION_HANDLERS`."""

from collections.abc import Callable

from pydantic_core import to_json

from examlens.core.errors import ConflictError, NotFoundError
from examlens.core.progress import Progress
from examlens.storage.database import Database
from examlens.storage.erasure.stale_statistics import RECOMPUTATION
from examlens.storage.queue.operations import Operation, load_operation
from examlens.storage.queue.tasks import Claim, LeaseLostError, complete_operation
from examlens.tasks.assemblies import ASSEMBLY, run_bank_assembly
from examlens.tasks.previews import PREVIEW, run_preview
from examlens.tasks.publishing import PUBLISHING, run_publishing
from examlens.tasks.recomputation import run_recomputation
from examlens.tasks.reports import REPORT, run_report

# By kind, which must differ from every stage's name. A handler returns the result, which is stored
# as JSON, or raises an `ExamlensError`. Its calls to `Progress` raise if it has been cancelled.
OPERATION_HANDLERS: dict[str, Callable[[Database, Operation, Progress], object]] = {
    ASSEMBLY: run_bank_assembly,
    PREVIEW: run_preview,
    PUBLISHING: run_publishing,
    RECOMPUTATION: run_recomputation,
    REPORT: run_report,
}


def run_operation_task(database: Database, task: Claim, progress: Progress) -> None:
    if (operation := load_operation(database, task.owner_id)) is None:
        raise LeaseLostError
    try:
        result = OPERATION_HANDLERS[task.kind](database, operation, progress)
    except NotFoundError as error:  # unlike a job, an operation can outlive its input
        raise ConflictError(error.detail) from error
    complete_operation(database, task, to_json(result).decode())
