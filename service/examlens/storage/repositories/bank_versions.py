"""Writes item banks. Each change is a new version, stored under the lock of the bank's row."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from sqlalchemy import Connection, or_, select

from examlens.analysis.banks.changes import ChangeSource, ItemChange
from examlens.core.errors import ConflictError
from examlens.core.limits import MAX_POOL_ITEMS
from examlens.core.principal import Principal
from examlens.schemas.audit import Action
from examlens.schemas.banks.bank import Bank, BankScale, BankVersion, ChangeKind
from examlens.schemas.banks.items import BankItem
from examlens.storage.bank_tables import bank_item_states, bank_items, bank_versions, banks
from examlens.storage.database import Database, generate_id, insert_all
from examlens.storage.repositories import audit
from examlens.storage.repositories.banks import (
    build_bank_not_found,
    convert_row,
    read_items,
    select_readable,
)
from examlens.storage.repositories.calibrations import check_unused
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.storage.standard_tables import bank_assemblies
from examlens.storage.tables import calibrations, operations

# Takes the locked bank, and those of the requested items that it has.
type ChangeFunction = Callable[[Bank, Mapping[str, BankItem]], Sequence[ItemChange]]

_ACTIONS: dict[ChangeKind, Action] = {
    "creation": "bank_created",
    "sitting": "bank_updated",
    "import": "bank_items_imported",
    "edit": "bank_item_edited",
}


def insert_bank(
    database: Database,
    principal: Principal,
    *,
    name: str,
    project: str | None,
    scale: BankScale,
    changes: Sequence[ItemChange],
    source: ChangeSource,
    identity: RequestIdentity,
) -> str:
    """Store a bank with its first version, and return its id."""
    bank_id = generate_id("bank")
    with database.begin_transaction() as connection:
        connection.execute(
            banks.insert().values(
                id=bank_id,
                created_at=time.time(),
                name=name,
                project=project,
                scale=scale.model_dump_json(),
                version=0,
                calibration_id="",
                item_count=0,
                sitting_count=0,
                **asdict(identity),
            )
        )
        bank = lock_bank(connection, principal, bank_id)
        _insert_version(connection, principal, bank, changes, previous_items={}, source=source)
    return bank_id


def append_version(
    database: Database,
    principal: Principal,
    bank_id: str,
    *,
    item_ids: Collection[str],
    compute_changes: ChangeFunction,
    source: ChangeSource,
    identity: RequestIdentity,
) -> str:
    """Apply `compute_changes` to the current version, and return the new calibration id."""
    with database.begin_transaction() as connection:
        bank = lock_bank(connection, principal, bank_id)
        if identity.idempotency_key:  # a concurrent retry may have held the lock
            query = select(bank_versions.c.id, bank_versions.c.request_hash)
            same_key = bank_versions.c.idempotency_key == identity.idempotency_key
            if existing := connection.execute(query.where(same_key)).first():
                identity.check_request_hash(existing.request_hash)
                return str(existing.id)
        if source.is_sitting:
            _check_not_added(connection, bank, source)
        items = read_items(connection, bank, item_ids)
        return _insert_version(
            connection,
            principal,
            bank,
            compute_changes(bank, items),
            previous_items=items,
            source=source,
            identity=identity,
        )


def is_source_calibration(database: Database, bank: Bank, calibration_id: str) -> bool:
    """Test whether `calibration_id` started the bank, or is that of a job that was added."""
    query = select(bank_versions.c.bank_id)
    rows = database.read(query.where(bank_versions.c.source_calibration_id == calibration_id))
    return any(row.bank_id == bank.id for row in rows)


def delete_bank(database: Database, principal: Principal, bank_id: str, reason: str | None) -> None:
    """Delete a bank and its versions' calibrations, unless an unfinished job uses one."""
    with database.begin_transaction() as connection:
        bank = lock_bank(connection, principal, bank_id)
        version_ids = select(bank_versions.c.id).where(bank_versions.c.bank_id == bank_id)
        deletion = calibrations.delete().where(calibrations.c.id.in_(version_ids))
        deleted_ids = set(connection.scalars(deletion.returning(calibrations.c.id)))
        check_unused(connection, principal, deleted_ids, "bank")
        assembly_ids = select(bank_assemblies.c.id).where(bank_assemblies.c.bank_id == bank_id)
        connection.execute(operations.delete().where(operations.c.id.in_(assembly_ids)))
        connection.execute(banks.delete().where(banks.c.id == bank_id))
        audit.record_entry(
            connection,
            principal.key_name,
            "bank_deleted",
            bank_id,
            reason,
            project=bank.project,
            name=bank.name,
        )
    database.erase_log()


def lock_bank(connection: Connection, principal: Principal, bank_id: str) -> Bank:
    query = select_readable(principal).where(banks.c.id == bank_id).with_for_update()
    if row := connection.execute(query).first():
        return convert_row(row)
    raise build_bank_not_found(bank_id)


def _check_not_added(connection: Connection, bank: Bank, source: ChangeSource) -> None:
    versions = bank_versions.c
    # Without a condition on `bank_id`, the planner uses the selective indexes.
    query = select(versions.bank_id, versions.version).where(
        or_(versions.dataset_id == source.dataset_id, versions.fingerprint == source.fingerprint)
    )
    for bank_id, version in connection.execute(query).all():
        if bank_id == bank.id:
            raise ConflictError(
                f"The responses of job '{source.job_id}' were already added, in version {version} "
                "of the bank. Adding them again would count each examinee twice."
            )


def _insert_version(
    connection: Connection,
    principal: Principal,
    bank: Bank,
    changes: Sequence[ItemChange],
    *,
    previous_items: Mapping[str, BankItem],
    source: ChangeSource,
    identity: RequestIdentity | None = None,
) -> str:
    items = [change.item for change in changes]
    new_ids = [item.item_id for item in items if item.item_id not in previous_items]
    if (item_count := bank.item_count + len(new_ids)) > MAX_POOL_ITEMS:
        raise ConflictError(
            f"The bank would have {item_count:,} items; the limit is {MAX_POOL_ITEMS:,}."
        )
    version = BankVersion(
        bank_id=bank.id,
        version=bank.version + 1,
        calibration_id=generate_id("cal"),
        created_at=datetime.now(UTC),
        kind=source.kind,
        job_id=source.job_id,
        added_count=len(new_ids),
        changed_count=len(items) - len(new_ids),
        drifted_items=[change.item.item_id for change in changes if change.observation.drifted],
        revised_items=[
            item.item_id
            for item in items
            if item.version > previous_items.get(item.item_id, item).version
        ],
    )
    counters = {"version": version.version, "sitting_count": bank.sitting_count + source.is_sitting}
    connection.execute(
        banks.update()
        .where(banks.c.id == bank.id)
        .values(calibration_id=version.calibration_id, item_count=item_count, **counters)
    )
    connection.execute(
        calibrations.insert().values(
            id=version.calibration_id,
            created_at=version.created_at.timestamp(),
            name=bank.name,
            project=bank.project,
            document="",
        )
    )
    connection.execute(
        bank_versions.insert().values(
            id=version.calibration_id,
            bank_id=bank.id,
            dataset_id=source.dataset_id,
            source_calibration_id=source.calibration_id,
            fingerprint=source.fingerprint,
            document=version.model_dump_json(),
            **counters,
            **(asdict(identity) if identity else {}),
        )
    )
    positions = enumerate(new_ids, bank.item_count)
    insert_all(
        connection,
        bank_items,
        ({"bank_id": bank.id, "item_id": item_id, "position": n} for n, item_id in positions),
    )
    insert_all(connection, bank_item_states, (_build_state(version, change) for change in changes))
    audit.record_entry(
        connection,
        principal.key_name,
        _ACTIONS[source.kind],
        bank.id,
        source.reason,
        project=bank.project,
        dataset_id=source.dataset_id,
        **({"item_id": items[0].item_id} if source.kind == "edit" else {}),
        **version.model_dump(include={"version", "job_id", "added_count", "changed_count"}),
    )
    return version.calibration_id


def _build_state(version: BankVersion, change: ItemChange) -> dict[str, object]:
    item, node = change.item, change.item.proficiency
    entry_fields = {
        "bank_version": version.version,
        "created_at": version.created_at,
        "kind": version.kind,
        "job_id": version.job_id,
        "version": item.version,
        "status": item.status,
        "key": item.key,
        "a": node and node.a,
        "b": node and node.b,
    }
    return {
        "bank_id": version.bank_id,
        "item_id": item.item_id,
        "version": version.version,
        "status": item.status,
        "document": item.model_dump_json(exclude_defaults=True),
        "history_entry": change.observation.model_copy(update=entry_fields).model_dump_json(),
    }
