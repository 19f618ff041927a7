"""Item banks and their versions."""

from typing import Annotated

from fastapi import Query, Response

from examlens.api.paging import IndexPaging, NameFilter, Page, build_page
from examlens.api.routing import BankId, ReasonQuery, create_router
from examlens.api.state import AppStateDep, IdempotencyKeyDep, PrincipalDep
from examlens.schemas.banks.bank import Bank, BankRequest, BankUpdateRequest, BankVersion
from examlens.services.banks import banks, versions

router = create_router("/v1/banks", "banks")


@router.post("", status_code=201)
def create_bank(
    body: BankRequest,
    response: Response,
    service: AppStateDep,
    principal: PrincipalDep,
    idempotency_key: IdempotencyKeyDep,
) -> Bank:
    """Start an item bank on the scale of a job, a calibration or a stated population."""
    bank = banks.create_bank(service.database, principal, body, idempotency_key)
    response.headers["Location"] = f"{router.prefix}/{bank.id}"
    return bank


@router.get("", response_model=Page[Bank])
def list_banks(
    query: Annotated[NameFilter, Query()], service: AppStateDep, principal: PrincipalDep
) -> Response:
    """List the banks, newest first."""
    entries = banks.list_banks(
        service.database, principal, query.to_filters(), query.cursor, query.fetch_count
    )
    return build_page(query, entries, cursor_after=lambda last: last.id)


@router.get("/{bank_id}")
def get_bank(bank_id: BankId, service: AppStateDep, principal: PrincipalDep) -> Bank:
    """Get a bank, with its scale and its current version."""
    return banks.load_bank(service.database, principal, bank_id)


@router.delete("/{bank_id}", status_code=204)
def delete_bank(
    bank_id: BankId, query: ReasonQuery, service: AppStateDep, principal: PrincipalDep
) -> None:
    """Delete a bank with all of its versions, unless a queued or running job uses one. Finished
    jobs keep their results."""
    banks.delete_bank(service.database, principal, bank_id, query.reason)


@router.post("/{bank_id}/updates", status_code=201)
def update_bank(
    bank_id: BankId,
    body: BankUpdateRequest,
    service: AppStateDep,
    principal: PrincipalDep,
    idempotency_key: IdempotencyKeyDep,
) -> BankVersion:
    """Add an equated job's items and estimates to a bank, as a new version."""
    return versions.add_sitting(service.database, principal, bank_id, body, idempotency_key)


@router.get("/{bank_id}/versions", response_model=Page[BankVersion])
def list_bank_versions(
    bank_id: BankId,
    query: Annotated[IndexPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List a bank's versions, oldest first."""
    entries = banks.list_versions(
        service.database, principal, bank_id, query.start, query.fetch_count
    )
    return build_page(query, entries, cursor_after=lambda last: last.version + 1)
