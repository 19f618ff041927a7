"""Importing, reading and deleting calibrations, and live scoring with them."""

from functools import partial

from examlens.analysis.pipeline.live import LiveScorer
from examlens.analysis.planning.population import check_populations
from examlens.analysis.planning.rule_checks import check_calibration_rules
from examlens.core.cache import ByteBoundedCache
from examlens.core.errors import ConflictError
from examlens.core.principal import SYSTEM, Principal
from examlens.schemas.calibration import CalibrationDocument
from examlens.schemas.calibration_entries import CalibrationEntry, ImportedCalibration, Superseded
from examlens.storage.database import Database
from examlens.storage.repositories import calibrations


class ScorerCache:
    def __init__(self, database: Database, cache: ByteBoundedCache) -> None:
        self._database, self._cache = database, cache

    def get(
        self, principal: Principal, calibration_id: str
    ) -> tuple[LiveScorer, Superseded | None]:
        # Never cached: it authorizes the principal, and detects a deletion by another process.
        superseded = calibrations.load_superseded(self._database, principal, calibration_id)
        load = partial(self._load, calibration_id)
        return self._cache.get_or_load(("scorer", calibration_id), None, load), superseded

    def _load(self, calibration_id: str) -> LiveScorer:
        calibration = calibrations.load_calibration(self._database, SYSTEM, calibration_id)
        if not calibration.sections:
            raise ConflictError("The calibration is a version of a bank that had no items.")
        return LiveScorer(calibration)


def import_calibration(
    database: Database, principal: Principal, document: CalibrationDocument
) -> ImportedCalibration:
    check_calibration_rules(document)
    warnings = check_populations(document)
    entry = calibrations.import_calibration(database, principal, document)
    return ImportedCalibration(**dict(entry), warnings=warnings)


def list_calibrations(
    database: Database,
    principal: Principal,
    filters: dict[str, str],
    before: str | None,
    limit: int,
) -> list[CalibrationEntry]:
    return calibrations.list_calibrations(database, principal, filters, before, limit)


def load_calibration(
    database: Database, principal: Principal, calibration_id: str
) -> CalibrationDocument:
    return calibrations.load_calibration(database, principal, calibration_id)


def delete_calibration(
    database: Database, principal: Principal, calibration_id: str, reason: str | None
) -> None:
    calibrations.delete_calibration(database, principal, calibration_id, reason)
