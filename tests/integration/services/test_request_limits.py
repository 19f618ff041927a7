"""Oversized live-scoring requests, repeated `Prefer` headers, and a fault's `options` over HTTP."""

import json

import pytest

from examlens.api import examples
from tests.support.client import expect_json


@pytest.fixture(scope="module")
def scores_path(api):
    calibration = expect_json(api.post("/v1/calibrations", json=examples.CALIBRATION), 201)
    return f"/v1/calibrations/{calibration['id']}/scores"


def build_sheets(count):
    return [
        {"examinee_id": f"e{index}", "answers": {"q1": "A"}, "attributes": {"answers": "x"}}
        for index in range(count)
    ]


@pytest.mark.parametrize("sheets", [build_sheets(1001), [{}] * 20_000], ids=["sheets", "objects"])
def test_an_oversized_scoring_request_is_rejected_before_its_end_is_parsed(
    api, scores_path, sheets
):
    body = json.dumps({"examinees": sheets})[:-2] + ", this is not JSON"
    response = api.post(scores_path, content=body, headers={"Content-Type": "application/json"})
    assert "at most 1000 examinees" in expect_json(response, 422)["detail"]


def test_a_scoring_request_at_the_limit_is_validated_and_scored(api, scores_path):
    sheets = build_sheets(1000)
    assert len(expect_json(api.post(scores_path, json={"examinees": sheets}))["data"]) == 1000
    del sheets[999]["examinee_id"]
    problem = expect_json(api.post(scores_path, json={"examinees": sheets}), 422)
    assert problem["errors"][0]["field"] == "examinees.999.examinee_id"


def test_several_prefer_headers_are_one_list(api):
    dataset = api.create_dataset("id,q1,q2\na,1,0\nb,1,1\nc,0,0\n")
    headers = [("Prefer", "respond-async"), ("Prefer", "wait=300")]
    response = api.post("/v1/jobs", json={"dataset_id": dataset["id"]}, headers=headers)
    assert expect_json(response, 202)["status"] == "succeeded"


def test_a_suggestion_in_the_problem_document_can_be_sent_back(api):
    responses, options = "id,q1,q2\na,1,8\nb,9,1\n", {"codes": {"blank": ["8"]}}
    (fault,) = expect_json(api.upload(responses, **options), 422)["errors"]
    assert fault["options"][0] == {"codes": {"blank": ["8", "9"]}}
    assert api.create_dataset(responses, **options | fault["options"][0])["counts"]["blank"] == 2
