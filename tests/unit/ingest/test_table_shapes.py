"""Tables that are transposed, split over worksheets, written by R, or sent as the wrong part."""

import io
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from examlens.core.errors import InputError
from tests.support.exams import read_exam
from tests.support.file_formats import to_parquet, to_text, to_xlsx
from tests.support.uploads import compute_scores

RESPONSES = "id,q1,q2,q3\n101,A,B,C\n102,A,B,A\n103,B,A,C\n"
ITEMS = "item_id,key\nq1,A\nq2,B\nq3,C\n"
SCORES = {"101": 3, "102": 2, "103": 1}


def split_rows(table):
    return [line.split(",") for line in table.splitlines()]


def compute_scores_by_id(exam):
    return dict(zip(exam.responses.ids, compute_scores(exam), strict=True))


def get_first_fault(*files, **options):
    with pytest.raises(InputError) as raised:
        read_exam(*files, **options)
    return raised.value.faults[0]


@pytest.mark.parametrize("write", [to_text, to_xlsx, to_parquet])
def test_a_transposed_file_requires_transpose_and_then_equals_the_plain_one(write):
    rows = [list(row) for row in zip(*split_rows(RESPONSES), strict=True)]
    assert get_first_fault(write(rows), ITEMS).options == [{"transpose": True}]
    exam = read_exam(write(rows), ITEMS, transpose=True)
    assert exam.contents.data_hash == read_exam(RESPONSES, ITEMS).contents.data_hash


def test_a_transposed_file_may_hold_keys_weights_and_attributes():
    table = (
        "Mock exam\nQuestion,Key,Weight,Responses\nCandidates, , ,101,102,103,104,105\n"
        "q1,A,1,A,A,B,B,B\nq2,B,1,B,B,A,A,A\nq3,C,1,C,A,C,A,A\nschool,,,x,x,y,y,y\n"
    )
    assert get_first_fault(table).options[0] == {"transpose": True}
    exam = read_exam(table, transpose=True)
    assert compute_scores_by_id(exam) == SCORES | {"104": 0, "105": 0}
    assert list(exam.responses.attributes) == ["school"]
    assert (
        "`points_correct`" in get_first_fault(table.replace("C,1", "C,2"), transpose=True).message
    )


def test_row_numbers_of_a_transposed_file_count_its_columns():
    table = "item,101,102,Total\nq1,1,0,1\nq2,1,1,1\n"
    fault = get_first_fault(table, transpose=True)
    assert "row 4 is column 4 of the file" in fault.message
    assert compute_scores(read_exam(table, transpose=True, **fault.options[0])) == [2, 1]


def test_a_transposed_file_without_a_header():
    assert compute_scores(read_exam("1,0,1\n1,0,0\n", transpose=True, header=False)) == [2, 0, 1]


def test_listed_worksheets_are_one_table_with_the_attribute_sheet():
    header, *rows = split_rows(RESPONSES)
    workbook = to_xlsx(
        A=[header, rows[0], [], rows[1]],
        Notes=[["not read"]],
        B=[["Class B"], header[::-1], rows[2][::-1]],
    )
    exam = read_exam(workbook, ITEMS, sheet=["a", "B"])
    assert compute_scores_by_id(exam) == SCORES
    assert exam.responses.attributes["sheet"].to_list() == ["A", "A", "B"]
    skipped = [(entry.sheet, entry.row) for entry in exam.reading.responses.skipped]
    assert skipped == [("Notes", None), ("B", 5)]


def test_row_numbers_continue_across_worksheets():
    header, *rows = split_rows(RESPONSES)
    key = ["KEY", "A", "B", "C"]
    workbook = to_xlsx(A=[header, key, rows[0]], B=[header, rows[1], rows[2], key])
    options = {"sheet": ["A", "B"], "key_row": 2}
    fault = get_first_fault(workbook, **options)
    assert "row 7 is row 4 of worksheet 'B'" in fault.message
    assert compute_scores_by_id(read_exam(workbook, **options, **fault.options[0])) == SCORES


@pytest.mark.parametrize(
    "responses",
    [
        RESPONSES.removeprefix("id,"),
        '"id" "q1" "q2" "q3"\n"1" 101 "A" "B" "C"\n"2" 102 "A" "B" "A"\n"3" 103 "B" "A" "C"\n',
    ],
)
def test_r_row_names(responses):
    assert compute_scores_by_id(read_exam(responses, ITEMS)) == SCORES


@pytest.mark.parametrize("first_id", [1, 101])
def test_a_header_that_lacks_its_last_name_is_not_shifted(first_id):
    rows = "".join(f"{first_id + index},{mark},B,C\n" for index, mark in enumerate("ABC"))
    assert "ragged" in get_first_fault(f"nr,q1,q2\n{rows}", "item_id,key\nq1,A\nq2,B\n").message


@pytest.mark.parametrize(
    "keys",
    [
        "A,B,C",
        "a;b;c\r\n",
        "ABC\n",
        "A\nB\nC\n",
        "key\nA\nB\nC\n",
        "q3,q2,q1\nC,B,A\n",
        "item,q1,q2,q3\nKey,A,B,C\n",
        to_xlsx([["A", "B", "C"]]),
    ],
    ids=range(8),
)
def test_a_list_of_keys_is_an_items_file(keys):
    assert compute_scores_by_id(read_exam(RESPONSES, keys)) == SCORES


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ([RESPONSES, "A,B"], "2 keys without item ids, and the responses have 3"),
        ([RESPONSES.replace("q1,q2", "q2,q1"), "A,B,C"], "not in numerical order"),
        ([RESPONSES], "no item has a key; send an `items` file"),
        ([ITEMS, RESPONSES], "swapped"),
        ([ITEMS, "name,q1,q2\nann,A,B\n"], "swapped"),
        ([ITEMS], "send it as `items`"),
        (["id,sheet\n1,ABCDA\n2,ABDDA\n"], "answer string"),
        (["<!DOCTYPE html><html><table><tr><td>1,2</td></tr>\n</table>"], "is HTML"),
        (["<table>\n<tr><td>a</td></tr>".encode("utf-16")], "is HTML"),
        (['<?xml version="1.0"?>\n<results/>'], "is XML"),
        (["<results>\n  <row>a,b</row>\n</results>"], "is XML"),
        ([RESPONSES, "%PDF-1.7\n"], "is PDF"),
    ],
)
def test_the_fault_names_the_cause(files, cause):
    assert cause in get_first_fault(*files).message


def test_a_header_in_angle_brackets_is_not_xml():
    assert compute_scores(read_exam("<id>,<q1>,<q2>\n101,1,1\n102,1,0\n")) == [2, 1]


def test_a_single_booklet_needs_no_booklets_file():
    assert compute_scores(read_exam("id,booklet,q1,q2,q3\n1,x,A,B,C\n2,x,A,A,A\n", ITEMS)) == [3, 1]


def test_parquet_with_uuids_and_a_utc_offset():
    ids = [UUID(int=index << 120) for index in (200, 201)]
    columns = {
        "id": pa.array([entry.bytes for entry in ids], pa.uuid()),
        "at": pa.array([0, 1000], pa.timestamp("ms", "+05:30")),
        "q1": [1, None],
        "q2": [1, 1],
    }
    pq.write_table(pa.table(columns), file := io.BytesIO())
    exam = read_exam(file.getvalue(), attribute_columns=["at"])
    assert compute_scores_by_id(exam) == {str(ids[0]): 2, str(ids[1]): 1}
    assert exam.responses.attributes["at"][1].startswith("1970-01-01 00:00:01")


def test_unambiguous_numbers_need_no_decimal_separator():
    answers = ["1,234,567.5", "1.234.567,5", "1 234 567,5", "1'234'567.5", "12,34,567.5", "3.142"]
    rows = [["id", "q1"], *([f"s{index}", answer] for index, answer in enumerate(answers))]
    exam = read_exam(to_text(rows), "item_id,type,key\nq1,numeric,1234567.5\n")
    assert compute_scores(exam) == [1, 1, 1, 1, 1, 0]


def test_a_stored_number_keeps_its_decimal_point():
    workbook = to_xlsx([["id", "q1"], ["a", "3.142"], ["b", "3,142"], ["c", "3.000"]])
    exam = read_exam(workbook, 'item_id,type,key\nq1,numeric,"3,142|3000"\n', decimal_separator=",")
    assert compute_scores(exam) == [1, 1, 1]


def test_a_key_with_a_point_is_not_multiplied_by_a_thousand():
    items = "item_id,type,key\nq1,numeric,3.142\n"
    fault = get_first_fault('id,q1\na,"3,142"\n', items, decimal_separator=",")
    assert "write 3142 or 3,142" in fault.message
