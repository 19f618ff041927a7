"""Parquet columns of every type."""

import io
from datetime import timedelta

import polars as pl
import pytest

from examlens.core.errors import InputError
from tests.support.exams import read_exam


def read_columns(**columns):
    file = io.BytesIO()
    pl.DataFrame({"id": ["a", "b"], "q1": [1, 0]} | columns).write_parquet(file)
    return read_exam(file.getvalue(), "item_id\nq1\n")


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ([["B", "D"], None], "B,D"),
        ([[[1.0], [2.0, 3.0]], []], "1,2,3"),
        (pl.Series([[1, 2], None], dtype=pl.Array(pl.Int8, 2)), "1,2"),
        ([{"room": 4}, None], '{"room":4}'),
        ([b"north", None], "north"),
        ([timedelta(minutes=5), None], "PT5M"),
        ([2.0**53, None], "9.007199254740992E+15"),
    ],
)
def test_an_unusual_column_is_read_as_text(column, expected):
    assert read_columns(extra=column).responses.attributes["extra"].to_list() == [expected, None]


def test_a_column_that_cannot_be_text_is_named():
    with pytest.raises(InputError, match=r"column photo: .*Binary.*leave it out"):
        read_columns(photo=[b"\xff\xd8", b""])
    assert list(read_columns().responses.ids) == ["a", "b"]


@pytest.mark.parametrize(("dtype", "number"), [(pl.Float64, 2**53 + 1), (pl.Float32, 2**24 + 1)])
def test_an_id_too_large_for_its_float(dtype, number):
    ids = pl.Series([7, number])
    with pytest.raises(InputError, match=r"row 2, column id: .*rounded"):
        read_columns(id=ids.cast(dtype))
    assert list(read_columns(id=ids).responses.ids) == ["7", str(number)]
