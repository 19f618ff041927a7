"""Add the audit trail, filled from what is stored, a job's name, and a calibration's origin."""

import json
import secrets
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("name", sa.Text))
    op.add_column("calibrations", sa.Column("dataset_id", sa.Text))
    op.add_column("calibrations", sa.Column("revision", sa.Integer))
    op.execute(
        "UPDATE calibrations SET"
        " dataset_id = (SELECT dataset_id FROM jobs WHERE jobs.id = calibrations.job_id),"
        " revision = (SELECT revision FROM jobs WHERE jobs.id = calibrations.job_id)"
    )
    trail = op.create_table(
        "audit_entries",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("api_key", sa.Text),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("subject_id", sa.Text, nullable=False),
        sa.Column("dataset_id", sa.Text),
        sa.Column("reason", sa.Text),
        sa.Column("details", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_audit_entries"),
    )
    for column in ("dataset_id", "subject_id"):
        op.create_index(f"ix_audit_entries_{column}", "audit_entries", [column])
    if entries := [*_of_datasets(), *_of_jobs(), *_of_calibrations()]:
        op.bulk_insert(trail, entries)


def _of_datasets() -> Iterator[dict[str, Any]]:
    for row in _rows(
        "SELECT dataset_id, name, number, revisions.created_at, author, api_key, reason, changes,"
        " examinees_changed FROM revisions JOIN datasets ON datasets.id = dataset_id"
    ):
        if row.number == 1:
            entry = _entry(row.created_at, "dataset_created", row.dataset_id, name=row.name)
        else:
            entry = _entry(
                row.created_at,
                "dataset_revised",
                row.dataset_id,
                revision=row.number,
                author=row.author,
                item_ids=[change["item_id"] for change in json.loads(row.changes)],
                examinees_changed=row.examinees_changed,
            ) | {"reason": row.reason}
        yield entry | {"api_key": row.api_key, "dataset_id": row.dataset_id}


def _of_jobs() -> Iterator[dict[str, Any]]:
    for job in _rows(
        "SELECT id, dataset_id, revision, status, created_at, finished_at, idempotency_key"
        " FROM jobs"
    ):
        # An idempotency key is stored after the API key's name, which is kept nowhere else.
        name, colon, _ = (job.idempotency_key or "").partition(":")
        entry = _entry(job.created_at, "job_submitted", job.id, revision=job.revision)
        yield entry | {"api_key": name if name and colon else None, "dataset_id": job.dataset_id}
        if job.status == "cancelled":
            entry = _entry(job.finished_at or job.created_at, "job_cancelled", job.id)
            yield entry | {"dataset_id": job.dataset_id}


def _of_calibrations() -> Iterator[dict[str, Any]]:
    for row in _rows("SELECT id, name, created_at FROM calibrations WHERE job_id IS NULL"):
        yield _entry(row.created_at, "calibration_imported", row.id, name=row.name)


def _entry(when: float, action: str, subject_id: str, **details: object) -> dict[str, Any]:
    return {
        "id": f"aud_{int(when * 1e6):014x}{secrets.token_hex(5)}",  # ids sort by time
        "created_at": when,
        "api_key": None,
        "action": action,
        "subject_id": subject_id,
        "dataset_id": None,
        "reason": None,
        "details": json.dumps(details | {"reconstructed": True}),
    }


def _rows(query: str) -> list[Any]:
    return list(op.get_bind().execute(sa.text(query)))
