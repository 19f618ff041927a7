"""Shared route behavior: query validation, JSON parsing and JSON responses."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Coroutine, Sequence
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query, Request, Response, params
from fastapi.dependencies.utils import get_flat_params
from fastapi.routing import APIRoute
from pydantic_core import to_json
from starlette.concurrency import run_in_threadpool
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.datastructures import Headers, QueryParams

from examlens.api.conditional import NotModifiedError, add_etag
from examlens.api.problems import Problem
from examlens.api.waiting import retry_after_operations
from examlens.core.documents import Document, Reason
from examlens.core.errors import Fault, FaultCollector, UnsupportedMediaTypeError, truncate
from examlens.core.json_parsing import ObjectCheck, parse_json, validate_document

# Parsing a smaller body is faster than dispatching it to a thread.
_MAX_EVENT_LOOP_BODY_BYTES = 1 << 15


class _TextConvertor(PathConvertor):
    """Matches an id in a path, which may contain slashes and line breaks."""

    regex = "(?s:.*)"


register_url_convertor("text", _TextConvertor())


class BoundedRequest(Document):
    """A request body whose size limit is enforced while its JSON is parsed."""

    @classmethod
    @abstractmethod
    def create_object_check(cls) -> ObjectCheck:
        """The `check_object` of `parse_json`, for one request."""


class DryRun(Document):
    dry_run: bool = False
    """If true, the request is checked and answered as usual, but nothing is stored."""


class ReasonParameter(Document):
    reason: Reason | None = None
    """The reason for the change, which is kept in the audit trail."""


ReasonQuery = Annotated[ReasonParameter, Query()]
DryRunQuery = Annotated[DryRun, Query()]
DatasetId = Annotated[str, Path(description="The dataset's id.")]
JobId = Annotated[str, Path(description="The job's id.")]
BankId = Annotated[str, Path(description="The bank's id.")]
CalibrationId = Annotated[str, Path(description="The calibration's id.")]


def build_json_response(content: object) -> Response:
    """Serialize `content`, which must already match the route's response model."""
    return Response(to_json(content), media_type="application/json")


def get_media_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


class _ParsedRequest(Request):
    parsed: Any

    async def json(self) -> Any:
        return self.parsed


def _check_query(query: QueryParams, parameter_names: Sequence[str]) -> None:
    """Reject unknown and repeated parameters, which FastAPI would silently drop."""
    faults, counts = FaultCollector(), Counter(name for name, _ in query.multi_items())
    for name, count in counts.items():
        if name not in parameter_names:
            accepted = ", ".join(parameter_names) or "none"
            message = f"there is no such parameter; this route takes {accepted}"
        elif count > 1:
            message = f"it is given {count} times; give it once"
        else:
            continue
        faults.add(Fault(message=message, field=f"query.{truncate(name)}"))
    faults.raise_if_any()


class _StrictRoute(APIRoute):
    """Rejects an invalid query before the body is read.

    It parses a JSON body with `parse_json`, whose errors FastAPI would convert to a generic 400.
    """

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handler = super().get_route_handler()
        # FastAPI does not mark the fields of a query model as query parameters, so they are found
        # by ruling out the other kinds.
        not_in_query = params.Path, params.Header, params.Cookie
        fields = get_flat_params(self.dependant)
        parameter_names = sorted(
            field.alias for field in fields if not isinstance(field.field_info, not_in_query)
        )

        async def validate_and_handle(request: Request) -> Response:
            if request.scope["query_string"] and self.include_in_schema:
                _check_query(request.query_params, parameter_names)
            if self.body_field:
                request = await _parse_request(request, self.body_field.field_info.annotation)
            try:
                response = await retry_after_operations(request, lambda: handler(request))
                add_etag(request, response)
            except NotModifiedError as not_modified:
                return not_modified.response
            return response

        return validate_and_handle


async def _parse_request(original: Request, model: Any) -> Request:
    if get_media_type(original.headers) != "application/json":
        raise UnsupportedMediaTypeError("Send the body with `Content-Type: application/json`.")
    request = _ParsedRequest(original.scope, original.receive)
    body = await request.body()
    if len(body) <= _MAX_EVENT_LOOP_BODY_BYTES:
        request.parsed = parse_json(body)
    else:
        request.parsed = await run_in_threadpool(_parse_large_body, body, model)
    return request


def _parse_large_body(body: bytes, model: Any) -> Any:
    """Parse and validate, since FastAPI validates on the event loop unless it gets an instance."""
    if not (isinstance(model, type) and issubclass(model, Document)):
        return parse_json(body)
    check_object = model.create_object_check() if issubclass(model, BoundedRequest) else None
    return validate_document(model, parse_json(body, check_object=check_object))


def create_router(prefix: str, tag: str) -> APIRouter:
    problem = {"model": Problem, "description": "An error, as an RFC 9457 problem document."}
    responses: dict[int | str, dict[str, Any]] = {"4XX": problem, "503": problem, "507": problem}
    return APIRouter(prefix=prefix, tags=[tag], route_class=_StrictRoute, responses=responses)
