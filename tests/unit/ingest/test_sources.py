"""The exports of platforms and scanners."""

import polars as pl
import pyreadstat
import pytest

from examlens.core.errors import InputError
from tests.support import exports
from tests.support.exams import get_shared_path, read_exam, run_analysis
from tests.support.exports import SHEETS, write_moodle_report
from tests.unit.ingest.test_item_types import compute_points

WRITERS = exports.TABULAR | {"qti": exports.write_qti}


def get_case_path(name, file="responses.csv"):
    return get_shared_path(f"cases/files/{name}/{file}")


@pytest.mark.parametrize("source", WRITERS)
def test_partial_marks_a_blank_an_absentee_and_other_languages(source):
    exam = read_exam(WRITERS[source](SHEETS))
    assert (exam.reading.source, exam.reading.total_difference_count) == (source, 0)
    assert [examinee_id[:2] for examinee_id in exam.responses.ids] == list(SHEETS)
    assert (compute_points(exam), exam.contents.absent_count) == ([3.5, 2, 1.5, 0], 1)
    assert run_analysis(exam).total["blank"].tolist() == [0, 1, 0, 0]
    assert (
        exports.NAME.casefold() not in repr([exam.contents, exam.responses.attributes]).casefold()
    )


@pytest.mark.parametrize("with_items", [False, True])
@pytest.mark.parametrize("source", exports.TABULAR)
def test_the_shared_exports_give_their_own_totals(source, with_items):
    exam = read_exam(
        get_case_path(source),
        get_case_path(source, "items.csv") if with_items else None,
        attempt="last",
    )
    totals = {"moodle": [2, 3, 0], "canvas": [4, 1, 3], "google_forms": [2, 1, 1]}.get(source)
    assert compute_points(exam) == (
        totals or pl.read_csv(get_case_path(source))["Earned Points"].to_list()
    )
    assert exam.reading.total_difference_count == 0


def test_keys_are_inferred_if_the_answers_determine_the_points():
    items = read_exam(exports.write_canvas(SHEETS)).scheme.items
    assert [(item.key, item.max_score) for item in items] == [
        ("Köln", None),
        ("Ζεύς", None),
        (None, 2),
    ]
    assert read_exam(exports.write_zipgrade(SHEETS)).scheme.items[2].booklet_keys == {
        "1": "A",
        "2": "B|D=1/4|E=3/4",
    }


def test_a_name_is_stored_on_request():
    exam = read_exam(exports.write_moodle(SHEETS), attribute_columns=["Nachname"])
    assert set(exam.responses.attributes["Nachname"]) == {exports.NAME}


def test_repeated_attempts_require_the_attempt_option():
    days = {3: "13", 1: "12", 2: "11"}
    archive = exports.zip_documents(
        exports.write_qti_document("x", attempt, day=day)
        for day, attempt in [*((d, SHEETS[n]) for d, n in days.items()), (4, None)]
    )
    with pytest.raises(InputError, match=r"read as QTI results.*`first`, `last` or `best`"):
        read_exam(archive)
    assert [
        compute_points(read_exam(archive, attempt=attempt)) for attempt in ("first", "last", "best")
    ] == [
        [2],
        [1.5],
        [3.5],
    ]


def test_a_total_that_differs_is_reported():
    content = exports.write_moodle(SHEETS).replace(b'Beendet,"2,00"', b'Beendet,"2,50"')
    exam = read_exam(content, totals="items")
    assert [dict(difference) for difference in exam.reading.total_differences] == [
        {"examinee_id": "12@example.com", "in_file": 2.5, "score": 2}
    ]


def test_moodles_rounded_and_negative_marks():
    header = "Grade/1.00,Q. 1 /0.33,Q. 2 /0.33,Q. 3 /0.33"
    exam = read_exam(write_moodle_report(header, "1.00,0.33,0.33,0.33", "0.23,0.33,-0.10,-"))
    assert compute_points(exam) == pytest.approx([1, 1 / 3 - 0.1])


def test_moodles_responses_are_marked_by_its_right_answers():
    header = "Grade/4.00,Response 1,Right answer 1,Response 2,Right answer 2"
    exam = read_exam(
        write_moodle_report(header, "4.00,a; b,b; a,7,7", "2.00,-,b; a,9,9", "0.00,a,a; b,7,8")
    )
    assert (compute_points(exam), exam.reading.total_difference_count) == ([4, 2, 0], 0)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (
            write_moodle_report("Grade/1.00,Q. 1 /1.00", "Not yet graded,Requires grading"),
            "Moodle.*no grade yet",
        ),
        (
            write_moodle_report("Grade/1.00,Question 1,Response 1", "1.00,Why?,a"),
            "Moodle.*no right answers",
        ),
        (
            exports.write_google_forms(SHEETS).replace(b"0.50 / 2", b"-- / 2"),
            "Google.*finish the grading",
        ),
        (write_moodle_report("Grade/1.00,Q. 1 /1.00", "1.00,-2000"), "beyond the limit"),
        (exports.write_zipgrade(SHEETS).replace(b",12,", b",0,"), "ZipGrade.*no id"),
        (exports.zip_documents([exports.write_qti_document("1", SHEETS["11"])[:-9]]), "QTI.*0.xml"),
        (
            exports.zip_documents(
                ['<!DOCTYPE a [<!ENTITY b "c">]>' + exports.write_qti_document("&b;", None)]
            ),
            "document type",
        ),
        (
            exports.zip_documents(
                [("<!DOCTYPE a>" + exports.write_qti_document("1", None)).encode("utf-16")]
            ),
            "document type",
        ),
    ],
    ids=range(8),
)
def test_an_unreadable_export_names_the_detected_source(content, reason):
    with pytest.raises(InputError, match=reason):
        read_exam(content)


def test_fixed_width():
    files = get_case_path("fixed_width", "responses.dat"), get_case_path("fixed_width", "items.csv")
    exam = read_exam(*files, fixed_width={"id": [1, 6], "answers": [7, 12]})
    assert (compute_points(exam), exam.responses.ids[0]) == ([6, 5, 5], "000001")


def test_fixed_width_with_booklets_partial_marks_and_trimmed_lines():
    lines = "01Zoë  1A2\n02Luk  21\n03Ana  1\n"
    booklets = "booklet,position,item_id\n1,1,a\n1,2,b\n2,1,b\n2,2,a\n"
    field_ranges = {"id": [1, 2], "booklet": [8, 8], "answers": [9, 10]}
    exam = read_exam(
        lines, "item_id,key,max_score\na,A,\nb,,2\n", booklets, fixed_width=field_ranges
    )
    assert (compute_points(exam), exam.contents.absent_count, exam.contents.attributes) == (
        [3, 1, 0],
        1,
        ["booklet"],
    )
    with pytest.raises(InputError, match=r"row 2.*longer than the others"):
        read_exam("1AB\n22AB\n3AB\n", fixed_width={"id": [1, 1], "answers": [2, 3]}, key_row=1)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("id,q1,q2,q3\nKEY,A,B,C\n1,A,B,A\n2,B,,C\n", {"key_row": 2}),
        ("id,q1,q2,q3\n1,A,B,A\n2,B,,C\nLösung,A,B,C\n", {"key_row": 4}),
        (",A,B,C\nid,q1,q2,q3\n1,A,B,A\n2,B,,C\n", {"key_row": 1}),
        ("id,answers\n0,ABC\n1,ABA\n2,B.C\n", {"key_row": 2, "layout": "string"}),
        ("0ABC\n1ABA\n2B C\n", {"key_row": 1, "fixed_width": {"id": [1, 1], "answers": [2, 4]}}),
    ],
)
def test_the_key_as_a_row(text, options):
    exam = read_exam(text, **options)
    assert (compute_points(exam), exam.responses.ids.to_list()) == ([2, 1], ["1", "2"])


def test_spss(tmp_path):
    columns = {"id": ["Zoë", "Łuk", "Ana"], "a": [1.0, 9.0, None], "b": [1.5, 2.0, None]}
    pyreadstat.write_sav(pl.DataFrame(columns), tmp_path / "a.sav", missing_ranges={"a": [9]})
    items, content = "item_id,max_score\na,\nb,2\n", (tmp_path / "a.sav").read_bytes()
    exam = read_exam(content, items, codes={"blank": ["9"]})
    assert (compute_points(exam), exam.contents.absent_count, exam.responses.ids[1]) == (
        [2.5, 2, 0],
        1,
        "Łuk",
    )
    with pytest.raises(InputError, match="SPSS file is corrupt"):
        read_exam(content[:200], items)
