"""Every error as an RFC 9457 problem document, or as a page for a browser that asked for one."""

from collections.abc import Mapping, Sequence
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from examlens.api.browsers import (
    build_static_page,
    is_browser_navigation,
    is_browser_request,
    is_page_request,
    render_scripted_page,
)
from examlens.core.disk_space import is_disk_full
from examlens.core.documents import Document
from examlens.core.errors import (
    DatabaseFullError,
    ExamlensError,
    Fault,
    JobNotFinishedError,
    TemporaryDirectoryFullError,
)
from examlens.core.json_parsing import convert_validation_errors
from examlens.core.logging import log
from examlens.report.templating import TEMPLATES
from examlens.storage.database import OUTAGES, is_full

MEDIA_TYPE = "application/problem+json"
_BASIC_CHALLENGE, _BEARER_CHALLENGE = 'Basic realm="examlens"', 'Bearer realm="examlens"'


class Problem(Document):
    """An error, as an RFC 9457 problem document."""

    type: str = "about:blank"
    """This is always `about:blank`, since the HTTP status tells the kind of problem."""
    title: str
    """The standard name of the HTTP status, such as `Not Found`."""
    status: int
    """The HTTP status code of the response."""
    detail: str
    """What went wrong, and how to fix it."""
    errors: list[Fault]
    """If the input was faulty, its first 20 faults, each with its location."""


class _ProblemResponse(Response):
    """A problem as JSON or as a page. The choice is made on sending, when the request is known."""

    def __init__(self, document: Problem, headers: Mapping[str, str] | None) -> None:
        super().__init__(document.model_dump_json(), document.status, headers, MEDIA_TYPE)
        self.document = document

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self.status_code == 401:
            request_headers = Headers(scope=scope)
            if scope["method"] == "GET" and is_browser_navigation(request_headers):
                return await _render_sign_in_page(scope["state"]["prefix"])(scope, receive, send)
            # A browser would prompt for Basic credentials, and cache them with no way to sign out.
            if not is_browser_request(request_headers):
                self.headers.append("WWW-Authenticate", _BASIC_CHALLENGE)
            self.headers.append("WWW-Authenticate", _BEARER_CHALLENGE)
        if is_page_request(scope):
            return await self._render_page(scope["state"]["prefix"])(scope, receive, send)
        return await super().__call__(scope, receive, send)

    def _render_page(self, prefix: str) -> Response:
        seconds, template = self.headers.get("retry-after"), TEMPLATES.get_template("problem.html")
        html = template.render(problem=self.document, seconds=seconds, prefix=prefix)
        page = build_static_page(html, self.status_code)
        for name, value in self.headers.items():
            if not name.startswith("content-"):
                page.headers.append(name, value)
        if seconds:
            page.headers["Refresh"] = seconds
        return page


def _render_sign_in_page(prefix: str) -> Response:
    page = render_scripted_page(
        "home_link.html", 401, script="link-page.js", prefix=prefix, needs_key=True
    )
    page.headers["WWW-Authenticate"] = _BEARER_CHALLENGE
    return page


def build_problem(
    status: int, detail: str, faults: Sequence[Fault] = (), headers: Mapping[str, str] | None = None
) -> Response:
    body = Problem(
        title=HTTPStatus(status).phrase, status=status, detail=detail, errors=list(faults)
    )
    return _ProblemResponse(body, headers)


def convert_to_problem(error: Exception) -> Response:
    if isinstance(error, RequestValidationError):
        error = convert_validation_errors(error.errors())
    elif is_full(error):
        log.error("the database is out of disk space", exc_info=error)
        error = DatabaseFullError()
    elif is_disk_full(error):  # the only files that a request writes are temporary ones
        log.error("TMPDIR is out of disk space", exc_info=error)
        error = TemporaryDirectoryFullError()
    if isinstance(error, ExamlensError):
        response = build_problem(error.status, error.detail, error.faults)
        if isinstance(error, JobNotFinishedError):
            response.headers["Retry-After"] = "2"
        return response
    if isinstance(error, HTTPException):
        return build_problem(error.status_code, error.detail, headers=error.headers)
    if isinstance(error, ClientDisconnect):
        return build_problem(400, "The client disconnected before the request was complete.")
    if isinstance(error, OUTAGES):
        log.warning("the database is unreachable", exc_info=error)
        return build_problem(
            503, "The database is unreachable. Try again.", headers={"Retry-After": "2"}
        )
    log.error("unexpected error", exc_info=error)
    return build_problem(
        500, "An internal error. The log has it under this response's X-Request-ID."
    )


def register_problem_handlers(app: FastAPI) -> None:
    """Override two of FastAPI's handlers. `TelemetryMiddleware` handles all other errors."""

    async def handle_error(_request: Request, error: Exception) -> Response:
        return convert_to_problem(error)

    for error_type in (RequestValidationError, HTTPException):
        app.add_exception_handler(error_type, handle_error)
