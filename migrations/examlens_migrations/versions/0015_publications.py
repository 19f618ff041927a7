"""Add publications, their versions, and each version's overlay, lists and lookup blocks."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0015"
down_revision = "0014"


def _define_reference(table: str, column: str, target: str, **options: Any) -> sa.Column[str]:
    key = sa.ForeignKey(f"{target}.id", name=f"fk_{table}_{column}", ondelete="CASCADE")
    return sa.Column(column, sa.Text, key, nullable=False, **options)


def _create_index(table: str, *columns: str, unique: bool = False) -> None:
    op.create_index(f"ix_{table}_{columns[0]}", table, list(columns), unique=unique)


def upgrade() -> None:
    op.create_table(
        "publications",
        sa.Column("id", sa.Text, primary_key=True),
        _define_reference("publications", "dataset_id", "datasets"),
        sa.Column("name", sa.Text),
        sa.Column("project", sa.Text),
        sa.Column("publish_at", sa.Double, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("first_released_version", sa.Integer, nullable=False),
        sa.Column("withdrawn_at", sa.Double),
        sa.Column("withdrawal_reason", sa.Text),
    )
    _create_index("publications", "dataset_id")
    _create_index("publications", "project", "id")

    op.create_table(
        "publication_versions",
        sa.Column("id", sa.Text, primary_key=True),
        _define_reference("publication_versions", "publication_id", "publications"),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("revision", sa.Integer, nullable=False),
        sa.Column("calibration_id", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("api_key", sa.Text),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("no_detriment", sa.Boolean, nullable=False),
        sa.Column("changed_count", sa.Integer, nullable=False),
        sa.Column("protected_count", sa.Integer, nullable=False),
        sa.Column("corrected_count", sa.Integer, nullable=False),
        sa.Column("block_count", sa.Integer, nullable=False),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("request_hash", sa.Text),
        sa.UniqueConstraint("idempotency_key", name="uq_publication_versions_idempotency_key"),
    )
    _create_index("publication_versions", "publication_id", "version", unique=True)
    _create_index("publication_versions", "job_id")
    _create_index("publication_versions", "calibration_id")

    for table in ("overlay_chunks", "amendment_lists", "lookup_blocks"):
        op.create_table(
            table,
            _define_reference(table, "version_id", "publication_versions", primary_key=True),
            sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
            _define_reference(table, "job_id", "jobs"),
            sa.Column("data", sa.LargeBinary, nullable=False),
        )
        _create_index(table, "job_id")
