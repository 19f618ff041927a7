"""The tables. Times are seconds since the epoch, and documents are JSON text.

A chunk's `data` is an Arrow stream. Chunks with the same `number` hold the same examinees.
"""

from typing import Any

from sqlalchemy import (
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
        "ix": "ix_%(table_name)s_%(column_0_name)s",
    }
)


def define_parent_key(name: str, *, primary_key: bool = True, index: bool = False) -> Column[str]:
    """Define a foreign key to the parent `name`, with cascading deletion."""
    key = ForeignKey(f"{name}s.id", ondelete="CASCADE")
    return Column(f"{name}_id", Text, key, primary_key=primary_key, index=index, nullable=False)


def _define_required_column(name: str, column_type: Any) -> Column[Any]:
    return Column(name, column_type, nullable=False)


def _define_integer_key(name: str) -> Column[int]:
    return Column(name, Integer, primary_key=True, autoincrement=False)


datasets = Table(
    "datasets",
    metadata,
    Column("id", Text, primary_key=True),
    _define_required_column("created_at", Double),
    Column("idempotency_key", Text, unique=True),
    _define_required_column("request_hash", Text),
    Column("name", Text),
    _define_required_column("reading", Text),
    _define_required_column("contents", Text),
    Column("project", Text),  # also that of its jobs
    Index(None, "project", "id"),
)

revisions = Table(
    "revisions",
    metadata,
    define_parent_key("dataset"),
    _define_integer_key("number"),
    _define_required_column("created_at", Double),
    Column("author", Text),
    Column("api_key", Text),
    _define_required_column("reason", Text),
    _define_required_column("changes", Text),
    _define_required_column("examinees_changed", Integer),
    _define_required_column("scheme", Text),
    Column("sheets", Text),
    Column("points", Text),  # null unless the revision changes them
    Column("contents", Text),  # null where the sheets are those of the revision before
    Column("idempotency_key", Text),
    Column("request_hash", Text),  # null once an examinee in the request is erased
    Column("impact", Text),  # stored only with an idempotency key, to answer a retry
    Index(None, "dataset_id", "idempotency_key", unique=True),
)

response_chunks = Table(
    "response_chunks",
    metadata,
    define_parent_key("dataset"),
    _define_integer_key("number"),
    Column("name", Text, primary_key=True),
    _define_required_column("data", LargeBinary),
)

# From its revision on, each overrides the chunk with the same number and name.
revised_chunks = Table(
    "revised_chunks",
    metadata,
    define_parent_key("dataset"),
    _define_integer_key("number"),
    Column("name", Text, primary_key=True),
    _define_integer_key("revision"),
    _define_required_column("data", LargeBinary),
)

# The sorted examinee ids, with their indices.
index_chunks = Table(
    "index_chunks",
    metadata,
    define_parent_key("dataset"),
    Column("first_id", LargeBinary, primary_key=True),  # bytes sort alike in every database
    _define_required_column("data", LargeBinary),
)

calibrations = Table(
    "calibrations",
    metadata,
    Column("id", Text, primary_key=True),
    _define_required_column("created_at", Double),
    Column("name", Text),
    Column("job_id", Text),  # no foreign key: a calibration outlives its job
    _define_required_column("document", Text),
    Column("superseded", Text),  # kept here, so that it too outlives the dataset
    # What its job analysed, so that a later revision is noticed after the job is deleted.
    Column("dataset_id", Text),
    Column("revision", Integer),
    Column("project", Text),
    Index(None, "project", "id"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    define_parent_key("dataset", primary_key=False),
    _define_required_column("revision", Integer),
    _define_required_column("status", Text),
    _define_required_column("created_at", Double),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("idempotency_key", Text, unique=True),
    _define_required_column("request_hash", Text),
    Column("calibration_id", Text),
    Column("error", Text),
    _define_required_column("settings", Text),
    Column("name", Text),
    Index(None, "dataset_id"),
)

# Work that one task does outside an analysis job. Deleting its job or dataset deletes it.
operations = Table(
    "operations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), index=True),
    Column("dataset_id", Text, ForeignKey("datasets.id", ondelete="CASCADE"), index=True),
    Column("status", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("expires_at", Double, index=True),  # set if it must not outlive its request
    Column("sends_webhook", Boolean, nullable=False),
    Column("idempotency_key", Text, unique=True),
    Column("request_hash", Text),
    Column("error", Text),
    Column("payload", Text, nullable=False),
    Column("result", Text),
)

tasks = Table(
    "tasks",
    metadata,
    Column("owner_id", Text, primary_key=True),  # equals `job_id` or `operation_id`
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), index=True),
    Column("operation_id", Text, ForeignKey("operations.id", ondelete="CASCADE"), index=True),
    _define_required_column("kind", Text),
    Column("section", Text),
    _define_required_column("needs", Text),  # a JSON list of the kinds that it waits for
    _define_required_column("status", Text),  # waiting, queued, running, done or stopped
    _define_required_column("due_at", Double),
    _define_required_column("attempt", Integer),
    _define_required_column("lost_attempts", Integer),
    Column("worker", Text),  # host:pid, for diagnosing a stalled worker
    Column("lease_until", Double),
    Column("deadline", Double),
    Column("stage", Text),
    _define_required_column("fraction", Double),
    Column("shard_start", Integer),  # its examinee indices, if it covers only a shard
    Column("shard_stop", Integer),
    Column("queue", Text, nullable=False, server_default="small"),
    Column("sent_at", Double),  # when its message was sent; empty while it needs one
    Index(None, "status", "due_at"),
)

result_chunks = Table(
    "result_chunks",
    metadata,
    define_parent_key("job"),
    _define_integer_key("number"),
    Column("name", Text, primary_key=True),
    _define_required_column("data", LargeBinary),
)

result_documents = Table(
    "result_documents",
    metadata,
    define_parent_key("job"),
    Column("name", Text, primary_key=True),  # of the result: a section's, the totals' or the exam's
    Column("kind", Text, primary_key=True),
    _define_required_column("document", Text),
)

item_reports = Table(
    "item_reports",
    metadata,
    define_parent_key("job"),
    _define_integer_key("place"),
    _define_required_column("item_id", Text),
    _define_required_column("section", Text),
    _define_required_column("verdict", Text),
    _define_required_column("report", Text),
)

# No foreign keys: an entry is kept after its dataset, job or calibration is deleted.
audit_entries = Table(
    "audit_entries",
    metadata,
    Column("id", Text, primary_key=True),
    _define_required_column("created_at", Double),
    Column("api_key", Text),
    _define_required_column("action", Text),
    _define_required_column("subject_id", Text),
    Column("dataset_id", Text),
    Column("reason", Text),
    _define_required_column("details", Text),
    Column("project", Text),  # the subject's, which may differ from the API key's
    Index(None, "project", "id"),
    Index(None, "dataset_id"),
    Index(None, "subject_id"),
)

# No foreign keys: a job's end is reported even if the job is deleted first.
webhook_events = Table(
    "webhook_events",
    metadata,
    Column("id", Text, primary_key=True),
    _define_required_column("created_at", Double),
    Column("subject_type", Text, nullable=False, server_default="job"),  # or an operation's kind
    _define_required_column("subject_id", Text),
    Column("dataset_id", Text),
    _define_required_column("status", Text),
    _define_required_column("attempt", Integer),
    _define_required_column("due_at", Double),  # of the next attempt
    Index(None, "due_at"),
)

# One row. Jobs that end before it expires get an event.
webhook_subscription = Table(
    "webhook_subscription", metadata, _define_required_column("expires_at", Double)
)

revoked_sessions = Table(
    "revoked_sessions",
    metadata,
    Column("id", Text, primary_key=True),
    _define_required_column("expires_at", Double),  # of the session's token
)

RESULT_TABLES = (result_chunks, result_documents, item_reports)
