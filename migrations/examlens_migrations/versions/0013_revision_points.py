"""Record the points that a revision changes. Existing revisions changed none."""

import sqlalchemy as sa
from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.add_column("revisions", sa.Column("points", sa.Text))
