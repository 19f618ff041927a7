"""Live scoring reports a weak link, as a frozen job on the same calibration does."""

import pytest

from tests.support.client import expect_json


@pytest.mark.parametrize(("link_se", "expected_codes"), [(0.2, ["weak_link"]), (0.05, [])])
def test_live_scoring_warns_of_a_weak_link(api, link_se, expected_codes):
    sections = {
        name: {
            "model": "2pl",
            "items": [{"item_id": item_id, "proficiency": {"a": 1, "b": 0}}],
            "population": {},
        }
        for name, item_id in (("Reading", "q1"), ("Maths", "q2"))
    }
    sections["Maths"]["link"] = {"se": link_se, "scale_se": 0.05}
    calibration = expect_json(api.post("/v1/calibrations", json={"sections": sections}), 201)
    body = {"examinees": [{"examinee_id": "late", "answers": {"q1": "1", "q2": "0"}}]}
    for _ in range(2):  # the second request uses the cached scorer
        response = api.post(f"/v1/calibrations/{calibration['id']}/scores", json=body)
        warnings = expect_json(response)["warnings"]
        assert [warning["code"] for warning in warnings] == expected_codes
        assert all(warning["message"].startswith("Section Maths:") for warning in warnings)
