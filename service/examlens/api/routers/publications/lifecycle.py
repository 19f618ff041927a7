"""Creating, amending, listing and withdrawing publications."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

import anyio
from fastapi import Body, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from examlens.api import examples
from examlens.api.auth.route_table import require_permission
from examlens.api.paging import NameFilter, Page, build_page
from examlens.api.routing import DryRunQuery, ReasonQuery, create_router
from examlens.api.state import AppStateDep, IdempotencyKeyDep, PrincipalDep
from examlens.api.waiting import retry_after_operations
from examlens.core.documents import Name
from examlens.schemas.publications import (
    MAX_VERSION,
    Amendment,
    AmendmentRequest,
    Publication,
    PublicationRequest,
    PublicationStatus,
)
from examlens.services.publications import lifecycle
from examlens.services.publications.lifecycle import VersionCommand

router = create_router("/v1/publications", "publications")
PublicationId = Annotated[str, Path(description="The publication's id.")]


class PublicationFilter(NameFilter):
    dataset_id: Name | None = None
    """List only the publications of this dataset."""
    status: PublicationStatus | None = None
    """List only the publications that have this status."""


async def _run_command[T](request: Request, command: VersionCommand, call: Callable[[], T]) -> T:
    try:
        return await retry_after_operations(request, partial(run_in_threadpool, call))
    finally:
        with anyio.CancelScope(shield=True):
            await run_in_threadpool(command.close)


@router.post("", status_code=201)
async def create_publication(
    body: Annotated[PublicationRequest, Body(examples=[examples.PUBLICATION])],
    request: Request,
    response: Response,
    service: AppStateDep,
    principal: PrincipalDep,
    idempotency_key: IdempotencyKeyDep,
) -> Publication:
    """Make a job the official result of its dataset. A job with a release-blocking warning, or with
    a rejected item that is not `accepted`, is refused with 409."""
    command = VersionCommand(service.database, principal, idempotency_key)
    publication = await _run_command(request, command, partial(command.publish, body))
    response.headers["Location"] = f"{router.prefix}/{publication.id}"
    return publication


@router.get("", response_model=Page[Publication], openapi_extra=require_permission("results"))
def list_publications(
    query: Annotated[PublicationFilter, Query()], service: AppStateDep, principal: PrincipalDep
) -> Response:
    """List the publications, newest first."""
    publications = lifecycle.list_publications(
        service.database, principal, query.to_filters(), query.cursor, query.fetch_count
    )
    return build_page(query, publications, cursor_after=lambda last: last.id)


@router.get("/{publication_id}", openapi_extra=require_permission("results"))
def get_publication(
    publication_id: PublicationId, service: AppStateDep, principal: PrincipalDep
) -> Publication:
    """Get a publication, with its amendments."""
    return lifecycle.load_publication(service.database, principal, publication_id)


@router.post(
    "/{publication_id}/amendments",
    status_code=201,
    responses={200: {"model": Amendment, "description": "A dry run: nothing was stored."}},
)
async def create_amendment(
    publication_id: PublicationId,
    body: Annotated[AmendmentRequest, Body(examples=[examples.AMENDMENT])],
    query: DryRunQuery,
    request: Request,
    response: Response,
    service: AppStateDep,
    principal: PrincipalDep,
    idempotency_key: IdempotencyKeyDep,
) -> Amendment:
    """Replace the official results with those of a later job, and list whom that affects."""
    command = VersionCommand(service.database, principal, idempotency_key)
    amend = partial(command.amend, publication_id, body, dry_run=query.dry_run)
    amendment = await _run_command(request, command, amend)
    if query.dry_run:
        response.status_code = 200
    else:
        path = f"{router.prefix}/{publication_id}/amendments/{amendment.version}"
        response.headers["Location"] = path
    return amendment


@router.get("/{publication_id}/amendments/{version}")
def get_amendment(
    publication_id: PublicationId,
    version: Annotated[int, Path(ge=1, le=MAX_VERSION, description="The amendment's version.")],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Amendment:
    """Get an amendment, with the examinees who were changed, protected or corrected."""
    return lifecycle.load_amendment(service.database, principal, publication_id, version)


@router.post("/{publication_id}/withdraw")
def withdraw_publication(
    publication_id: PublicationId, query: ReasonQuery, service: AppStateDep, principal: PrincipalDep
) -> Publication:
    """End a publication, and release its locks. This cannot be undone."""
    return lifecycle.withdraw_publication(service.database, principal, publication_id, query.reason)
