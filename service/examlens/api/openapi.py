"""The parts of the OpenAPI document that FastAPI cannot derive."""

import json
from collections.abc import Iterator
from typing import Any

from examlens.analysis.banks.item_file import ImportOptions
from examlens.api import examples
from examlens.api.auth.middleware import OPEN_PATHS
from examlens.api.browsers import PAGE_PATH
from examlens.api.problems import MEDIA_TYPE
from examlens.exams.uploads.answer_sheets import ExamDocument
from examlens.schemas.banks.edits import ItemImport

DESCRIPTION = """
Upload an exam as a **dataset**, ask for a **job**, and read its item reports and scores.
A job's **calibration** can score later sheets, and carry a scale to the next exam.

Lists are `{"data": [...], "next_cursor": ...}`. Errors are RFC 9457 problem documents.

On the page `/docs`, a response over 100 kB is offered as a download, and the `dataset_id` in the
example of a job stands for the dataset that you last uploaded there.
"""
_SCHEMAS = "#/components/schemas/"


def _build_file_schema(description: str) -> dict[str, str]:
    return {"type": "string", "format": "binary", "description": description}


_UPLOAD = {
    "description": "An exam that is uploaded as files. It needs `responses`, `ratings` or both.",
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "responses": _build_file_schema(
            "The examinees' answers, as CSV, TSV, xlsx, Parquet or JSON, plain or gzipped."
        ),
        "items": _build_file_schema(
            "A table with a row for each item. It has the column `item_id`, and may have "
            "others such as `key`, `section`, `annulled` and `points_correct`."
        ),
        "booklets": _build_file_schema(
            "A table of which item each booklet prints at each position, with the columns "
            "`booklet`, `position` and `item_id`."
        ),
        "ratings": _build_file_schema(
            "A table with a row for each rating, and the columns `examinee_id`, `item_id`, "
            "`rater_id` and `score`."
        ),
        "options": {
            "type": "string",
            "description": "JSON text of the `Options` schema. By default a correct answer earns "
            '1 point and any other 0; `{"points": {"wrong": -0.25}}` gives negative marking.',
            "examples": ["{}"],
        },
    },
}
# Declared manually, because the route accepts two media types and parses the body itself.
UPLOAD_BODY = {
    "required": True,
    "content": {
        "multipart/form-data": {"schema": {"$ref": f"{_SCHEMAS}Upload"}},
        "application/json": {
            "schema": {"$ref": f"{_SCHEMAS}ExamDocument"},
            "example": examples.EXAM,
        },
    },
}
_ITEM_FILE = _build_file_schema("A table with the column `item_id`, parameters and attributes.")
_ITEM_UPLOAD = {
    "description": "Items for a bank, as a file.",
    "type": "object",
    "additionalProperties": False,
    "required": ["items"],
    "properties": {
        "items": _ITEM_FILE,
        "options": {
            "type": "string",
            "description": "JSON text of the `ImportOptions` schema.",
            "examples": ["{}"],
        },
    },
}
ITEM_IMPORT_BODY = {
    "required": True,
    # Not listed under `content`, since client generators do not support this media type.
    "description": "The items file may also be the whole body, with the type `text/csv`.",
    "content": {
        "multipart/form-data": {"schema": {"$ref": f"{_SCHEMAS}ItemUpload"}},
        "application/json": {"schema": {"$ref": f"{_SCHEMAS}ItemImport"}},
    },
}


def complete_openapi(document: dict[str, Any]) -> dict[str, Any]:
    components = document["components"]
    schemas: dict[str, Any] = {"Upload": _UPLOAD, "ItemUpload": _ITEM_UPLOAD}
    for model in (ExamDocument, ItemImport, ImportOptions):
        schema = model.model_json_schema(ref_template=_SCHEMAS + "{model}")
        schemas |= schema.pop("$defs") | {model.__name__: schema}
    components["schemas"] = schemas | components["schemas"]
    components["securitySchemes"] = {
        "bearer": {"type": "http", "scheme": "bearer", "description": "The secret of an API key."}
    }
    for path, operations in document["paths"].items():
        for operation in operations.values():
            operation["security"] = [] if path in OPEN_PATHS else [{"bearer": []}, {}]
            for status in ("4XX", "503", "507"):
                content = {MEDIA_TYPE: {"schema": {"$ref": _SCHEMAS + "Problem"}}}
                if PAGE_PATH.fullmatch(path):
                    content["text/html"] = {"schema": {"type": "string"}}
                operation["responses"][status]["content"] = content
    _prefill_dry_run(document)
    _move_request_defaults_to_descriptions(document)
    return document


def _prefill_dry_run(document: dict[str, Any]) -> None:
    """Prefill `dry_run` in Swagger UI, so that the example cannot change a real exam's key."""
    for parameter in document["paths"]["/v1/datasets/{dataset_id}/revisions"]["post"]["parameters"]:
        if parameter["name"] == "dry_run":
            parameter["example"] = True


def _move_request_defaults_to_descriptions(document: dict[str, Any]) -> None:
    """Remove `default` from request fields, as openapi-typescript makes such a field required."""
    schemas = document["components"]["schemas"]
    request_bodies = [
        operation.get("requestBody")
        for operations in document["paths"].values()
        for operation in operations.values()
    ]
    pending, visited = set(_iter_schema_references(request_bodies)), set[str]()
    while pending:
        visited.add(name := pending.pop())
        pending |= set(_iter_schema_references(schemas[name])) - visited
        for field in schemas[name].get("properties", {}).values():
            default = field.pop("default", None)
            if default not in (None, [], {}) and "description" in field:
                field["description"] += f"\n\nDefault: `{json.dumps(default)}`."


def _iter_schema_references(node: object) -> Iterator[str]:
    """Yield the name of each component schema that `node` refers to directly."""
    if isinstance(node, str) and node.startswith(_SCHEMAS):
        yield node.removeprefix(_SCHEMAS)
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _iter_schema_references(child)
