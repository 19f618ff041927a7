"""Rows of `responses.csv` equal those that Polars writes."""

import numpy as np
import polars as pl
import pytest

from examlens.report.exports.responses import _RowRenderer, build_escaped_column, render_csv_rows

TEXTS = ["A", "", "a,b", 'say "x"', "two\nlines", "a\rb", " é ", "=1", "-1", "a;b\tc"]


@pytest.mark.parametrize("item_count", [0, 3])
@pytest.mark.parametrize("ids", [TEXTS, [""] * len(TEXTS)], ids=["one erased", "all erased"])
def test_rows_equal_those_of_polars(item_count, ids):
    rng = np.random.default_rng(0)
    columns = [build_escaped_column(ids), build_escaped_column(TEXTS[::-1])]
    lookups = [(build_escaped_column(TEXTS), stride) for stride in (5, 0, 5)[:item_count]]
    codes = rng.integers(5, size=(item_count, len(ids)), dtype=np.uint8)
    booklet_indices = rng.integers(2, size=len(ids))
    mark_columns = [
        texts.gather(pl.Series(booklet_indices * stride + item_codes))
        for (texts, stride), item_codes in zip(lookups, codes, strict=True)
    ]
    expected = render_csv_rows([*columns, *mark_columns], columns[0].is_not_null())
    assert _RowRenderer(lookups).render_rows(columns, codes, booklet_indices) == expected
