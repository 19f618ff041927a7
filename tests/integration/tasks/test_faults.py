"""Submits jobs while processes are killed and restarted. FAULT_JOBS=200 runs the long form."""

import itertools
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

from examlens import demo
from examlens.storage.database import OUTAGES
from tests.support.client import Results, expect_json
from tests.support.infrastructure.deployments import deploy
from tests.support.infrastructure.servers import wait_until
from tests.support.infrastructure.webhooks import Receiver

JOBS = int(os.environ.get("FAULT_JOBS", 30))
LEASE_SECONDS = 2
MODELS = ["propensity", "omission", "2pl"]
SHARD_ANSWERS = 40_000  # each section of the exam has 100,000
MAX_UNFINISHED = 3  # enough to keep the workers busy; jobs in a backlog would avoid the faults


def build_faults(service, receiver):
    def crash(process):
        process.kill()
        process.start()

    def count_tasks(condition):
        return service.query(f"SELECT count(*) FROM tasks WHERE {condition}")[0][0]

    def count_lost_attempts():
        return service.query("SELECT sum(lost_attempts) FROM tasks")[0][0]

    def kill_worker():
        wait_until(service.kill_busy_worker)

    def kill_retry():
        """A third loss would correctly fail the job, so no other fault follows until it is done."""
        before, deadline = count_tasks("lost_attempts = 2"), time.monotonic() + 120
        while count_tasks("lost_attempts = 2") == before:
            assert time.monotonic() < deadline
            lost = count_lost_attempts()
            retry_due = count_tasks("lost_attempts = 1 AND status != 'done'")
            if service.kill_busy_worker(losses=1 if retry_due else 0):
                # The affected task is known only after its lease expires.
                with suppress(TimeoutError):
                    wait_until(
                        lambda lost=lost: count_lost_attempts() > lost, seconds=2 * LEASE_SECONDS
                    )
            time.sleep(0.005)
        wait_until(lambda: not count_tasks("lost_attempts = 2 AND status != 'done'"))

    def drop_webhooks():
        with receiver.simulate_outage():
            attempt_count = len(receiver.attempts)
            wait_until(lambda: len(receiver.attempts) > attempt_count)

    # The crash is first, since a webhook that it interrupts is not tried again for half a minute.
    common = [lambda: crash(service.server), kill_retry, drop_webhooks, kill_worker]
    if not service.worker:
        return [*common, service.server.restart]
    return [
        *common,
        service.redis.flush,
        service.postgres.restart,
        lambda: crash(service.redis),
        lambda: crash(service.worker),
    ]


def download_results(results):
    return [results.get(name).content for name in ("examinees.csv", "items.csv", "summary")]


@pytest.mark.parametrize("kind", ["embedded", "celery"])
def test_every_accepted_job_succeeds_exactly_once(kind):
    settings = {"lease_seconds": LEASE_SECONDS, "shard_answers": SHARD_ANSWERS}
    with (
        Receiver() as receiver,
        deploy(kind, **settings, **receiver.settings) as service,
        ThreadPoolExecutor(1) as pool,
    ):
        api, files, faults = service.api, demo.simulate_demo(4000), build_faults(service, receiver)
        dataset = api.create_dataset(files.responses, files.items)
        expected_results = {
            model: download_results(api.run_job(dataset, model=model)) for model in MODELS
        }
        accepted = []

        def submit(number):
            """Submit with an idempotency key, so that the caller can retry until it is accepted."""
            body = {"dataset_id": dataset["id"], "model": MODELS[number % len(MODELS)]}
            response = api.post("/v1/jobs", json=body, headers={"Idempotency-Key": str(number)})
            return response.status_code != 503 and expect_json(response, 202)

        def inject_faults():
            for count, fault in enumerate(itertools.cycle(faults)):
                if count >= len(faults) and len(accepted) >= JOBS:
                    return count
                wait_until(lambda: accepted)
                fault()
                time.sleep(0.4)
            return None

        injection = pool.submit(inject_faults)
        while not injection.done():
            with suppress(httpx2.TransportError, *OUTAGES):
                unfinished = service.query("SELECT id FROM jobs WHERE finished_at IS NULL")
                if len(unfinished) < MAX_UNFINISHED and (job := submit(len(accepted))):
                    accepted.append(job)
            time.sleep(0.05)
        # The last request may have been accepted without its response arriving.
        accepted.append(wait_until(lambda: submit(len(accepted)), ignoring=[httpx2.TransportError]))
        print(f"{kind}: {len(accepted)} jobs, {injection.result()} faults")

        jobs = [api.get_job(job["id"], wait=120) for job in accepted]
        assert {(job["status"], job["error"]) for job in jobs} == {("succeeded", None)}
        assert max(job["attempts"] for job in jobs) >= 3
        assert service.query("SELECT 1 FROM tasks WHERE shard_start > 0")
        for job in jobs:
            assert download_results(Results(api, job)) == expected_results[job["settings"]["model"]]
        # Succeeding stores a calibration, so a job that did so twice would have two.
        calibrated_job_ids = sorted(
            calibration["job_id"] for calibration in api.list_all("/v1/calibrations")
        )
        assert calibrated_job_ids == sorted(job["id"] for job in api.list_all("/v1/jobs"))
        assert len(calibrated_job_ids) == len(accepted) + len(MODELS)
        wait_until(
            lambda: receiver.statuses == dict.fromkeys(calibrated_job_ids, "succeeded"), seconds=120
        )
        assert all(attempt.event for attempt in receiver.attempts)  # each one verified
