"""The `ratings` part of an upload."""

import gzip
import io

import polars as pl
import pytest

from examlens.core.errors import InputError
from examlens.core.limits import Limits
from examlens.exams.marking import Marking
from tests.support.exams import read_exam
from tests.support.file_formats import to_xlsx

HEADER = "examinee_id,item_id,rater_id,score\n"
RATINGS = HEADER + "a,essay,R1,3\na,essay,R2,4\na,essay,R3,0\nb,essay,R2,2.5\nc,essay,R1,4\n"
RATINGS_JSON = pl.read_csv(RATINGS.encode()).write_json()
RESPONSES = "examinee_id,q1,q2\na,1,0\nb,0,0\nd,1,1\n"


def get_scores(exam):
    marking = Marking.from_scheme(exam.scheme, exam.contents.marks, exam.contents.own_marks)
    units = marking.sum_score_units(exam.responses.cells)
    return dict(zip(exam.responses.ids, units / marking.denominator, strict=True))


def get_fault(responses=None, items=None, **arguments):
    with pytest.raises(InputError) as error:
        read_exam(responses, items, **arguments)
    return error.value.faults[0]


def test_points_are_the_exact_mean_rating():
    exam = read_exam(None, ratings=RATINGS)
    assert get_scores(exam) == {"a": 7 / 3, "b": 2.5, "c": 4}
    assert exam.scheme.items[0].max_score == 4


def test_ratings_join_the_responses_by_examinee_id():
    items = "item_id,max_score,points_correct,section\nessay,5,10,Main\nq1,,,main\nq2,,,main\n"
    exam = read_exam(RESPONSES, items, ratings=RATINGS)
    assert get_scores(exam) == pytest.approx({"a": 1 + 14 / 3, "b": 5, "d": 2, "c": 8})
    assert exam.scheme.get_section_indices() == {"main": [0, 1, 2]}
    assert exam.contents.rater_items == [2]


def write_parquet(text):
    file = io.BytesIO()
    pl.read_csv(text.encode()).write_parquet(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(RATINGS.encode()),
        write_parquet(RATINGS),
        RATINGS_JSON,
        gzip.compress(f'{{"ratings": {RATINGS_JSON}}}'.encode()),
        to_xlsx([line.split(",") for line in RATINGS.splitlines()]),
        RATINGS.replace(",", ";").replace(".", ",").encode("utf-16"),
        RATINGS.replace(HEADER, "Essay marks,,,\nCandidate,Question,Marker ID,Mark\n"),
        RATINGS.replace("\n", ",x\n").replace("score,x", "score,comment"),
        RATINGS.replace("b,essay", "b, Essay "),
        RATINGS + "b,essay,R3,\n",
    ],
    ids=[
        "gzip",
        "parquet",
        "json array",
        "json object",
        "xlsx",
        "semicolons",
        "synonyms",
        "extra column",
        "item case",
        "pending",
    ],
)
def test_equivalent_files_have_the_same_hash(content):
    expected = read_exam(None, ratings=RATINGS).contents.data_hash
    assert read_exam(None, ratings=content).contents.data_hash == expected


def test_items_can_be_json_rows_too():
    items = '[{"item_id": "essay", "max_score": 5, "points_correct": 10.0, "pretest": false}]'
    assert get_scores(read_exam(None, items, ratings=RATINGS_JSON))["c"] == 8


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"score": [1]}', "one object for each row"),
        (RATINGS_JSON[:-1], "not usable JSON"),
        (RATINGS_JSON.replace("R3", "\\ud800"), "unpaired surrogate"),
        (RATINGS_JSON.replace("2.5", "[2]"), "not a number"),
    ],
)
def test_invalid_json_is_rejected(content, message):
    assert message in get_fault(ratings=content).message


def test_the_hash_covers_the_raters():
    exams = (
        read_exam(None, ratings=ratings)
        for ratings in (RATINGS, RATINGS.replace("c,essay,R1", "c,essay,R2"))
    )
    assert len({exam.contents.data_hash for exam in exams}) == 2


def test_a_script_without_any_score_is_blank_unless_coded_as_not_presented():
    ratings = RATINGS + "a,poem,,\nb,poem,R1,NA\nc,poem,R1,1\n"
    exam = read_exam(None, ratings=ratings, codes={"not_presented": ["NA"]})
    marks = [exam.contents.own_marks[1][code] for code in exam.responses.marks[1]]
    assert marks == ["", "(no cell)", "1"]


def test_attributes_can_come_with_the_ratings():
    ratings = HEADER.replace("\n", ",School\n") + "a,essay,R1,3,N\na,essay,R2,4,\nb,essay,R1,1,S\n"
    exam = read_exam(None, ratings=ratings, attribute_columns=["School"])
    assert exam.responses.attributes["School"].to_list() == ["N", "S"]


@pytest.mark.parametrize(
    ("row", "column", "message"),
    [
        ("a,essay,R1,2", "rater_id", "duplicate rating"),
        ("d,essay,,2", "rater_id", "is empty"),
        ("d,essay,r1,2", "rater_id", "also written 'R1'"),
        ("A,essay,R1,2", "examinee_id", "also written 'a'"),
        (",essay,R1,2", "examinee_id", "is empty"),
        ("d,esay,R1,2", "item_id", "no such item"),
        ("d,essay,R1,good", "score", "not a number"),
        ("d,essay,R1,3/5", "score", "not a number"),
        ("d,essay,R1,6", "score", "outside its range of 0 to 5"),
        ("d,essay,R1,-1", "score", "outside its range of 0 to 5"),
    ],
)
def test_a_faulty_row_is_located(row, column, message):
    fault = get_fault(None, "item_id,max_score\nessay,5\n", ratings=f"{RATINGS}{row}\n")
    assert (fault.file, fault.row, fault.column) == ("ratings", 7, column)
    assert message in fault.message


def test_a_missing_value_code_is_not_taken_for_the_maximum():
    ratings = HEADER + "".join(f"e{n},essay,R1,{n % 6}\n" for n in range(30)) + "x,essay,R1,99\n"
    fault = get_fault(ratings=ratings)
    assert fault.value == "99"
    for options in fault.options:
        assert read_exam(None, ratings=ratings, **options).scheme.items[0].max_score == 5


@pytest.mark.parametrize(
    ("responses", "items", "message"),
    [
        ("examinee_id,q1,essay\na,1,0\nb,0,1\n", None, "the responses have this item too"),
        ("examinee_id,q1,q2\nx,1,0\ny,0,1\n", None, "no examinee id of the ratings"),
        ("examinee_id,q1,q2\nA,1,0\nb,0,1\n", None, "also written 'A'"),
        (RESPONSES, "item_id,section\nq1,one\nq2,two\n", "several sections"),
        (None, "item_id,key\nessay,A\n", "has a key"),
        (None, "item_id,max_score\nessay,5\npoem,5\n", "'poem' has no ratings"),
    ],
)
def test_parts_that_conflict_are_refused(responses, items, message):
    assert message in get_fault(responses, items, ratings=RATINGS).message


def test_the_limit_on_ratings():
    assert "limit of 4" in get_fault(ratings=RATINGS, limits=Limits(max_ratings=4)).message


def test_ratings_sent_as_responses_get_a_hint():
    fault = get_fault(RATINGS, layout="long", ignore_columns=["rater_id"])
    assert "send the file as `ratings`" in fault.message
