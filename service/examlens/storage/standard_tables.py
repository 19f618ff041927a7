"""The tables of a bank's standards, announced forms and assemblies."""

from sqlalchemy import Column, Double, ForeignKey, Index, Table, Text

from examlens.storage.tables import metadata

bank_standards = Table(
    "bank_standards",
    metadata,
    Column("id", Text, primary_key=True),
    Column("bank_id", Text, ForeignKey("banks.id", ondelete="CASCADE"), nullable=False),
    Column("section", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("proficiency", Double, nullable=False),
    Column("idempotency_key", Text, unique=True),
    Column("request_hash", Text, nullable=False),
    Column("document", Text, nullable=False),
    Index(None, "bank_id", "section", "name", unique=True),
)

bank_forms = Table(
    "bank_forms",
    metadata,
    Column("id", Text, primary_key=True),
    Column("bank_id", Text, ForeignKey("banks.id", ondelete="CASCADE"), nullable=False),
    Column("calibration_id", Text, nullable=False),  # of the bank's version at the announcement
    Column("min_item_id", Text, nullable=False),  # finds a dataset's forms without a scan
    Column("item_ids", Text, nullable=False),
    Column("idempotency_key", Text, unique=True),
    Column("request_hash", Text, nullable=False),
    Column("document", Text, nullable=False),
    Index(None, "bank_id", "min_item_id"),
)

# The operation with the same id has the request, the status and the result.
bank_assemblies = Table(
    "bank_assemblies",
    metadata,
    Column("id", Text, ForeignKey("operations.id", ondelete="CASCADE"), primary_key=True),
    Column("bank_id", Text, ForeignKey("banks.id", ondelete="CASCADE"), nullable=False),
    Index(None, "bank_id", "id"),
)
