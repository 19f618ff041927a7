"""`ETag`s and conditional GETs (RFC 9110, section 13.1.2).

Every GET route gets an `ETag` from the hash of its body, with no code of its own. A route that
streams its body, or that is slow, calls `raise_if_not_modified` instead.
"""

import hashlib

from fastapi import Request, Response

from examlens import __version__


class NotModifiedError(Exception):
    def __init__(self, etag: str) -> None:
        self.response = Response(status_code=304, headers={"ETag": etag})


def raise_if_not_modified(request: Request, *versions: str | float | None) -> None:
    """Derive the `ETag` from the URL and `versions`, and respond with 304 if the client has it.

    Call it after authorization. `versions` must change whenever the body can, as by an erasure.
    """
    identity = __version__, request.scope["path"], request.scope["query_string"], versions
    etag = request.state.etag = _compute_etag(repr(identity).encode())
    _check_precondition(request, etag)


def add_etag(request: Request, response: Response) -> None:
    """Add the `ETag` to a successful GET's `response`, or raise `NotModifiedError`."""
    if request.method != "GET" or response.status_code != 200:
        return
    etag = request.scope["state"].get("etag")
    if not etag and hasattr(response, "body"):
        etag = _compute_etag(response.body)
        _check_precondition(request, etag)
    if etag:
        response.raw_headers.append((b"etag", etag.encode()))


def _compute_etag(content: bytes | memoryview) -> str:
    return f'"{hashlib.sha256(content).hexdigest()[:32]}"'


def _check_precondition(request: Request, etag: str) -> None:
    """The comparison is weak, since a proxy that compresses the body prefixes `W/`."""
    for header in request.headers.getlist("if-none-match"):
        if any(tag.strip().removeprefix("W/") in (etag, "*") for tag in header.split(",")):
            raise NotModifiedError(etag)
