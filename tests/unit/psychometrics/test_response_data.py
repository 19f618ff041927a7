import numpy as np
import pytest

from examlens.psychometrics.likelihood.ordering import _argsort_hashes
from examlens.psychometrics.likelihood.response_data import ResponseData


@pytest.mark.parametrize("highest_code", [3, 4, 15])
def test_the_blocks_of_a_large_section_hold_each_examinees_codes(highest_code):
    codes = np.random.default_rng(0).integers(1, highest_code + 1, (11, 30_000), dtype=np.uint8)
    response_data = ResponseData.from_responses(codes)
    block_codes = np.hstack([block.responses for block in response_data.blocks])
    np.testing.assert_array_equal(np.sort(response_data.order), np.arange(30_000))
    np.testing.assert_array_equal(block_codes, codes[:, response_data.order])


@pytest.mark.parametrize("maximum", [50, 2**20, 2**64 - 1])
def test_hashes_are_sorted_by_all_of_their_bits(maximum):
    hashes = np.random.default_rng(0).integers(maximum, size=1024, dtype=np.uint64)
    np.testing.assert_array_equal(hashes[_argsort_hashes(hashes)], np.sort(hashes))


@pytest.mark.parametrize("stride", [2, 7, 10])
@pytest.mark.parametrize("missing_proportion", [0, 0.3, 0.9])
def test_a_sample_has_every_nth_examinee_of_the_blocks(stride, missing_proportion):
    rng = np.random.default_rng(0)
    codes = rng.integers(1, 4, (20, 25_001), dtype=np.uint8)
    codes[rng.random(codes.shape) < missing_proportion] = 0
    response_data = ResponseData.from_responses(codes, groups=rng.integers(3, size=25_001))
    sample, examinees = response_data.subsample(stride), response_data.order[::stride]
    np.testing.assert_array_equal(sample.codes.to_dense(), codes[:, examinees])
    np.testing.assert_array_equal(sample.groups, response_data.groups[examinees])
