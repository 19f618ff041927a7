"""The items of a bank."""

import io
from typing import IO, Annotated

from fastapi import Path, Query, Request, Response

from examlens.analysis.banks.item_file import ImportOptions
from examlens.api.downloads import CSV, build_download_headers, describe_file_response
from examlens.api.openapi import ITEM_IMPORT_BODY
from examlens.api.paging import IndexPaging, Page, build_page
from examlens.api.routing import BankId, create_router, get_media_type
from examlens.api.state import AppStateDep, IdempotencyKeyDep, PrincipalDep
from examlens.api.uploads import open_parts, read_options
from examlens.core.errors import Fault, InputError, UnsupportedMediaTypeError
from examlens.core.json_parsing import parse_json, validate_document
from examlens.report.bank_table import render_bank_csv
from examlens.schemas.banks.bank import BankVersion
from examlens.schemas.banks.edits import ItemImport, ItemPatch
from examlens.schemas.banks.items import BankItem, BankItemDetail
from examlens.schemas.calibration import ItemStatus
from examlens.services.banks import banks, versions

ItemId = Annotated[str, Path(description="The item's id.")]

router = create_router("/v1/banks", "banks")


class BankItemFilter(IndexPaging):
    status: ItemStatus | None = None
    """List only the items with this status."""


@router.get("/{bank_id}/items", response_model=Page[BankItem])
def list_bank_items(
    bank_id: BankId,
    query: Annotated[BankItemFilter, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List a bank's items, in the order in which they were added."""
    entries = banks.list_items(
        service.database,
        principal,
        bank_id,
        status=query.status,
        start=query.start,
        limit=query.fetch_count,
    )
    return build_page(
        query,
        entries,
        cursor_after=lambda last: last[0] + 1,
        describe=lambda page_entries: [item for _, item in page_entries],
    )


@router.get("/{bank_id}/items.csv", **describe_file_response(CSV))
def export_bank_items_csv(
    bank_id: BankId, service: AppStateDep, principal: PrincipalDep
) -> Response:
    """Download a bank's items as CSV. The file can be imported again."""
    _, items = banks.load_items(service.database, principal, bank_id)
    headers = build_download_headers("items.csv")
    return Response(render_bank_csv(items.values()), headers=headers, media_type=CSV)


@router.post("/{bank_id}/items", status_code=201, openapi_extra={"requestBody": ITEM_IMPORT_BODY})
async def import_bank_items(
    bank_id: BankId,
    request: Request,
    service: AppStateDep,
    principal: PrincipalDep,
    idempotency_key: IdempotencyKeyDep,
) -> BankVersion:
    """Add items to a bank or change them, from a file or from JSON, as a new version."""
    target = service.database, principal, bank_id

    async def import_file(file: IO[bytes], options: ImportOptions) -> BankVersion:
        return await service.run_in_limited_threadpool(
            lambda: versions.import_item_file(*target, file, options, idempotency_key)
        )

    media_type = get_media_type(request.headers)
    if media_type == "multipart/form-data":
        async with open_parts(request, ("items", "options")) as parts:
            if "items" not in parts:
                raise InputError(Fault(message="the file is missing or empty", file="items"))
            return await import_file(parts["items"], read_options(parts, ImportOptions))
    if media_type == CSV:
        return await import_file(io.BytesIO(await request.body()), ImportOptions())
    if media_type != "application/json":
        raise UnsupportedMediaTypeError(
            "Send multipart/form-data with an `items` file, text/csv or application/json."
        )
    body = await request.body()
    return await service.run_in_limited_threadpool(
        lambda: versions.import_items(
            *target, validate_document(ItemImport, parse_json(body)), idempotency_key
        )
    )


@router.patch("/{bank_id}/items/{item_id:text}")
def edit_bank_item(
    bank_id: BankId, item_id: ItemId, body: ItemPatch, service: AppStateDep, principal: PrincipalDep
) -> BankItemDetail:
    """Change one item's status, attributes, key or parameters, as a new version of the bank."""
    return versions.edit_item(service.database, principal, bank_id, item_id, body)


@router.get("/{bank_id}/items/{item_id:text}")
def get_bank_item(
    bank_id: BankId, item_id: ItemId, service: AppStateDep, principal: PrincipalDep
) -> BankItemDetail:
    """Get one item of a bank, with its history."""
    return banks.load_item(service.database, principal, bank_id, item_id)
