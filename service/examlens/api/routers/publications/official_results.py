"""A publication's official results, which contain no keys or item statistics."""

from functools import partial
from itertools import chain
from typing import Annotated

from fastapi import Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import Field

from examlens.api.auth.route_table import require_permission
from examlens.api.browsers import build_static_page
from examlens.api.conditional import raise_if_not_modified
from examlens.api.downloads import CSV, build_download_headers, describe_file_response
from examlens.api.paging import IndexPaging, Page, build_index_page
from examlens.api.routers.publications.lifecycle import PublicationId
from examlens.api.routers.results.printed_reports import CandidateQuery
from examlens.api.routers.results.scores import ExportQuery
from examlens.api.routing import create_router
from examlens.api.state import AppState, AppStateDep, PrincipalDep, get_app_state, get_principal
from examlens.core.documents import Document
from examlens.core.principal import Principal
from examlens.schemas.publications import MAX_VERSION, PublishedScore
from examlens.services.publications.results import PublishedScores, load_result_json

router = create_router("/v1/publications/{publication_id}", "publications")
get_with_results_role = partial(router.get, openapi_extra=require_permission("results"))


class VersionQuery(Document):
    version: Annotated[int, Field(ge=1, le=MAX_VERSION)] | None = None
    """The version of the results. The default is the current one."""


class VersionPaging(VersionQuery, IndexPaging):
    pass


class VersionExportQuery(VersionQuery, ExportQuery):
    pass


class VersionCandidateQuery(VersionQuery, CandidateQuery):
    pass


def _load_scores(
    service: AppState, principal: Principal, publication_id: str, query: VersionQuery
) -> PublishedScores:
    return PublishedScores.load(
        service.database, principal, service.job_scores, publication_id, query.version
    )


@get_with_results_role("/examinees/{examinee_id:text}", response_model=PublishedScore)
async def get_published_examinee(
    publication_id: PublicationId,
    examinee_id: Annotated[str, Path(description="The examinee's id.")],
    query: Annotated[VersionQuery, Query()],
    request: Request,
) -> Response:
    """Get one examinee's official result."""
    # Called directly, since injecting them costs a tenth of this route's time.
    database, principal = (await get_app_state(request)).database, await get_principal(request)
    load = partial(
        load_result_json, database, principal, publication_id, examinee_id, query.version
    )
    # SQLite's readers wait for no lock or network, and the query is faster than a thread switch.
    content = load() if database.is_sqlite else await run_in_threadpool(load)
    return Response(content, media_type="application/json")


@get_with_results_role("/examinees", response_model=Page[PublishedScore])
def list_published_examinees(
    publication_id: PublicationId,
    query: Annotated[VersionPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the official results, in the order of the upload."""
    scores = _load_scores(service, principal, publication_id, query)
    return build_index_page(
        query,
        range(query.start, scores.examinee_count),
        lambda indices: scores.get_rows(indices[0], indices[-1] + 1) if indices else [],
    )


@get_with_results_role("/examinees.csv", **describe_file_response(CSV))
def export_published_examinees_csv(
    publication_id: PublicationId,
    query: Annotated[VersionExportQuery, Query()],
    request: Request,
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Download the official results as CSV."""
    scores = _load_scores(service, principal, publication_id, query)
    raise_if_not_modified(request, scores.version.id, scores.job_scores.erasure_token)
    parts = scores.stream_csv(query.bind_attributes(scores.job_scores))
    # Generate the first chunk now, while an error can still set the status.
    return StreamingResponse(
        chain([next(parts)], parts), headers=build_download_headers("examinees.csv"), media_type=CSV
    )


@get_with_results_role("/candidate-reports", response_class=HTMLResponse)
async def get_published_candidate_reports(
    publication_id: PublicationId,
    query: Annotated[VersionCandidateQuery, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Get the printable official report of one candidate, or of each in a group of up to 2,000."""

    def render_page() -> str:
        scores = _load_scores(service, principal, publication_id, query)
        if query.attribute and query.group:
            return scores.render_group_candidate_reports(
                query.attribute, query.group, service.priority.yield_cpu
            )
        return scores.render_candidate_report(query.examinee_id or "")

    if query.examinee_id:
        with service.priority.prioritize_request():
            return build_static_page(await run_in_threadpool(render_page))
    return build_static_page(await service.run_in_limited_threadpool(render_page))
