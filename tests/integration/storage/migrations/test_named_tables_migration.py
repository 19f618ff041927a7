"""What the released databases lack: several chunks, sparse marks, and a failure halfway."""

import json

import numpy as np
import pytest
from alembic import command
from sqlalchemy import text

from examlens.core.principal import SYSTEM
from examlens.storage.database import Database
from examlens.storage.repositories.datasets import StoredExam, delete_dataset
from examlens.storage.schema import build_alembic_config, migrate
from tests.support.exams import read_exam

ITEMS, EXAMINEES = 300, 2048 + 13
IDS = [f"private-{n:04}" for n in range(EXAMINEES)]
TOWNS = [None if n % 3 else "Hidden Valé" for n in range(EXAMINEES)]
MARKS = np.random.default_rng(0).integers(1, 7, (ITEMS, EXAMINEES), dtype=np.uint8)
MARKS[:, :2048] *= np.random.default_rng(1).random((ITEMS, 2048)) < 0.01


def encode_old_texts(texts):
    return "\0".join(["", *[value or "" for value in texts], ""]).encode()


@pytest.fixture
def old_database(settings):
    database, config = Database(settings), build_alembic_config()
    contents = {"examinee_count": EXAMINEES, "tally": [[]] * ITEMS, "attributes": ["town"]}
    with database.begin_transaction() as connection:

        def insert(table, **row):
            values = ", ".join(f":{name}" for name in row)
            connection.execute(
                text(f"INSERT INTO {table} ({', '.join(row)}) VALUES ({values})"), row
            )

        config.attributes["connection"] = connection
        command.upgrade(config, "0002")
        unused_columns = {"created_at": 0, "request_hash": "", "reading": ""}
        insert("datasets", id="ds", contents=json.dumps(contents), **unused_columns)
        for number, chunk_slice in enumerate((slice(2048), slice(2048, None))):
            planes = b"".join(
                np.packbits(MARKS[:, chunk_slice] & bit, axis=1).tobytes() for bit in (1, 2, 4)
            )
            ids, indices = (
                encode_old_texts(IDS[chunk_slice]),
                np.arange(EXAMINEES, dtype="<u4")[chunk_slice].tobytes(),
            )
            for part, data in enumerate((planes, ids, encode_old_texts(TOWNS[chunk_slice]))):
                insert("dataset_chunks", dataset_id="ds", number=number, part=part, data=data)
            first_id = IDS[chunk_slice][0].encode()
            insert("examinee_index", dataset_id="ds", first_id=first_id, ids=ids, places=indices)
    database.erase_log()
    yield database
    database.engine.dispose()


def test_every_chunk_is_moved_and_a_sparse_one_stays_sparse(old_database):
    migrate(old_database)
    contents = read_exam("id,q1\na,1\n").contents.model_copy(update={"examinee_count": EXAMINEES})
    exam = StoredExam(old_database, "ds", None, 0, None, contents)
    chunks = list(exam.iter_marks(range(ITEMS)))
    assert [type(chunk).__name__ for chunk in chunks] == ["SparseCodeMatrix", "DenseCodeMatrix"]
    assert np.array_equal(np.hstack([chunk.to_dense() for chunk in chunks]), MARKS)
    assert list(exam.iter_examinee_ids()) == [IDS[:2048], IDS[2048:]]
    assert list(exam.iter_attribute("town")) == [TOWNS[:2048], TOWNS[2048:]]
    assert [exam.find_examinee_index(IDS[index]) for index in (0, 2047, 2048, 2060)] == [
        0,
        2047,
        2048,
        2060,
    ]


def test_a_failure_halfway_changes_nothing(old_database):
    with old_database.begin_transaction() as connection:
        connection.execute(text("UPDATE dataset_chunks SET part = 9 WHERE part = 2 AND number = 1"))
    select_chunks = text("SELECT * FROM dataset_chunks ORDER BY number, part")
    before = old_database.read(select_chunks)
    with pytest.raises(IndexError):
        migrate(old_database)
    assert old_database.read(select_chunks) == before
    assert old_database.read(text("SELECT * FROM alembic_version")) == [("0002",)]


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_a_dataset_deleted_afterwards_leaves_no_trace_in_either_form(old_database, settings):
    def find_traces():
        old_database.engine.dispose()  # closing a file drops this process's SQLite locks on it
        files = b"".join(file.read_bytes() for file in settings.data_dir.glob("*"))
        sparse_plane = np.packbits(MARKS[0, :2048] & 1).tobytes()
        dense_planes = np.packbits(MARKS[:20, 2048:] & 1, axis=1).tobytes()
        return [value in files for value in (b"private-", b"Hidden", sparse_plane, dense_planes)]

    assert find_traces() == [True] * 4
    migrate(old_database)
    delete_dataset(old_database, SYSTEM, "ds")
    assert find_traces() == [False] * 4
