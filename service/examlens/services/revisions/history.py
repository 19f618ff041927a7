"""Reads a dataset's stored revisions."""

from examlens.core.principal import Principal
from examlens.services.revisions.documents import RevisedKey
from examlens.storage.database import Database
from examlens.storage.repositories.datasets import load_dataset
from examlens.storage.repositories.revisions import (
    Revision,
    build_revision_not_found,
    list_revisions,
    load_scheme,
)


def load_revisions(
    database: Database, principal: Principal, dataset_id: str, first: int, limit: int
) -> list[Revision]:
    load_dataset(database, principal, dataset_id)
    return list_revisions(database, dataset_id, first, limit)


def load_revision(
    database: Database, principal: Principal, dataset_id: str, number: int
) -> RevisedKey:
    for revision in load_revisions(database, principal, dataset_id, number, 1):
        _, scheme = load_scheme(database, dataset_id, number)
        return RevisedKey(**dict(revision), items=scheme.items)
    raise build_revision_not_found(dataset_id, number)
