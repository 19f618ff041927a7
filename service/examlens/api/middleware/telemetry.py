"""Gives each request an id, a log line, its metrics, and a problem document if it fails."""

import re
import secrets
import time

import structlog
from prometheus_client import CollectorRegistry, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from examlens.api.problems import convert_to_problem
from examlens.core.logging import log

_VALID_REQUEST_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS")
_HEADERS = [(b"x-content-type-options", b"nosniff"), (b"cache-control", b"no-store")]


class TelemetryMiddleware:
    def __init__(self, app: ASGIApp, registry: CollectorRegistry | None) -> None:
        self.app = app
        self.duration_histogram = Histogram(
            "examlens_http_request_seconds",
            "The time taken to answer a request.",
            ["method", "route", "status"],
            buckets=(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60),
            registry=registry,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        client_id = Headers(scope=scope).get("x-request-id", "")
        request_id = client_id if _VALID_REQUEST_ID.fullmatch(client_id) else secrets.token_hex(8)
        start_time, status = time.perf_counter(), 0

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status, id_header = message["status"], (b"x-request-id", request_id.encode())
                auth_headers = scope["state"].get("response_headers", ())
                message["headers"] = [*message["headers"], *_HEADERS, *auth_headers, id_header]
            await send(message)

        with structlog.contextvars.bound_contextvars(request_id=request_id):
            try:
                await self.app(scope, receive, send_with_id)
            except Exception as error:
                if status:
                    raise  # drop the connection, so that a truncated body is detectable
                await convert_to_problem(error)(scope, receive, send_with_id)
            finally:
                self._record_request(scope, status, time.perf_counter() - start_time)
        return None

    def _record_request(self, scope: Scope, status: int, seconds: float) -> None:
        # The route's pattern, since a path may hold an examinee's id.
        route = getattr(scope.get("route"), "path", "unmatched")
        method = scope["method"] if scope["method"] in _METHODS else "OTHER"
        self.duration_histogram.labels(method, route, status).observe(seconds)
        ids = {
            name: value[:40]
            for name, value in scope.get("path_params", {}).items()
            if name in ("job_id", "dataset_id")
        }
        key = scope.get("state", {}).get("api_key")
        log.info(
            "request",
            method=method,
            route=route,
            status=status,
            ms=round(seconds * 1000, 1),
            api_key=key,
            **ids,
        )
