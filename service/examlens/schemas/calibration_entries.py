"""The metadata of a stored calibration."""

from datetime import datetime

from examlens.core.documents import Document
from examlens.schemas.results.summary import Caution


class CalibrationEntry(Document):
    """A stored calibration, without its parameters."""

    id: str
    """The calibration's id."""
    name: str | None
    """The calibration's name, if it has one."""
    project: str | None
    """The project of the job that made the calibration, or of the API key that imported it."""
    job_id: str | None
    """The id of the job that made the calibration. It is null if the calibration was imported."""
    created_at: datetime
    """When the calibration was stored."""


class ImportedCalibration(CalibrationEntry):
    """A calibration that has just been imported."""

    warnings: list[Caution]
    """What the import had to assume."""


class Superseded(Document):
    """A notice that the exam's key has been revised since the calibration was made."""

    revision: int
    """The number of the exam's latest revision."""
    item_ids: list[str]
    """The ids of the items that have another key in the latest revision, or have since been
    annulled or restored."""
