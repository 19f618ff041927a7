"""What one version changes in a bank."""

from dataclasses import dataclass, field

from examlens.schemas.banks.bank import ChangeKind
from examlens.schemas.banks.items import BankItem, HistoryEntry


@dataclass(frozen=True)
class ItemChange:
    item: BankItem  # the new state
    # Only the fields that describe a sitting; the repository fills in the others.
    observation: HistoryEntry = field(default_factory=HistoryEntry)


@dataclass(frozen=True)
class ChangeSource:
    """The origin of a version. Its ids and `fingerprint` detect a sitting that is added twice."""

    kind: ChangeKind
    is_sitting: bool = False
    job_id: str | None = None
    dataset_id: str | None = None
    calibration_id: str | None = None
    fingerprint: str | None = None
    reason: str | None = None
