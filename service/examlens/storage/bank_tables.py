"""The tables of item banks. They reference no dataset or job, so that a bank outlives both."""

from sqlalchemy import Column, Double, ForeignKey, Index, Integer, Table, Text

from examlens.storage.tables import metadata

banks = Table(
    "banks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("created_at", Double, nullable=False),
    Column("name", Text, nullable=False),
    Column("project", Text),
    Column("idempotency_key", Text, unique=True),
    Column("request_hash", Text, nullable=False),
    Column("scale", Text, nullable=False),  # a `BankScale`, which never changes
    Column("version", Integer, nullable=False),  # the current one
    Column("calibration_id", Text, nullable=False),  # of the current version
    Column("item_count", Integer, nullable=False),
    Column("sitting_count", Integer, nullable=False),
    Index(None, "project", "id"),
)

# Each also has a row in `calibrations` with the same id, and an empty document.
bank_versions = Table(
    "bank_versions",
    metadata,
    Column("id", Text, primary_key=True),
    Column("bank_id", Text, ForeignKey("banks.id", ondelete="CASCADE"), nullable=False),
    Column("version", Integer, nullable=False),
    Column("sitting_count", Integer, nullable=False),
    Column("idempotency_key", Text, unique=True),
    Column("request_hash", Text),
    Column("dataset_id", Text, index=True),
    Column("source_calibration_id", Text, index=True),
    Column("fingerprint", Text, index=True),  # identifies a sitting that is uploaded again
    Column("document", Text, nullable=False),
    Index(None, "bank_id", "version", unique=True),
)

bank_items = Table(
    "bank_items",
    metadata,
    Column("bank_id", Text, ForeignKey("banks.id", ondelete="CASCADE"), primary_key=True),
    Column("item_id", Text, primary_key=True),
    Column("position", Integer, nullable=False),  # from 0, in the order of insertion
    Index(None, "bank_id", "position", unique=True),
)

# An item's state from `version` until its next row. A version stores only the items it changes.
bank_item_states = Table(
    "bank_item_states",
    metadata,
    Column("bank_id", Text, ForeignKey("banks.id", ondelete="CASCADE"), primary_key=True),
    Column("item_id", Text, primary_key=True),
    Column("version", Integer, primary_key=True, autoincrement=False),
    Column("status", Text, nullable=False),
    Column("document", Text, nullable=False),
    Column("history_entry", Text, nullable=False),
)
