"""An assembly of forms from a bank, as a task on a worker."""

from datetime import datetime

from examlens.core.documents import Document, Name
from examlens.schemas.assembly import (
    AssembledForm,
    AssemblyConflict,
    AssemblyOutcome,
    AssemblyRequest,
    StopReason,
)
from examlens.schemas.jobs import Status


class BankAssemblyRequest(AssemblyRequest):
    """The forms to build from a bank. Give one of `targets`, `match_item_ids` and `maximize_at`."""

    section: Name | None = None
    """The bank's section whose items are the pool. It is needed only if there are several."""


class AssemblyInput(Document):
    """What the worker needs. The bank's version and standards are those at submission."""

    bank_id: str
    bank_version: int
    calibration_id: str
    section: str
    standards: dict[str, float]
    request: BankAssemblyRequest


class AssemblyProgress(Document):
    """How far an assembly has come."""

    stage: str
    """While the assembly runs, its current stage. At other times, this is its status."""
    fraction: float
    """The completed proportion of the work, from 0 to 1."""


class AssemblyEntry(Document):
    """An assembly, without its request and result."""

    id: str
    """The assembly's id."""
    bank_id: str
    """The bank's id."""
    status: Status
    """The state of the task. An assembly that proves its request infeasible has `succeeded`."""
    error: str | None
    """If the task failed, the reason."""
    created_at: datetime
    """When the assembly was accepted."""
    started_at: datetime | None
    """When a worker first started on it."""
    finished_at: datetime | None
    """When it ended."""


class Assembly(AssemblyEntry):
    """An assembly. The fields from `outcome` on are null or empty until it has succeeded."""

    progress: AssemblyProgress
    """How far the assembly has come."""
    bank_version: int
    """The version of the bank whose items are the pool."""
    request: BankAssemblyRequest
    """The request, including its defaults."""
    outcome: AssemblyOutcome | None = None
    """`infeasible` is proven. After `timed_out` and `undecided`, forms may still exist."""
    message: str | None = None
    """The outcome in a sentence or two."""
    stop_reason: StopReason | None = None
    """Why the search ended. The result is reproducible unless this is `time_limit`."""
    iteration_count: int | None = None
    """The number of iterations that the search completed."""
    objective: float | None = None
    """The worst `objective` among the forms."""
    bound: float | None = None
    """A proven limit: no forms have a better `objective`. It may not be attainable."""
    forms: list[AssembledForm] = []
    """Empty unless the outcome is `assembled`."""
    conflict: AssemblyConflict | None = None
    """Null unless the outcome is `infeasible`."""
    eligible_item_count: int | None = None
    """The number of the pool's items that could be selected, before any constraint."""
    ineligible_item_counts: dict[str, int] = {}
    """The number of the other items, by reason."""
    warnings: list[str] = []
    """Signs of a mistake in the request, such as a value that no item has."""
