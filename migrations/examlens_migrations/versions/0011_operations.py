"""Add operations, whose tasks need no job, and restart the jobs that are unfinished.

An unfinished job would otherwise combine sections scored under two versions' defaults.
"""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"

_UNFINISHED_JOBS = "SELECT id FROM jobs WHERE status IN ('queued', 'running')"


def upgrade() -> None:
    _create_operations()
    # Report pages are a cache, and are now the results of operations.
    op.execute("DELETE FROM tasks WHERE kind = 'report'")
    op.execute("DELETE FROM result_documents WHERE name = 'report'")
    _restart_unfinished_jobs()

    op.add_column("tasks", sa.Column("owner_id", sa.Text))
    op.execute("UPDATE tasks SET owner_id = job_id")
    with op.batch_alter_table("tasks") as tasks:
        tasks.drop_constraint("pk_tasks", type_="primary")
        tasks.alter_column("owner_id", nullable=False)
        tasks.alter_column("job_id", nullable=True)
        tasks.create_primary_key("pk_tasks", ["owner_id", "number"])
        tasks.add_column(sa.Column("operation_id", sa.Text))
        tasks.create_foreign_key(
            "fk_tasks_operation_id", "operations", ["operation_id"], ["id"], ondelete="CASCADE"
        )
    op.create_index("ix_tasks_job_id", "tasks", ["job_id"])
    op.create_index("ix_tasks_operation_id", "tasks", ["operation_id"])

    with op.batch_alter_table("webhook_events") as events:
        events.alter_column("job_id", new_column_name="subject_id")
        events.alter_column("dataset_id", nullable=True)
        events.add_column(sa.Column("subject_type", sa.Text, nullable=False, server_default="job"))


def _create_operations() -> None:
    op.create_table(
        "operations",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("job_id", sa.Text),
        sa.Column("dataset_id", sa.Text),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("finished_at", sa.Double),
        sa.Column("expires_at", sa.Double),
        sa.Column("sends_webhook", sa.Boolean, nullable=False),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("request_hash", sa.Text),
        sa.Column("error", sa.Text),
        sa.Column("payload", sa.Text, nullable=False),
        sa.Column("result", sa.Text),
        sa.PrimaryKeyConstraint("id", name="pk_operations"),
        sa.UniqueConstraint("idempotency_key", name="uq_operations_idempotency_key"),
        sa.ForeignKeyConstraint(
            ["job_id"], ["jobs.id"], name="fk_operations_job_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["dataset_id"], ["datasets.id"], name="fk_operations_dataset_id", ondelete="CASCADE"
        ),
    )
    for column in ("job_id", "dataset_id", "expires_at"):
        op.create_index(f"ix_operations_{column}", "operations", [column])
    if op.get_bind().dialect.name == "postgresql":
        for column in ("error", "payload", "result"):  # pg_statistic would keep sample values
            op.execute(f"ALTER TABLE operations ALTER COLUMN {column} SET STATISTICS 0")


def _restart_unfinished_jobs() -> None:
    op.execute(
        "UPDATE tasks SET fraction = 0, sent_at = NULL,"
        " status = CASE WHEN needs = '[]' THEN 'queued' ELSE 'waiting' END"
        f" WHERE job_id IN ({_UNFINISHED_JOBS})"
    )
    for table in ("result_chunks", "result_documents", "item_reports"):
        op.execute(f"DELETE FROM {table} WHERE job_id IN ({_UNFINISHED_JOBS})")
