"""A block of published results: Zstandard-compressed JSON documents, each after a line feed.

An examinee's block is the CRC-32 of their id modulo the block count. Each document starts with
`examinee_id`, so a lookup finds it by a byte search and parses nothing.
"""

import zlib
from collections.abc import Iterable, Mapping
from compression import zstd
from typing import Any

from pydantic_core import to_json

MEAN_BLOCK_SIZE = 16  # examinees


def hash_examinee_id(examinee_id: str) -> int:
    """Return a hash that fits in a signed 32-bit SQL integer."""
    return zlib.crc32(examinee_id.encode()) & 0x7FFFFFFF


def encode_block(documents: Iterable[bytes]) -> bytes:
    return zstd.compress(b"\n".join([b"", *documents]), level=1)


def find_document(data: bytes, examinee_id: str) -> bytes | None:
    _, prefix, remainder = zstd.decompress(data).partition(_build_prefix(examinee_id))
    return prefix[1:] + remainder.partition(b"\n")[0] if prefix else None


def remove_document(data: bytes, examinee_id: str) -> bytes:
    head, _, remainder = zstd.decompress(data).partition(_build_prefix(examinee_id))
    _, separator, tail = remainder.partition(b"\n")
    return zstd.compress(head + separator + tail, level=1)


def replace_document(data: bytes, row: Mapping[str, Any]) -> bytes:
    others = zstd.decompress(remove_document(data, row["examinee_id"]))
    return zstd.compress(others + b"\n" + to_json(row), level=1)


def _build_prefix(examinee_id: str) -> bytes:
    return b'\n{"examinee_id":' + to_json(examinee_id) + b","
