"""Small requests, against `/healthz` and during long polls."""

import random
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import mean, median

import polars as pl

from benchmarks.harness import format_seconds, measure_median, print_table
from benchmarks.service import start_warm_service, upload, write_demo_files
from tests.support.client import Api
from tests.support.infrastructure.servers import CeleryWorker, Postgres, Redis, Server

EXAMINEE_COUNT = 1_000_000


def compare_with_healthz(api, request):
    """Alternate the two requests, so that both run under the same load."""

    def time_pair():
        seconds, response = measure_median(request)
        response.raise_for_status()
        return seconds, measure_median(lambda: api.get("/healthz"))[0]

    pairs = [time_pair() for _ in range(1000)]
    seconds, health = map(median, zip(*pairs, strict=True))
    return format_seconds(seconds), format_seconds(health), f"{seconds / health:.1f}×"


def run_concurrent_lookups(server, path, job_id):
    """Fifty clients look examinees up for as long as a job runs."""

    def run_client(_):
        statuses = []
        with Api(server.url, server.key) as api:
            while api.get_job(job_id)["status"] in ("queued", "running") and len(statuses) < 200:
                statuses += [
                    api.get(f"{path}/examinees/{draw_examinee_id()}").status_code for _ in range(10)
                ]
        return statuses

    with ThreadPoolExecutor(50) as pool:
        statuses = [
            status
            for client_statuses in pool.map(run_client, range(50))
            for status in client_statuses
        ]
    return f"{sum(status != 200 for status in statuses)} errors in {len(statuses):,} requests"


def draw_examinee_id():
    return f"{random.randint(1, EXAMINEE_COUNT):07}"


def begin_wait(server, job_id):
    connection = socket.create_connection(("127.0.0.1", server.port))
    request = f"GET /v1/jobs/{job_id} HTTP/1.1\r\nHost: localhost\r\nPrefer: wait=600\r\n\r\n"
    connection.sendall(request.encode())
    return connection


def time_lookups_during_long_polls(server, lookup, job_ids, rounds):
    """Return the mean time with and without long polls. A median would hide the polling."""
    loaded, idle = [], []
    for _ in range(rounds):
        with ExitStack() as waiters:
            for job_id in job_ids:
                waiters.enter_context(begin_wait(server, job_id))
            time.sleep(1)  # until all connections are accepted
            loaded += [measure_median(lookup)[0] for _ in range(200)]
        time.sleep(1)
        idle += [measure_median(lookup)[0] for _ in range(200)]
    return mean(loaded), mean(idle)


def time_long_poll_response(server, api, job_id):
    """Time from the response that ends the job to the response to its long poll."""
    with begin_wait(server, job_id) as waiter:
        time.sleep(random.uniform(0.2, 0.3))
        api.post(f"/v1/jobs/{job_id}/cancel").raise_for_status()
        return measure_median(lambda: waiter.recv(1))[0]


def measure_long_polling(clients=500, rounds=5):
    """Each client waits for its own job, which stays queued since the worker has stopped."""
    print_row = print_table("Waiting clients", "Measure", "Time", "With nobody waiting", "Ratio")
    with Postgres() as postgres, Redis() as broker, write_demo_files(2000) as exam:
        stack = {
            "EXAMLENS_DATABASE_URL": postgres.create_database(),
            "EXAMLENS_BROKER_URL": broker.url,
        }
        with Server(**stack) as server, Api(server.url) as api:
            dataset = upload(api, exam)
            with CeleryWorker(1, **stack):
                results = api.run_job(dataset)
            path = f"examinees/{next(iter(results.get_examinees()))}"
            job_ids = [api.submit_job(dataset).json()["id"] for _ in range(clients)]
            loaded, idle = time_lookups_during_long_polls(
                server, lambda: results.get(path).raise_for_status(), job_ids, rounds
            )
            ratio = f"{loaded / idle:.2f}×"
            print_row(
                f"One examinee, while {clients} wait",
                format_seconds(loaded),
                format_seconds(idle),
                ratio,
            )
            delay = median(time_long_poll_response(server, api, job_id) for job_id in job_ids[:20])
            print_row("A lone waiter's reply, after its job's end", format_seconds(delay), "", "")


def main():
    measure_small_requests()
    measure_long_polling()


def measure_small_requests():
    print_row = print_table("Latency", "Request", "Median", "`/healthz`", "Ratio")
    with start_warm_service() as (server, api), write_demo_files(EXAMINEE_COUNT) as exam:
        dataset = upload(api, exam)
        results = api.run_job(dataset)
        print_row(
            "One examinee among a million",
            *compare_with_healthz(api, lambda: results.get(f"examinees/{draw_examinee_id()}")),
        )
        answers = pl.read_csv(exam.responses, infer_schema=False, n_rows=1).row(0, named=True)
        body = {"examinees": [{"examinee_id": answers.pop("examinee_id"), "answers": answers}]}
        path = f"/v1/calibrations/{results.job['calibration_id']}"
        print_row(
            "Live scoring of one examinee, 100 items in four sections",
            *compare_with_healthz(api, lambda: api.post(f"{path}/scores", json=body)),
        )
        document = api.get(path).json()
        document["sections"] = {"I": (section := document["sections"]["I"])}
        path = api.post("/v1/calibrations", json=document).headers["location"]
        body["examinees"][0]["answers"] = {
            item["item_id"]: answers[item["item_id"]] for item in section["items"]
        }
        print_row(
            "The same, 24 items in one section",
            *compare_with_healthz(api, lambda: api.post(f"{path}/scores", json=body)),
        )
        print_row(
            "Lookups by 50 clients while a job runs",
            "",
            "",
            run_concurrent_lookups(server, results.path, api.submit_job(dataset).json()["id"]),
        )
