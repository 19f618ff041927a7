"""What the routes at a path declare: their methods, and the permission that each needs."""

import re
from collections.abc import Sequence
from typing import Any

from fastapi.routing import RouteContext, iter_route_contexts
from starlette.routing import BaseRoute

from examlens.core.principal import Role

READING_METHODS = ("GET", "HEAD")
_PERMISSION = "x-permission"


def require_permission(permission: Role) -> dict[str, Any]:
    """Return a route's `openapi_extra`. By default GET requires `read`, and others `write`."""
    return {_PERMISSION: permission}


class RouteTable:
    def __init__(self, routes: Sequence[BaseRoute]) -> None:
        # By method: each route's pattern and permission, in the order of matching.
        self._routes: dict[str, list[tuple[re.Pattern[str], Role]]] = {}
        for route in iter_route_contexts(routes):
            declared: dict[str, Role] = getattr(route, "openapi_extra", None) or {}
            for method in _get_route_methods(route):
                permission = declared.get(_PERMISSION, _get_default_permission(method))
                self._routes.setdefault(method, []).append((route.path_regex, permission))

    def get_methods(self, path: str) -> list[str]:
        return sorted(method for method in self._routes if self._find_permission(method, path))

    def get_permission(self, method: str, path: str) -> Role:
        return self._find_permission(method, path) or _get_default_permission(method)

    def _find_permission(self, method: str, path: str) -> Role | None:
        for pattern, permission in self._routes.get(method, ()):
            if pattern.match(path):
                return permission
        return None


def _get_default_permission(method: str) -> Role:
    return "read" if method in READING_METHODS else "write"


def _get_route_methods(route: RouteContext) -> set[str]:
    methods = route.methods or {"GET"}  # the static file mount declares no methods
    return methods | {"HEAD"} if "GET" in methods else methods
