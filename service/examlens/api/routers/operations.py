"""Health, readiness and metrics."""

from typing import Literal

from fastapi import Request, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from examlens import __version__
from examlens.api.routing import create_router
from examlens.api.state import AppStateDep, PrincipalDep
from examlens.core.documents import Document
from examlens.services.monitoring import JobMetrics, check_readiness

router = create_router("", "operations")


class Health(Document):
    """The service is up."""

    status: Literal["ok"] = "ok"
    """This is always `ok`. If the service is unhealthy, the response is a problem document."""
    version: str = __version__
    """The version of examlens."""


@router.get("/healthz")
async def get_health() -> Health:
    """Check that the process responds."""
    return Health()


@router.get("/readyz")
def get_readiness(service: AppStateDep) -> Health:
    """Check that the database responds and that there is free disk space. The broker is not
    checked."""
    check_readiness(service.database)
    return Health()


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request, service: AppStateDep, principal: PrincipalDep) -> Response:
    """Get the service's metrics in Prometheus's text format. A key with a project gets only the
    metrics of that project's jobs."""
    content = generate_latest(JobMetrics(service.database, principal))
    if principal.project is None:
        content += generate_latest(request.app.state.metrics)
    return Response(content, media_type=CONTENT_TYPE_PLAIN_0_0_4)
