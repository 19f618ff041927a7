"""Swagger UI, at `/docs`."""

import secrets

from fastapi import Request
from fastapi.responses import HTMLResponse

from examlens.api import examples
from examlens.api.auth.middleware import DOCS_ASSETS
from examlens.api.routing import create_router
from examlens.report.templating import TEMPLATES

router = create_router("", "operations")


@router.get("/docs", include_in_schema=False)
def get_docs(request: Request) -> HTMLResponse:
    prefix, nonce = request.state.prefix, secrets.token_urlsafe()
    page = TEMPLATES.get_template("docs.html").render(
        assets=prefix + DOCS_ASSETS,
        openapi=f"{prefix}/openapi.json",
        example_dataset=examples.DATASET_ID,
        nonce=nonce,
    )
    policy = (
        f"default-src 'none'; script-src 'self' 'nonce-{nonce}'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; connect-src 'self'; base-uri 'none'; form-action 'none'; "
        "frame-ancestors 'none'"
    )
    return HTMLResponse(page, headers={"Content-Security-Policy": policy})
