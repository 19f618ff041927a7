"""How long a small job waits behind ten large ones. QUEUEING_EXAMINEES sets their size."""

import json
import os
import time
from datetime import datetime

from benchmarks.harness import format_seconds, print_table
from benchmarks.service import upload, write_demo_files
from tests.support.client import expect_json
from tests.support.infrastructure.deployments import deploy
from tests.support.infrastructure.servers import wait_until

LARGE_EXAMINEE_COUNT = int(os.environ.get("QUEUEING_EXAMINEES", 500_000))
REPEATS = 5


def get_elapsed_seconds(job, timestamp_field):
    accepted = datetime.fromisoformat(job["created_at"])
    return (datetime.fromisoformat(job[timestamp_field]) - accepted).total_seconds()


def find_max_task_seconds(service, job_ids):
    lines = (line for line in service.worker_host.output.splitlines() if "task done" in line)
    return max(task["seconds"] for task in map(json.loads, lines) if task["job_id"] in job_ids)


def measure_queue_wait(print_row, kind, small_files, large_files):
    with deploy(kind) as service:
        api = service.api
        small, large = upload(api, small_files), upload(api, large_files)
        idle_job = [api.run_job(small).job for _ in range(3)][-1]
        large_job_ids = [expect_json(api.submit_job(large), 202)["id"] for _ in range(10)]
        wait_until(lambda: api.get_job(large_job_ids[0])["status"] != "queued")
        small_jobs = []
        for _ in range(REPEATS):
            small_jobs.append(api.run_job(small).job)
            time.sleep(0.2)  # so that every process has gone back to a large job
        assert api.get_job(large_job_ids[-1])["finished_at"] is None, "the large jobs are too small"
        for job_id in large_job_ids:
            api.get_job(job_id, wait=300)
        wait = max(get_elapsed_seconds(job, "started_at") for job in small_jobs)
        task = find_max_task_seconds(service, large_job_ids)
        print_row(
            kind,
            format_seconds(wait),
            format_seconds(task),
            f"{wait / task:.2f}",
            format_seconds(max(get_elapsed_seconds(job, "finished_at") for job in small_jobs)),
            format_seconds(get_elapsed_seconds(idle_job, "finished_at")),
        )


def main():
    print_row = print_table(
        f"1,000 × 100 behind ten jobs of {LARGE_EXAMINEE_COUNT:,} × 100, on two processes; "
        f"the worst of {REPEATS}",
        "Workers",
        "Wait to start",
        "Longest large task",
        "Ratio",
        "Until done",
        "Until done, alone",
    )
    with write_demo_files(1000) as small, write_demo_files(LARGE_EXAMINEE_COUNT) as large:
        for kind in ("embedded", "celery"):
            measure_queue_wait(print_row, kind, small, large)
