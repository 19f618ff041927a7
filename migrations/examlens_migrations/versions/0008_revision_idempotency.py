"""Add a revision's idempotency key, and keep personal data out of PostgreSQL's statistics."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

# ANALYZE copies sample values into pg_statistic, where they would outlive an erasure. No query
# plan depends on the distribution of these columns.
_PERSONAL_COLUMNS = {
    "datasets": {"name": "text", "reading": "text", "contents": "text", "request_hash": "text"},
    "revisions": dict.fromkeys(("reason", "sheets", "contents", "request_hash", "impact"), "text"),
    "response_chunks": {"data": "bytea"},
    "revised_chunks": {"data": "bytea"},
    "index_chunks": {"first_id": "bytea", "data": "bytea"},
    "calibrations": {"document": "text"},
    "jobs": {"name": "text", "error": "text", "settings": "text"},
    "result_chunks": {"data": "bytea"},
    "result_documents": {"document": "text"},
    "item_reports": {"report": "text"},
    "audit_entries": {"reason": "text", "details": "text"},
}


def upgrade() -> None:
    for column in ("idempotency_key", "request_hash", "impact"):
        op.add_column("revisions", sa.Column(column, sa.Text))
    op.create_index(
        "ix_revisions_dataset_id", "revisions", ["dataset_id", "idempotency_key"], unique=True
    )
    if op.get_bind().dialect.name != "postgresql":
        return
    for table, columns in _PERSONAL_COLUMNS.items():
        for column, column_type in columns.items():
            # Setting the same type deletes the column's statistics without rewriting the table,
            # and unlike deleting from pg_statistic needs no superuser.
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} TYPE {column_type}")
            op.execute(f"ALTER TABLE {table} ALTER COLUMN {column} SET STATISTICS 0")
