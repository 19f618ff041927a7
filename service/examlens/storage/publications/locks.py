"""Rejects the deletion of a dataset, job or calibration that a publication depends on."""

from typing import Literal

from sqlalchemy import Connection, select

from examlens.core.errors import ConflictError
from examlens.storage.publications.tables import publication_versions, publications


def check_unpublished(
    connection: Connection, kind: Literal["dataset", "job", "calibration"], resource_id: str
) -> None:
    """Raise `ConflictError` if any version of a publication that is not withdrawn uses it.

    The caller must hold the lock on the job or calibration, or on the dataset's jobs.
    """
    table = publications if kind == "dataset" else publication_versions
    query = select(publications.c.id).join(publication_versions)
    query = query.where(table.c[f"{kind}_id"] == resource_id, publications.c.withdrawn_at.is_(None))
    if publication_id := connection.scalar(query.limit(1)):
        # A calibration's publication can be in a project that the caller cannot read.
        subject = "A publication" if kind == "calibration" else f"Publication '{publication_id}'"
        raise ConflictError(f"{subject} locks the {kind} '{resource_id}'. Withdraw it first.")
