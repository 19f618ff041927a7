"""The results of a job's answer-similarity screening."""

from collections.abc import Callable, Sequence
from typing import Annotated

from fastapi import Query, Response

from examlens.analysis.similarity.report import SimilarityReport
from examlens.api.downloads import CSV, build_download_headers, describe_file_response
from examlens.api.paging import IndexPaging, Page, build_list_page
from examlens.api.routing import JobId, create_router
from examlens.api.state import AppState, AppStateDep, PrincipalDep
from examlens.core.documents import Document, Name
from examlens.core.principal import Principal
from examlens.report.exports.similarity_tables import render_center_csv, render_pair_csv
from examlens.schemas.results.similarity import (
    CentreSummary,
    SimilarCluster,
    SimilaritySummary,
    SimilarPair,
)
from examlens.services.analyses.similarity import load_similarity_report

router = create_router("/v1/jobs/{job_id}", "results")


class CenterFilter(Document):
    centre: Name | None = None
    """Give only the entries of this centre."""

    def filter_entries[Entry: (SimilarPair, SimilarCluster)](
        self, entries: list[Entry]
    ) -> list[Entry]:
        return [entry for entry in entries if self.centre in (None, entry.centre)]


class CenterPaging(CenterFilter, IndexPaging):
    pass


class WithSummary(Document):
    summary: SimilaritySummary
    """The totals of the screen for the whole exam, regardless of any filter."""


class SimilarPairPage(WithSummary, Page[SimilarPair]):
    """A page of pairs with similar answers, the most significant first."""


class SimilarClusterPage(WithSummary, Page[SimilarCluster]):
    """A page of clusters, in the order of their most significant pairs."""


class CentrePage(WithSummary, Page[CentreSummary]):
    """A page of centres. Those with the most listed examinees come first, and ties go by name."""


async def _build_similarity_page(
    service: AppState,
    principal: Principal,
    job_id: str,
    paging: IndexPaging,
    select_entries: Callable[[SimilarityReport], Sequence[Document]],
) -> Response:
    """Return a page of the list that `select_entries` picks, with the screening's summary."""

    def build_response() -> Response:
        report = load_similarity_report(service.database, principal, job_id)
        return build_list_page(paging, select_entries(report), summary=report.summarize())

    return await service.run_in_limited_threadpool(build_response)


@router.get("/similar-pairs", response_model=SimilarPairPage)
async def list_similar_pairs(
    job_id: JobId,
    query: Annotated[CenterPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the pairs whose answers are improbably similar. A pair is grounds for a review, never
    proof."""

    return await _build_similarity_page(
        service, principal, job_id, query, lambda report: query.filter_entries(report.pairs)
    )


@router.get("/similar-pairs.csv", **describe_file_response(CSV))
async def export_similar_pairs_csv(
    job_id: JobId,
    query: Annotated[CenterFilter, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Download the pairs with similar answers as CSV."""
    content = await service.run_in_limited_threadpool(
        lambda: render_pair_csv(
            query.filter_entries(load_similarity_report(service.database, principal, job_id).pairs)
        )
    )
    return Response(content, headers=build_download_headers("similar-pairs.csv"), media_type=CSV)


@router.get("/similar-clusters", response_model=SimilarClusterPage)
async def list_similar_clusters(
    job_id: JobId,
    query: Annotated[CenterPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the clusters, which are sets of examinees who are joined by listed pairs."""

    return await _build_similarity_page(
        service, principal, job_id, query, lambda report: query.filter_entries(report.clusters)
    )


@router.get("/similar-centres", response_model=CentrePage)
async def list_similar_centres(
    job_id: JobId,
    paging: Annotated[IndexPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List the centres, each with how many examinees were screened and how many are in a listed
    pair."""

    return await _build_similarity_page(
        service, principal, job_id, paging, SimilarityReport.summarize_centers
    )


@router.get("/similar-centres.csv", **describe_file_response(CSV))
async def export_similar_centres_csv(
    job_id: JobId, service: AppStateDep, principal: PrincipalDep
) -> Response:
    """Download the screen's counts for every centre as CSV."""
    content = await service.run_in_limited_threadpool(
        lambda: render_center_csv(
            load_similarity_report(service.database, principal, job_id).summarize_centers()
        )
    )
    return Response(content, headers=build_download_headers("similar-centres.csv"), media_type=CSV)
