import pytest

from tests.support.exams import read_exam, run_analysis


def score_exam(responses, items, **options):
    total = run_analysis(read_exam(responses, items, **options), steps=["profiles"]).total
    return {name: total[name].tolist() for name in ("correct", "wrong", "blank", "score")}


def test_alternative_keys_partial_credit_and_multi_letter_keys():
    items = "item_id,key,points_correct\nq1,A|C,1\nq2,A|C=0.5,3\nq3,BD,1\n"
    actual = score_exam("id,q1,q2,q3\na,A,A,BD\nb,C,C,B\nc,B,*,ABD\n", items, points={"wrong": -1})
    assert actual == {
        "correct": [3, 1, 0],
        "wrong": [0, 2, 2],
        "blank": [0, 0, 1],
        "score": [5, 1.5, -2],
    }


@pytest.mark.parametrize(
    ("penalty", "score"), [("-0.1", 0.7), ("-1/3", 0), ("-0.333333333333333", 0), ("-0.33", 0.01)]
)
def test_points_add_up_exactly(penalty, score):
    items = "item_id,points_wrong\n" + "".join(f"q{n},{penalty}\n" for n in range(4))
    assert score_exam("id,q0,q1,q2,q3\na,1,0,0,0\n", items)["score"] == [score]


@pytest.mark.parametrize(("rule", "scores"), [("credit_all", [3, 1, 0]), ("drop", [1, -1, 0])])
def test_annulled_items(rule, scores):
    items = "item_id,key,annulled,points_correct\nq1,A,,1\nq2,,yes,2\n"
    actual = score_exam(
        "id,q1,q2\na,A,B\nb,B,\nabsent,,\n", items, annulled_items=rule, points={"wrong": -1}
    )
    assert actual == {"correct": [1, 0, 0], "wrong": [0, 1, 0], "blank": [0, 0, 0], "score": scores}


def test_codes_override_the_defaults():
    codes = {"wrong": ["0", "*"], "not_presented": [""], "blank": ["9"]}
    actual = score_exam("id,q1,q2,q3,q4\na,1,*,,9\n", None, codes=codes, points={"blank": 0.25})
    assert actual == {"correct": [1], "wrong": [1], "blank": [1], "score": [1.25]}


def test_words_are_not_sets_of_letters():
    items = "item_id,key\nq1,True\nq2,FALSE\n"
    assert score_exam("id,q1,q2\na,TRUE,true\nb,false,False\n", items)["score"] == [1, 1]
