"""A revision's preview of grades and passes is what the next job gives."""

import io

import numpy as np
import polars as pl
import pytest

from tests.support.client import expect_json
from tests.support.exams import draw_outcomes, to_wide_csv

ITEMS = "item_id,key\n" + "".join(f"q{n},A\n" for n in range(8))
PERFECT = {f"q{n}": "A" for n in range(8)}
ON_POINTS = {"grades": {"minimums": {"A": 6, "B": 3}}, "pass_rule": {"minimums": {"all_score": 4}}}
ON_SCALE = {
    "model": "2pl",
    "scale": {"slope": 10, "intercept": 50},
    "composites": {"z": {"weights": {"all_scale_score": 1}, "standardize": True}},
    "grades": {"on": "z", "minimums": {"A": 1, "B": 0}, "otherwise": "F"},
}


def upload_exam(api, examinees):
    is_correct = draw_outcomes("2pl", examinees, 8) == 3
    marks = np.where(is_correct, "A", np.random.default_rng(0).choice(["B", "C"], is_correct.shape))
    marks[:, 5] = "C"
    ids = [f"person-{n}" for n in range(examinees)]
    return api.create_dataset(
        to_wide_csv(marks, ids=ids, school=["north", "south"] * (examinees // 2)), ITEMS
    )


def get_reported_results(results):
    return {
        examinee_id: {name: row[name] for name in ("grade", "passed")}
        for examinee_id, row in results.get_examinees(limit=5000).items()
    }


@pytest.mark.parametrize("rules", [ON_POINTS, ON_SCALE])
@pytest.mark.parametrize(
    "change",
    [
        {"changes": [{"item_id": "q1", "key": "A|B"}]},
        {
            "sheets": [
                {"examinee_id": examinee_id, "late": examinee_id == "late", "answers": PERFECT}
                for examinee_id in ("person-5", "late")
            ]
        },
    ],
)
def test_the_preview_is_what_the_next_job_gives(api, rules, change):
    dataset = upload_exam(api, 4096)  # so that the late sheet starts a chunk
    first = api.run_job(dataset, **rules)
    path = f"/v1/datasets/{dataset['id']}/revisions"
    preview = expect_json(api.post(path, json={"reason": "Appeal", **change}), 201)["impact"][
        "results"
    ]
    settings = (
        {"calibration_id": first.job["calibration_id"], "scale": rules.get("scale")}
        if "sheets" in change
        else rules
    )
    before, after = (
        {"late": {"grade": None, "passed": None}} | get_reported_results(first),
        get_reported_results(api.run_job(dataset, **settings)),
    )
    changed = [
        {"examinee_id": examinee_id, "before": before[examinee_id], "after": result}
        for examinee_id, result in after.items()
        if result != before[examinee_id]
    ]
    assert preview["examinees"] == changed != []
    assert (preview["job_id"], preview["changed_count"]) == (first.job["id"], len(changed))


def test_a_preview_under_a_penalty_follows_the_points(api):
    marks = np.array(["", ".", "B", "A"])[draw_outcomes("propensity", 300, 8)]
    marks[:, 0] = [*"AAAAA..."]
    dataset = api.create_dataset(to_wide_csv(marks), ITEMS, points={"wrong": -1})
    scale = {"slope": 10, "intercept": 50}
    api.run_job(dataset, scale=scale, pass_rule={"minimums": {"all_scale_score": 54}})
    # The number of correct answers stays at 5, and the points fall from 5 to 2.
    sheet = {"examinee_id": "0", "answers": {"q5": "B", "q6": "B", "q7": "B"}}
    path, body = f"/v1/datasets/{dataset['id']}/revisions", {"reason": "Rescan", "sheets": [sheet]}
    (change,) = expect_json(api.post(path, json=body), 201)["impact"]["results"]["examinees"]
    assert (change["before"]["passed"], change["after"]["passed"]) == (True, False)


def test_an_erased_examinee_leaves_exports_groups_and_the_audit_trail(api):
    dataset = upload_exam(api, 40)
    results, path = api.run_job(dataset, **ON_POINTS), f"/v1/datasets/{dataset['id']}"
    assert (
        api.delete(f"{path}/examinees/person-2", params={"reason": "person-2 asked"}).status_code
        == 204
    )
    table = pl.read_csv(io.BytesIO(results.get("examinees.csv", attributes="school").content))
    assert table.select("examinee_id", "school").rows()[1:3] == [
        ("person-1", "south"),
        ("person-3", "south"),
    ]
    groups = expect_json(results.get("groups", attribute="school"))["data"]
    assert [group["examinee_count"] for group in groups] == [19, 20]
    entry = api.list_all("/v1/audit", dataset_id=dataset["id"])[0]
    assert (entry["action"], entry["reason"]) == ("examinee_erased", "[erased] asked")
