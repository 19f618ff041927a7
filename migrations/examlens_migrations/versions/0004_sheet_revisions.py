"""Let a revision correct sheets. The uploaded chunks stay where they are, so none is copied."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("revisions", sa.Column("sheets", sa.Text(), nullable=True))
    op.add_column("revisions", sa.Column("contents", sa.Text(), nullable=True))
    op.create_table(
        "revised_chunks",
        sa.Column("dataset_id", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("revision", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["dataset_id"],
            ["datasets.id"],
            name=op.f("fk_revised_chunks_dataset_id"),
            ondelete="CASCADE",
        ),
        sa.PrimaryKeyConstraint(
            "dataset_id", "number", "name", "revision", name=op.f("pk_revised_chunks")
        ),
    )
    if op.get_context().dialect.name == "postgresql":
        # Uncompressed, a chunk is quick to write and to read.
        op.execute("ALTER TABLE revised_chunks ALTER COLUMN data SET STORAGE EXTERNAL")
