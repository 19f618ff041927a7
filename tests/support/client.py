"""An HTTP client for the API."""

import io
import json

import httpx2
import polars as pl


class Api(httpx2.Client):
    def __init__(self, url, secret=None):
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        super().__init__(base_url=url, headers=headers, timeout=300, trust_env=False)

    def upload(
        self,
        responses,
        items=None,
        booklets=None,
        *,
        ratings=None,
        params=None,
        headers=None,
        **options,
    ):
        parts = {"responses": responses, "items": items, "booklets": booklets, "ratings": ratings}
        files = {
            name: (name, _read_content(part)) for name, part in parts.items() if part is not None
        }
        data = {"options": json.dumps(options)}
        return self.post("/v1/datasets", files=files, data=data, params=params, headers=headers)

    def create_dataset(self, *files, **options):
        return expect_json(self.upload(*files, **options), 201)

    def submit_job(self, dataset, wait=0, **settings):
        body = {"dataset_id": dataset["id"], **settings}
        return self.post("/v1/jobs", json=body, headers={"Prefer": f"wait={wait}"})

    def run_job(self, dataset, **settings):
        job = expect_json(self.submit_job(dataset, wait=300, **settings), 202)
        assert job["status"] == "succeeded", job["error"]
        return Results(self, job)

    def get_job(self, job_id, wait=0):
        return expect_json(self.get(f"/v1/jobs/{job_id}", headers={"Prefer": f"wait={wait}"}))

    def list_all(self, path, **params):
        page = expect_json(self.get(path, params=params))
        entries = page["data"]
        while page["next_cursor"]:
            page = expect_json(self.get(path, params=params | {"cursor": page["next_cursor"]}))
            entries += page["data"]
        return entries


class Results:
    def __init__(self, api, job):
        self.api, self.job, self.path = api, job, f"/v1/jobs/{job['id']}"

    def get(self, suffix, **params):
        return self.api.get(f"{self.path}/{suffix}", params=params)

    def get_summary(self):
        return expect_json(self.get("summary"))

    def get_items(self, **params):
        return {item["item_id"]: item for item in self.api.list_all(f"{self.path}/items", **params)}

    def get_examinees(self, **params):
        return {
            row["examinee_id"]: row for row in self.api.list_all(f"{self.path}/examinees", **params)
        }

    def get_table(self):
        return pl.read_parquet(io.BytesIO(self.get("examinees.parquet").content))


def expect_json(response, status=200):
    assert response.status_code == status, response.text
    if status >= 400:
        assert response.headers["content-type"] == "application/problem+json"
    return response.json()


def _read_content(part):
    return part.read_bytes() if hasattr(part, "read_bytes") else part
