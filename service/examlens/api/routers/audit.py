"""The audit trail, which the API can only read."""

from typing import Annotated

from fastapi import Query, Response

from examlens.api.paging import FilteredPaging, Page, build_page
from examlens.api.routing import create_router
from examlens.api.state import AppStateDep, PrincipalDep
from examlens.core.documents import Name
from examlens.schemas.audit import Action, AuditEntry
from examlens.services.audit import list_entries

router = create_router("/v1/audit", "audit")


class AuditFilter(FilteredPaging):
    dataset_id: Name | None = None
    """List only the changes to this dataset, its jobs and the calibrations that they made."""
    subject_id: Name | None = None
    """List only the changes made directly to the dataset, job or calibration with this id."""
    action: Action | None = None
    """List only the changes of this kind."""


@router.get("", response_model=Page[AuditEntry])
def list_audit_entries(
    query: Annotated[AuditFilter, Query()], service: AppStateDep, principal: PrincipalDep
) -> Response:
    """List who changed what, when and why, newest first. An entry is kept after its subject is
    deleted."""
    entries = list_entries(
        service.database, principal, query.to_filters(), query.cursor, query.fetch_count
    )
    return build_page(query, entries, cursor_after=lambda last: last.id)
