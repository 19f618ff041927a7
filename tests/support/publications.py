"""A simulated choice exam that tests revise, publish and amend through the API."""

import numpy as np

from tests.support.client import expect_json
from tests.support.exams import to_wide_csv

CHOICES = "ABCD"
SCALE = {"slope": 100, "intercept": 500, "decimals": 0}


class Exam:
    """Every key is A. Items alternate between the sections X and Y."""

    def __init__(self, api, examinee_count=60, item_count=10, seed=0, **attributes):
        rng = np.random.default_rng(seed)
        logits = 1.5 * rng.normal(size=examinee_count) + rng.uniform(-0.5, 1, (item_count, 1))
        is_correct = rng.logistic(size=logits.shape) < logits
        self.marks = np.where(is_correct, "A", rng.choice(list(CHOICES[1:]), logits.shape))
        self.ids = [f"candidate-{index:04}" for index in range(examinee_count)]
        self.item_ids = [f"q{index}" for index in range(item_count)]
        schools = [f"school{index % 3}" for index in range(examinee_count)]
        items = "item_id,key,section\n" + "".join(
            f"{item_id},A,{'XY'[index % 2]}\n" for index, item_id in enumerate(self.item_ids)
        )
        responses = to_wide_csv(self.marks, ids=self.ids, school=schools, **attributes)
        self.api = api
        self.dataset = api.create_dataset(responses, items.encode())
        self.dataset_path = f"/v1/datasets/{self.dataset['id']}"

    def run_job(self, **settings):
        """Every item is `accepted` by default, so that no random verdict blocks publication."""
        defaults = {"accepted": dict.fromkeys(self.item_ids, "Reviewed"), "model": "1pl"}
        self.settings = settings
        return self.api.run_job(self.dataset, **defaults | settings)

    def revise(self, dry_run=False, **body):
        response = self.api.post(
            f"{self.dataset_path}/revisions",
            json={"reason": "Appeal", **body},
            params={"dry_run": dry_run},
        )
        assert response.is_success, response.text
        return response.json()

    def publish(self, publish_at=None, **settings):
        self.job = self.run_job(**settings)
        body = {"job_id": self.job.job["id"], "reason": "Approved", "publish_at": publish_at}
        publication = expect_json(self.api.post("/v1/publications", json=body), 201)
        self.path = f"/v1/publications/{publication['id']}"
        return publication

    def post_amendment(self, job, params=None, headers=None, **body):
        body = {"job_id": job.job["id"], "reason": "Appeal upheld", **body}
        return self.api.post(f"{self.path}/amendments", json=body, params=params, headers=headers)

    def amend(self, no_detriment=True, reason="Appeal upheld", **revision):
        """Store `revision`, run a job with the last settings, and amend the publication with it."""
        self.revise(**revision)
        self.job = self.run_job(**self.settings)
        response = self.post_amendment(self.job, no_detriment=no_detriment, reason=reason)
        return expect_json(response, 201)

    def get_results(self, **params):
        rows = self.api.list_all(f"{self.path}/examinees", **params)
        return {row["examinee_id"]: row for row in rows}

    def get_result(self, examinee_id, **params):
        return expect_json(self.api.get(f"{self.path}/examinees/{examinee_id}", params=params))


def list_ids(entries):
    return [entry["examinee_id"] for entry in entries]
