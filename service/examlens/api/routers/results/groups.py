"""A job's results by group."""

from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from examlens.api.downloads import CSV, build_download_headers, describe_file_response
from examlens.api.paging import IndexPaging, Page, build_index_page
from examlens.api.routing import JobId, create_router
from examlens.api.state import AppStateDep, PrincipalDep
from examlens.core.documents import Document, Name
from examlens.report.exports.group_table import render_group_csv
from examlens.schemas.results.groups import GroupResult
from examlens.services.analyses.groups import compute_group_results

router = create_router("/v1/jobs/{job_id}", "results")


class GroupQuery(Document):
    attribute: Name
    """The examinee attribute whose values form the groups, such as `school`."""
    min_size: Annotated[int, Field(ge=1, le=10**9)] = 5
    """A figure that is about fewer examinees than this is withheld. Set it to 1 to show all
    figures."""


class GroupPaging(GroupQuery, IndexPaging):
    pass


class GroupPage(Page[GroupResult]):
    """A page of groups, sorted by name. The examinees who have no value form the last group."""

    everyone: GroupResult
    """The same figures as for a group, over all examinees. A figure excludes the withheld groups if
    it would disclose theirs; its `count` is the number of examinees that it covers."""


@router.get("/groups", response_model=GroupPage)
async def list_groups(
    job_id: JobId,
    query: Annotated[GroupPaging, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """List each group's counts, means, pass rate, grades and item results, beside those of all
    examinees."""

    def build_response() -> Response:
        table = compute_group_results(
            service.database,
            service.job_scores.get(principal, job_id),
            query.attribute,
            query.min_size,
        )
        group_rows = range(1, len(table.names))  # row 0 is all examinees
        return build_index_page(
            query,
            range(query.start, len(group_rows)),
            lambda indices: [table.get_row(group_rows[index]) for index in indices],
            everyone=table.get_row(0),
        )

    return await service.run_in_limited_threadpool(build_response)


@router.get("/groups.csv", **describe_file_response(CSV))
async def export_groups_csv(
    job_id: JobId,
    query: Annotated[GroupQuery, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Download the results by group as CSV. The first row is for all examinees."""
    content = await service.run_in_limited_threadpool(
        lambda: render_group_csv(
            compute_group_results(
                service.database,
                service.job_scores.get(principal, job_id),
                query.attribute,
                query.min_size,
            )
        )
    )
    return Response(content, headers=build_download_headers("groups.csv"), media_type=CSV)
