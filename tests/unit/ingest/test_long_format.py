"""Long files give the same result whether or not an examinee's rows are adjacent."""

import pytest

from examlens.core.errors import InputError
from tests.support.exams import read_exam

ITEM_IDS = [f"q{number}" for number in range(6)]


@pytest.fixture(params=["examinee", "item"])
def read_rows(request):
    def read(rows):
        if request.param == "item":
            rows = sorted(rows, key=lambda row: row[2])
        lines = ["id,school,item,answer", *(",".join(row) for row in rows)]
        return read_exam("\n".join(lines), layout="long")

    return read


def build_rows():
    return [
        [f"s{examinee}", f"school{examinee % 2}", item_id, str(int(index < examinee))]
        for examinee in range(5)
        for index, item_id in enumerate(ITEM_IDS)
    ]


def test_an_attribute_may_be_on_only_the_last_row(read_rows):
    rows = build_rows()
    for row in rows[:5]:
        row[1] = ""
    responses = read_rows(rows).responses
    assert list(responses.attributes["school"]) == [f"school{index % 2}" for index in range(5)]
    assert list((responses.marks != responses.marks[0, 0]).sum(axis=0)) == [0, 1, 2, 3, 4]


def test_a_different_attribute_after_equal_rows_is_rejected(read_rows):
    rows = build_rows()
    rows[4][1] = "other"
    with pytest.raises(InputError, match="rows disagree"):
        read_rows(rows)


def test_a_duplicate_answer_is_rejected(read_rows):
    rows = build_rows()
    with pytest.raises(InputError, match="duplicate answer of examinee 's1' to item 'q2'"):
        read_rows([*rows, rows[8]])


def test_a_file_whose_item_cells_are_all_empty_is_rejected(read_rows):
    with pytest.raises(InputError):
        read_rows([[examinee, school, "", mark] for examinee, school, _, mark in build_rows()])
