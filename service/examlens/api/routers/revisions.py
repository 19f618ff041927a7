"""Revisions of a dataset's key and sheets."""

import asyncio
from contextlib import nullcontext
from typing import Annotated

import anyio
from fastapi import Body, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from examlens.api import examples
from examlens.api.downloads import CSV, build_download_headers, describe_file_response
from examlens.api.paging import IndexPaging, Page, build_page
from examlens.api.routing import DatasetId, DryRunQuery, create_router
from examlens.api.state import AppState, AppStateDep, IdempotencyKeyDep, PrincipalDep
from examlens.api.waiting import retry_after_operations
from examlens.report.exports.impact_table import render_impact_csv
from examlens.services.revisions.documents import (
    RevisedKey,
    Revision,
    RevisionReply,
    RevisionRequest,
)
from examlens.services.revisions.history import load_revision, load_revisions
from examlens.services.revisions.saving import RevisionCommand

router = create_router("/v1/datasets/{dataset_id}", "revisions")
RevisionBody = Annotated[RevisionRequest, Body(examples=[examples.REVISION])]


async def _run_command(
    request: Request, service: AppState, command: RevisionCommand
) -> RevisionReply:
    try:
        return await retry_after_operations(
            request,
            lambda: anyio.to_thread.run_sync(command.run, limiter=service.revision_limiter),
        )
    finally:
        with anyio.CancelScope(shield=True):
            await run_in_threadpool(command.close)


@router.post(
    "/revisions",
    status_code=201,
    responses={
        200: {
            "model": RevisionReply,
            "description": "A dry run, or no change: nothing was stored.",
        }
    },
)
async def create_revision(
    dataset_id: DatasetId,
    body: RevisionBody,
    query: DryRunQuery,
    request: Request,
    response: Response,
    service: AppStateDep,
    principal: PrincipalDep,
    idempotency_key: IdempotencyKeyDep,
) -> RevisionReply:
    """Change keys, annul items, correct sheets or add late ones. Earlier jobs keep their scores."""
    command = await run_in_threadpool(
        RevisionCommand,
        service.database,
        principal,
        dataset_id,
        body,
        service.settings,
        idempotency_key=idempotency_key,
        dry_run=query.dry_run,
    )
    dataset_lock = service.revision_locks.setdefault(dataset_id, asyncio.Lock())
    async with nullcontext() if query.dry_run else dataset_lock:
        reply = await _run_command(request, service, command)
    if reply.has_changes and not query.dry_run:
        response.headers["Location"] = f"/v1/datasets/{dataset_id}/revisions/{reply.revision}"
    else:
        response.status_code = 200
    return reply


@router.post("/revision-preview.csv", **describe_file_response(CSV))
async def export_revision_preview_csv(
    dataset_id: DatasetId,
    body: RevisionBody,
    request: Request,
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Download every examinee whose score, grade or pass a revision would change. Nothing is
    stored."""
    command = await run_in_threadpool(
        RevisionCommand,
        service.database,
        principal,
        dataset_id,
        body,
        service.settings,
        dry_run=True,
        max_listed=None,
    )
    reply = await _run_command(request, service, command)
    content = await service.run_in_limited_threadpool(lambda: render_impact_csv(reply.impact))
    return Response(content, headers=build_download_headers("revision-preview.csv"), media_type=CSV)


@router.get("/revisions", response_model=Page[Revision])
def list_dataset_revisions(
    dataset_id: DatasetId,
    paging: Annotated[IndexPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the dataset's revisions, oldest first."""
    revisions = load_revisions(
        service.database, principal, dataset_id, paging.start, paging.fetch_count
    )
    return build_page(paging, revisions, cursor_after=lambda last: last.revision + 1)


@router.get("/revisions/{revision}")
def get_revision(
    dataset_id: DatasetId,
    revision: Annotated[int, Path(ge=1, le=10**6, description="The revision's number.")],
    service: AppStateDep,
    principal: PrincipalDep,
) -> RevisedKey:
    """Get one revision, with its whole key."""
    return load_revision(service.database, principal, dataset_id, revision)
