"""The entries of the audit trail."""

from datetime import datetime
from typing import Literal

from pydantic import JsonValue

from examlens.core.documents import Document

Action = Literal[
    "dataset_created",
    "dataset_renamed",
    "dataset_revised",
    "dataset_deleted",
    "examinee_erased",
    "job_submitted",
    "job_cancelled",
    "job_deleted",
    "calibration_imported",
    "calibration_deleted",
    "publication_created",
    "publication_amended",
    "publication_withdrawn",
    "bank_created",
    "bank_updated",
    "bank_items_imported",
    "bank_item_edited",
    "bank_deleted",
    "bank_standard_set",
    "bank_form_announced",
    "assembly_submitted",
    "assembly_cancelled",
]


class AuditEntry(Document):
    """The record of one change in the audit trail."""

    id: str
    """The entry's id."""
    created_at: datetime
    """When the change was made."""
    api_key: str | None
    """The name of the API key that was used. It is null if there was none, or it is not known."""
    action: Action
    """The kind of change that was made."""
    subject_id: str
    """The id of the resource that was changed."""
    dataset_id: str | None
    """The id of the dataset that was changed, or that the job or calibration comes from."""
    project: str | None
    """The project of the resource that was changed, if it has one."""
    reason: str | None
    """The reason for the change, if one was given."""
    details: dict[str, JsonValue]
    """Further facts about the change, such as the `revision`."""
