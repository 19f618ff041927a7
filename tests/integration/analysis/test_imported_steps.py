"""Live scoring with imported parameters of partial-credit items."""

import numpy as np

from tests.support.client import expect_json
from tests.support.simulation.rated import RatedParameters


def test_steps_from_other_software_score_as_the_reference_does(api):
    rng = np.random.default_rng(4)
    truth = RatedParameters.draw_parameters("grm", [1, 1, 2, 3, 3, 5, 1, 2], rng)
    categories = truth.draw(rng.normal(size=30), rng)
    items = [
        {"item_id": f"q{n}", "proficiency": {"a": a, "b_steps": list(steps)}}
        for n, (a, steps) in enumerate(truth.items)
    ]
    document = {"sections": {"all": {"model": "2pl", "rated_model": "grm", "items": items}}}
    calibration = expect_json(api.post("/v1/calibrations", json=document), 201)["id"]
    sheets = [
        {"examinee_id": str(index), "answers": {f"q{n}": mark for n, mark in enumerate(marks)}}
        for index, marks in enumerate(categories.T.astype(str).tolist())
    ]
    rows = expect_json(
        api.post(f"/v1/calibrations/{calibration}/scores", json={"examinees": sheets})
    )["data"]
    actual = [row["sections"]["all"]["proficiency"] for row in rows]
    np.testing.assert_allclose(actual, truth.compute_marginals(categories)[1], atol=2e-5)
    items[3]["proficiency"]["b_steps"].reverse()
    assert "rising steps" in expect_json(api.post("/v1/calibrations", json=document), 422)["detail"]
