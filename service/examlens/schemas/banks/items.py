"""The items of a bank, with their history."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from examlens.core.documents import Document, Name
from examlens.schemas.assembly import PoolItem
from examlens.schemas.banks.bank import ChangeKind
from examlens.schemas.calibration import DriftTrend, ItemStatus


class BankItem(PoolItem):
    """An item of a bank. Its parameters pool the estimates of its sittings."""

    section: Name = "all"
    """The section of the bank whose scale the parameters are on."""
    status: ItemStatus = "active"
    """A `retired` or `compromised` item is never an anchor, and is not assembled into forms."""
    exposure: Annotated[float, Field(ge=0, le=1e15)] = 0
    """The number of examinees to whom the item was presented, plus any imported exposure."""
    version: int = 1
    """The item's version. A changed key or `text` attribute starts a new one."""
    sitting_count: int = 0
    """The number of added sittings that presented the item."""
    pending_confirmations: int = 0
    """After drift, the number of large sittings without drift that the item needs before it is an
    anchor again."""
    trend: DriftTrend | None = None
    """The sums over the item's history that the test for gradual drift needs."""


class HistoryEntry(Document):
    """An item's state after one version of the bank changed it."""

    bank_version: int = 0
    """The number of the bank's version."""
    created_at: datetime | None = None
    """When that version was stored."""
    kind: ChangeKind = "sitting"
    """The kind of change."""
    job_id: str | None = None
    """The id of the sitting's job."""
    version: int = 1
    """The item's version."""
    status: ItemStatus = "active"
    """The item's status."""
    key: str | None = None
    """The item's key."""
    a: float | None = None
    """The item's pooled slope on proficiency."""
    b: float | None = None
    """The item's pooled difficulty on proficiency."""
    examinee_count: int | None = None
    """The number of examinees to whom the sitting presented the item."""
    held: bool = False
    """Whether the sitting's job kept the item's parameters fixed."""
    drift: float | None = None
    """The item's difficulty in the sitting, minus its pooled difficulty before the sitting."""
    drift_se: float | None = None
    """The standard error of `drift`."""
    drifted: bool = False
    """Whether the item drifted, in this sitting or gradually up to it."""


class BankItemDetail(BankItem):
    """An item of a bank, with its history."""

    history: list[HistoryEntry]
    """Each sitting, import and edit that changed the item, oldest first."""
