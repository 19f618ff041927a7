import pytest

from examlens.api import examples
from tests.support.client import expect_json
from tests.support.exams import get_keyed_files


def test_an_appeal_on_sat12(either_api):
    api = either_api
    dataset = api.create_dataset(*get_keyed_files("sat12"), codes={"blank": ["8"]})
    old, path = api.run_job(dataset), f"/v1/datasets/{dataset['id']}/revisions"
    before = old.get_examinees(), old.get_items(), old.get_summary()
    body = {
        "reason": "Appeal upheld",
        "author": "Key committee",
        "changes": [{"item_id": "Item.32", "key": "3"}],
        "cut_scores": [20],
    }
    preview = expect_json(api.post(path, json=body, params={"dry_run": True}))["impact"]
    assert [revision["revision"] for revision in api.list_all(path)] == [1]
    assert expect_json(api.post(path, json=body), 201)["impact"] == preview

    new = api.run_job(dataset)
    scores = {
        key: (before[0][key]["score"], row["score"]) for key, row in new.get_examinees().items()
    }
    changed = {key: pair for key, pair in scores.items() if pair[0] != pair[1]}
    assert {
        row["examinee_id"]: (row["before"], row["after"]) for row in preview["examinees"]
    } == changed
    assert (
        preview["examinees_changed"]
        == len(changed)
        == sum(c["examinee_count"] for c in preview["changes"])
    )
    assert preview["cuts"][0]["rise"] == [key for key, pair in scores.items() if pair == (19, 20)]
    assert preview["cuts"][0]["fall"] == [key for key, pair in scores.items() if pair == (20, 19)]

    assert before[1]["Item.32"]["flags"][0]["code"] == "possible_miskey"
    assert "possible_miskey" not in [flag["code"] for flag in new.get_items()["Item.32"]["flags"]]
    assert (old.get_examinees(), old.get_items(), old.get_summary()) == before
    assert expect_json(old.get("examinees/1"))["items"][-1]["key"] == "5"
    assert [
        (job["revision"], job["newer_revision"])
        for job in map(api.get_job, (old.job["id"], new.job["id"]))
    ] == [(1, 2), (2, None)]
    rerun = api.run_job(dataset, revision=1)
    assert (rerun.get_examinees(), rerun.get_items(), rerun.get_summary()) == before

    stored = expect_json(api.get(f"{path}/2"))
    assert (stored["reason"], stored["author"], stored["items"][-1]["key"]) == (
        "Appeal upheld",
        "Key committee",
        "3",
    )
    expect_json(api.delete(f"{path}/2"), 405)


def test_accepting_a_second_answer_and_annulling(api):
    exam = examples.EXAM | {"options": {"points": {"wrong": -0.25}}}
    dataset = expect_json(api.post("/v1/datasets", json=exam), 201)
    expect_json(api.post(f"/v1/datasets/{dataset['id']}/revisions", json=examples.REVISION), 201)
    record = expect_json(api.run_job(dataset).get("examinees/006"))
    fields = ("mark", "key", "outcome", "points", "annulled")
    assert [tuple(answer[field] for field in fields) for answer in record["items"]] == [
        ("B", "A|B", "correct", 1, False),
        ("A", "C", "wrong", -0.25, False),
        ("B", "B", "correct", 1, False),
        ("A", "D", "wrong", 1, True),
    ]
    assert (record["score"], record["correct"], record["wrong"]) == (2.75, 2, 1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ([{"item_id": "q9", "key": "A"}], "no such item"),
        ([{"item_id": "q1", "key": "F"}], "not among A, B, C, D"),
        ([{"item_id": "q1"}], "give `key`, `annulled`, `tolerance` or `pretest`"),
        ([{"item_id": "q1", "key": "B"}, {"item_id": "q1", "annulled": True}], "twice"),
    ],
)
def test_an_invalid_revision_is_rejected(api, changes, cause):
    dataset = expect_json(api.post("/v1/datasets", json=examples.EXAM), 201)
    path = f"/v1/datasets/{dataset['id']}/revisions"
    assert (
        cause
        in expect_json(api.post(path, json={"reason": "x", "changes": changes}), 422)["detail"]
    )
    assert len(api.list_all(path)) == 1


def test_a_key_of_two_letters_is_rejected_where_sheets_have_one(api):
    responses = "id,q1\n" + "".join(f"s{n},{'AB'[n % 2]}\n" for n in range(30))
    dataset = api.create_dataset(responses.encode(), b"item_id,key\nq1,A\n")
    body = {"reason": "x", "changes": [{"item_id": "q1", "key": "A, B"}]}
    problem = expect_json(api.post(f"/v1/datasets/{dataset['id']}/revisions", json=body), 422)
    assert "'A|B'" in problem["detail"]


def test_scored_answers_cannot_be_given_a_key(api):
    dataset = api.create_dataset(b"id,q1\na,1\n")
    path = f"/v1/datasets/{dataset['id']}/revisions"
    body = {"reason": "x", "changes": [{"item_id": "q1", "key": "0"}]}
    assert "already scored" in expect_json(api.post(path, json=body), 422)["detail"]
