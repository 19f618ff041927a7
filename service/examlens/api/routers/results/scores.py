"""A job's summary, item reports and examinee scores."""

import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO, Annotated, Any

from fastapi import Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import Field

from examlens.api.conditional import raise_if_not_modified
from examlens.api.downloads import (
    CSV,
    PARQUET,
    build_download_headers,
    build_file_name,
    describe_file_response,
)
from examlens.api.paging import IndexPaging, Page, build_index_page
from examlens.api.routing import JobId, build_json_response, create_router
from examlens.api.state import AppState, AppStateDep, PrincipalDep
from examlens.core.documents import Document, Name
from examlens.core.principal import Principal
from examlens.report.exports import tables
from examlens.schemas.results.examinees import ExamineeRecord, ExamineeScore
from examlens.schemas.results.items import ItemReport, Verdict
from examlens.schemas.results.summary import Summary
from examlens.services.datasets import load_dataset_name
from examlens.services.results import (
    JobScores,
    load_job_item,
    load_job_items,
    load_job_summary,
)

router = create_router("/v1/jobs/{job_id}", "results")


class ItemFilter(Document):
    section: Name | None = None
    """Give only the items of this section."""
    verdict: Verdict | None = None
    """Give only the items that have this verdict."""

    def to_filters(self) -> dict[str, Any]:
        return self.model_dump(include={"section", "verdict"}, exclude_none=True)


class ItemPaging(ItemFilter, IndexPaging):
    pass


class ExportQuery(Document):
    attributes: Annotated[str, Field(max_length=4000)] = ""
    """The names of the examinee attributes to add as columns, separated by commas."""
    all_attributes: bool = False
    """Whether to add every attribute as a column, after those in `attributes`."""

    def bind_attributes(self, source: JobScores) -> tables.AttributeLoader:
        names = dict.fromkeys(filter(None, map(str.strip, self.attributes.split(","))))
        if self.all_attributes:
            names |= dict.fromkeys(source.exam.contents.attributes)
        return partial(source.get_attributes, list(names))


def _build_score_headers(
    service: AppState, principal: Principal, source: JobScores, suffix: str
) -> dict[str, str]:
    # `source` is cached, so its name may predate a rename.
    exam_name = load_dataset_name(service.database, principal, source.exam.id)
    return build_download_headers(build_file_name(exam_name, source.exam.revision, suffix))


@router.get("/summary")
def get_summary(job_id: JobId, service: AppStateDep, principal: PrincipalDep) -> Summary:
    """Get each section's main figures, the flagged items, and what the results were computed
    from."""
    return load_job_summary(service.database, principal, job_id)


@router.get("/items", response_model=Page[ItemReport])
def list_items(
    job_id: JobId,
    query: Annotated[ItemPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the item reports, in the exam's order."""
    reports = load_job_items(
        service.database, principal, job_id, query.to_filters(), query.start, query.fetch_count
    )
    return build_index_page(
        query, list(reports), lambda indices: [reports[index] for index in indices]
    )


@router.get("/items.csv", **describe_file_response(CSV))
def export_items_csv(
    job_id: JobId,
    query: Annotated[ItemFilter, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Download the main figures of the item reports as CSV."""
    items = list(load_job_items(service.database, principal, job_id, query.to_filters()).values())
    return Response(
        tables.render_item_csv(items), headers=build_download_headers("items.csv"), media_type=CSV
    )


@router.get("/items/{item_id:text}")
def get_item(
    job_id: JobId,
    item_id: Annotated[str, Path(description="The item's id.")],
    service: AppStateDep,
    principal: PrincipalDep,
) -> ItemReport:
    """Get the report on one item."""
    return load_job_item(service.database, principal, job_id, item_id)


@router.get("/examinees", response_model=Page[ExamineeScore])
def list_examinees(
    job_id: JobId,
    paging: Annotated[IndexPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the examinees' scores, in the order of the upload."""
    source = service.job_scores.get(principal, job_id)
    return build_index_page(
        paging,
        range(paging.start, source.examinee_count),
        lambda indices: source.get_scores(indices[0], indices[-1] + 1).to_rows() if indices else [],
    )


@router.get("/examinees.csv", **describe_file_response(CSV))
def export_examinees_csv(
    job_id: JobId,
    query: Annotated[ExportQuery, Query()],
    request: Request,
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Download all scores as CSV. A section's columns are named like `<section>_proficiency`."""
    source = service.job_scores.get(principal, job_id)
    raise_if_not_modified(request, source.erasure_token)
    parts = tables.stream_score_csv(source, query.bind_attributes(source))
    # Generate the first chunk now, while an error can still set the status.
    content = chain([next(parts)], parts)
    headers = _build_score_headers(service, principal, source, "examinees.csv")
    return StreamingResponse(content, headers=headers, media_type=CSV)


@router.get("/examinees.parquet", **describe_file_response(PARQUET))
async def export_examinees_parquet(
    job_id: JobId,
    query: Annotated[ExportQuery, Query()],
    request: Request,
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Download all scores as a Parquet file, with the same columns as the CSV."""
    source = await run_in_threadpool(service.job_scores.get, principal, job_id)
    raise_if_not_modified(request, source.erasure_token)
    headers = await run_in_threadpool(
        _build_score_headers, service, principal, source, "examinees.parquet"
    )
    file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        await service.run_in_limited_threadpool(
            lambda: tables.write_score_parquet(source, file, query.bind_attributes(source))
        )
    except BaseException:
        file.close()  # immediately, since the partial file may have filled the disk
        raise
    return StreamingResponse(_iter_file_blocks(file), headers=headers, media_type=PARQUET)


def _iter_file_blocks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while block := file.read(4 << 20):
            yield block


@router.get("/examinees/{examinee_id:text}", response_model=ExamineeRecord)
def get_examinee(
    job_id: JobId,
    examinee_id: Annotated[str, Path(description="The examinee's id.")],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Get one examinee's scores, explained item by item."""
    return build_json_response(service.job_scores.get(principal, job_id).get_record(examinee_id))
