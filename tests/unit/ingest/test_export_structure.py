"""Exports are recognized by their structure, and their questions are neither lost nor pooled."""

import pytest

from examlens.core.errors import InputError
from tests.support import exports
from tests.support.exams import read_exam
from tests.support.exports import SHEETS, to_csv, write_moodle_report
from tests.support.uploads import compute_scores


def test_moodle_questions_take_any_label():
    header = "Grade/4.00,Reading/2.00,Feedback,Q. 2a /1.00,Q. 2b /1.00,Q. Essay /1.00,Q. 2a /1.00"
    exam = read_exam(write_moodle_report(header, "3.00,2.00,Good,1.00,1.00,0.00,1.00"))
    assert exam.responses.item_ids == ["q2a", "q2b", "qEssay", "q2a (2)"]
    assert compute_scores(exam) == [3]


def test_a_moodle_report_saved_by_r_has_no_examinee_na():
    content = (
        "Surname,First name,ID number,Email address,State,Grade/1.00,Q. 1 /1.00\n"
        "A,B,NA,a@example.com,Finished,1,1\nC,D,NA,c@example.com,Finished,0,NA\n"
        "Overall average,NA,NA,NA,NA,0.5,0.5\n"
    )
    assert read_exam(content).responses.ids.to_list() == ["a@example.com", "c@example.com"]


@pytest.mark.parametrize(
    "columns",
    ["Risposta data 1,Risposta giusta,Risposta data 2,Risposta giusta", "回答1,答案1,回答2,答案2"],
)
def test_moodle_responses_in_other_languages(columns):
    exam = read_exam(
        write_moodle_report(f"Voto/2.00,{columns}", "1.00,Rom,Rom,4,2", "2.00,Rom,Rom,2,2")
    )
    assert (exam.responses.item_ids, compute_scores(exam)) == (["q1", "q2"], [1, 2])


def test_moodle_responses_without_right_answers_in_another_language():
    rows = "1.00,Q? : a; b,a", "0.00,Q? : b; a,b"
    with pytest.raises(InputError, match="no right answers"):
        read_exam(write_moodle_report("Bewertung/1.00,Frage 1,Antwort 1", *rows))


@pytest.mark.parametrize("response", ["b; a,Aa", "a; b,AA"])
@pytest.mark.parametrize("grade", [1, 2])
def test_the_grades_decide_whether_order_and_case_matter(response, grade):
    header = "Grade/2.00,Response 1,Right answer 1,Response 2,Right answer 2"
    first, second = response.split(",")
    exam = read_exam(
        write_moodle_report(header, "2.00,a; b,a; b,Aa,Aa", f"{grade},{first},a; b,{second},Aa")
    )
    assert (compute_scores(exam), exam.reading.adjustment_count) == ([2, grade], 0)


def test_random_slots_become_items_by_question():
    header = "Grade/2.00,Question 1,Response 1,Right answer 1,Question 2,Response 2,Right answer 2"
    exam = read_exam(
        write_moodle_report(
            header,
            "1.00,Root?\n: 2; 3,2,3,City?,Rome,Rome",
            "2.00,City?,Rome,Rome,Root?\n: 3; 2,3,3",
            "0.00,Year?,-,1999,City?,Bonn,Rome",
            "-,-,-,-,-,-,-",
        )
    )
    keys = {item.item_id: item.key for item in exam.scheme.items}
    assert keys == {"Root?": "3", "City?": "Rome", "Year?": "1999"}
    counts = {name: exam.contents.count_answers([index]) for index, name in enumerate(keys)}
    assert (counts, compute_scores(exam)) == ({"Root?": 2, "City?": 3, "Year?": 1}, [1, 2, 0, 0])


def test_a_calculated_question_is_one_item():
    rows = (f"1.00,Double {number}?,{2 * number},{2 * number}" for number in range(8))
    exam = read_exam(write_moodle_report("Grade/1.00,Question 1,Response 1,Right answer 1", *rows))
    assert exam.responses.item_ids == ["q1"]


@pytest.mark.parametrize("columns", ["Total/2,Q1,Q2", "Essay /10,Oral /5,Lab /5"])
def test_a_plain_table_is_not_detected_as_moodle(columns):
    content = f"id,name,class,{columns}\n1,A,x,1,1,0\n2,B,x,1,0,1\n"
    items = "item_id\n" + "\n".join(columns.split(",")[1:])
    assert read_exam(content, items).reading.source == "plain"


def test_a_google_forms_title_may_end_in_a_space():
    content = exports.write_google_forms(SHEETS).replace(b"Frage 1?", b"Frage 1? ")
    assert compute_scores(read_exam(content)) == [3.5, 2, 1.5, 0]


def test_a_skipped_qti_item_does_not_make_the_candidate_absent():
    document = exports.write_qti_document("1", SHEETS["12"])
    start, middle, end = document.partition('identifier="i1"')
    exam = read_exam(start + middle + end.replace("final", "pendingSubmission", 1))
    assert (compute_scores(exam), exam.contents.absent_count) == ([2], 0)


@pytest.mark.parametrize(
    ("sessions", "expected_ids"), [(["a", "b"], ["a", "b"]), (["a", "a"], ["0", "1"])]
)
def test_qti_ids_without_sourced_id(sessions, expected_ids):
    documents = (
        exports.write_qti_document("", SHEETS["11"]).replace(
            '<context sourcedId=""/>',
            f'<context><sessionIdentifier identifier="{session}"/></context>',
        )
        for session in sessions
    )
    assert read_exam(exports.zip_documents(documents)).responses.ids.to_list() == expected_ids


GRADESCOPE = (
    "Name,SID,Email,Total Score,Max Points,Status,Submission ID,1: Sets (2.0 pts),2.1 (3.0 pts)\n"
    "A,7,a@example.com,4.5,5.0,Graded,1,2.0,2.5\n"
    "B,8,b@example.com,,5.0,Missing\n"
    "C,9,c@example.com,3.0,5.0,Graded,2,0.0,3.0\n"
)


def test_gradescope_scores():
    exam = read_exam(GRADESCOPE)
    assert (exam.reading.source, exam.responses.item_ids) == ("gradescope", ["q1", "q2.1"])
    assert (compute_scores(exam), exam.contents.absent_count) == ([4.5, 0, 3], 1)
    with pytest.raises(InputError, match="row 2 is ungraded"):
        read_exam(GRADESCOPE.replace("Graded,1", "Ungraded,1"))
    with pytest.raises(InputError, match="ragged"):
        read_exam(GRADESCOPE.replace(",2,0.0,3.0", ""))


def test_microsoft_forms_quiz():
    titles = ["Your name", "City? ", "Sum?"]
    columns = [start + title for title in titles for start in ("", "Points - ", "Feedback - ")]
    rows = [
        ["ID", "Email", "Total points", *columns],
        [1, "anonymous", 3, "Ada", "", "", "Rome", 2, "", "4", 1, ""],
        [2, "b@example.com", 0, "Bo", "", "", "Bonn", 0, "", "", "", ""],
    ]
    exam = read_exam(to_csv(rows))
    assert {item.item_id: item.key for item in exam.scheme.items} == {"City?": "Rome", "Sum?": "4"}
    assert (exam.responses.ids.to_list(), compute_scores(exam)) == (["1", "2"], [3, 0])
    with pytest.raises(InputError, match="finish the grading"):
        read_exam(to_csv([*rows, [3, "anonymous", 0, "Cy", "", "", "Oslo", "", "", "5", 0, ""]]))


BLACKBOARD = "Username,Question ID 1,Possible Points 1,Auto Score 1,Manual Score 1\n"


@pytest.mark.parametrize(
    ("content", "name", "expected_scores"),
    [
        (BLACKBOARD + "a,x,1,1,\nb,x,1,0,\n", "Blackboard", [[1, 0]]),
        (BLACKBOARD + "a,x,1,1,\nb,x,1,0,1\n", "Blackboard", []),
        ("Roll No,Q 1 Options,Q 1 Key,Q 1 Marks\n7,A,A,1\n8,B,A,0\n", "EvalBee", [[1, 0]]),
        ("registration;answer.1;solution.1;points.1\n7;10;10;1\n8;01;10;0\n", "R/exams", [[1, 0]]),
        (
            "Student ID,Question 1 Score,Question 1 Student Response(s)\n7,1,A\n8,0,B\n",
            "bubble sheet",
            [[1, 0]],
        ),
        ("Username,Attempt #,Q #,Answer Match,Score,Out Of\na,1,1,Checked,1,1\n", "D2L", []),
        ('[[{"lastname": "A", "q1100": "1.00"}]]', "Moodle.*CSV", []),
    ],
)
def test_an_unsupported_export_is_named(content, name, expected_scores):
    with pytest.raises(InputError, match=name) as raised:
        read_exam(content)
    patches = raised.value.faults[0].options
    assert [compute_scores(read_exam(content, **patch)) for patch in patches] == expected_scores
