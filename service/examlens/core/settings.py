"""Settings, from `EXAMLENS_*` environment variables."""

import re
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import Field, PositiveFloat, PositiveInt, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from examlens.core.cpu_count import count_usable_cores
from examlens.core.limits import Limits
from examlens.core.principal import Principal, Role

# Prefixes of the service's routes. As a root path, one would make stripped paths ambiguous.
_RESERVED_PATHS = (
    "v1",
    "docs",
    "docs-assets",
    "page-assets",
    "browser-session",
    "openapi.json",
    "healthz",
    "readyz",
    "metrics",
)
_API_KEY_FORMAT = "write each key as name:role:secret or name:role@project:secret, comma-separated"


class ApiKey(NamedTuple):
    name: str
    role: Role
    secret: SecretStr
    project: str | None = None

    @property
    def principal(self) -> Principal:
        return Principal(self.name, self.role, self.project)


def _parse_api_key(text: str) -> tuple[str, str, str, str | None]:
    """Split `name:role:secret` or `name:role@project:secret` into the fields of an `ApiKey`."""
    parts = [part.strip() for part in text.split(":", 2)]
    if len(parts) != 3 or not all(parts):
        raise ValueError(_API_KEY_FORMAT)
    name, access, secret = parts
    role, separator, project = (part.strip() for part in access.partition("@"))
    if separator and not re.fullmatch(r"[\w.-]{1,64}", project):
        raise ValueError("a project must be 1 to 64 letters, digits and - _ .")
    return name, role, secret, project or None


class Settings(BaseSettings, Limits):
    model_config = SettingsConfigDict(
        env_prefix="EXAMLENS_", env_ignore_empty=True, hide_input_in_errors=True
    )

    data_dir: Path = Path("examlens-data")
    database_url: SecretStr | None = None
    broker_url: SecretStr | None = None
    webhook_url: SecretStr | None = None
    webhook_secret: SecretStr | None = None
    api_keys: Annotated[list[ApiKey], NoDecode] = []
    root_path: str = ""  # the path prefix under which a proxy serves the API
    body_timeout_seconds: PositiveFloat = 60  # idle timeout while reading a request body
    report_wait_seconds: PositiveFloat = 300  # for a worker to claim a report
    cache_bytes: PositiveInt = 256 << 20  # for each API process
    lease_seconds: PositiveFloat = 30
    deadline_seconds: PositiveFloat = 3600  # for one task
    shard_answers: PositiveInt = (
        15_000_000  # a section with over twice as many is split into shards
    )
    concurrency: PositiveInt = Field(default_factory=lambda: min(count_usable_cores(), 4))

    @field_validator("api_keys", mode="before")
    @classmethod
    def _parse_keys(cls, keys: object) -> object:
        if not isinstance(keys, str):
            return keys
        parsed = [_parse_api_key(key) for key in keys.split(",") if key.strip()]
        if not parsed:
            raise ValueError(_API_KEY_FORMAT)
        if len({secret for _, _, secret, _ in parsed}) < len(parsed):
            raise ValueError("two keys have the same secret")
        return parsed

    @field_validator("root_path")
    @classmethod
    def _check_root_path(cls, path: str) -> str:
        path = path.rstrip("/")
        if not re.fullmatch(r"(/[\w~-][\w.~-]*)*", path, re.ASCII):
            raise ValueError("write a path such as /exams, of letters, digits and - _ . ~")
        if path and (first := path.split("/")[1]) in _RESERVED_PATHS:
            raise ValueError(f"/{first} is one of the service's own paths; choose another")
        return path

    @property
    def poll_seconds(self) -> float:
        """The polling interval for expired leases, and for tasks without a notification."""
        return min(self.lease_seconds / 3, 2)
