"""Counts over packed or partitioned codes equal direct counts."""

import numpy as np
import pytest

from examlens.psychometrics.data.code_matrix import DenseCodeMatrix


@pytest.mark.parametrize("code_count", [1, 2, 3, 4, 7, 16, 17, 300])
@pytest.mark.parametrize("examinee_count", [0, 50, 700, 9000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_counts_by_group_match_direct_counts(code_count, examinee_count, is_weighted):
    rng, item_count, group_count = np.random.default_rng(0), 11, 3
    codes = rng.integers(code_count, size=(item_count, examinee_count))
    group = rng.integers(group_count, size=examinee_count)
    weights = rng.random(examinee_count) if is_weighted else None
    expected = np.zeros((item_count, code_count, group_count))
    for item_counts, row in zip(expected, codes, strict=True):
        np.add.at(item_counts, (row, group), (row > 0) * (weights if is_weighted else 1))
    matrix = DenseCodeMatrix(codes.astype(np.min_scalar_type(code_count)))
    np.testing.assert_allclose(
        matrix.count_by_group(code_count, group, group_count, weights), expected
    )


@pytest.mark.parametrize("item_count", [0, 1, 255, 256])
def test_counts_by_examinee_do_not_overflow(item_count):
    codes = np.random.default_rng(0).integers(4, size=(item_count, 9000), dtype=np.uint8)
    codes[:, -1] = 2
    np.testing.assert_array_equal(
        DenseCodeMatrix(codes).count_by_examinee(2), (codes >= 2).sum(axis=0)
    )
