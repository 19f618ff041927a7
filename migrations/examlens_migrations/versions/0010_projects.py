"""Add the project of datasets, calibrations and audit entries. Existing rows have none."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    for table in ("datasets", "calibrations", "audit_entries"):
        op.add_column(table, sa.Column("project", sa.Text))
        op.create_index(f"ix_{table}_project", table, ["project", "id"])
