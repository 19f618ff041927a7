"""Importing parameters and attributes, and the population that they need."""

import json

import pytest

from tests.support.bank_programme import get_bank_items
from tests.support.client import expect_json

RASCH_FILE = b"Name,Measure,Model SE,Content\nq1,-1,0.1,algebra\nq2,0,0.1,=1+1\nq3,1,0.1,algebra\n"
POPULATION = {"proficiency": {"mean": 1.5, "sd": 0.6}}
RASCH_SECTION = {
    "model": "1pl",
    "items": [{"item_id": f"q{b + 2}", "proficiency": {"a": 1, "b": b}} for b in (-1, 0, 1)],
}


def create_empty_bank(api):
    body = {"name": "bank", "model": "1pl", "population": POPULATION}
    return expect_json(api.post("/v1/banks", json=body), 201)


def post_file(api, bank, content, headers=None, **options):
    return api.post(
        f"/v1/banks/{bank['id']}/items",
        files={"items": ("items.csv", content)},
        data={"options": json.dumps(options)},
        headers=headers,
    )


def post_sheet(api, calibration_id):
    body = {"examinees": [{"examinee_id": "1", "answers": {"q1": "1", "q2": "1", "q3": "0"}}]}
    return api.post(f"/v1/calibrations/{calibration_id}/scores", json=body)


def score_sheet(api, calibration_id):
    return expect_json(post_sheet(api, calibration_id))["data"][0]["sections"]["all"]["proficiency"]


def test_an_imported_rasch_bank_is_scored_with_its_stated_population(api):
    problem = expect_json(api.post("/v1/banks", json={"name": "bank", "model": "1pl"}), 422)
    assert "population" in problem["detail"]
    bank = create_empty_bank(api)
    expect_json(post_sheet(api, bank["calibration_id"]), 409)
    headers = {"Idempotency-Key": bank["id"]}
    version = expect_json(post_file(api, bank, RASCH_FILE, headers), 201)
    assert expect_json(post_file(api, bank, RASCH_FILE, headers), 201) == version

    document = {"sections": {"all": RASCH_SECTION | {"population": POPULATION}}}
    entry = expect_json(api.post("/v1/calibrations", json=document), 201)
    assert entry["warnings"] == []
    proficiency = score_sheet(api, version["calibration_id"])
    assert proficiency == pytest.approx(score_sheet(api, entry["id"]), abs=1e-3)
    assert 1.2 < proficiency < 1.5  # an N(0, 1) prior gives 0.3
    assert b"'=1+1" in api.get(f"/v1/banks/{bank['id']}/items.csv").content


def import_parameters(api, model, slopes, difficulties, **fields):
    items = [
        {"item_id": f"q{index}", "proficiency": {"a": slope, "b": difficulty}}
        for index, (slope, difficulty) in enumerate(zip(slopes, difficulties, strict=True))
    ]
    section = {"model": model, "items": items, **fields}
    return api.post("/v1/calibrations", json={"sections": {"all": section}})


@pytest.mark.parametrize(
    ("model", "slopes", "difficulties", "reason"),
    [
        ("1pl", [1, 1, 1], [-1, 0, 1], "Rasch"),
        ("2pl", [1.7, 1.7, 1.7], [-1, 0, 1], "Rasch"),
        ("2pl", [3, 2, 4], [-0.3, 0, 0.3], "slopes are fixed"),
        ("2pl", [1, 0.62, 1.31], [-1, 0, 1], "marker item"),
        ("3pl", [0.012, 0.009, 0.015], [420, 500, 610], "median slope is 0.012"),
        ("2pl", [1.2, 0.9, 1.5], [4.2, 5, 6.1], "median difficulty is 5"),
    ],
)
def test_parameters_in_a_nonstandard_metric_need_a_population(
    api, model, slopes, difficulties, reason
):
    (fault,) = expect_json(import_parameters(api, model, slopes, difficulties), 422)["errors"]
    assert fault["field"] == "sections.all.population"
    assert reason in fault["message"]
    response = import_parameters(api, model, slopes, difficulties, population=POPULATION)
    assert expect_json(response, 201)["warnings"] == []


def test_an_imported_calibration_never_silently_gets_a_standard_normal_prior(api):
    entry = expect_json(import_parameters(api, "2pl", [1.2, 1, 1.5], [-1, 0, 1]), 201)
    assert [warning["code"] for warning in entry["warnings"]] == ["population_assumed"]


def test_rasch_parameters_are_converted_to_an_estimated_banks_scale(api):
    document = {
        "sections": {
            "all": RASCH_SECTION | {"model": "2pl", "examinee_count": 500, "population": {}}
        }
    }
    calibration_id = expect_json(api.post("/v1/calibrations", json=document), 201)["id"]
    body = {"name": "bank", "calibration_id": calibration_id}
    bank = expect_json(api.post("/v1/banks", json=body), 201)
    assert "Rasch" in expect_json(post_file(api, bank, RASCH_FILE), 422)["detail"]
    expect_json(post_file(api, bank, RASCH_FILE, population=POPULATION), 201)
    node = get_bank_items(api, bank)["q2"]["proficiency"]
    assert (node["a"], node["b"], node["b_se"]) == pytest.approx((0.6, -2.5, 0.1 / 0.6))


def test_attributes_merge_and_a_faulty_file_stores_nothing(api):
    bank = create_empty_bank(api)
    post_file(api, bank, RASCH_FILE)
    path = f"/v1/banks/{bank['id']}/items"
    content = b"item_id;author;status\nq1;Ana;retired\nq4;Bo;\n"
    expect_json(api.post(path, content=content, headers={"Content-Type": "text/csv"}), 201)
    items = get_bank_items(api, bank)
    assert items["q1"]["attributes"] == {"Content": "algebra", "author": "Ana"}
    assert (items["q1"]["proficiency"]["b"], items["q4"]["status"]) == (-1, "pretest")
    assert [item["item_id"] for item in api.list_all(path, status="active", limit=1)] == [
        "q2",
        "q3",
    ]

    for content in (b"item_id,a,b,c\nq5,1,0,0\nq6,1,0,0.2\n", b"item_id,exposure\nq5,1\nq6,-1\n"):
        problem = expect_json(post_file(api, bank, content), 422)
        assert [fault["row"] for fault in problem["errors"]] == [3]
    response = api.post(path, json={"items": [{"item_id": "q5", "section": "other"}]})
    assert expect_json(response, 422)["errors"][0]["field"] == "items.0"
    assert get_bank_items(api, bank) == items

    item = expect_json(api.patch(f"{path}/q1", json={"attributes": {"author": None}, "key": "b"}))
    assert (item["attributes"], item["key"], item["version"]) == ({"Content": "algebra"}, "B", 1)
    problem = expect_json(api.patch(f"{path}/q1", json={"key": None}), 422)
    assert "not removed" in problem["detail"]
    item = expect_json(api.patch(f"{path}/q1", json={"key": "C"}))
    assert (item["version"], item["proficiency"], item["status"]) == (2, None, "retired")
    expect_json(api.patch(f"{path}/q9", json={"status": "retired"}), 404)
