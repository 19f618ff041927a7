"""After an erasure, no response depends on the erased sheet, and no correction restores it."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.client import expect_json
from tests.support.file_formats import to_text

ITEM_IDS = [f"q{index}" for index in range(12)]
ITEMS = to_text(
    [
        ["item_id", "key", "section", "topics"],
        *([item_id, "A", "Main", f"topic{index % 2}"] for index, item_id in enumerate(ITEM_IDS)),
    ]
)
RULES = {
    "pass_rule": {"minimums": {"score": 5}},
    "grades": {"on": "score", "minimums": {"high": 8, "low": 0}},
    "cut_scores": [0],
}
GROUPS = {"attribute": "school", "reference": "Northfield"}
ENDPOINTS = (
    "summary",
    "items?limit=100",
    "items.csv",
    "score-table",
    "groups?attribute=school",
    "similar-pairs",
    "similar-centres",
)


def simulate_rows(row_count=120):
    rng = np.random.default_rng(3)
    is_correct = rng.logistic(size=(row_count, 12)) < 1.5 * rng.normal(size=(row_count, 1))
    marks = np.where(is_correct, "A", rng.choice(["B", "C", "D", ""], is_correct.shape))
    return [
        [str(index), f"Name{index} Family{index}", ("Southfield", "Northfield")[index % 2], *row]
        for index, row in enumerate(marks.tolist())
    ]


def upload_rows(api, rows, **options):
    responses = to_text([["id", "name", "school", *ITEM_IDS], *rows])
    return api.create_dataset(responses, ITEMS, attribute_columns=["name", "school"], **options)


def erase(api, dataset, examinee_id, **params):
    return api.delete(f"/v1/datasets/{dataset['id']}/examinees/{examinee_id}", params=params)


def read_statistics(results):
    responses = {path: results.api.get(f"{results.path}/{path}") for path in ENDPOINTS}
    assert {response.status_code for response in responses.values()} == {200}
    statistics = {path: response.text for path, response in responses.items()}
    statistics["summary"] = json.loads(statistics["summary"]) | {"provenance": None}
    for path in ("similar-pairs", "similar-centres"):
        statistics[path] = json.loads(statistics[path])
        del statistics[path]["summary"]["screened_pair_count"]  # the p-values are corrected for it
    statistics["profiles"] = expect_json(results.get("examinees/8"))["profiles"]
    return statistics


def test_statistics_equal_those_of_a_dataset_that_never_had_the_examinee(two_process_apis):
    api, other_api = two_process_apis
    rows, options = simulate_rows(), {"points": {"wrong": -0.25}}
    dataset = upload_rows(api, rows, **options)
    expected_dataset = upload_rows(api, rows[:7] + rows[8:], **options)
    calibration_id = api.run_job(dataset).job["calibration_id"]
    settings = {"calibration_id": calibration_id, "dif": GROUPS, "similarity": {}, **RULES}
    results, expected = api.run_job(dataset, **settings), api.run_job(expected_dataset, **settings)
    assert read_statistics(results) != read_statistics(expected)  # also fills the process's cache
    api.delete(f"/v1/calibrations/{calibration_id}").raise_for_status()
    erase(other_api, dataset, 7).raise_for_status()
    assert read_statistics(results) == read_statistics(expected)


@pytest.mark.parametrize("settings", [{"groups": GROUPS, **RULES}, {"steps": ["calibration"]}])
def test_an_estimated_job_keeps_its_parameters_and_scores(api, settings):
    rows = simulate_rows()
    dataset = upload_rows(api, rows)
    results = api.run_job(dataset, **settings)
    items, examinees, summary = results.get_items(), results.get_examinees(), results.get_summary()
    erase(api, dataset, 7).raise_for_status()
    del examinees["7"]
    assert results.get_examinees() == examinees
    for column, (item_id, item) in enumerate(results.get_items().items(), start=3):
        correct_count = sum(row[column] == "A" for row in rows if row[0] != "7")
        assert item["counts"]["correct"] == correct_count
        assert item["parameters"] == items[item_id]["parameters"]
    before, after = summary["sections"]["Main"], results.get_summary()["sections"]["Main"]
    assert 0 < after["log_likelihood"] - before["log_likelihood"] < 20
    assert after["groups"].keys() == before["groups"].keys()
    assert results.get_summary()["provenance"]["data_hash"] != summary["provenance"]["data_hash"]
    assert results.get("report").status_code == 200


def test_a_job_stays_readable_until_every_examinee_is_erased(api):
    dataset = upload_rows(api, simulate_rows(10))
    results = api.run_job(dataset, groups=GROUPS, dif=GROUPS, **RULES)
    for index in range(10):
        erase(api, dataset, index).raise_for_status()
        summary = results.get_summary()
        assert summary["examinee_count"] == 9 - index
        assert "Southfield" not in json.dumps([summary["sections"], results.get_items()])


def test_a_revision_and_its_retry_omit_the_erased_examinee(api):
    rows = simulate_rows()
    rows[7][3] = "B"
    body = {"reason": "Appeal", "changes": [{"item_id": "q0", "key": "B"}]}
    body["cut_scores"] = list(range(1, 11))

    def revise(dataset):
        path = f"/v1/datasets/{dataset['id']}/revisions"
        return expect_json(api.post(path, json=body, headers={"Idempotency-Key": "appeal"}), 201)

    dataset, expected = upload_rows(api, rows), revise(upload_rows(api, rows[:7] + rows[8:]))
    assert revise(dataset)["examinees_changed"] == expected["examinees_changed"] + 1
    erase(api, dataset, 7).raise_for_status()
    assert revise(dataset) | {"created_at": None} == expected | {"created_at": None}
    (entry,) = api.list_all("/v1/audit", dataset_id=dataset["id"], action="dataset_revised")
    assert entry["details"]["examinees_changed"] == expected["examinees_changed"]


def test_only_references_to_the_examinee_are_redacted(api):
    dataset = upload_rows(api, simulate_rows())
    path = f"/v1/datasets/{dataset['id']}"
    unrelated = "Item 7 annulled: 7 misprinted papers were sent to Northfield"
    for body in (
        {"reason": unrelated, "changes": [{"item_id": "q7", "annulled": True}]},
        {
            "reason": "Rescanned item 7 of 7 (Ms FAMILY7), now 7.5",
            "sheets": [{"examinee_id": "7", "answers": {"q1": "*"}}],
        },
        {
            "reason": "NAME7 family7, Candidate no. 7, found it; so did candidate 8, Zenobia",
            "changes": [{"item_id": "q2", "annulled": True}],
        },
    ):
        expect_json(api.post(f"{path}/revisions", json=body), 201)

    def list_audit_reasons():
        entries = api.list_all("/v1/audit", dataset_id=dataset["id"], action="dataset_revised")
        return [entry["reason"] for entry in reversed(entries)]

    erase(api, dataset, 7).raise_for_status()
    expected = [
        unrelated,
        "Rescanned item 7 of [erased] (Ms [erased]), now 7.5",
        "[erased], Candidate no. [erased], found it; so did candidate 8, Zenobia",
    ]
    assert [revision["reason"] for revision in api.list_all(f"{path}/revisions")[1:]] == expected
    assert list_audit_reasons() == expected

    api.delete(path).raise_for_status()
    assert erase(api, dataset, 8, alias="zenobia").status_code == 204
    assert list_audit_reasons()[2].endswith("so did candidate [erased], [erased]")
    expect_json(erase(api, dataset, 8), 404)


def test_100_races_of_a_correction_with_an_erasure_restore_nobody(two_process_apis):
    api, other_api = two_process_apis
    rows = simulate_rows()
    dataset = upload_rows(api, rows)
    path = f"/v1/datasets/{dataset['id']}"
    with ThreadPoolExecutor(2) as pool:
        for index in range(100):
            sheet = {"examinee_id": str(index), "answers": {"q1": "*"}}
            body = {"reason": "Rescanned", "sheets": [sheet]}
            correction = pool.submit(api.post, f"{path}/revisions", json=body)
            erasure = pool.submit(erase, other_api, dataset, index)
            assert erasure.result().status_code == 204
            assert correction.result().status_code in (201, 422)
    revisions = api.list_all(f"{path}/revisions")
    assert [sheet for revision in revisions for sheet in revision["sheets"]] == []
    for revision in revisions:
        export = api.get(f"{path}/responses.csv", params={"revision": revision["revision"]})
        assert [line.split(",")[:3] for line in export.text.splitlines()[1:]] == [
            row[:3] for row in rows[100:]
        ]


@pytest.mark.parametrize(("small_count", "pooled_names"), [(1, []), (6, ["(small groups)"])])
def test_no_figure_is_stored_for_a_small_group(api, small_count, pooled_names):
    rows = simulate_rows()
    for index in range(small_count):
        rows[index][2] = f"Tiny{index // 2}"
    dataset = upload_rows(api, rows)
    results = api.run_job(dataset, groups=GROUPS, dif=GROUPS, estimator="eap_joint")
    calibration = expect_json(api.get(f"/v1/calibrations/{results.job['calibration_id']}"))
    groups = results.get_summary()["sections"]["Main"]["groups"]
    assert list(groups) == ["Northfield", "Southfield", *pooled_names]
    assert sum(group["examinee_count"] for group in groups.values()) == len(rows)
    assert "Tiny" not in json.dumps([calibration, results.get_summary(), results.get_items()])
    assert {dif["group"] for dif in results.get_items()["q0"]["dif"]} == {"Southfield"}
    sheet = {"examinee_id": "0", "answers": dict(zip(ITEM_IDS, rows[0][3:], strict=True))}
    body = {"examinees": [sheet | {"attributes": {"school": "Tiny0"}}]}
    scores_path = f"/v1/calibrations/{results.job['calibration_id']}/scores"
    (live,) = expect_json(api.post(scores_path, json=body))["data"]
    stored = results.get_examinees()["0"]
    assert live["sections"]["Main"]["proficiency"] == stored["sections"]["Main"]["proficiency"]
    expect_json(api.submit_job(dataset, groups=GROUPS | {"reference": "Tiny0"}), 422)
