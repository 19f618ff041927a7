"""A bank with known parameters, and independent expected scores on its items."""

from dataclasses import dataclass, field

import numpy as np

from tests.support import reference
from tests.support.client import expect_json
from tests.support.exams import CODES, draw_parameters, simulate, to_wide_csv
from tests.support.simulation import rated

_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(41)


@dataclass
class KnownBank:
    """The items are `q0`, `q1`, …. `section` overrides fields of the bank's only section."""

    api: object
    model: str = "2pl"
    item_count: int = 20
    wrong_points: float = 0
    section: dict = field(default_factory=dict)

    def __post_init__(self):
        self.rng = np.random.default_rng(5)
        self.parameters = draw_parameters(self.model, self.item_count, self.rng)
        self.item_ids = [f"q{index}" for index in range(self.item_count)]
        traits = self.parameters.model.traits
        items = [
            {"item_id": item_id}
            | {
                trait: {"a": a, "b": -d / a, "c": c}
                for trait, (a, d, c) in zip(traits, self.parameters.nodes[:, index], strict=True)
            }
            for index, item_id in enumerate(self.item_ids)
        ]
        section = {"model": self.model, "items": items, "examinee_count": 5000}
        section["correlation"] = self.parameters.correlation or None
        self.bank = create_bank(self.api, {"all": section | self.section}, self.wrong_points)
        self.path = f"/v1/banks/{self.bank['id']}"

    def post(self, collection, status=201, params=None, headers=None, **body):
        response = self.api.post(
            f"{self.path}/{collection}", json=body, params=params, headers=headers
        )
        return expect_json(response, status)

    def set_standard(self, proficiency, name="pass"):
        return self.post("standards", name=name, method="direct", proficiency=proficiency)

    def compute_expected_points(self, proficiency, wrong_points=None):
        """Compute each item's expected points, with propensity integrated out."""
        rho = self.parameters.correlation
        propensity = rho * proficiency + np.sqrt(1 - rho**2) * _NODES
        theta = np.column_stack([propensity, np.full(len(_NODES), proficiency)])
        wrong_points = self.wrong_points if wrong_points is None else wrong_points
        expected_points = []
        for nodes in self.parameters.nodes.swapaxes(0, 1):
            outcomes = reference.compute_probabilities(self.model, nodes, theta[:, -len(nodes) :])
            wrong = outcomes[reference.WRONG]
            points = outcomes[reference.CORRECT] + wrong_points * wrong
            expected_points.append(np.average(points, weights=_WEIGHTS))
        return np.array(expected_points)

    def draw_outcomes(self, examinee_count):
        return simulate(self.parameters, examinee_count, self.rng)[0]

    def upload(self, outcomes, item_ids=None, **options):
        options = {"codes": CODES, "points": {"wrong": self.wrong_points}} | options
        return self.api.create_dataset(to_wide_csv(outcomes, item_ids), **options)

    def run_job(self, dataset, is_frozen=False, **settings):
        if is_frozen:
            settings["calibration_id"] = expect_json(self.api.get(self.path))["calibration_id"]
        else:
            settings["anchors"] = {"bank_id": self.bank["id"]}
        settings = {"pass_rule": {"standard": "pass"}, "steps": ["scoring"]} | settings
        return self.api.run_job(dataset, **settings)


def create_bank(api, sections, wrong_points=0):
    document = {"sections": sections, "rules": {"points": {"wrong": wrong_points}}}
    calibration = expect_json(api.post("/v1/calibrations", json=document), 201)
    body = {"name": "bank", "calibration_id": calibration["id"]}
    return expect_json(api.post("/v1/banks", json=body), 201)


def compute_expected_mark(rated_model, a, steps, proficiency):
    probabilities = rated.compute_probabilities(rated_model, a, steps, np.array([proficiency]))
    return float(np.arange(len(probabilities)) @ probabilities[:, 0])
