"""Inserts and removes ids in a dataset's examinee index."""

from collections.abc import Mapping

import numpy as np
from sqlalchemy import Connection, select

from examlens.exams.exam import CHUNK_SIZE
from examlens.storage.codecs.text_chunks import decode_index, encode_index
from examlens.storage.tables import index_chunks


def add_ids(connection: Connection, dataset_id: str, indices_by_id: Mapping[str, int]) -> None:
    by_chunk: dict[bytes | None, dict[str, int]] = {}
    for examinee_id, examinee_index in indices_by_id.items():
        by_chunk.setdefault(_find_chunk_key(connection, dataset_id, examinee_id), {})[
            examinee_id
        ] = examinee_index
    for first_id, added in by_chunk.items():
        _insert_chunks(connection, dataset_id, _pop_chunk(connection, dataset_id, first_id) | added)


def remove_id(connection: Connection, dataset_id: str, examinee_id: str) -> int | None:
    """Remove the id and return its index. Its chunk is reinserted, as the id may be its key."""
    indices_by_id = _pop_chunk(
        connection, dataset_id, _find_chunk_key(connection, dataset_id, examinee_id)
    )
    examinee_index = indices_by_id.pop(examinee_id, None)
    _insert_chunks(connection, dataset_id, indices_by_id)
    return examinee_index


def find_id(connection: Connection, dataset_id: str, examinee_id: str) -> int | None:
    """Return the id's examinee index, if the dataset has it."""
    first_id = _find_chunk_key(connection, dataset_id, examinee_id)
    query = select(index_chunks.c.data).filter_by(dataset_id=dataset_id, first_id=first_id)
    return decode_index(data).get(examinee_id) if (data := connection.scalar(query)) else None


def _find_chunk_key(connection: Connection, dataset_id: str, examinee_id: str) -> bytes | None:
    """Return the key of the chunk in which `examinee_id` belongs."""
    key = index_chunks.c.first_id
    keys = select(key).where(index_chunks.c.dataset_id == dataset_id).limit(1)
    at_or_before = connection.scalar(keys.where(key <= examinee_id.encode()).order_by(key.desc()))
    first_id: bytes | None = at_or_before or connection.scalar(keys.order_by(key))
    return first_id


def _pop_chunk(connection: Connection, dataset_id: str, first_id: bytes | None) -> dict[str, int]:
    """Delete a chunk, and return its examinee indices by id."""
    is_chunk = index_chunks.c.dataset_id == dataset_id, index_chunks.c.first_id == first_id
    data = connection.scalar(index_chunks.delete().where(*is_chunk).returning(index_chunks.c.data))
    return decode_index(data) if data else {}


def _insert_chunks(
    connection: Connection, dataset_id: str, indices_by_id: Mapping[str, int]
) -> None:
    """Store the ids as one chunk, or as several if they exceed 2 * CHUNK_SIZE."""
    sorted_ids = sorted(indices_by_id)
    size = CHUNK_SIZE if len(sorted_ids) > 2 * CHUNK_SIZE else 2 * CHUNK_SIZE
    for start in range(0, len(sorted_ids), size):
        ids = sorted_ids[start : start + size]
        data = encode_index(ids, np.array([indices_by_id[examinee_id] for examinee_id in ids]))
        row = {"dataset_id": dataset_id, "first_id": ids[0].encode(), "data": data}
        connection.execute(index_chunks.insert(), row)
