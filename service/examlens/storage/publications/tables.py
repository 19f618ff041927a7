"""The tables of publications."""

from sqlalchemy import (
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    Table,
    Text,
)

from examlens.storage.tables import define_parent_key, metadata

publications = Table(
    "publications",
    metadata,
    Column("id", Text, primary_key=True),
    define_parent_key("dataset", primary_key=False, index=True),
    # The dataset's, copied so that a lookup does not read the dataset's large row.
    Column("name", Text),
    Column("project", Text),
    Column("publish_at", Double, nullable=False),
    Column("version", Integer, nullable=False),  # the current one
    Column("first_released_version", Integer, nullable=False),  # current at `publish_at`
    Column("withdrawn_at", Double),
    Column("withdrawal_reason", Text),
    Index(None, "project", "id"),
)

publication_versions = Table(
    "publication_versions",
    metadata,
    Column("id", Text, primary_key=True),
    define_parent_key("publication", primary_key=False),
    Column("version", Integer, nullable=False),
    Column("job_id", Text, nullable=False, index=True),  # can be deleted after a withdrawal
    Column("revision", Integer, nullable=False),
    Column("calibration_id", Text, index=True),
    Column("created_at", Double, nullable=False),
    Column("api_key", Text),
    Column("reason", Text, nullable=False),
    Column("no_detriment", Boolean, nullable=False),
    Column("changed_count", Integer, nullable=False),
    Column("protected_count", Integer, nullable=False),
    Column("corrected_count", Integer, nullable=False),
    Column("block_count", Integer, nullable=False),
    Column("idempotency_key", Text, unique=True),
    Column("request_hash", Text),  # null once an erasure has redacted `reason`
    Index(None, "publication_id", "version", unique=True),
)


def _define_data_table(name: str) -> Table:
    """Define a table of numbered blobs that are deleted with their version or its job."""
    return Table(
        name,
        metadata,
        Column(
            "version_id",
            Text,
            ForeignKey("publication_versions.id", ondelete="CASCADE"),
            primary_key=True,
        ),
        Column("number", Integer, primary_key=True, autoincrement=False),
        define_parent_key("job", primary_key=False, index=True),
        Column("data", LargeBinary, nullable=False),
    )


# An amendment's overlay, in the same chunks as its job's scores.
overlay_chunks = _define_data_table("overlay_chunks")
# An amendment's `AmendmentLists` as Zstandard-compressed JSON, in row 0.
amendment_lists = _define_data_table("amendment_lists")
# Every official result as JSON; see `storage/codecs/lookup_blocks.py`.
lookup_blocks = _define_data_table("lookup_blocks")
