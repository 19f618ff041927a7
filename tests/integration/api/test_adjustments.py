"""A score adjustment through jobs, key revisions, sheet corrections and erasure."""

import pytest

from tests.support.client import expect_json
from tests.support.exports import write_moodle_report

ADJUSTED = "1@example.com"


@pytest.fixture
def dataset(api):
    header = "Grade/2.00,Response 1,Right answer 1,Response 2,Right answer 2"
    rows = "2.00,a,a,x,x", "1.25,b,a,y,x", "1.00,a,a,y,x"
    return api.create_dataset(write_moodle_report(header, *rows), totals="source")


def get_scores(api, dataset):
    examinees = api.run_job(dataset).get_examinees().values()
    assert all(examinee["score"] == examinee["sections"]["all"]["score"] for examinee in examinees)
    return [examinee["score"] for examinee in examinees]


def post_revision(api, dataset, status=201, **body):
    path = f"/v1/datasets/{dataset['id']}/revisions"
    return expect_json(api.post(path, json={"reason": "Appeal", **body}), status)


def test_a_pass_rule_sees_the_exact_adjusted_score(api, dataset):
    examinees = (
        api.run_job(dataset, pass_rule={"minimums": {"score": 1.25}}).get_examinees().values()
    )
    assert [examinee["passed"] for examinee in examinees] == [True, True, False]


def test_a_key_revision_asks_whether_an_adjustment_includes_its_points(api, dataset):
    changes = [{"item_id": "q2", "key": "x|y=1/7"}]
    (fault,) = post_revision(api, dataset, 422, changes=changes)["errors"]
    assert fault["field"] == "adjustments"
    assert ADJUSTED in fault["message"]
    revision = post_revision(api, dataset, changes=changes, adjustments="offset")
    assert [sheet["examinee_id"] for sheet in revision["sheets"]] == [ADJUSTED]
    assert get_scores(api, dataset) == [2, 1.25, 8 / 7]


@pytest.mark.parametrize(("policy", "expected"), [("keep", 1.75), ("offset", 1.25)])
def test_the_policy_decides_whether_the_points_are_added(api, dataset, policy, expected):
    changes = [{"item_id": "q2", "key": "x|y=0.5"}]
    post_revision(api, dataset, changes=changes, adjustments=policy)
    assert get_scores(api, dataset) == [2, expected, 1.5]


def test_a_key_revision_does_not_raise_a_score_above_the_maximum(api, dataset):
    changes = [{"item_id": "q2", "key": "x|y"}]
    impact = post_revision(api, dataset, changes=changes, adjustments="keep")["impact"]
    assert impact["examinees"][0] == {"examinee_id": ADJUSTED, "before": 1.25, "after": 2}
    assert get_scores(api, dataset) == [2, 2, 2]


def test_a_revision_needs_no_policy_if_both_give_the_same_scores(api, dataset):
    post_revision(api, dataset, changes=[{"item_id": "q2", "key": "x|z"}])
    assert get_scores(api, dataset) == [2, 1.25, 1]
    post_revision(api, dataset, changes=[{"item_id": "q2", "pretest": True}])
    assert get_scores(api, dataset) == [1, 1, 1]


def test_a_bonus_above_the_maximum_remains_and_a_deduction_is_offset(api):
    header = "Grade/2.00,Response 1,Right answer 1,Response 2,Right answer 2"
    report = write_moodle_report(header, "2.50,a,a,y,x", "1.00,a,a,x,x")
    dataset = api.create_dataset(report, totals="source")
    changes = [{"item_id": "q2", "key": "y"}]
    post_revision(api, dataset, 422, changes=changes)
    post_revision(api, dataset, changes=changes, adjustments="offset")
    assert get_scores(api, dataset) == [2.5, 1]


def test_sheet_corrections_keep_change_and_remove_an_adjustment(api, dataset):
    def correct_sheet(status=201, **fields):
        return post_revision(api, dataset, status, sheets=[{"examinee_id": ADJUSTED, **fields}])

    late = {"examinee_id": "late", "late": True, "answers": {"q1": "a"}}
    sheets = [late, {"examinee_id": ADJUSTED, "answers": {"q1": "a"}}]
    post_revision(api, dataset, 422, sheets=sheets)
    post_revision(api, dataset, sheets=sheets, adjustments="keep")
    assert get_scores(api, dataset) == [2, 2, 1, 1]
    correct_sheet(422, attributes={"score_adjustment": "much"})
    impact = correct_sheet(attributes={"score_adjustment": "-0,001"})["impact"]
    assert impact["examinees"] == [{"examinee_id": ADJUSTED, "before": 2, "after": 0.999}]
    assert get_scores(api, dataset) == [2, 0.999, 1, 1]
    impact = correct_sheet(answers={"q1": None, "q2": None})["impact"]
    assert impact["examinees"][0]["after"] == 0


def test_erasure_removes_only_that_examinees_adjustment(api, dataset):
    path = f"/v1/datasets/{dataset['id']}/examinees"
    assert api.delete(f"{path}/0@example.com").status_code == 204
    assert get_scores(api, dataset) == [1.25, 1]
    assert api.delete(f"{path}/{ADJUSTED}").status_code == 204
    impact = post_revision(api, dataset, changes=[{"item_id": "q2", "key": "y"}])["impact"]
    assert (impact["examinees_changed"], get_scores(api, dataset)) == (1, [2])


def test_downloaded_responses_keep_their_adjustments_when_uploaded_again(api, dataset):
    sheet = {"examinee_id": "2@example.com", "attributes": {"score_adjustment": "-0.5"}}
    post_revision(api, dataset, sheets=[sheet])
    responses = api.get(f"/v1/datasets/{dataset['id']}/responses.csv").content
    item_ids = responses.decode("utf-8-sig").splitlines()[0].split(",")[-2:]
    items = f"item_id,key,type\n{item_ids[0]},a,text\n{item_ids[1]},x,text\n".encode()
    assert get_scores(api, api.create_dataset(responses, items)) == [2, 1.25, 0.5]


def test_an_uploaded_adjustment_is_exact_and_validated(api):
    responses = b"examinee_id,score_adjustment,q1,q2\na,-1/3,1,1\nb,,1,0\nc,0,0,0\n"
    items = b"item_id\nq1\nq2\n"
    assert get_scores(api, api.create_dataset(responses, items)) == [5 / 3, 1, 0]
    files = {"responses": responses.replace(b"-1/3", b"yes"), "items": items}
    assert (
        "of 'a' must be a number"
        in expect_json(api.post("/v1/datasets", files=files), 422)["detail"]
    )
