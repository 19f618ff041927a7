"""Unknown ids, stale previews, retries and revisions that change nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import expect_json

RESPONSES = "id,school,q1,q2\n007,North,A,B\n017,North,B,B\nAB-1234,South,A,C\n"
ITEMS = "item_id,key\nq1,A\nq2,B\n"
NEW_KEY = {"reason": "Appeal", "changes": [{"item_id": "q1", "key": "B"}]}


@pytest.fixture
def path(api):
    return f"/v1/datasets/{api.create_dataset(RESPONSES, ITEMS)['id']}/revisions"


@pytest.mark.parametrize(
    ("typed_id", "nearest_id"), [("7", "007"), ("ab-1234", "AB-1234"), ("AB-1243", "AB-1234")]
)
def test_an_unknown_id_requires_late_and_the_error_names_the_nearest(
    api, path, typed_id, nearest_id
):
    sheet = {"examinee_id": typed_id, "answers": {"q1": "A"}}
    (fault,) = expect_json(api.post(path, json={"reason": "Scan", "sheets": [sheet]}), 422)[
        "errors"
    ]
    assert fault["field"] == "sheets.0.examinee_id"
    assert f"the nearest id is '{nearest_id}'" in fault["message"]
    body = {"reason": "Scan", "sheets": [sheet | {"late": True}]}
    assert expect_json(api.post(path, json=body), 201)["revision"] == 2


def test_a_stale_expected_revision_is_a_conflict(api, path):
    expect_json(api.post(path, json=NEW_KEY | {"expected_revision": 1}), 201)
    stale = {"reason": "Appeal", "changes": [{"item_id": "q1", "key": "C"}], "expected_revision": 1}
    for dry_run in (True, False):
        expect_json(api.post(path, json=stale, params={"dry_run": dry_run}), 409)
    assert len(api.list_all(path)) == 2


def test_concurrent_and_later_retries_return_the_first_revision(api, path):
    body, headers = NEW_KEY | {"expected_revision": 1}, {"Idempotency-Key": "appeal-1"}

    def send_request(_=None):
        return expect_json(api.post(path, json=body, headers=headers), 201)

    with ThreadPoolExecutor(4) as pool:
        responses = list(pool.map(send_request, range(4)))
    expect_json(api.post(path, json=NEW_KEY | {"changes": [{"item_id": "q1", "key": "C"}]}), 201)
    assert responses == [send_request()] * 4
    assert (responses[0]["revision"], responses[0]["impact"]["examinees_changed"]) == (2, 3)
    expect_json(api.post(path, json=body | {"reason": "Other"}, headers=headers), 422)
    assert len(api.list_all(path)) == 3


@pytest.mark.parametrize(
    "change",
    [
        {"changes": [{"item_id": "q1", "key": "a"}, {"item_id": "q2", "annulled": False}]},
        {"sheets": [{"examinee_id": "007", "answers": {"q1": "A"}}]},
        {"sheets": [{"examinee_id": "007", "late": True, "attributes": {"school": "North"}}]},
    ],
)
def test_a_request_that_changes_nothing_stores_nothing(api, path, change):
    response = expect_json(api.post(path, json={"reason": "Again", **change}), 200)
    assert (response["revision"], response["changes"], response["sheets"]) == (1, [], [])
    assert len(api.list_all(path)) == 1
