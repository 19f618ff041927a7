import hashlib

import polars as pl

from examlens.ingest.text_patterns import IdPatterns


def test_hashed_ids_have_no_outliers():
    ids = pl.Series([hashlib.sha256(str(n).encode()).hexdigest() for n in range(999)])
    assert IdPatterns(ids).find_outliers(ids) == []


def test_the_longest_supported_pattern_detects_an_outlier():
    ids = pl.Series([*(f"{'a1' * 100}{n}" for n in range(20)), "Total"])
    assert IdPatterns(ids).find_outliers(ids) == [20]
