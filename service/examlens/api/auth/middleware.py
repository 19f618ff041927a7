"""Authenticates and authorizes each request before its body is read."""

import base64
import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi.concurrency import run_in_threadpool
from fastapi.security.utils import get_authorization_scheme_param
from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.types import ASGIApp, Receive, Scope, Send

from examlens.api.auth import tokens
from examlens.api.auth.route_table import READING_METHODS, RouteTable
from examlens.api.browsers import is_browser_request
from examlens.api.middleware.root_path import get_route_path
from examlens.core.credentials import SignInTokenStore, load_or_generate_key
from examlens.core.errors import AuthenticationError, ForbiddenError
from examlens.core.principal import SYSTEM
from examlens.core.settings import ApiKey, Settings
from examlens.core.url_validation import is_loopback

OPEN_PATHS = ("/", "/healthz", "/readyz", "/docs", "/openapi.json")
DOCS_ASSETS = "/docs-assets"
PAGE_ASSETS = "/page-assets"
SESSION_PATH = "/browser-session"
GENERATED_KEY_NAME = "local"
_PROXY_HEADER_PREFIXES = (
    "forwarded",
    "x-forwarded",
    "x-real-ip",
    "via",
    "cdn-loop",
    "cf-connecting-ip",
    "true-client-ip",
    "x-client-ip",
)


@dataclass(frozen=True)
class AuthConfig:
    keys: Sequence[ApiKey]  # empty only with `--no-auth`
    sign_in_tokens: SignInTokenStore | None = None  # only if `keys` is the generated key

    @classmethod
    def from_settings(cls, settings: Settings) -> AuthConfig:
        """Use the configured keys, or else the generated key."""
        if settings.api_keys:
            return cls(settings.api_keys)
        secret = SecretStr(load_or_generate_key(settings.data_dir))
        key = ApiKey(name=GENERATED_KEY_NAME, role="write", secret=secret)
        return cls([key], SignInTokenStore(settings.data_dir))


class AuthMiddleware:
    def __init__(
        self,
        app: ASGIApp,
        config: AuthConfig,
        routes: RouteTable,
        is_session_revoked: Callable[[str], bool],
    ) -> None:
        self.app, self.config, self.routes = app, config, routes
        self._is_session_revoked = is_session_revoked
        self._keys_by_digest = {
            _hash_secret(key.secret.get_secret_value()): key for key in config.keys
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        headers, path, key = Headers(scope=scope), get_route_path(scope), None
        if not self.config.keys:
            _reject_proxied_request(scope, headers)
            _reject_foreign_origin(headers)
            scope["state"]["principal"] = SYSTEM
        elif not (path in OPEN_PATHS or path.startswith((f"{DOCS_ASSETS}/", f"{PAGE_ASSETS}/"))):
            key = await self._authenticate_request(scope, headers)
            if not key:
                raise AuthenticationError(
                    "Send a valid API key as `Authorization: Bearer <secret>`. "
                    "If EXAMLENS_API_KEYS is unset, `examlens key` prints the secret."
                )
            principal = scope["state"]["principal"] = key.principal
            if not principal.has_permission(self.routes.get_permission(scope["method"], path)):
                restriction = "read" if key.role == "read" else "read published results"
                raise ForbiddenError(f"This API key may only {restriction}.")
        scope["state"].update(key=key, api_key=key and key.name)
        return await self.app(scope, receive, send)

    async def _authenticate_request(self, scope: Scope, headers: Headers) -> ApiKey | None:
        scheme, credentials = get_authorization_scheme_param(headers.get("authorization"))
        is_read = scope["method"] in READING_METHODS
        match scheme.lower():
            case "bearer":
                key = self._find_key(credentials)
                return key or await self._verify_browser_token(scope, credentials)
            case "basic":
                # A browser also adds cached Basic credentials to cross-site requests.
                if not is_read and is_browser_request(headers):
                    raise ForbiddenError(
                        "From a browser, Basic authentication can only read. Use Bearer."
                    )
                return self._find_key(_decode_basic_password(credentials))
            case "" if is_read:
                return await self._consume_link_cookie(scope, headers)
        return None

    def _find_key(self, secret: str) -> ApiKey | None:
        return self._keys_by_digest.get(_hash_secret(secret))

    async def _verify_token(self, text: str, purpose: str) -> tokens.Token | None:
        """Only a token with a valid signature costs a query."""
        token = tokens.verify_token(text, purpose, self.config.keys)
        if token is None:
            return None
        is_revoked: bool = await run_in_threadpool(self._is_session_revoked, token.session_id)
        return None if is_revoked else token

    async def _verify_browser_token(self, scope: Scope, token: str) -> ApiKey | None:
        """Accept a session token on any route, and a sign-in token only to create a session."""
        if session_token := await self._verify_token(token, tokens.SESSION_PURPOSE):
            scope["state"]["session_token"] = session_token
            return session_token.key
        token_store = self.config.sign_in_tokens
        creates_session = (scope["method"], get_route_path(scope)) == ("POST", SESSION_PATH)
        if token_store and creates_session and token_store.redeem_token(token):
            return self.config.keys[0]
        return None

    async def _consume_link_cookie(self, scope: Scope, headers: Headers) -> ApiKey | None:
        """Verify the path's link cookie, and have the response delete it from the browser."""
        cookie_name = tokens.get_link_cookie_name(get_route_path(scope))
        cookie = cookie_parser(headers.get("cookie", "")).get(cookie_name, "")
        if not (token := await self._verify_token(cookie, cookie_name)):
            return None
        expired_cookie = f"{cookie_name}=; Path={scope['state']['prefix']}/; Max-Age=0"
        scope["state"]["response_headers"] = [(b"set-cookie", expired_cookie.encode())]
        return token.key


def _hash_secret(secret: str) -> bytes:
    """Keys are looked up by digest, so that the lookup time is independent of the secret."""
    return hashlib.sha256(secret.encode()).digest()


def _decode_basic_password(credentials: str) -> str:
    """Decode as UTF-8. FastAPI's `HTTPBasic` accepts only ASCII."""
    try:
        return base64.b64decode(credentials).decode().partition(":")[2]
    except ValueError:
        return ""


def _reject_proxied_request(scope: Scope, headers: Headers) -> None:
    """A local proxy connects over loopback and may rewrite `Host`, so its clients appear local."""
    indicators = [
        f"the header {name}" for name in headers if name.startswith(_PROXY_HEADER_PREFIXES)
    ]
    if scope["http_version"] == "1.0":  # the only indicator of nginx 1.22 with a bare `proxy_pass`
        indicators.append("HTTP/1.0")
    if indicators:
        raise ForbiddenError(
            f"This request seems to come through a proxy, as it uses {indicators[0]}. With "
            "--no-auth, every client of the proxy could read every score. Restart `serve` without "
            "--no-auth, or connect directly with HTTP/1.1."
        )


def _reject_foreign_origin(headers: Headers) -> None:
    """Block cross-site requests and DNS rebinding, which reach loopback through a browser."""
    host = headers.get("host", "")
    try:
        is_local = is_loopback(urlsplit(f"//{host}").hostname)
    except ValueError:
        is_local = False
    if not is_local or headers.get("origin", f"http://{host}") != f"http://{host}":
        raise ForbiddenError(
            "With --no-auth, `Host` must be a loopback address and `Origin` must match it. "
            "Restart `serve` without --no-auth to accept other hosts and origins."
        )
