"""Serves the API under a path prefix, whether or not the proxy in front strips it."""

import re
from urllib.parse import urljoin

from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_ORIGIN = re.compile("https?://[^/]*")


def get_route_path(scope: Scope) -> str:
    """Return the path without the prefix, which routes are matched against."""
    path: str = scope["path"]
    return path.removeprefix(scope["state"]["prefix"])


class RootPathMiddleware:
    """Handlers write `Location` as if there were no prefix, and it is added here."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self.app, self.prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        path = scope["path"]
        if self.prefix and f"{path}/".startswith(f"{self.prefix}/"):
            path = path.removeprefix(self.prefix) or "/"
        # In ASGI, `path` includes `root_path`. A mount extends that, so `prefix` is stored apart.
        scope["root_path"], scope["path"] = self.prefix, self.prefix + path
        scope.setdefault("state", {})["prefix"] = self.prefix

        async def send_with_prefix(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                if location := headers.get("location"):
                    headers["location"] = self._rewrite_location(location, path)
            await send(message)

        return await self.app(scope, receive, send_with_prefix)

    def _rewrite_location(self, location: str, path: str) -> str:
        if origin := _ORIGIN.match(location):
            # The router's redirect has the prefix, but the scheme and host that the proxy used.
            return location[origin.end() :]
        return self.prefix + urljoin(path, location) if self.prefix else location
