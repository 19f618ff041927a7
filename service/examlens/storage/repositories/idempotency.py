"""Idempotency: a repeated request returns the resource that the first one created."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass

from pydantic import BaseModel
from sqlalchemy import Table, select
from sqlalchemy.exc import IntegrityError

from examlens.core.errors import Fault, InputError
from examlens.storage.database import Database


@dataclass(frozen=True)
class RequestIdentity:
    """The columns that identify a request."""

    idempotency_key: str | None
    request_hash: str

    @classmethod
    def from_request(cls, key: str | None, document: BaseModel, *others: str) -> RequestIdentity:
        """Hash the request without its defaults, so that a new field does not change the hash."""
        explicit_fields = document.model_dump(mode="json", exclude_defaults=True)
        request = json.dumps([explicit_fields, *others], sort_keys=True)
        return cls(key, hashlib.sha256(request.encode()).hexdigest())

    def find_or_create(self, database: Database, table: Table, create: Callable[[], str]) -> str:
        """Return the id of the row with this key, calling `create` if there is none."""
        try:
            return self._find_existing_id(database, table) or create()
        except IntegrityError:
            if existing_id := self._find_existing_id(database, table):
                return existing_id
            raise

    def check_request_hash(self, stored_hash: str | None) -> None:
        """Reject the request if its key is stored with the hash of another request.

        `stored_hash` is empty or None after an erasure, and then matches every request.
        """
        if stored_hash and stored_hash != self.request_hash:
            message = "this key was used for a different request; send a new one"
            raise InputError(Fault(message=message, field="Idempotency-Key"))

    def _find_existing_id(self, database: Database, table: Table) -> str | None:
        if self.idempotency_key is None:
            return None
        same_key = table.c.idempotency_key == self.idempotency_key
        for row_id, request_hash in database.read(
            select(table.c.id, table.c.request_hash).where(same_key)
        ):
            self.check_request_hash(request_hash)
            return str(row_id)
        return None
