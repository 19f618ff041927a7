"""Assembles forms from a version of a bank."""

from examlens.analysis.banks.scale import build_pool
from examlens.core.errors import ConflictError
from examlens.core.principal import SYSTEM
from examlens.core.progress import Progress
from examlens.schemas.assembly import AssemblyResult, ItemPool
from examlens.schemas.banks.assemblies import AssemblyInput
from examlens.schemas.banks.bank import Bank
from examlens.storage.database import Database
from examlens.storage.queue.operations import Operation
from examlens.storage.repositories import banks
lazy from examlens.analysis.assembly.assembler import run_assembly  # SciPy's solvers load slowly

ASSEMBLY = "assembly"


def load_pool(database: Database, bank: Bank, section: str) -> ItemPool:
    items = [item for item in banks.load_items(database, bank).values() if item.section == section]
    if not items:
        raise ConflictError(f"Section '{section}' of the bank has no items.")
    return build_pool(bank, section, items)


def run_bank_assembly(
    database: Database, operation: Operation, progress: Progress
) -> AssemblyResult:
    payload = AssemblyInput.model_validate_json(operation.payload)
    if not (bank := banks.find_bank_at_version(database, SYSTEM, payload.calibration_id)):
        raise banks.build_bank_not_found(payload.bank_id)
    pool = load_pool(database, bank, payload.section)
    return run_assembly(pool, payload.request, payload.standards, progress)
