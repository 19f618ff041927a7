"""Exceptions that are reported to the caller, and the faults that they list."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from examlens.core.documents import Document

MAX_FAULTS = 20
_MAX_QUOTED_LENGTH = 60

# Some of an upload's options, by name, such as {"skip_rows": [2]}.
OptionsPatch = dict[str, Any]


class Fault(Document):
    """One validation error in the input, with its location."""

    message: str
    """What is wrong, and how to correct it."""
    file: str | None = None
    """The part of the upload that has the fault: `responses`, `items`, `booklets` or `options`."""
    row: int | None = None
    """The row of the file that has the fault, counted from 1 with the header included."""
    column: str | None = None
    """The name of the column that has the fault."""
    field: str | None = None
    """Where the fault is in the JSON body or the parameters, such as `examinees.3.answers`."""
    value: str | None = None
    """The faulty value, shortened if it is long."""
    option: str | None = None
    """The name of the upload option that can resolve the fault, if there is one."""
    options: list[OptionsPatch] = []
    """The alternatives that resolve the fault, such as `[{"skip_rows": [2]}, {"keep_rows": [2]}]`.
    Choose one, set its members in the upload's options, and upload again. Each value includes what
    the option already held. The list is empty if the file must change, or if only you can supply
    the value of `option`."""

    def __str__(self) -> str:
        row = f"row {self.row}" if self.row else None
        column = self.column and f"column {self.column}"
        location = ", ".join(filter(None, (self.file, row, column, self.field)))
        return f"{location}: {self.message}" if location else self.message

    def format_with_options(self) -> str:
        """Return the fault as text, followed by one line of JSON for each of its `options`."""
        lines = (f"  options: {json.dumps(patch)}" for patch in self.options)
        return "\n".join([str(self), *lines])


def truncate(value: str) -> str:
    value = value.encode(errors="replace").decode()  # JSON can hold half of a surrogate pair
    return value if len(value) <= _MAX_QUOTED_LENGTH else value[: _MAX_QUOTED_LENGTH - 1] + "…"


class ExamlensError(Exception):
    """An error that is reported to the caller. `status` is its HTTP status code."""

    status = 400

    def __init__(self, detail: str, faults: Sequence[Fault] = ()) -> None:
        super().__init__(detail)
        self.detail, self.faults = detail, list(faults)


class AuthenticationError(ExamlensError):
    status = 401


class ForbiddenError(ExamlensError):
    status = 403


class NotFoundError(ExamlensError):
    status = 404


class ConflictError(ExamlensError):
    status = 409


class JobNotFinishedError(ConflictError):
    """The job is queued or running, so the request can be retried."""


class PayloadTooLargeError(ExamlensError):
    status = 413


class UnsupportedMediaTypeError(ExamlensError):
    status = 415


class ServiceUnavailableError(ExamlensError):
    status = 503


class InsufficientStorageError(ExamlensError):
    """A disk is full, and the operator must free space."""

    status = 507


class DatabaseFullError(InsufficientStorageError):
    def __init__(self) -> None:
        super().__init__(
            "The database is out of disk space, or its quota is exceeded. "
            "Free disk space and retry."
        )


class TemporaryDirectoryFullError(InsufficientStorageError):
    def __init__(self) -> None:
        super().__init__(
            "The temporary directory (TMPDIR) is out of disk space. Free disk space and retry."
        )


class InputError(ExamlensError):
    """The input is invalid."""

    status = 422

    def __init__(self, *faults: Fault) -> None:
        suffix = f" ({len(faults) - 1} more listed.)" if len(faults) > 1 else ""
        super().__init__(f"{faults[0]}{suffix}", faults[:MAX_FAULTS])


def build_field_error(field: str, message: str) -> InputError:
    """Build the error for one invalid `field` of a request."""
    return InputError(Fault(message=message, field=field))


class FaultCollector:
    """Collects faults, so that one `InputError` lists up to `MAX_FAULTS` of them."""

    def __init__(self) -> None:
        self._faults: list[Fault] = []

    def add(self, fault: Fault) -> None:
        self._faults.append(fault)
        if len(self._faults) >= MAX_FAULTS:
            self.raise_if_any()

    def extend(self, faults: Iterable[Fault]) -> None:
        for fault in faults:
            self.add(fault)

    def raise_if_any(self) -> None:
        if self._faults:
            raise InputError(*self._faults)

    def build_error(self, fault: Fault) -> InputError:
        """Build the error for a fatal `fault`, listing the faults collected so far first."""
        return InputError(*self._faults, fault)


class ConfigurationError(Exception):
    """The service's settings or environment are invalid, so it cannot start."""
