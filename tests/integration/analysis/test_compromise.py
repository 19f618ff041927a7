"""The screen for compromised items through the API."""

import pytest

from examlens.core.settings import Settings
from tests.support.client import expect_json
from tests.support.exams import CODES
from tests.support.in_process import serve_in_process
from tests.support.simulation.leaked_exam import simulate_administrations


def test_results_report_and_erasure(tmp_path):
    administrations = simulate_administrations(0, (30, 30, *(25,) * 16, 5, 4), 2)
    with serve_in_process(Settings(data_dir=tmp_path)) as api:
        first = api.run_job(api.create_dataset(administrations.first_csv, codes=CODES), model="2pl")
        expect_json(first.get("compromise"), 409)
        dataset = api.create_dataset(
            administrations.to_csv(), codes=CODES, attribute_columns=["centre"]
        )
        results = api.run_job(
            dataset,
            anchors={"calibration_id": first.job["calibration_id"]},
            compromise={"attribute": "centre"},
            pass_rule={"minimums": {"score": 25, "all_proficiency": 0}},
        )
        accuracy = results.get_summary()["pass_rule_accuracy"]
        before = expect_json(results.get("compromise"))
        assert {entry["group"] for entry in before["data"] if entry["flagged"]} == {"z0", "z1"}
        assert {entry["group"] for entry in before["data"]} == {f"z{index}" for index in range(19)}
        assert before["summary"]["untested_group_count"] == 1
        report = results.get("report").text
        assert "than their other answers predict: 2 of 19." in report
        assert "Reused items (for staff only)" in report

        api.delete(f"/v1/calibrations/{first.job['calibration_id']}").raise_for_status()
        for examinee_id in (0, 460):  # of z0 and z18
            api.delete(f"/v1/datasets/{dataset['id']}/examinees/{examinee_id}").raise_for_status()
        after = {entry["group"]: entry for entry in expect_json(results.get("compromise"))["data"]}
        assert "z18" not in after
        assert (after["z0"]["flagged"], after["z0"]["examinee_count"]) == (True, 29)
        recomputed = results.get_summary()["pass_rule_accuracy"]
        assert accuracy != recomputed == pytest.approx(accuracy, abs=0.02)
        warnings = results.get_summary()["sections"]["all"]["warnings"]
        assert "compromised_link" in {warning["code"] for warning in warnings}
