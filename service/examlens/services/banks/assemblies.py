"""Submitting, reading and cancelling assemblies, and exporting their forms."""

from examlens.analysis.standards.selection import resolve_section
from examlens.core.errors import ConflictError, NotFoundError
from examlens.core.principal import Principal
from examlens.report.exports.assembly import render_forms_file, render_items_file
from examlens.schemas.assembly import AssembledForm
from examlens.schemas.banks.assemblies import (
    Assembly,
    AssemblyEntry,
    AssemblyInput,
    BankAssemblyRequest,
)
from examlens.services.jobs import NotifyWorkers
from examlens.storage import tables
from examlens.storage.database import Database
from examlens.storage.queue.operations import NewOperation
from examlens.storage.repositories import banks
from examlens.storage.repositories.bank_records import assemblies, standards
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.tasks.assemblies import ASSEMBLY, load_pool
lazy from examlens.analysis.assembly.assembler import check_request  # SciPy's solvers load slowly

_MAX_SMALL_QUEUE_SECONDS = 10  # a longer search must not delay small jobs and reports


def submit_assembly(
    database: Database,
    principal: Principal,
    notify_workers: NotifyWorkers,
    bank_id: str,
    request: BankAssemblyRequest,
    *,
    idempotency_key: str | None = None,
) -> str:
    """Validate `request` against the bank's current version, queue it, and return its id."""
    bank = banks.load_bank(database, principal, bank_id)
    identity = RequestIdentity.from_request(idempotency_key, request, bank_id)

    def create_assembly() -> str:
        section = resolve_section(bank, request.section)
        check_request(load_pool(database, bank, section), request)
        payload = AssemblyInput(
            bank_id=bank.id,
            bank_version=bank.version,
            calibration_id=bank.calibration_id,
            section=section,
            standards=standards.load_cuts(database, bank)[section],
            request=request,
        )
        operation = NewOperation(
            ASSEMBLY,
            payload.model_dump_json(),
            queue="small" if request.time_limit_seconds <= _MAX_SMALL_QUEUE_SECONDS else "medium",
            sends_webhook=True,
            identity=identity,
        )
        assembly_id = assemblies.enqueue_assembly(database, principal, bank, operation)
        notify_workers(assembly_id, 1)
        return assembly_id

    return identity.find_or_create(database, tables.operations, create_assembly)


def load_assembly(database: Database, principal: Principal, assembly_id: str) -> Assembly:
    return assemblies.load_assembly(database, principal, assembly_id)


def list_assemblies(
    database: Database, principal: Principal, bank_id: str, before: str | None, limit: int
) -> list[AssemblyEntry]:
    bank = banks.load_bank(database, principal, bank_id)
    return assemblies.list_assemblies(database, bank, before, limit)


def stop_assembly(
    database: Database, principal: Principal, assembly_id: str, reason: str | None
) -> Assembly:
    """Cancel an assembly idempotently. One that has succeeded or failed is a conflict."""
    assemblies.cancel_assembly(database, principal, assembly_id, reason)
    assembly = load_assembly(database, principal, assembly_id)
    if assembly.status != "cancelled":
        raise ConflictError(f"The assembly has already {assembly.status}.")
    return assembly


def export_forms(database: Database, principal: Principal, assembly_id: str) -> bytes:
    return render_forms_file(_load_forms(database, principal, assembly_id))


def export_form_items(
    database: Database, principal: Principal, assembly_id: str, form_number: int
) -> bytes:
    forms = _load_forms(database, principal, assembly_id)
    if not 1 <= form_number <= len(forms):
        raise NotFoundError(f"The assembly has the forms 1 to {len(forms)}, not {form_number}.")
    return render_items_file(forms[form_number - 1])


def _load_forms(database: Database, principal: Principal, assembly_id: str) -> list[AssembledForm]:
    assembly = load_assembly(database, principal, assembly_id)
    if not assembly.forms:
        reason = assembly.message or f"Its status is `{assembly.status}`."
        raise ConflictError(f"The assembly has no forms. {reason}")
    return assembly.forms
