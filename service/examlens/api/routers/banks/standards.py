"""A bank's standards and announced forms."""

from functools import partial
from typing import Annotated

from fastapi import Body, Path, Query, Response
from pydantic import Field

from examlens.api import examples
from examlens.api.paging import Page, Paging, build_page
from examlens.api.routing import BankId, DryRunQuery, create_router
from examlens.api.state import AppStateDep, IdempotencyKeyDep, PrincipalDep
from examlens.schemas.banks.standards import (
    AnnouncedForm,
    BankRecord,
    FormRequest,
    Standard,
    StandardRequest,
)
from examlens.services.banks import standards

router = create_router("/v1/banks", "banks")


class RecordPaging(Paging):
    limit: Annotated[int, Field(ge=1, le=100)] = 20
    """The largest number of entries on a page."""


def _describe_dry_run(model: type[BankRecord]) -> dict[int | str, dict[str, object]]:
    return {200: {"model": model, "description": "The result of a dry run."}}


def _set_location(response: Response, collection: str, record: BankRecord) -> None:
    if record.id:
        response.headers["Location"] = f"{router.prefix}/{record.bank_id}/{collection}/{record.id}"
    else:
        response.status_code = 200


@router.post("/{bank_id}/standards", status_code=201, responses=_describe_dry_run(Standard))
async def create_standard(
    bank_id: BankId,
    body: Annotated[StandardRequest, Body(examples=[examples.STANDARD])],
    query: DryRunQuery,
    response: Response,
    service: AppStateDep,
    principal: PrincipalDep,
    idempotency_key: IdempotencyKeyDep,
) -> Standard:
    """Set a cut on the bank's scale: directly, or from a panel's Angoff ratings or bookmarks."""
    create = partial(standards.create_standard, service.database, principal, bank_id, body)
    standard = await service.run_in_limited_threadpool(
        partial(create, idempotency_key=idempotency_key, dry_run=query.dry_run)
    )
    _set_location(response, "standards", standard)
    return standard


@router.get("/{bank_id}/standards", response_model=Page[Standard])
def list_standards(
    bank_id: BankId,
    query: Annotated[RecordPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the bank's standards, newest first."""
    entries = standards.list_standards(
        service.database, principal, bank_id, query.cursor, query.fetch_count
    )
    return build_page(query, entries, cursor_after=lambda last: last.id)


@router.get("/{bank_id}/standards/{standard_id}")
def get_standard(
    bank_id: BankId,
    standard_id: Annotated[str, Path(description="The standard's id.")],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Standard:
    """Get a standard, with its panel's judgments."""
    return standards.load_standard(service.database, principal, bank_id, standard_id)


@router.post("/{bank_id}/forms", status_code=201, responses=_describe_dry_run(AnnouncedForm))
async def create_form(
    bank_id: BankId,
    body: Annotated[FormRequest, Body(examples=[examples.FORM])],
    query: DryRunQuery,
    response: Response,
    service: AppStateDep,
    principal: PrincipalDep,
    idempotency_key: IdempotencyKeyDep,
) -> AnnouncedForm:
    """Announce a form's raw cuts, with its score table, information and predicted accuracy."""
    create = partial(standards.create_form, service.database, principal, bank_id, body)
    form = await service.run_in_limited_threadpool(
        partial(create, idempotency_key=idempotency_key, dry_run=query.dry_run)
    )
    _set_location(response, "forms", form)
    return form


@router.get("/{bank_id}/forms", response_model=Page[AnnouncedForm])
def list_forms(
    bank_id: BankId,
    query: Annotated[RecordPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the bank's announced forms, newest first."""
    entries = standards.list_forms(
        service.database, principal, bank_id, query.cursor, query.fetch_count
    )
    return build_page(query, entries, cursor_after=lambda last: last.id)


@router.get("/{bank_id}/forms/{form_id}")
def get_form(
    bank_id: BankId,
    form_id: Annotated[str, Path(description="The form's id.")],
    service: AppStateDep,
    principal: PrincipalDep,
) -> AnnouncedForm:
    """Get a form as it was announced."""
    return standards.load_form(service.database, principal, bank_id, form_id)
