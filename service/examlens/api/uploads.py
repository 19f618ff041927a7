"""Parses an upload request's body into an exam."""

import io
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import IO

from fastapi import Request
from starlette.datastructures import FormData, UploadFile

from examlens.api.routing import get_media_type
from examlens.api.state import AppState
from examlens.core.documents import Document
from examlens.core.errors import Fault, InputError, UnsupportedMediaTypeError, truncate
from examlens.core.json_parsing import parse_json, validate_document
from examlens.exams.uploads.options import Options
from examlens.ingest.upload import read_files, read_json
from examlens.ingest.validation.loaded_exam import LoadedExam

PARTS = ("responses", "items", "booklets", "ratings", "options")
_MAX_TEXT_PART_BYTES = 1 << 20


async def read_upload(request: Request, service: AppState) -> LoadedExam:
    if get_media_type(request.headers) == "application/json":
        body = await request.body()
        return await service.run_in_limited_threadpool(lambda: read_json(body, service.settings))
    if get_media_type(request.headers) != "multipart/form-data":
        raise UnsupportedMediaTypeError(
            "Send multipart/form-data with a `responses` file, or application/json."
        )
    async with open_parts(request, PARTS) as parts:
        if "responses" not in parts and "ratings" not in parts:
            raise InputError(Fault(message="the file is missing or empty", file="responses"))
        options = read_options(parts, Options)
        files = parts.get("responses"), parts.get("items"), parts.get("booklets")
        return await service.run_in_limited_threadpool(
            lambda: read_files(*files, options, service.settings, ratings=parts.get("ratings"))
        )


@asynccontextmanager
async def open_parts(request: Request, names: Sequence[str]) -> AsyncIterator[dict[str, IO[bytes]]]:
    """Yield the non-empty parts of a multipart body, whose names must be among `names`."""
    async with request.form(max_files=8, max_fields=8, max_part_size=_MAX_TEXT_PART_BYTES) as form:
        yield _collect_parts(form, names)


def read_options[T: Document](parts: dict[str, IO[bytes]], options_type: type[T]) -> T:
    text = parts["options"].read(_MAX_TEXT_PART_BYTES) if "options" in parts else b"{}"
    return validate_document(options_type, parse_json(text, "options"), "options")


def _collect_parts(form: FormData, names: Sequence[str]) -> dict[str, IO[bytes]]:
    parts: dict[str, IO[bytes]] = {}
    for name, value in form.multi_items():
        if name not in names or name in parts:
            message = f"send each of {', '.join(names)} at most once, and no other part"
            raise InputError(Fault(message=message, field=truncate(name)))
        if isinstance(value, UploadFile):
            # A browser sends an unset file field as a file without a name or content.
            parts |= {name: value.file} if value.filename or value.size else {}
        elif value:
            parts[name] = io.BytesIO(value.encode())
    return parts
