"""Browser detection, and HTML responses with their content security policies."""

import re
from collections.abc import Mapping

from fastapi.responses import HTMLResponse
from starlette.datastructures import Headers
from starlette.types import Scope

from examlens import __version__
from examlens.api.middleware.root_path import get_route_path
from examlens.report.templating import TEMPLATES

# On other paths `Accept` is ignored: some HTTP libraries list text/html first by default.
PAGE_PATH = re.compile("/v1/(?:jobs|publications)/[^/]+/(report|candidate-reports|group-reports)")
_NO_SCRIPT = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; "
    "form-action 'none'"
)
_SAME_ORIGIN_SCRIPT = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'self'; form-action 'self'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)


def render_scripted_page(template_name: str, status: int = 200, **context: object) -> HTMLResponse:
    """Render a page that extends `home.html`, and may run only the service's own scripts."""
    html = TEMPLATES.get_template(template_name).render(version=__version__, **context)
    return HTMLResponse(html, status, {"Content-Security-Policy": _SAME_ORIGIN_SCRIPT})


def is_browser_navigation(headers: Headers) -> bool:
    """Browsers omit `Sec-Fetch-*` over remote HTTP, but still send `Upgrade-Insecure-Requests`."""
    return headers.get("sec-fetch-mode") == "navigate" or "upgrade-insecure-requests" in headers


def is_browser_request(headers: Headers) -> bool:
    return "origin" in headers or "sec-fetch-site" in headers or is_browser_navigation(headers)


def build_static_page(page: str, status: int = 200) -> HTMLResponse:
    """Return `page` with a policy that blocks all scripts and external resources."""
    return HTMLResponse(page, status, {"Content-Security-Policy": _NO_SCRIPT})


def is_page_request(scope: Scope) -> bool:
    """Return whether the request is for a page, and prefers HTML to JSON."""
    if not PAGE_PATH.fullmatch(get_route_path(scope)):
        return False
    weights = _parse_accept_weights(Headers(scope=scope).get("accept", ""))
    json_weight = max(
        weights.get(name, 0) for name in ("application/json", "application/problem+json")
    )
    return weights.get("text/html", 0) > json_weight


def _parse_accept_weights(accept: str) -> Mapping[str, float]:
    """Return the `q` of each media type (RFC 9110, section 12.5.1)."""
    weights = {}
    for entry in accept.lower().split(","):
        weight = re.search(r";\s*q=([01](\.[0-9]*)?)", entry)
        weights[entry.partition(";")[0].strip()] = float(weight[1]) if weight else 1.0
    return weights
