"""Authorization as a SQL condition, from which each repository builds its `select_readable`."""

from typing import Any

from sqlalchemy import ColumnElement, false, true

from examlens.core.principal import Principal, Role


def match_scope(
    principal: Principal, project: ColumnElement[Any], permission: Role = "read"
) -> ColumnElement[bool]:
    """Match the rows whose `project` the principal can access, or none if it lacks `permission`.

    A row without a project is visible only to principals without one.
    """
    if not principal.has_permission(permission):
        return false()
    return true() if principal.project is None else project == principal.project
