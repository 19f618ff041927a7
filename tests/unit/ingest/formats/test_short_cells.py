"""The fast path for one-character cells gives the same result as the general parser."""

import numpy as np
import pytest

from examlens.core.errors import InputError
from examlens.ingest.formats import delimited
from examlens.ingest.formats.short_cells import convert_batch_to_text, read_short_cells
from tests.support.exams import read_exam
from tests.support.file_formats import to_text


@pytest.mark.parametrize("seed", range(20))
def test_cells_are_those_between_the_separators(seed):
    rng = np.random.default_rng(seed)
    separator = str(rng.choice([",", ";", "\t"]))
    rows = rng.choice(["", "", "A", "1", " ", "'"], (rng.integers(1, 1500), 12)).tolist()
    for column in rng.choice(12, seed % 4):
        for row in rng.choice(len(rows), 5):
            rows[row][column] = str(rng.choice(["é", "AB", "正解", " A"]))
    batch = read_short_cells("".join(separator.join(row) + "\n" for row in rows), 12, separator)
    assert convert_batch_to_text(batch).rows() == [
        tuple(cell or None for cell in row) for row in rows
    ]


@pytest.mark.parametrize("lengths", [(8, 7), (7, 9), (4, 4), (8, 1, 7), (16,)])
def test_lines_of_another_width_fall_back_to_the_general_parser(lengths):
    lines = "".join(",".join("A" * length) + "\n" for length in lengths)
    assert read_short_cells(lines, 8, ",") is None


@pytest.mark.parametrize(
    "late_row",
    [
        ["900", "m", *"ABCDABCDAB"],
        ["900", "", *"a.CDABCDA", ""],
        ["900", "f", "AB", *"BCDABCDAB"],
        ["900", "f", *"ABCDABCDA?"],
        ["", "f", *"ABCDABCDAB"],
        ["Mean", "", *"1234512345"],
        ["N=60", *[""] * 11],
        [""] * 12,
    ],
)
@pytest.mark.parametrize("has_rated_items", [False, True])
def test_both_parsers_give_the_same_exam_or_faults(monkeypatch, late_row, has_rated_items):
    rng, names = np.random.default_rng(0), [f"q{number}" for number in range(10)]
    rows = [[str(n + 1), "fm"[n % 2], *rng.choice([*"ABCD", ""], 10)] for n in range(200)]
    responses = to_text([["id", "sex", *names], *rows[:150], late_row, *rows[150:]]).encode()
    items = to_text([["item_id", "key"], *zip(names, "ABCDDCBAAB", strict=True)]).encode()
    if has_rated_items:  # one is rated from 0 to 3, and one takes text
        for row in rows:
            row[-2:] = rng.choice([*"0123 -", ""], 2)
        late_row = [*late_row[:-2], *(["7", "x"] if late_row[-1] == "?" else ["", ""])]
        responses = to_text([["id", "sex", *names], *rows[:150], late_row, *rows[150:]]).encode()
        kinds = [*([key, "", ""] for key in "ABCDDCBA"), ["", "3", ""], ["1", "", "text"]]
        item_rows = ([name, *kind] for name, kind in zip(names, kinds, strict=True))
        items = to_text([["item_id", "key", "max_score", "type"], *item_rows]).encode()
    monkeypatch.setattr(delimited, "_HEAD_CHARACTERS", 2000)
    monkeypatch.setattr(delimited, "BATCH_CHARACTERS", 1000)

    def read_or_get_faults():
        try:
            exam = read_exam(responses, items)
        except InputError as error:
            return error.faults
        return exam.contents, exam.reading

    fast_path_result = read_or_get_faults()
    monkeypatch.setattr(delimited, "read_short_cells", lambda *_: None)
    assert fast_path_result == read_or_get_faults()
