"""Assemblies: operations that belong to a bank, and are readable with it."""

import json

from sqlalchemy import select

from examlens.core.errors import NotFoundError, truncate
from examlens.core.principal import Principal
from examlens.schemas.banks.assemblies import (
    Assembly,
    AssemblyEntry,
    AssemblyInput,
    AssemblyProgress,
)
from examlens.schemas.banks.bank import Bank
from examlens.storage import bank_tables, tables
from examlens.storage.database import Database, select_page
from examlens.storage.queue.operations import NewOperation, enqueue_operation, load_operation
from examlens.storage.queue.tasks import cancel_operation
from examlens.storage.repositories import audit, banks
from examlens.storage.repositories.bank_versions import lock_bank
from examlens.storage.standard_tables import bank_assemblies


def enqueue_assembly(
    database: Database, principal: Principal, bank: Bank, operation: NewOperation
) -> str:
    with database.begin_transaction() as connection:
        lock_bank(connection, principal, bank.id)
        assembly_id = enqueue_operation(database, connection, operation)
        connection.execute(bank_assemblies.insert().values(id=assembly_id, bank_id=bank.id))
        audit.record_entry(
            connection,
            principal.key_name,
            "assembly_submitted",
            assembly_id,
            project=bank.project,
            bank_id=bank.id,
            bank_version=bank.version,
        )
    return assembly_id


def load_assembly_bank(database: Database, principal: Principal, assembly_id: str) -> Bank:
    """Load the assembly's bank, which authorizes the principal."""
    bank_id = select(bank_assemblies.c.bank_id).where(bank_assemblies.c.id == assembly_id)
    query = banks.select_readable(principal).where(bank_tables.banks.c.id.in_(bank_id))
    for row in database.read(query):
        return banks.convert_row(row)
    raise _build_assembly_not_found(assembly_id)


def load_assembly(database: Database, principal: Principal, assembly_id: str) -> Assembly:
    load_assembly_bank(database, principal, assembly_id)
    if (operation := load_operation(database, assembly_id)) is None:
        raise _build_assembly_not_found(assembly_id)
    payload = AssemblyInput.model_validate_json(operation.payload)
    stage = operation.stage if operation.status == "running" else None
    return Assembly(
        **{
            name: getattr(operation, name)
            for name in AssemblyEntry.model_fields.keys() - {"bank_id"}
        },
        **json.loads(operation.result or "{}"),
        bank_id=payload.bank_id,
        bank_version=payload.bank_version,
        request=payload.request,
        progress=AssemblyProgress(stage=stage or operation.status, fraction=operation.fraction),
    )


def list_assemblies(
    database: Database, bank: Bank, before: str | None, limit: int
) -> list[AssemblyEntry]:
    columns = (
        column for column in tables.operations.c if column.name in AssemblyEntry.model_fields
    )
    query = select(bank_assemblies.c.bank_id, *columns).where(
        tables.operations.c.id == bank_assemblies.c.id
    )
    rows = database.read(select_page(query, bank_assemblies, {"bank_id": bank.id}, before, limit))
    return [AssemblyEntry(**row._asdict()) for row in rows]


def cancel_assembly(
    database: Database, principal: Principal, assembly_id: str, reason: str | None
) -> None:
    bank = load_assembly_bank(database, principal, assembly_id)
    with database.begin_transaction() as connection:
        if cancel_operation(database, connection, assembly_id):
            audit.record_entry(
                connection,
                principal.key_name,
                "assembly_cancelled",
                assembly_id,
                reason,
                project=bank.project,
                bank_id=bank.id,
            )


def _build_assembly_not_found(assembly_id: str) -> NotFoundError:
    return NotFoundError(f"There is no assembly '{truncate(assembly_id)}'.")
