"""Limits a request body's size and idle time, and rejects a URL that no database can query."""

import asyncio

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from examlens.api.middleware.root_path import get_route_path
from examlens.api.routing import get_media_type
from examlens.core.errors import Fault, InputError, PayloadTooLargeError
from examlens.core.settings import Settings

MAX_NON_UPLOAD_BYTES = 32 << 20


class RequestLimitMiddleware:
    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self.app, self.settings = app, settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, path = Headers(scope=scope), get_route_path(scope)
        if "\0" in path or b"%00" in scope["query_string"]:
            raise InputError(Fault(message="the URL holds a NUL character"))
        max_bytes = self._get_max_body_bytes(path, headers)
        if int(headers.get("content-length", 0)) > max_bytes:
            raise PayloadTooLargeError(f"The body is larger than the limit of {max_bytes:,} bytes.")
        receive = _add_idle_timeout(receive, self.settings.body_timeout_seconds)
        return await RequestBodyLimitMiddleware(self.app, max_bytes)(scope, receive, send)

    def _get_max_body_bytes(self, path: str, headers: Headers) -> int:
        if path != "/v1/datasets":
            return min(MAX_NON_UPLOAD_BYTES, self.settings.max_upload_bytes)
        if get_media_type(headers) == "multipart/form-data":
            return self.settings.max_upload_bytes
        return min(self.settings.max_json_bytes, self.settings.max_upload_bytes)


def _add_idle_timeout(receive: Receive, timeout_seconds: float) -> Receive:
    """Limit the wait for each chunk of the body. The total duration is unlimited."""
    more_body = True

    async def receive_with_timeout() -> Message:
        nonlocal more_body
        if not more_body:  # the caller is waiting for `http.disconnect`
            return await receive()
        try:
            async with asyncio.timeout(timeout_seconds):
                message = await receive()
        except TimeoutError:
            detail = f"No more of the body came for {timeout_seconds:g} s. Send the request again."
            raise HTTPException(408, detail, headers={"Connection": "close"}) from None
        more_body = message.get("more_body", False)
        return message

    return receive_with_timeout
