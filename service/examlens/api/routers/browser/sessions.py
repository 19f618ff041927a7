"""The endpoints with which the pages sign in, open links and sign out. They are not public API."""

from urllib.parse import unquote

from fastapi import Request, Response

from examlens.api.auth import tokens
from examlens.api.auth.middleware import SESSION_PATH
from examlens.api.auth.route_table import require_permission
from examlens.api.routing import build_json_response, create_router
from examlens.api.state import AppStateDep
from examlens.core.errors import NotFoundError
from examlens.core.settings import ApiKey
from examlens.services.sessions import revoke_session

router = create_router(SESSION_PATH, "pages")


@router.post("", include_in_schema=False, openapi_extra=require_permission("results"))
async def create_session(request: Request) -> Response:
    """Exchange a key or a sign-in token for a session token. A session token is not renewed."""
    key = _require_key(request)
    if session_token := _get_session_token(request):
        token = session_token.encode()
    else:
        token = tokens.issue_token(key, tokens.SESSION_PURPOSE, tokens.SESSION_TTL_SECONDS)
    return build_json_response(
        {"name": key.name, "role": key.role, "project": key.project, "token": token}
    )


@router.delete(
    "", status_code=204, include_in_schema=False, openapi_extra=require_permission("results")
)
def delete_session(request: Request, service: AppStateDep) -> None:
    """Revoke the request's session token and its link cookies, in every API process."""
    if not (token := _get_session_token(request)):
        raise NotFoundError("The request has no session token, so there is no session to revoke.")
    revoke_session(service.database, token.session_id, token.expiry)


@router.post("/link-cookie", include_in_schema=False, openapi_extra=require_permission("results"))
async def create_link_cookie(request: Request, path: str) -> Response:
    """Return a cookie that authorizes reading `path`, as a link cannot send a Bearer header.

    `path` is percent-encoded, and includes the root path.
    """
    name = tokens.get_link_cookie_name(unquote(path).removeprefix(request.state.prefix))
    session_token = _get_session_token(request)
    session_id = session_token.session_id if session_token else None
    token = tokens.issue_token(_require_key(request), name, tokens.LINK_TTL_SECONDS, session_id)
    return build_json_response({"name": name, "value": token})


def _get_session_token(request: Request) -> tokens.Token | None:
    return getattr(request.state, "session_token", None)


def _require_key(request: Request) -> ApiKey:
    key: ApiKey | None = request.state.key
    if not key:
        raise NotFoundError("The service runs with --no-auth, so it has no sessions.")
    return key
