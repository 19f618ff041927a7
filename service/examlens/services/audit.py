"""Reading the audit trail."""

from examlens.core.principal import Principal
from examlens.schemas.audit import AuditEntry
from examlens.storage.database import Database
from examlens.storage.repositories import audit


def list_entries(
    database: Database,
    principal: Principal,
    filters: dict[str, str],
    before: str | None,
    limit: int,
) -> list[AuditEntry]:
    return audit.list_entries(database, principal, filters, before, limit)
