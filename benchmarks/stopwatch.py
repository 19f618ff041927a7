"""Times single requests and commands."""

import subprocess
from dataclasses import dataclass, field
from functools import partial

from benchmarks.harness import measure_median
from benchmarks.service import download, upload
from tests.support.client import Api
from tests.support.infrastructure.servers import EXAMLENS, build_environment


@dataclass
class Stopwatch:
    """Runs each operation once, records its time, and returns its result."""

    api: Api
    times: dict = field(default_factory=dict)

    def time(self, label, work):
        self.times[label], result = measure_median(work)
        return result

    def time_request(self, label, method, path, **request):
        send = partial(self.api.request, method, path, **request)
        response = self.time(label, send)
        assert response.is_success, f"{label}: {response.text}"
        return response

    def get(self, label, path):
        return self.time_request(label, "GET", path)

    def post(self, label, path, body=None):
        return self.time_request(label, "POST", path, json=body)

    def delete(self, label, path):
        return self.time_request(label, "DELETE", path)

    def download(self, label, path):
        self.time(label, partial(download, self.api, path))

    def upload(self, label, exam):
        return self.time(f"Upload, {label}", partial(upload, self.api, exam))

    def time_job(self, label, dataset, **settings):
        return self.time(f"Job, {label}", partial(self.api.run_job, dataset, **settings))

    def time_results(self, job, *paths):
        """A row is named for its path, without the query."""
        for path in paths:
            name = path.partition("?")[0]
            is_export = name in ("examinees.csv", "examinees.parquet")
            (self.download if is_export else self.get)(f"`/{name}`", f"{job.path}/{path}")


def get_dataset_path(dataset):
    return f"/v1/datasets/{dataset['id']}"


def run_command(*arguments, **settings):
    environment = build_environment(**settings)
    subprocess.run([EXAMLENS, *arguments], env=environment, check=True, capture_output=True)
