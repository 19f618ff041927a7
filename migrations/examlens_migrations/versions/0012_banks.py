"""Add item banks."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"


def upgrade() -> None:
    op.create_table(
        "banks",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("project", sa.Text),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("request_hash", sa.Text, nullable=False),
        sa.Column("scale", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("calibration_id", sa.Text, nullable=False),
        sa.Column("item_count", sa.Integer, nullable=False),
        sa.Column("sitting_count", sa.Integer, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_banks"),
        sa.UniqueConstraint("idempotency_key", name="uq_banks_idempotency_key"),
    )
    op.create_index("ix_banks_project", "banks", ["project", "id"])
    _create_child_table(
        "bank_versions",
        ["id"],
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        sa.Column("sitting_count", sa.Integer, nullable=False),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("request_hash", sa.Text),
        sa.Column("dataset_id", sa.Text),
        sa.Column("source_calibration_id", sa.Text),
        sa.Column("fingerprint", sa.Text),
        sa.Column("document", sa.Text, nullable=False),
        sa.UniqueConstraint("idempotency_key", name="uq_bank_versions_idempotency_key"),
    )
    op.create_index(
        "ix_bank_versions_bank_id", "bank_versions", ["bank_id", "version"], unique=True
    )
    for column in ("dataset_id", "source_calibration_id", "fingerprint"):
        op.create_index(f"ix_bank_versions_{column}", "bank_versions", [column])
    _create_child_table(
        "bank_items",
        ["bank_id", "item_id"],
        sa.Column("item_id", sa.Text, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
    )
    op.create_index("ix_bank_items_bank_id", "bank_items", ["bank_id", "position"], unique=True)
    _create_child_table(
        "bank_item_states",
        ["bank_id", "item_id", "version"],
        sa.Column("item_id", sa.Text, nullable=False),
        sa.Column("version", sa.Integer, nullable=False, autoincrement=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        sa.Column("history_entry", sa.Text, nullable=False),
    )


def _create_child_table(name: str, primary_key: list[str], *members: sa.schema.SchemaItem) -> None:
    op.create_table(
        name,
        sa.Column("bank_id", sa.Text, nullable=False),
        *members,
        sa.PrimaryKeyConstraint(*primary_key, name=f"pk_{name}"),
        sa.ForeignKeyConstraint(
            ["bank_id"], ["banks.id"], name=f"fk_{name}_bank_id", ondelete="CASCADE"
        ),
    )
