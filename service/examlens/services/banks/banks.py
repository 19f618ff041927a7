"""Creating, reading and deleting item banks."""

from collections.abc import Collection

from examlens.analysis.banks.changes import ChangeSource
from examlens.analysis.banks.scale import build_empty_scale, build_initial_items, build_scale
from examlens.core.errors import ConflictError, NotFoundError, truncate
from examlens.core.principal import Principal
from examlens.schemas.banks.bank import Bank, BankRequest, BankVersion
from examlens.schemas.banks.items import BankItem, BankItemDetail
from examlens.schemas.calibration import CalibrationDocument
from examlens.services.banks.sittings import load_sitting, load_source_calibration
from examlens.storage import bank_tables
from examlens.storage.database import Database
from examlens.storage.repositories import bank_versions, banks, calibrations
from examlens.storage.repositories.idempotency import RequestIdentity


def create_bank(
    database: Database,
    principal: Principal,
    request: BankRequest,
    idempotency_key: str | None = None,
) -> Bank:
    identity = RequestIdentity.from_request(idempotency_key, request)

    def insert_bank() -> str:
        project, calibration, presented_counts = principal.project, None, None
        source = ChangeSource("creation", calibration_id=request.calibration_id)
        if request.job_id:
            job, sitting = load_sitting(database, principal, request.job_id)
            if sitting.is_frozen:
                raise ConflictError(
                    f"The job '{job.id}' estimated no parameters. Give its `calibration_id`."
                )
            project, calibration = job.project, sitting.calibration
            presented_counts = sitting.presented_counts
            source = sitting.describe_source("creation", job)
        elif request.calibration_id:
            calibration = load_source_calibration(database, principal, request.calibration_id)
            project, dataset_id = calibrations.load_origin(
                database, principal, request.calibration_id
            )
            source = ChangeSource(
                "creation", dataset_id=dataset_id, calibration_id=request.calibration_id
            )
        return bank_versions.insert_bank(
            database,
            principal,
            name=request.name,
            project=project,
            scale=build_scale(calibration) if calibration else build_empty_scale(request),
            changes=build_initial_items(calibration, presented_counts) if calibration else [],
            source=source,
            identity=identity,
        )

    bank_id = identity.find_or_create(database, bank_tables.banks, insert_bank)
    return load_bank(database, principal, bank_id)


def load_bank(database: Database, principal: Principal, bank_id: str) -> Bank:
    return banks.load_bank(database, principal, bank_id)


def list_banks(
    database: Database,
    principal: Principal,
    filters: dict[str, str],
    before: str | None,
    limit: int,
) -> list[Bank]:
    return banks.list_banks(database, principal, filters, before, limit)


def delete_bank(database: Database, principal: Principal, bank_id: str, reason: str | None) -> None:
    bank_versions.delete_bank(database, principal, bank_id, reason)


def list_versions(
    database: Database, principal: Principal, bank_id: str, start: int, limit: int
) -> list[BankVersion]:
    return banks.list_versions(database, load_bank(database, principal, bank_id), start, limit)


def list_items(
    database: Database,
    principal: Principal,
    bank_id: str,
    *,
    status: str | None,
    start: int,
    limit: int,
) -> list[tuple[int, BankItem]]:
    return banks.list_items(database, load_bank(database, principal, bank_id), status, start, limit)


def load_items(
    database: Database, principal: Principal, bank_id: str, item_ids: Collection[str] | None = None
) -> tuple[Bank, dict[str, BankItem]]:
    """Load the bank, and by id its current items: all, or those of `item_ids` that exist."""
    bank = load_bank(database, principal, bank_id)
    return bank, banks.load_items(database, bank, item_ids)


def load_item(
    database: Database, principal: Principal, bank_id: str, item_id: str
) -> BankItemDetail:
    bank, items = load_items(database, principal, bank_id, [item_id])
    if item_id not in items:
        raise build_item_not_found(item_id)
    history = banks.load_history(database, bank, item_id)
    return BankItemDetail(**dict(items[item_id]), history=history)


def build_item_not_found(item_id: str) -> NotFoundError:
    return NotFoundError(f"The bank has no item '{truncate(item_id)}'.")


def load_version_calibration(
    database: Database, principal: Principal, calibration_id: str, item_ids: Collection[str]
) -> CalibrationDocument:
    """Load the calibration of a bank's version, with only those of `item_ids` that it has."""
    return calibrations.load_calibration(database, principal, calibration_id, item_ids)
