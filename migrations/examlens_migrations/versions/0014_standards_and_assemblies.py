"""Add the standards, announced forms and assemblies of item banks."""

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    _create_document_table(
        "bank_standards",
        sa.Column("section", sa.Text, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("proficiency", sa.Double, nullable=False),
    )
    op.create_index(
        "ix_bank_standards_bank_id", "bank_standards", ["bank_id", "section", "name"], unique=True
    )
    _create_document_table(
        "bank_forms",
        sa.Column("calibration_id", sa.Text, nullable=False),
        sa.Column("min_item_id", sa.Text, nullable=False),
        sa.Column("item_ids", sa.Text, nullable=False),
    )
    op.create_index("ix_bank_forms_bank_id", "bank_forms", ["bank_id", "min_item_id"])
    _create_record_table(
        "bank_assemblies",
        sa.ForeignKeyConstraint(
            ["id"], ["operations.id"], name="fk_bank_assemblies_id", ondelete="CASCADE"
        ),
    )
    op.create_index("ix_bank_assemblies_bank_id", "bank_assemblies", ["bank_id", "id"])


def _create_document_table(name: str, *columns: sa.schema.SchemaItem) -> None:
    _create_record_table(
        name,
        *columns,
        sa.Column("idempotency_key", sa.Text),
        sa.Column("request_hash", sa.Text, nullable=False),
        sa.Column("document", sa.Text, nullable=False),
        sa.UniqueConstraint("idempotency_key", name=f"uq_{name}_idempotency_key"),
    )


def _create_record_table(name: str, *members: sa.schema.SchemaItem) -> None:
    op.create_table(
        name,
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("bank_id", sa.Text, nullable=False),
        *members,
        sa.PrimaryKeyConstraint("id", name=f"pk_{name}"),
        sa.ForeignKeyConstraint(
            ["bank_id"], ["banks.id"], name=f"fk_{name}_bank_id", ondelete="CASCADE"
        ),
    )
