"""Release rules in result tables, live scoring and frozen jobs."""

import io

import polars as pl

from tests.statistical.properties.test_release_rules import ITEMS
from tests.support.client import expect_json
from tests.support.exams import CODES, draw_outcomes, to_wide_csv


def test_rules_apply_to_tables_live_scoring_and_frozen_jobs(api):
    outcomes = draw_outcomes("2pl", 300, 8)
    dataset = api.create_dataset(
        to_wide_csv(outcomes, school=["=north", "south"] * 150), ITEMS, codes=CODES
    )
    results = api.run_job(
        dataset,
        scale={"slope": 100, "intercept": 500},
        composites={
            "final": {
                "weights": {"Maths_scale_score": 2, "topic_odd": 1},
                "standardize": True,
                "decimals": 2,
            }
        },
        grades={"on": "final", "minimums": {"A": 1, "B": 0}},
        pass_rule={"minimums": {"score": 4}},
    )
    rows = results.get("examinees", limit=300).json()["data"]
    table = pl.read_csv(io.BytesIO(results.get("examinees.csv", attributes="school").content))
    assert table.select("final", "grade", "passed").rows() == [
        (row["composites"]["final"], row["grade"], row["passed"]) for row in rows
    ]
    assert table["school"][:2].to_list() == ["'=north", "south"]
    assert table["passed"].to_list() == ((outcomes == 3).sum(axis=0) >= 4).tolist()
    assert abs(table["final"].mean()) < 0.005
    expect_json(results.get("examinees.parquet", attributes="town"), 422)
    calibration = expect_json(api.get(results.path), 200)["calibration_id"]
    sheets = [
        {
            "examinee_id": str(examinee_index),
            "answers": {
                f"q{item_index}": str(entry) for item_index, entry in enumerate(sheet_outcomes)
            },
        }
        for examinee_index, sheet_outcomes in enumerate(outcomes.T[:9])
    ]
    live = expect_json(
        api.post(f"/v1/calibrations/{calibration}/scores", json={"examinees": sheets}), 200
    )["data"]
    small_dataset = api.create_dataset(to_wide_csv(outcomes[:, :9]), ITEMS, codes=CODES)
    frozen = api.run_job(small_dataset, calibration_id=calibration).get("examinees").json()["data"]
    for name in ("composites", "grade", "passed", "topics"):
        assert (
            [entry[name] for entry in live]
            == [entry[name] for entry in frozen]
            == [entry[name] for entry in rows[:9]]
        )
