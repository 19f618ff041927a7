"""Sends requests to a release, and records its responses."""

from tests.released.recording import parse_response, send_request
from tests.released.writer.exams import SECTIONS, build_post, simulate_marks
from tests.support.client import expect_json


class Recorder:
    """Its attributes, except `api`, are the recording of one database."""

    def __init__(self, api):
        self.api, self.datasets, self.jobs = api, {}, {}
        self.creations, self.unfinished, self.exchanges = [], {}, []

    def create_resource(self, name, request, status):
        request = request | {"headers": {"Idempotency-Key": name.replace(" ", "-")}}
        resource_id = expect_json(send_request(self.api, request), status)["id"]
        self.creations.append({"request": request, "status": status, "id": resource_id})
        return resource_id

    def create_dataset(self, name, request):
        self.datasets[name] = self.create_resource(name, request, 201)

    def revise_dataset(self, name, reason="Appeal upheld", **fields):
        body = {"reason": reason, "author": "Key committee", **fields}
        expect_json(self.api.post(f"/v1/datasets/{self.datasets[name]}/revisions", json=body), 201)

    def delete_resource(self, url, reason):
        self.api.delete(url, params={"reason": reason}).raise_for_status()

    def erase_examinee(self, dataset_name, examinee_id):
        url = f"/v1/datasets/{self.datasets[dataset_name]}/examinees/{examinee_id}"
        self.delete_resource(url, "Erasure requested")

    def submit_job(self, name, dataset_name, **settings):
        request = build_post("/v1/jobs", {"dataset_id": self.datasets[dataset_name], **settings})
        self.jobs[name] = self.create_resource(name, request, 202)
        return self.jobs[name]

    def run_job(self, name, dataset_name, **settings):
        """Return the id of the job's calibration."""
        job = self.api.get_job(self.submit_job(name, dataset_name, **settings), wait=300)
        assert job["status"] == "succeeded", job
        return job["calibration_id"]

    def resubmit_job(self, name, finished_name):
        """Submit a job that stays unfinished, with the settings of a finished one."""
        job = self.api.get_job(self.jobs[finished_name])
        dataset_names = {dataset_id: key for key, dataset_id in self.datasets.items()}
        settings = job["settings"] | {"revision": job["revision"]}
        job_id = self.submit_job(name, dataset_names[job["dataset_id"]], **settings)
        self.unfinished[job_id] = job["id"]

    def record_response(self, kind, request, status=200):
        request = {"method": "GET", "url": request} if isinstance(request, str) else request
        response = parse_response(send_request(self.api, request))
        assert response["status"] == status, (request, response)
        self.exchanges.append({"kind": kind, "request": request, "reply": response})
        return response["body"]

    def record_pages(self, kind, url, limit):
        page = self.record_response(kind, f"{url}?limit={limit}")
        entries = list(page["data"])
        while page["next_cursor"]:
            page = self.record_response(kind, f"{url}?limit={limit}&cursor={page['next_cursor']}")
            entries += page["data"]
        return entries

    def record_all_endpoints(self):
        for dataset in self.record_pages("stored", "/v1/datasets", 2):
            self._record_dataset(dataset)
        self.record_pages("stored", "/v1/audit", 20)
        cancelled_url = f"/v1/jobs/{self.jobs['cancelled']}"
        self.record_response("stored", "/v1/jobs?status=cancelled")
        self.record_response("stored", f"/v1/jobs?dataset_id={self.datasets['next year']}")
        self.record_response("stored", {"method": "POST", "url": f"{cancelled_url}/cancel"})
        del self.record_response("stored", f"{cancelled_url}/summary", 409)["detail"]
        for job in self.record_pages("jobs", "/v1/jobs", 5):
            if job["id"] not in self.unfinished:
                self.record_response("stored", f"/v1/jobs/{job['id']}")
            if job["status"] == "succeeded":
                self._record_results(job)
        for calibration in self.record_response("calibrations", "/v1/calibrations")["data"]:
            self._record_calibration(calibration["id"])

    def _record_dataset(self, dataset):
        url = f"/v1/datasets/{dataset['id']}"
        self.record_response("stored", url)
        self.record_response("stored", f"/v1/audit?dataset_id={dataset['id']}")
        for revision in self.record_pages("stored", f"{url}/revisions", 2):
            self.record_response("stored", f"{url}/revisions/{revision['revision']}")
            self.record_response("table", f"{url}/responses.csv?revision={revision['revision']}")
        first, second, *_ = dataset["items"]
        changes = [{"item_id": first["item_id"], "annulled": True}]
        changes += [{"item_id": second["item_id"], "key": "B|A=0.5"}] if second["key"] else []
        body = {"reason": "What if", "changes": changes, "cut_scores": [3]}
        request = build_post(f"{url}/revisions?dry_run=true", body)
        del self.record_response("dry run", request)["created_at"]

    def _record_results(self, job):
        url = f"/v1/jobs/{job['id']}"
        section = list(self.record_response("stored", f"{url}/summary")["sections"])[-1]
        item_id = self.record_pages("stored", f"{url}/items", 10)[2]["item_id"]
        paths = [f"items/{item_id}", "items?verdict=reject", f"items?section={section}"]
        paths += ["items.csv", "examinees.csv", "examinees.parquet"]
        if "scoring" in job["settings"]["steps"]:
            paths += ["score-table", "score-table.csv"]
        if job["settings"]["similarity"]:
            paths += ["similar-pairs", "similar-clusters", "similar-centres"]
            paths += ["similar-pairs.csv", "similar-centres.csv"]
        for path in paths:
            self.record_response("stored", f"{url}/{path}")
        for attribute in expect_json(self.api.get(job["links"]["dataset"]))["attributes"][:1]:
            self.record_response("groups", f"{url}/groups?attribute={attribute}")
        rows = self.record_pages("stored", f"{url}/examinees", 1500)
        # The special cases are in the first seven rows. The others are at chunk boundaries.
        for row in rows[1:7] + rows[2047:2049] + rows[-1:]:
            self.record_response("record", f"{url}/examinees/{row['examinee_id']}")

    def _record_calibration(self, calibration_id):
        url = f"/v1/calibrations/{calibration_id}"
        sections = self.record_response("stored", url)["sections"].values()
        items = {item["item_id"]: item for section in sections for item in section["items"]}
        sheets = [
            {item_id: _convert_mark(items[item_id], mark) for item_id, mark in sheet.items()}
            for sheet in simulate_marks(list(items), 8, seed=6)
        ]
        sheets[0] = dict.fromkeys(items, "")
        sheets[1] = dict(list(sheets[1].items())[:3])
        sheets[2] |= {item_id: "" for item_id in items if item_id in SECTIONS["Elective"]}
        examinees = [
            {"examinee_id": f"late{index}", "answers": sheet} for index, sheet in enumerate(sheets)
        ]
        cut_scores = [450] if all(section["scale"] for section in sections) else [0.5]
        body = {"examinees": examinees, "cut_scores": cut_scores}
        self.record_response("live scores", build_post(f"{url}/scores", body))

    def to_dict(self):
        return {name: value for name, value in vars(self).items() if name != "api"}


def _convert_mark(item, mark):
    """Convert a simulated choice, where A is correct, to a valid answer to `item`."""
    if mark == ".":
        return mark
    if item.get("type") in ("numeric", "text"):
        return item["key"].partition("|")[0] if mark == "A" else "12"
    if item.get("max_score"):
        return str("DCBA".index(mark))
    return mark if item["key"] else str(int(mark == "A"))
