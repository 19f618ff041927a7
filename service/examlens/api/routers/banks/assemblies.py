"""Assemblies of forms from a bank."""

from functools import partial
from typing import Annotated

from fastapi import Body, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from examlens.api import examples
from examlens.api.downloads import CSV, build_download_headers, describe_file_response
from examlens.api.paging import Page, Paging, build_page
from examlens.api.routers.jobs import Prefer, parse_wait_seconds
from examlens.api.routing import BankId, ReasonQuery, create_router
from examlens.api.state import AppStateDep, IdempotencyKeyDep, PrincipalDep
from examlens.schemas.banks.assemblies import Assembly, AssemblyEntry, BankAssemblyRequest
from examlens.services.banks import assemblies

AssemblyId = Annotated[str, Path(description="The assembly's id.")]

router = create_router("/v1", "banks")


@router.post("/banks/{bank_id}/assemblies", status_code=202)
async def create_assembly(
    bank_id: BankId,
    body: Annotated[BankAssemblyRequest, Body(examples=[examples.ASSEMBLY])],
    request: Request,
    response: Response,
    service: AppStateDep,
    principal: PrincipalDep,
    idempotency_key: IdempotencyKeyDep,
    prefer: Prefer = None,
) -> Assembly:
    """Start to assemble parallel forms from the bank's current version."""
    submit = partial(
        assemblies.submit_assembly, service.database, principal, service.notify_workers
    )
    assembly_id = await service.run_in_limited_threadpool(
        partial(submit, bank_id, body, idempotency_key=idempotency_key)
    )
    response.headers["Location"] = f"{router.prefix}/assemblies/{assembly_id}"
    return await get_assembly(assembly_id, request, service, principal, prefer)


@router.get("/banks/{bank_id}/assemblies", response_model=Page[AssemblyEntry])
def list_assemblies(
    bank_id: BankId,
    query: Annotated[Paging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the bank's assemblies, newest first."""
    entries = assemblies.list_assemblies(
        service.database, principal, bank_id, query.cursor, query.fetch_count
    )
    return build_page(query, entries, cursor_after=lambda last: last.id)


@router.get("/assemblies/{assembly_id}")
async def get_assembly(
    assembly_id: AssemblyId,
    request: Request,
    service: AppStateDep,
    principal: PrincipalDep,
    prefer: Prefer = None,
) -> Assembly:
    """Get an assembly, with its progress and, once it has succeeded, its result."""
    load = partial(assemblies.load_assembly, service.database, principal, assembly_id)
    assembly = await run_in_threadpool(load)
    if assembly.finished_at or not (seconds := parse_wait_seconds(prefer)):
        return assembly
    await service.operation_poller.wait(request, assembly_id, seconds)
    return await run_in_threadpool(load)


@router.post("/assemblies/{assembly_id}/cancel")
def cancel_assembly(
    assembly_id: AssemblyId, query: ReasonQuery, service: AppStateDep, principal: PrincipalDep
) -> Assembly:
    """Stop an assembly that has not ended. A cancelled assembly keeps no forms."""
    return assemblies.stop_assembly(service.database, principal, assembly_id, query.reason)


@router.get("/assemblies/{assembly_id}/forms.csv", **describe_file_response(CSV))
def export_assembled_forms_csv(
    assembly_id: AssemblyId, service: AppStateDep, principal: PrincipalDep
) -> Response:
    """Download all forms, with the columns `form` and `item_id`."""
    content = assemblies.export_forms(service.database, principal, assembly_id)
    return Response(content, media_type=CSV, headers=build_download_headers("forms.csv"))


@router.get(
    "/assemblies/{assembly_id}/forms/{form_number}/items.csv", **describe_file_response(CSV)
)
def export_form_items_csv(
    assembly_id: AssemblyId,
    form_number: Annotated[int, Path(description="The form's number, from 1.")],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Download one form as the `items` part of the upload after its administration."""
    content = assemblies.export_form_items(service.database, principal, assembly_id, form_number)
    headers = build_download_headers(f"form-{form_number}.csv")
    return Response(content, media_type=CSV, headers=headers)
