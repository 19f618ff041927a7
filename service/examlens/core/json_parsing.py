"""JSON parsing and validation. Faults give the location and never echo the input."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from examlens.core.errors import MAX_FAULTS, Fault, InputError, truncate
from examlens.core.limits import MAX_JSON_DEPTH

ObjectCheck = Callable[[dict[str, Any]], None]
_TOO_DEEP_MESSAGE = f"it is nested deeper than {MAX_JSON_DEPTH} levels"


def parse_json(
    text: bytes | str, file: str | None = None, check_object: ObjectCheck | None = None
) -> Any:
    """Parse JSON. Unlike Pydantic's parser, this detects duplicate keys and yields the GIL.

    `check_object` gets each object as it is parsed, and may raise to stop the parser there.
    """

    def build_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(mapping := dict(pairs)) < len(pairs):
            keys = [key for key, _ in pairs]
            duplicate_key = next(
                key
                for key, unique_key in zip(keys, [*mapping, None], strict=False)
                if key != unique_key
            )
            raise ValueError(f"the key {truncate(duplicate_key)!a} stands twice in one object")
        if check_object:
            check_object(mapping)
        return mapping

    try:
        document = json.loads(text, object_pairs_hook=build_object)
        if not _is_too_deep(document):
            return document
        cause = _TOO_DEEP_MESSAGE
    except RecursionError:
        cause = _TOO_DEEP_MESSAGE
    except UnicodeError:
        cause = "it is not UTF-8"
    except ValueError as error:
        cause = str(error)
    raise InputError(Fault(message=f"this is not usable JSON: {cause}", file=file))


def _is_too_deep(document: Any) -> bool:
    containers, nested = {dict, list}, [[document]]
    for _ in range(MAX_JSON_DEPTH + 1):
        nested = [
            child
            for parent in nested
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if type(child) in containers
        ]
    return bool(nested)


def validate_document[Model: BaseModel](
    model: type[Model], data: Any, file: str | None = None, field_prefix: str = ""
) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise convert_validation_errors(
            error.errors(include_input=False), file, field_prefix
        ) from None


def convert_validation_errors(
    errors: Iterable[Mapping[str, Any]], file: str | None = None, field_prefix: str = ""
) -> InputError:
    faults = []
    for error, _ in zip(errors, range(MAX_FAULTS), strict=False):
        path = [
            truncate(str(segment))
            for segment in (field_prefix, *error["loc"])
            if segment not in ("", "body")
        ]
        is_unknown_field = error["type"] == "extra_forbidden"
        message = (
            "there is no such field"
            if is_unknown_field
            else error["msg"].removeprefix("Value error, ")
        )
        field = ".".join(path) or None
        faults.append(Fault(message=message, file=file, field=field))
    return InputError(*faults)
