"""The identity on whose behalf a use case runs."""

from dataclasses import dataclass
from typing import Literal, get_args

# In ascending order: each role includes the permissions of those before it.
Role = Literal["results", "read", "write"]
_ROLE_RANKS = {role: rank for rank, role in enumerate(get_args(Role))}


@dataclass(frozen=True)
class Principal:
    key_name: str | None  # None if the caller has no API key
    role: Role
    project: str | None = None  # None gives access to every project

    def has_permission(self, permission: Role) -> bool:
        return _ROLE_RANKS[self.role] >= _ROLE_RANKS[permission]

    def scope_idempotency_key(self, key: str) -> str:
        """Prefix `key`, so that two API keys never share one.

        No name or project contains a comma or a colon, so the prefix is unambiguous.
        """
        project_prefix = f"{self.project}," if self.project else ""
        return f"{project_prefix}{self.key_name or ''}:{key}"


# For workers, whose tasks were authorized when they were queued, and for `serve --no-auth`.
SYSTEM = Principal(key_name=None, role="write")
