"""`metadata` with every table registered. A table registers when its module is imported."""

from examlens.storage import bank_tables, standard_tables
from examlens.storage.publications import tables as publication_tables
from examlens.storage.tables import metadata

__all__ = ["bank_tables", "metadata", "publication_tables", "standard_tables"]
