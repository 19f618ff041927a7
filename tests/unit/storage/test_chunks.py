import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from examlens.exams.exam import CHUNK_SIZE
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix, SparseCodeMatrix
from examlens.storage.codecs import arrow
from examlens.storage.codecs.mark_chunks import (
    decode_marks,
    decode_sheet,
    encode_marks,
    iter_decoded_marks,
)
from examlens.storage.codecs.score_chunks import (
    decode_joined,
    decode_scores,
    encode_in_chunks,
    encode_scores,
)
from examlens.storage.codecs.text_chunks import decode_texts, encode_texts

SCORE_TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8"]


@pytest.mark.parametrize("filled", [0, 0.02, 0.3, 1])
@pytest.mark.parametrize("kinds", [2, 5, 256, 257, 65536])
@given(st.sampled_from([1, 7, 256, 300]), st.integers(1, 70), st.booleans())
@settings(max_examples=10)
def test_marks_come_back(filled, kinds, items, examinees, held_sparse):
    rng = np.random.default_rng([items, examinees])
    codes = rng.integers(1, kinds, (items, examinees), dtype=np.min_scalar_type(kinds - 1))
    codes[rng.random(codes.shape) >= filled] = 0
    marks = (
        SparseCodeMatrix(DenseCodeMatrix(codes).to_sparse())
        if held_sparse
        else DenseCodeMatrix(codes)
    )
    data = encode_marks(marks)
    for item_indices in (list(range(items)), list(range(items))[::-2], []):
        np.testing.assert_array_equal(
            decode_marks(data, item_indices).to_dense(), codes[item_indices], strict=True
        )
    sheets = np.stack([decode_sheet(data, examinee) for examinee in range(examinees)], axis=1)
    np.testing.assert_array_equal(sheets, codes, strict=True)


def test_an_item_with_many_marks_makes_no_other_item_larger():
    codes = np.random.default_rng(0).integers(1, 8, (100, 2048), dtype=np.uint16)
    codes[0] = np.arange(2048)
    assert 8 * len(encode_marks(DenseCodeMatrix(codes))) < 3.2 * codes.size


def test_the_layouts_are_fixed_and_another_library_reads_them():
    def read_columns(data):
        return pl.read_ipc_stream(data).to_dict(as_series=False)

    codes = np.array([[0, 1, 1], [3, 3, 0]], dtype=np.uint8)
    planes = {"item": [0, 1, 1], "bit": [0, 0, 1], "plane": [[0x60], [0xC0], [0xC0]]}
    assert read_columns(encode_marks(DenseCodeMatrix(codes))) == planes
    lists = {"items": [[1], [0, 1], [0]], "codes": [[3], [1, 3], [1]]}
    assert read_columns(encode_marks(DenseCodeMatrix(np.pad(codes, [(0, 98), (0, 0)])))) == lists
    assert read_columns(encode_texts(["é", None, ""])) == {"text": ["é", None, None]}
    assert read_columns(encode_scores({"score": np.array([1.25])})) == {"score": [1.25]}


def test_another_version_is_refused(monkeypatch):
    data = encode_texts(["a"])
    monkeypatch.setattr(arrow, "VERSION", 2)
    with pytest.raises(ValueError, match="version 1"):
        decode_texts(data)


@pytest.mark.parametrize("dtype", SCORE_TYPES)
@given(st.data())
def test_scores_come_back_exactly(dtype, data):
    column = data.draw(arrays.arrays(dtype, st.integers(1, 20)))
    stored = encode_scores({"any name": column})
    for rows in (slice(None), slice(1, 2)):
        decoded = decode_scores(stored, rows)["any name"]
        np.testing.assert_array_equal(decoded, column[rows], strict=True)


@pytest.mark.parametrize(
    ("highest", "decimals", "width"),
    [(6, 6, 4), (100, 4, 4), (1000, 2, 4), (1000, 6, 8), (1, 9, 8)],
)
def test_scores_take_single_precision_only_where_it_loses_nothing(highest, decimals, width):
    column = np.random.default_rng(0).uniform(-highest, highest, 2048).round(decimals)
    column[5] = np.nan
    data = encode_scores({"score": column})
    np.testing.assert_array_equal(decode_scores(data)["score"], column, strict=True)
    assert len(data) // len(column) == width


def test_chunks_that_were_narrowed_differently_are_joined_exactly():
    ranks = np.array([1, 2, 3, 4, 70_000, 5, 6, 7])
    scores = np.array([0.5, np.nan, 0.25, 1.5, 1 / 3, 2, 1000.01, 3])
    pairs = (slice(start, start + 2) for start in range(0, 8, 2))
    decoded = decode_joined(
        encode_scores({"rank": ranks[rows], "score": scores[rows]}) for rows in pairs
    )
    np.testing.assert_array_equal(decoded["rank"], ranks, strict=True)
    np.testing.assert_array_equal(decoded["score"], scores, strict=True)


@pytest.mark.parametrize("seed", range(5))
def test_chunks_with_different_planes_and_layouts_decode_together(seed):
    rng = np.random.default_rng(seed)
    chunks = []
    for size in [*[24] * 40, 5]:
        codes = rng.integers(1, rng.choice([2, 4, 9], (30, 1)), (30, size), dtype=np.uint8)
        codes[rng.random(30) < 0.2] = 0
        chunks.append(codes * (rng.random(codes.shape) < rng.choice([0.02, 1, 1, 1])))
    stored = [encode_marks(DenseCodeMatrix(codes)) for codes in chunks]
    item_indices = rng.permutation(30)[:11]
    for actual, codes in zip(iter_decoded_marks(stored, item_indices), chunks, strict=True):
        np.testing.assert_array_equal(actual.to_dense(), codes[item_indices], strict=True)


def test_a_score_chunk_holds_no_value_of_the_next_one():
    values = np.full(CHUNK_SIZE + 3, 0x11, dtype=np.uint8)
    values[CHUNK_SIZE:] = 0xAB
    first, second = encode_in_chunks({"blank": values, "flag": values > 0x11})
    assert b"\xab\xab" not in first
    assert pl.read_ipc_stream(second).rows() == [(0xAB, True)] * 3
