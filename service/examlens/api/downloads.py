"""Responses that are files."""

import re
import unicodedata
from typing import Any
from urllib.parse import quote

from fastapi import Response

CSV, PARQUET = "text/csv", "application/octet-stream"
_MAX_PREFIX_BYTES = 150  # file systems limit a name to 255 bytes


def describe_file_response(media_type: str) -> dict[str, Any]:
    schema = {"type": "string"} | ({} if media_type == CSV else {"format": "binary"})
    return {
        "response_class": Response,
        "responses": {200: {"content": {media_type: {"schema": schema}}}},
    }


def build_download_headers(name: str) -> dict[str, str]:
    """Return the header for the file `name`, with an ASCII fallback if needed (RFC 6266)."""
    ascii_name = re.sub(r"[^A-Za-z0-9._-]", "_", name)
    parameter = "" if ascii_name == name else f"; filename*=UTF-8''{quote(name, safe='')}"
    return {"Content-Disposition": f'attachment; filename="{ascii_name}"{parameter}'}


def build_file_name(exam_name: str | None, revision: int, suffix: str) -> str:
    """Return a name such as `Spring-2027-revision-2-examinees.csv`."""
    words = "".join(
        character if unicodedata.category(character)[0] in "LMN" else " "
        for character in exam_name or ""
    ).split()
    prefix = "-".join(words).encode()[:_MAX_PREFIX_BYTES].decode(errors="ignore").rstrip("-")
    return f"{prefix or 'exam'}-revision-{revision}-{suffix}"
