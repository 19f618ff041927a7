"""Printable reports: one page for each candidate, or for each group."""

from typing import Annotated, Self

from fastapi import Query, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import HTMLResponse
from pydantic import Field, model_validator

from examlens.api.browsers import build_static_page
from examlens.api.routers.results.groups import GroupQuery
from examlens.api.routing import JobId, create_router
from examlens.api.state import AppStateDep, PrincipalDep
from examlens.core.documents import Document, Name
from examlens.services import printed_reports

router = create_router("/v1/jobs/{job_id}", "results")
Text = Annotated[str, Field(min_length=1)]


class CandidateQuery(Document):
    examinee_id: Text | None = None
    """The id of the candidate to print. Give either this, or `attribute` and `group`."""
    attribute: Name | None = None
    """To print a whole group of candidates, the attribute that defines it, such as `school`."""
    group: Text | None = None
    """The value of `attribute` that the candidates share, such as `North`."""

    @model_validator(mode="after")
    def _check_selector(self) -> Self:
        field_names = self.model_dump(
            include=set(CandidateQuery.model_fields), exclude_none=True
        ).keys()
        if field_names not in ({"examinee_id"}, {"attribute", "group"}):
            raise ValueError("give either `examinee_id`, or `attribute` and `group`")
        return self


class GroupReportQuery(GroupQuery):
    group: Text | None = None
    """The value of `attribute` to print a report for, such as `North`. By default, every value gets
    one."""
    min_size: Annotated[int, Field(ge=2, le=10**9)] = 5
    """A figure that is about fewer examinees than this is withheld."""


@router.get("/candidate-reports", response_class=HTMLResponse)
async def get_candidate_reports(
    job_id: JobId,
    query: Annotated[CandidateQuery, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Get a printable report for one candidate, or for each candidate in a group of up to 2,000."""

    def render_page() -> str:
        database, scores = service.database, service.job_scores.get(principal, job_id)
        if query.attribute and query.group:
            return printed_reports.render_group_candidate_reports(
                database,
                principal,
                scores,
                query.attribute,
                query.group,
                yield_cpu=service.priority.yield_cpu,
            )
        return printed_reports.render_candidate_report(
            database, principal, scores, query.examinee_id or ""
        )

    if query.examinee_id:  # never queued behind the reports of groups
        with service.priority.prioritize_request():
            return build_static_page(await run_in_threadpool(render_page))
    return build_static_page(await service.run_in_limited_threadpool(render_page))


@router.get("/group-reports", response_class=HTMLResponse)
async def get_group_reports(
    job_id: JobId,
    query: Annotated[GroupReportQuery, Query()],
    service: AppStateDep,
    principal: PrincipalDep,
) -> Response:
    """Get a printable report for one group, such as a school, or for each of up to 2,000 groups."""
    page = await service.run_in_limited_threadpool(
        lambda: printed_reports.render_group_reports(
            service.database,
            principal,
            service.job_scores.get(principal, job_id),
            yield_cpu=service.priority.yield_cpu,
            **query.model_dump(),
        )
    )
    return build_static_page(page)
