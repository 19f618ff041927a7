"""Reads item banks. Each query for given items costs the same whatever the bank's size."""

import json
from collections.abc import Collection, Iterator
from functools import cache
from itertools import batched
from typing import Any

from sqlalchemy import Connection, Row, Select, func, select

from examlens.core.errors import NotFoundError, truncate
from examlens.core.principal import Principal
from examlens.schemas.banks.bank import Bank, BankVersion
from examlens.schemas.banks.items import BankItem, HistoryEntry
from examlens.storage.bank_tables import bank_item_states, bank_items, bank_versions, banks
from examlens.storage.database import Database, select_page
from examlens.storage.scope import match_scope

_IDS_PER_QUERY = 500


def build_bank_not_found(bank_id: str) -> NotFoundError:
    return NotFoundError(f"There is no bank '{truncate(bank_id)}'.")


@cache
def select_readable(principal: Principal) -> Select[*tuple[Any, ...]]:
    """Select the banks that `principal` can read."""
    return select(banks).where(match_scope(principal, banks.c.project))


def convert_row(row: Row[*tuple[Any, ...]]) -> Bank:
    fields = {name: value for name, value in row._asdict().items() if name in Bank.model_fields}
    return Bank.model_validate(json.loads(row.scale) | fields)


def load_bank(database: Database, principal: Principal, bank_id: str) -> Bank:
    for row in database.read(select_readable(principal).where(banks.c.id == bank_id)):
        return convert_row(row)
    raise build_bank_not_found(bank_id)


def find_bank_at_version(
    database: Database, principal: Principal, calibration_id: str
) -> Bank | None:
    """Return the bank whose version is `calibration_id`, or None if there is none.

    Its `version`, `calibration_id` and `sitting_count` are those of that version.
    """
    query = select(bank_versions).where(bank_versions.c.id == calibration_id)
    for version in database.read(query):
        update = {
            "version": version.version,
            "calibration_id": calibration_id,
            "sitting_count": version.sitting_count,
        }
        for row in database.read(select_readable(principal).where(banks.c.id == version.bank_id)):
            return convert_row(row).model_copy(update=update)
    return None


def list_banks(
    database: Database,
    principal: Principal,
    filters: dict[str, str],
    before: str | None,
    limit: int,
) -> list[Bank]:
    query = select_page(select_readable(principal), banks, filters, before, limit)
    return [convert_row(row) for row in database.read(query)]


def load_version(database: Database, calibration_id: str) -> BankVersion:
    (row,) = database.read(
        select(bank_versions.c.document).where(bank_versions.c.id == calibration_id)
    )
    return BankVersion.model_validate_json(row.document)


def list_versions(database: Database, bank: Bank, start: int, limit: int) -> list[BankVersion]:
    """List the versions from number `start`, oldest first."""
    query = select(bank_versions.c.document).where(
        bank_versions.c.bank_id == bank.id, bank_versions.c.version >= start
    )
    rows = database.read(query.order_by(bank_versions.c.version).limit(limit))
    return [BankVersion.model_validate_json(row.document) for row in rows]


def _select_items(bank: Bank) -> Select[*tuple[Any, ...]]:
    """Select each item's position, and its document in `bank.version`; null if it is newer."""
    states = bank_item_states.c
    latest_state = (
        select(states.document)
        .where(
            states.bank_id == bank.id,
            states.item_id == bank_items.c.item_id,
            states.version <= bank.version,
        )
        .order_by(states.version.desc())
        .limit(1)
    )
    return select(bank_items.c.position, latest_state.label("document")).where(
        bank_items.c.bank_id == bank.id
    )


def read_items(
    connection: Connection, bank: Bank, item_ids: Collection[str] | None
) -> dict[str, BankItem]:
    """Read the items of `bank.version` by id, in the bank's order. Unknown ids are omitted."""

    def iter_rows() -> Iterator[Row[*tuple[Any, ...]]]:
        query = _select_items(bank)
        if item_ids is None:
            yield from connection.execute(query)
        for batch in batched(set(item_ids or ()), _IDS_PER_QUERY, strict=False):
            yield from connection.execute(query.where(bank_items.c.item_id.in_(batch)))

    rows = sorted(iter_rows(), key=lambda row: row.position)
    items = (BankItem.model_validate_json(row.document) for row in rows if row.document)
    return {item.item_id: item for item in items}


def load_items(
    database: Database, bank: Bank, item_ids: Collection[str] | None = None
) -> dict[str, BankItem]:
    with database.engine.connect() as connection:
        return read_items(connection, bank, item_ids)


def list_items(
    database: Database, bank: Bank, status: str | None, start: int, limit: int
) -> list[tuple[int, BankItem]]:
    """List `limit` items from the position `start`, each with its position."""
    states, later_states = bank_item_states.c, bank_item_states.alias().c
    latest_version = select(func.max(later_states.version)).where(
        later_states.bank_id == bank.id,
        later_states.item_id == bank_items.c.item_id,
        later_states.version <= bank.version,
    )
    query = select(bank_items.c.position, states.document).where(
        bank_items.c.bank_id == bank.id,
        bank_items.c.position >= start,
        states.bank_id == bank.id,
        states.item_id == bank_items.c.item_id,
        states.version == latest_version.correlate(bank_items).scalar_subquery(),
    )
    if status:
        query = query.where(states.status == status)
    rows = database.read(query.order_by(bank_items.c.position).limit(limit))
    return [(row.position, BankItem.model_validate_json(row.document)) for row in rows]


def load_history(database: Database, bank: Bank, item_id: str) -> list[HistoryEntry]:
    states = bank_item_states.c
    query = select(states.history_entry).where(
        states.bank_id == bank.id, states.item_id == item_id, states.version <= bank.version
    )
    rows = database.read(query.order_by(states.version))
    return [HistoryEntry.model_validate_json(row.history_entry) for row in rows]
