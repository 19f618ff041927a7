"""Add the revoked browser sessions, and keep more free text out of PostgreSQL's statistics."""

import sqlalchemy as sa
from alembic import op

revision = "0016"
down_revision = "0015"

# Text columns that an erasure redacts. ANALYZE would keep samples of them in pg_statistic.
_PERSONAL_COLUMNS = {
    "datasets": ("idempotency_key",),
    "revisions": ("author", "idempotency_key"),
    "jobs": ("idempotency_key", "request_hash"),
    "calibrations": ("name",),
    "publications": ("name", "withdrawal_reason"),
    "publication_versions": ("reason", "idempotency_key", "request_hash"),
    "banks": ("name", "idempotency_key", "request_hash"),
    "bank_versions": ("idempotency_key", "request_hash"),
    "bank_forms": ("document", "idempotency_key", "request_hash"),
}


def upgrade() -> None:
    op.create_table(
        "revoked_sessions",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    if op.get_bind().dialect.name != "postgresql":
        return
    for table, columns in _PERSONAL_COLUMNS.items():
        for column in columns:
            # Setting the same type deletes the column's statistics without rewriting the table.
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} TYPE text")
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} SET STATISTICS 0")
    for table in ("overlay_chunks", "amendment_lists", "lookup_blocks"):  # examinees' results
        op.execute(f"ALTER TABLE {table} ALTER COLUMN data SET STATISTICS 0")
