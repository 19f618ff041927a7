"""Datasets."""

from collections.abc import Iterator
from itertools import chain
from typing import Annotated

from fastapi import Path, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import Field

from examlens.api.downloads import CSV, build_download_headers, describe_file_response
from examlens.api.openapi import UPLOAD_BODY
from examlens.api.paging import NameFilter, Page, build_page
from examlens.api.routing import DatasetId, DryRunQuery, ReasonParameter, ReasonQuery, create_router
from examlens.api.state import AppStateDep, IdempotencyKeyDep, PrincipalDep
from examlens.api.uploads import read_upload
from examlens.core.documents import Document, Name
from examlens.services import datasets
from examlens.services.datasets import Dataset, DatasetUpdate
from examlens.services.sheets import StoredSheet, load_sheet

router = create_router("/v1/datasets", "datasets")


class AtRevision(Document):
    revision: Annotated[int, Field(ge=1, le=10**6)] | None = None
    """The number of the revision to export. The default is the latest."""


class ErasureQuery(ReasonParameter):
    alias: Annotated[list[Name], Field(max_length=20)] = []
    """A further term that names the examinee, to redact in every reason. It may be repeated."""


@router.post(
    "",
    status_code=201,
    responses={200: {"model": Dataset, "description": "A dry run: nothing was stored."}},
    openapi_extra={"requestBody": UPLOAD_BODY},
)
async def create_dataset(
    request: Request,
    response: Response,
    query: DryRunQuery,
    service: AppStateDep,
    principal: PrincipalDep,
    idempotency_key: IdempotencyKeyDep,
) -> Dataset:
    """Upload an exam, as files or as one JSON document."""
    exam, database = await read_upload(request, service), service.database
    if query.dry_run:
        response.status_code = 200
        return datasets.describe_upload(principal, exam)
    dataset = await service.run_in_limited_threadpool(
        lambda: datasets.create_dataset(database, principal, exam, idempotency_key)
    )
    response.headers["Location"] = f"{router.prefix}/{dataset.id}"
    return dataset


@router.get("", response_model=Page[Dataset])
def list_datasets(
    query: Annotated[NameFilter, Query()], service: AppStateDep, principal: PrincipalDep
) -> Response:
    """List the datasets, newest first."""
    ids = datasets.list_dataset_ids(
        service.database, principal, query.to_filters(), query.cursor, query.fetch_count
    )
    return build_page(
        query,
        ids,
        cursor_after=lambda last_id: last_id,
        describe=lambda page_ids: datasets.describe_datasets(service.database, principal, page_ids),
    )


@router.get("/{dataset_id}")
def get_dataset(dataset_id: DatasetId, service: AppStateDep, principal: PrincipalDep) -> Dataset:
    """Get a dataset, with its latest key."""
    return datasets.describe_dataset(service.database, principal, dataset_id)


@router.patch("/{dataset_id}")
def update_dataset(
    dataset_id: DatasetId, body: DatasetUpdate, service: AppStateDep, principal: PrincipalDep
) -> Dataset:
    """Rename a dataset."""
    return datasets.update_dataset(service.database, principal, dataset_id, body)


@router.get("/{dataset_id}/responses.csv", **describe_file_response(CSV))
def export_responses_csv(
    dataset_id: DatasetId,
    query: Annotated[AtRevision, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Download the stored marks as CSV, with a row for each examinee. The file can be uploaded
    again."""
    parts = datasets.stream_responses(service.database, principal, dataset_id, query.revision)
    return _build_csv_response(parts, "responses.csv")


@router.get("/{dataset_id}/ratings.csv", **describe_file_response(CSV))
def export_ratings_csv(
    dataset_id: DatasetId,
    query: Annotated[AtRevision, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Download the stored ratings as CSV, with a row for each. The file can be uploaded again."""
    parts = datasets.stream_ratings(service.database, principal, dataset_id, query.revision)
    return _build_csv_response(parts, "ratings.csv")


def _build_csv_response(parts: Iterator[bytes], name: str) -> Response:
    # Generate the header and the first rows now, while an error can still set the status.
    content = chain([next(parts), next(parts)], parts)
    return StreamingResponse(content, headers=build_download_headers(name), media_type=CSV)


@router.get("/{dataset_id}/examinees/{examinee_id:text}")
def get_sheet(
    dataset_id: DatasetId,
    examinee_id: Annotated[str, Path(description="The examinee's id.")],
    service: AppStateDep,
    principal: PrincipalDep,
) -> StoredSheet:
    """Get one examinee's latest marks, as their booklet prints them."""
    return load_sheet(service.database, principal, dataset_id, examinee_id)


@router.delete("/{dataset_id}/examinees/{examinee_id:text}", status_code=204)
def delete_examinee(
    dataset_id: DatasetId,
    examinee_id: Annotated[str, Path(description="The examinee's id.")],
    service: AppStateDep,
    principal: PrincipalDep,
    query: Annotated[ErasureQuery, Query()],
) -> None:
    """Erase one person from the dataset, its revisions and its jobs. Unfinished jobs restart, and
    the statistics of finished ones are recomputed. For a deleted dataset, this redacts its audit
    entries, calibrations and banks."""
    task_count = datasets.erase_examinee(
        service.database,
        principal,
        dataset_id,
        examinee_id,
        reason=query.reason,
        aliases=query.alias,
    )
    service.notify_workers(dataset_id, task_count)
    service.cache.clear()


@router.delete("/{dataset_id}", status_code=204)
def delete_dataset(
    dataset_id: DatasetId, query: ReasonQuery, service: AppStateDep, principal: PrincipalDep
) -> None:
    """Delete a dataset with its jobs and scores, even while a job runs. Its calibrations are
    kept."""
    datasets.delete_dataset(service.database, principal, dataset_id, query.reason)
    service.cache.clear()
