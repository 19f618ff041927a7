"""Builds the ASGI application."""

from functools import cache, partial

from fastapi import FastAPI, Request, Response
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.multiprocess import MultiProcessCollector

from examlens import __version__
from examlens.api import openapi
from examlens.api.auth.middleware import DOCS_ASSETS, AuthConfig, AuthMiddleware
from examlens.api.auth.route_table import RouteTable
from examlens.api.middleware.request_limits import RequestLimitMiddleware
from examlens.api.middleware.root_path import RootPathMiddleware, get_route_path
from examlens.api.middleware.telemetry import TelemetryMiddleware
from examlens.api.problems import build_problem, register_problem_handlers
from examlens.api.routers import audit, calibrations, datasets, jobs, operations, revisions
from examlens.api.routers.banks import assemblies, banks, standards
from examlens.api.routers.banks import items as bank_items
from examlens.api.routers.browser import docs, pages, sessions
from examlens.api.routers.publications import lifecycle, official_results
from examlens.api.routers.results import (
    compromise,
    groups,
    imports,
    penalty,
    printed_reports,
    raters,
    reports,
    score_tables,
    scores,
    similarity,
)
from examlens.api.state import AppState
from examlens.services.monitoring import TaskMetrics, WebhookMetrics
from examlens.services.sessions import is_session_revoked


def create_app(
    service: AppState, auth_config: AuthConfig, metrics_directory: str | None = None
) -> FastAPI:
    """With `metrics_directory`, request metrics are summed over the processes that write there."""
    app: FastAPI = FastAPIOffline(
        title="examlens",
        version=__version__,
        description=openapi.DESCRIPTION,
        static_url=DOCS_ASSETS,
        redoc_url=None,
        docs_url=None,
        separate_input_output_schemas=False,
        generate_unique_id_function=lambda route: route.name,
    )
    for module in (
        pages,
        sessions,
        operations,
        official_results,  # early, since routes are matched in order
        datasets,
        revisions,
        jobs,
        scores,
        reports,
        groups,
        printed_reports,
        score_tables,
        penalty,
        imports,
        similarity,
        compromise,
        raters,
        calibrations,
        banks,
        bank_items,
        standards,
        assemblies,
        lifecycle,
        audit,
        docs,
    ):
        app.include_router(module.router)
    generate_openapi = app.openapi
    app.openapi = cache(lambda: openapi.complete_openapi(generate_openapi()))  # type: ignore[method-assign]

    app.state.service, app.state.metrics = service, CollectorRegistry()
    app.state.requires_key = bool(auth_config.keys)
    app.state.metrics.register(TaskMetrics(service.database))
    if service.settings.webhook_url:
        app.state.metrics.register(WebhookMetrics(service.database))
    if metrics_directory:
        MultiProcessCollector(app.state.metrics, metrics_directory)  # type: ignore[no-untyped-call]
    else:
        ProcessCollector(registry=app.state.metrics)
    register_problem_handlers(app)
    routes = RouteTable(app.routes)
    app.add_exception_handler(405, partial(_reject_method, routes))
    app.add_middleware(RequestLimitMiddleware, settings=service.settings)
    app.add_middleware(
        AuthMiddleware,
        config=auth_config,
        routes=routes,
        is_session_revoked=partial(is_session_revoked, service.database),
    )
    app.add_middleware(
        TelemetryMiddleware, registry=None if metrics_directory else app.state.metrics
    )
    app.add_middleware(RootPathMiddleware, prefix=service.settings.root_path)
    return app


async def _reject_method(routes: RouteTable, request: Request, _error: Exception) -> Response:
    """Respond with 405. FastAPI would list only the methods of the path's first route."""
    allowed = ", ".join(routes.get_methods(get_route_path(request.scope)))
    return build_problem(405, f"This path takes only {allowed}.", headers={"Allow": allowed})
