from dataclasses import replace

import numpy as np

from examlens.core.principal import SYSTEM
from examlens.exams.exam import CHUNK_SIZE, gather_marks
from examlens.ingest.validation.loaded_exam import LoadedExam
from examlens.psychometrics.data.code_matrix import CodeMatrix, SparseCodeMatrix
from examlens.storage.repositories.datasets import load_dataset, save_dataset
from examlens.storage.tables import index_chunks, response_chunks
from tests.support.exams import read_exam, to_wide_csv


def test_every_id_is_found_whatever_its_letters(database):
    rng = np.random.default_rng(0)
    ids = [f"{''.join(rng.choice(list('aAzZ_-é😀~'), 3))}{n}" for n in range(5000)]
    exam = read_exam(
        to_wide_csv(rng.integers(2, size=(3, 5000)), ids=ids, town=["x", None] * 2500),
        attribute_columns=["town"],
    )
    stored = load_dataset(database, SYSTEM, save_dataset(database, SYSTEM, exam))
    assert [stored.find_examinee_index(examinee_id) for examinee_id in ids[::7]] == list(
        range(5000)
    )[::7]
    assert [
        stored.find_examinee_index(examinee_id) for examinee_id in ("!", ids[0][:-1], ids[0] + "x")
    ] == [None] * 3
    assert np.array_equal(
        gather_marks(stored, [2, 0]).to_dense(), gather_marks(exam, [2, 0]).to_dense()
    )
    assert list(stored.iter_examinee_ids()) == list(exam.iter_examinee_ids())
    assert list(stored.iter_attribute("town")) == list(exam.iter_attribute("town"))


def test_sparse_two_byte_marks_are_never_made_dense(database, monkeypatch):
    items, examinees, rng = 3000, 5000, np.random.default_rng(0)
    item = (rng.integers(items, size=(examinees, 1)) + 97 * np.arange(30)).ravel() % items
    code = rng.integers(1, 1000, len(item), dtype=np.uint16)
    marks = CodeMatrix.from_entries((items, examinees), item, np.arange(examinees).repeat(30), code)
    exam = read_exam(to_wide_csv(rng.integers(2, size=(3, examinees))))
    exam = replace(exam, contents=exam.contents.model_copy(update={"tally": [[0]] * items}))
    chunks = [
        marks.take(slice(start, start + CHUNK_SIZE)) for start in range(0, examinees, CHUNK_SIZE)
    ]
    monkeypatch.setattr(
        LoadedExam, "iter_marks", lambda _, rows: (chunk.select(rows) for chunk in chunks)
    )
    monkeypatch.setattr(SparseCodeMatrix, "to_dense", None)
    stored = load_dataset(database, SYSTEM, save_dataset(database, SYSTEM, exam))
    for item_indices in (range(items), [2999, 5, 700]):
        actual = gather_marks(stored, item_indices).matrix
        assert (actual.dtype, (actual != marks.select(item_indices).matrix).nnz) == (np.uint16, 0)
    rows = database.read(response_chunks.select().where(response_chunks.c.name == "marks"))
    assert sum(len(row.data) for row in rows) < 4.5 * marks.nonzero_count


def test_a_chunk_holds_no_byte_of_the_next_chunks_ids(database):
    """An erasure rewrites only the chunks that hold the examinee."""
    ids = [f"a{n}" for n in range(CHUNK_SIZE)] + ["~~~~~~~~"]
    exam = read_exam(
        to_wide_csv(np.random.default_rng(0).integers(2, size=(3, CHUNK_SIZE + 1)), ids=ids)
    )
    stored = load_dataset(database, SYSTEM, save_dataset(database, SYSTEM, exam))
    index = database.read(index_chunks.select().order_by(index_chunks.c.first_id))
    for chunks in (stored.iter_chunks("ids"), (row.data for row in index)):
        assert [b"~~" in data for data in chunks] == [False, True]
