"""The changes that give a bank a new version: a sitting, an import and an edit."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import IO, Any

from examlens.analysis.banks.changes import ChangeSource, ItemChange
from examlens.analysis.banks.editing import ItemEdit, check_import_metric, compute_edit_changes
from examlens.analysis.banks.item_file import ImportOptions, read_item_edits
from examlens.analysis.banks.update import compute_sitting_changes
from examlens.core.errors import ConflictError, Fault
from examlens.core.principal import Principal
from examlens.schemas.banks.bank import Bank, BankUpdateRequest, BankVersion
from examlens.schemas.banks.edits import ImportSettings, ItemImport, ItemPatch
from examlens.schemas.banks.items import BankItem, BankItemDetail
from examlens.schemas.jobs import StoredJob
from examlens.services.banks.banks import load_item
from examlens.services.banks.sittings import load_sitting
from examlens.storage import bank_tables
from examlens.storage.database import Database
from examlens.storage.repositories import bank_versions, banks, jobs
from examlens.storage.repositories.idempotency import RequestIdentity


def add_sitting(
    database: Database,
    principal: Principal,
    bank_id: str,
    request: BankUpdateRequest,
    idempotency_key: str | None = None,
) -> BankVersion:
    bank = banks.load_bank(database, principal, bank_id)
    identity = RequestIdentity.from_request(idempotency_key, request, bank_id)

    def append_version() -> str:
        job = jobs.load_job(database, principal, request.job_id)
        pinned_bank = _resolve_pinned_bank(database, principal, bank, job)
        job, sitting = load_sitting(database, principal, request.job_id, is_update=True)
        item_ids = sitting.reports.keys()
        pinned_items = banks.load_items(database, pinned_bank, item_ids) if pinned_bank else {}
        return bank_versions.append_version(
            database,
            principal,
            bank_id,
            item_ids=item_ids,
            compute_changes=partial(
                compute_sitting_changes, sitting=sitting, pinned_items=pinned_items
            ),
            source=sitting.describe_source("sitting", job, request.reason),
            identity=identity,
        )

    calibration_id = identity.find_or_create(database, bank_tables.bank_versions, append_version)
    return banks.load_version(database, calibration_id)


def _resolve_pinned_bank(
    database: Database, principal: Principal, bank: Bank, job: StoredJob
) -> Bank | None:
    """Return the version of `bank` that `job` used, or None if it used a calibration that the bank
    contains. Reject a job on any other scale."""
    if job.project != bank.project:
        raise ConflictError(f"The job '{job.id}' and the bank are in different projects.")
    if reference_id := job.settings.reference_id:
        reference_bank = banks.find_bank_at_version(database, principal, reference_id)
        if reference_bank and reference_bank.id == bank.id:
            return reference_bank
    # A job that started the bank passes here, to be rejected as already added.
    calibration_ids = filter(None, (reference_id, job.calibration_id))
    if not any(map(partial(bank_versions.is_source_calibration, database, bank), calibration_ids)):
        raise ConflictError(
            f"The job '{job.id}' is not on the bank's scale. Run it with "
            f'`"anchors": {{"bank_id": "{bank.id}"}}`.'
        )
    return None


def import_items(
    database: Database,
    principal: Principal,
    bank_id: str,
    request: ItemImport,
    idempotency_key: str | None = None,
) -> BankVersion:
    edits = [
        ItemEdit(item.model_dump(exclude_unset=True), partial(_build_fault, ("items", index)))
        for index, item in enumerate(request.items)
    ]
    # A stated default, such as the status `active`, is a change, so it is part of the hash.
    stated_fields = request.model_dump_json(exclude_unset=True)
    identity = RequestIdentity.from_request(idempotency_key, request, bank_id, stated_fields)
    bank = banks.load_bank(database, principal, bank_id)
    return _import_edits(database, principal, bank, edits, settings=request, identity=identity)


def import_item_file(
    database: Database,
    principal: Principal,
    bank_id: str,
    file: IO[bytes],
    options: ImportOptions,
    idempotency_key: str | None = None,
) -> BankVersion:
    bank = banks.load_bank(database, principal, bank_id)
    file_hash = hashlib.sha256(file.read()).hexdigest()
    file.seek(0)
    identity = RequestIdentity.from_request(idempotency_key, options, bank_id, file_hash)
    edits = read_item_edits(file, bank, options, database.settings)
    return _import_edits(database, principal, bank, edits, settings=options, identity=identity)


def _import_edits(
    database: Database,
    principal: Principal,
    bank: Bank,
    edits: Sequence[ItemEdit],
    *,
    settings: ImportSettings,
    identity: RequestIdentity,
) -> BankVersion:
    check_import_metric(bank, edits, settings.population)
    append_version = partial(
        bank_versions.append_version,
        database,
        principal,
        bank.id,
        item_ids=[edit.item_id for edit in edits],
        compute_changes=partial(compute_edit_changes, edits=edits, population=settings.population),
        source=ChangeSource("import", reason=settings.reason),
        identity=identity,
    )
    calibration_id = identity.find_or_create(database, bank_tables.bank_versions, append_version)
    return banks.load_version(database, calibration_id)


def edit_item(
    database: Database, principal: Principal, bank_id: str, item_id: str, patch: ItemPatch
) -> BankItemDetail:
    load_item(database, principal, bank_id, item_id)
    fields: dict[str, Any] = patch.model_dump(exclude_unset=True, exclude={"reason"})
    edit = ItemEdit(fields | {"item_id": item_id}, partial(_build_fault, ()))

    def compute_changes(bank: Bank, items: Mapping[str, BankItem]) -> list[ItemChange]:
        return compute_edit_changes(bank, items, [edit]) or [ItemChange(items[item_id])]

    bank_versions.append_version(
        database,
        principal,
        bank_id,
        item_ids=[item_id],
        compute_changes=compute_changes,
        source=ChangeSource("edit", reason=patch.reason),
        identity=RequestIdentity.from_request(None, patch),
    )
    return load_item(database, principal, bank_id, item_id)


def _build_fault(prefix: Sequence[str | int], location: Sequence[str | int], message: str) -> Fault:
    return Fault(message=message, field=".".join(map(str, (*prefix, *location))) or None)
