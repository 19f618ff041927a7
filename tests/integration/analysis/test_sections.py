"""Per-section settings, absence and column names, through the API."""

import numpy as np

from tests.support.client import expect_json
from tests.support.exams import CODES, draw_outcomes, to_wide_csv


def test_section_settings_override_job_settings(api):
    items = "item_id,section\n" + "".join(f"q{n},{'ab'[n // 8]}\n" for n in range(16))
    dataset = api.create_dataset(
        to_wide_csv(draw_outcomes("2pl", 500, 16)), items.encode(), codes=CODES
    )
    overrides = {
        "model": "1pl",
        "estimator": "wle",
        "scale": {"slope": 10, "intercept": 50},
        "cut_scores": [45, 55],
    }
    results = api.run_job(dataset, cut_scores=[0], sections={"b": overrides})
    actual = [
        (summary["model"], summary["estimator"], summary["ranked_on"], len(summary["cuts"]))
        for summary in results.get_summary()["sections"].values()
    ]
    assert actual == [("2pl", "eap", "score", 1), ("1pl", "wle", "scale_score", 2)]
    assert {"a_probability_above_0", "b_probability_above_55"} < set(results.get_table().columns)
    record = expect_json(results.get("examinees/7"))["sections"]
    frozen = api.run_job(dataset, calibration_id=results.job["calibration_id"]).get_examinees()[
        "7"
    ]["sections"]
    assert [cut["cut_score"] for cut in record["b"]["cuts"]] == [45, 55]
    assert [frozen[name]["proficiency"] for name in "ab"] == [
        record[name]["proficiency"] for name in "ab"
    ]


def build_elective_files():
    marks = np.array(["", "", "0", "1"])[draw_outcomes("2pl", 600, 18)]
    marks[6:12, 400:] = marks[12:, :400] = ""
    sections = ["core"] * 6 + ["EN"] * 6 + ["ES"] * 6
    items = "item_id,section\n" + "".join(f"q{n},{name}\n" for n, name in enumerate(sections))
    return to_wide_csv(marks), items.encode()


def test_an_examinee_is_absent_from_an_empty_section(api):
    responses, items = build_elective_files()
    dataset = api.create_dataset(responses, items, points={"blank": 0.25})
    results = api.run_job(dataset)
    counts = {
        name: entry["examinee_count"] for name, entry in results.get_summary()["sections"].items()
    }
    assert counts == {"core": 600, "EN": 400, "ES": 200}
    assert results.get_items()["q17"]["counts"]["not_presented"] == 400
    record = results.get("examinees/0").json()
    absent_section = record["sections"]["ES"]
    assert (absent_section["absent"], absent_section["rank"], absent_section["proficiency"]) == (
        True,
        None,
        None,
    )
    assert (record["blank"], record["score"]) == (
        0,
        sum(entry["points"] for entry in record["items"]),
    )
    assert record["items"][17]["outcome"] == "not_presented"

    sheet = {
        "examinee_id": "0",
        "answers": {entry["item_id"]: entry["mark"] for entry in record["items"]},
    }
    path = f"/v1/calibrations/{results.job['calibration_id']}/scores"
    (live,) = api.post(path, json={"examinees": [sheet]}).json()["data"]
    assert (live["score"], live["sections"]["ES"]) == (record["score"], absent_section)

    annul = {"reason": "Misprint", "changes": [{"item_id": "q17", "annulled": True}]}
    impact = api.post(f"/v1/datasets/{dataset['id']}/revisions", json=annul).json()["impact"]
    assert min(int(change["examinee_id"]) for change in impact["examinees"]) >= 400


def test_conflicting_column_names_are_rejected_at_submission(api):
    dataset = api.create_dataset(
        b"id,q1,q2\na,1,0\n", b"item_id,section\nq1,verbal\nq2,verbal_scale\n"
    )
    response = api.submit_job(dataset)
    assert (response.status_code, "`verbal_scale_score`" in response.json()["detail"]) == (
        422,
        True,
    )
