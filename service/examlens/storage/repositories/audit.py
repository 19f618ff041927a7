"""The audit trail: who changed what, when and why. It holds no answers and no examinee's id."""

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, select

from examlens.core.principal import Principal
from examlens.schemas.audit import Action, AuditEntry
from examlens.storage.database import Database, generate_id, select_page
from examlens.storage.erasure.redaction import Redactor
from examlens.storage.scope import match_scope
from examlens.storage.tables import audit_entries, datasets


def select_readable(principal: Principal) -> Select[*tuple[Any, ...]]:
    return select(audit_entries).where(match_scope(principal, audit_entries.c.project))


def record_entry(
    connection: Connection,
    api_key: str | None,
    action: Action,
    subject_id: str,
    reason: str | None = None,
    *,
    project: str | None = None,
    **details: object,
) -> None:
    """Record a change in its own transaction, so that neither commits without the other.

    The subject of a dataset's or an examinee's action is the dataset. Any other names its dataset
    as the detail `dataset_id`. `project` is the subject's. It defaults to the dataset's, so it is
    needed only if the subject has no stored dataset.
    """
    is_dataset_action = action.startswith(("dataset_", "examinee_"))
    dataset_id = details.pop("dataset_id", subject_id if is_dataset_action else None)
    dataset_project = select(datasets.c.project).where(datasets.c.id == dataset_id)
    connection.execute(
        audit_entries.insert().values(
            id=generate_id("aud"),
            created_at=time.time(),
            api_key=api_key,
            action=action,
            subject_id=subject_id,
            dataset_id=dataset_id,
            project=project or dataset_project.scalar_subquery(),
            reason=reason,
            details=json.dumps(details),
        )
    )


def redact_entries(
    connection: Connection,
    condition: ColumnElement[bool],
    redactor: Redactor,
    revision_updates: Mapping[int, Mapping[str, Any]],
) -> bool:
    """Remove an examinee from the entries that match `condition`, and return whether any changed.

    `revision_updates` has, by revision number, the new `reason` and details of its entry.
    Nothing else changes an entry.
    """
    query = select(audit_entries).where(condition)
    # Locked, or the second of two concurrent erasures would restore the first one's id.
    entries = connection.execute(query.order_by(audit_entries.c.id).with_for_update()).all()
    edits: dict[str, Callable[[str], object]] = {
        "reason": redactor.redact,
        "author": redactor.redact,
        "name": redactor.redact_name,
    }
    is_changed = False
    for entry in entries:
        stored_fields = json.loads(entry.details) | {"reason": entry.reason}
        fields = stored_fields | {
            name: edit(stored_fields[name])
            for name, edit in edits.items()
            if stored_fields.get(name)
        }
        if entry.action == "dataset_revised":
            fields |= revision_updates.get(stored_fields["revision"], {})
        if fields != stored_fields:
            is_changed, reason = True, fields.pop("reason")
            update = audit_entries.update().where(audit_entries.c.id == entry.id)
            connection.execute(update.values(reason=reason, details=json.dumps(fields)))
    return is_changed


def list_entries(
    database: Database,
    principal: Principal,
    filters: dict[str, str],
    before: str | None,
    limit: int,
) -> list[AuditEntry]:
    query = select_page(select_readable(principal), audit_entries, filters, before, limit)
    return [
        AuditEntry.model_validate(row._asdict() | {"details": json.loads(row.details)})
        for row in database.read(query)
    ]
