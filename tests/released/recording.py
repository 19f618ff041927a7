"""The format of a release's recorded requests and responses, and how responses are compared."""

import csv
import io
import json
import lzma
import re
from pathlib import Path

import polars as pl

RECORDING_FILE = "replies.json.xz"
RELEASE_DIRECTORIES = {
    path.parent.name: path.parent
    for path in sorted(Path(__file__).parent.glob(f"*/{RECORDING_FILE}"))
}
API_SECRET = "released"
API_KEYS = f"office:write:{API_SECRET}"

# By kind of exchange, the JSON paths of floats that are computed on each request, and whose last
# digit can therefore depend on the CPU.
_RECOMPUTED_PATHS = {
    "live scores": re.compile(r"\.((proficiency|propensity)(_se)?|person_fit|probability)$"),
    "record": re.compile(r"^\.profiles\."),
    "groups": re.compile(r"\.(mean|se)$"),
}
_ABSOLUTE_TOLERANCE = 2e-6


def load_recording(release):
    path = RELEASE_DIRECTORIES[release] / RECORDING_FILE
    return json.loads(lzma.decompress(path.read_bytes()))


def send_request(api, request):
    files = {name: (name, text.encode()) for name, text in request.get("files", {}).items()}
    return api.request(**request | {"files": files or None})


def parse_response(response):
    """A CSV or Parquet body becomes a dict of columns, so that it is compared as JSON is."""
    media_type = response.headers["content-type"].partition(";")[0]
    if media_type == "text/csv":
        rows = csv.reader(io.StringIO(response.text, newline=""))
        body = {name: cells for name, *cells in zip(*rows, strict=True)}
    elif media_type == "application/octet-stream":
        body = {
            column.name: {"type": str(column.dtype), "cells": column.to_list()}
            for column in pl.read_parquet(io.BytesIO(response.content))
        }
    else:
        body = response.json()
    return {"status": response.status_code, "media_type": media_type, "body": body}


def find_differences(expected, actual, kind=None, path=""):
    """Describe each value of `expected` that `actual` drops or changes. Objects may gain fields."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        for name, value in expected.items():
            if name in actual:
                yield from find_differences(value, actual[name], kind, f"{path}.{name}")
            else:
                yield f"{path}.{name} is missing"
    elif isinstance(expected, list) and isinstance(actual, list):
        if len(expected) != len(actual):
            yield f"{path}: expected {len(expected)} entries, got {len(actual)}"
        else:
            for index, pair in enumerate(zip(expected, actual, strict=True)):
                yield from find_differences(*pair, kind, f"{path}.{index}")
    elif not _is_equal(expected, actual, kind, path):
        yield f"{path}: expected {expected!r:.200}, got {actual!r:.200}"


def _is_equal(expected, actual, kind, path):
    if expected == actual:
        return isinstance(expected, bool) == isinstance(actual, bool)  # True == 1 in Python
    return (
        kind in _RECOMPUTED_PATHS
        and _RECOMPUTED_PATHS[kind].search(path)
        and type(expected) is type(actual) is float
        and abs(expected - actual) <= _ABSOLUTE_TOLERANCE
    )
