"""Serializes named columns. A chunk is an Arrow IPC stream with one record batch.

Any Arrow library can read one. Its schema's metadata holds the layout's version, and fields from
the codec that wrote it. A change of layout needs a new version and a migration.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import Any

import pyarrow as pa

VERSION = 1
_METADATA_KEY = b"examlens"
# A chunk is too small to gain from Arrow's threads, and Celery forks its workers.
_READ_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"  # a message of length 0


def write_chunk(columns: Mapping[str, Any], **metadata: object) -> bytes:
    """Serialize `columns`, which are Arrow or NumPy arrays, with `metadata`."""
    batch = _build_batch(columns, metadata)
    return b"".join([batch.schema.serialize(), batch.serialize(), _END_OF_STREAM])


def write_chunks(columns: Mapping[str, Any], row_count: int, **metadata: object) -> Iterator[bytes]:
    """Serialize numeric `columns` as chunks of `row_count` rows."""
    batch = _build_batch(columns, metadata)
    schema_message = batch.schema.serialize()
    for start in range(0, len(batch), row_count):
        yield b"".join([schema_message, batch.slice(start, row_count).serialize(), _END_OF_STREAM])


def _build_batch(columns: Mapping[str, Any], metadata: Mapping[str, object]) -> pa.RecordBatch:
    schema_metadata = {_METADATA_KEY: json.dumps({"version": VERSION, **metadata})}
    return pa.record_batch(dict(columns), metadata=schema_metadata)


def read_chunk(data: bytes) -> tuple[pa.RecordBatch, dict[str, Any]]:
    """Return the columns, which are views of `data`, and the metadata."""
    batch = pa.ipc.open_stream(data, options=_READ_OPTIONS).read_next_batch()
    return batch, _parse_metadata(batch.schema)


def read_runs(chunks: Iterable[bytes]) -> Iterator[tuple[pa.Table, dict[str, Any]]]:
    """Read each run of `chunks` with equal columns and metadata as one stream.

    That is several times faster than reading them one by one. Each chunk is a batch of its table.
    """
    for schema_message, run in groupby(chunks, _get_schema_message):
        batch_messages = (
            memoryview(data)[len(schema_message) : -len(_END_OF_STREAM)] for data in run
        )
        stream = b"".join([schema_message, *batch_messages, _END_OF_STREAM])
        table = pa.ipc.open_stream(stream, options=_READ_OPTIONS).read_all()
        yield table, _parse_metadata(table.schema)


def _get_schema_message(data: bytes) -> bytes:
    """A stream starts with a 4-byte marker, and the schema's length as 4 more bytes."""
    return data[: 8 + int.from_bytes(data[4:8], "little")]


def _parse_metadata(schema: pa.Schema) -> dict[str, Any]:
    metadata: dict[str, Any] = json.loads(schema.metadata[_METADATA_KEY])
    if metadata["version"] != VERSION:
        raise ValueError(f"a stored chunk has version {metadata['version']}, not {VERSION}")
    return metadata
