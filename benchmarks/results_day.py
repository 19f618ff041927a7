"""Results day: reports under load, every school's report, and look-ups by one or two processes.

`python -m benchmarks.results_day --examinees N` changes the size. A school has 200 examinees.
"""

import argparse
import random
import selectors
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from http.client import HTTPConnection, HTTPResponse
from statistics import median

import numpy as np
import polars as pl

from benchmarks.harness import format_seconds, measure_median, print_table
from benchmarks.service import upload, write_scored_files
from tests.support.client import Api
from tests.support.infrastructure.servers import Server

SCHOOL_SIZE, ITEM_COUNT = 200, 40
QUEUED_REPORT_COUNT = 30
SIZE_RATIO = 5  # of the two exams whose times are compared
CONNECTION_COUNT = 32


def run_school_job(api, examinee_count):
    """Return the job's path. Each school's examinees are scattered over the whole upload."""
    with write_scored_files(examinee_count, ITEM_COUNT, sections=2) as exam:
        schools = np.random.default_rng(0).permutation(examinee_count) // SCHOOL_SIZE
        responses = pl.read_csv(exam.responses)
        responses.with_columns(school="s" + pl.Series(schools).cast(pl.String)).write_csv(
            exam.responses
        )
        return api.run_job(upload(api, exam)).path


def open_connection(server):
    """A client that needs much less CPU than httpx does."""
    return closing(HTTPConnection("127.0.0.1", server.port))


def send_request(server, connection, path):
    connection.request("GET", path, headers={"Authorization": f"Bearer {server.key}"})


def read_response(response):
    body = response.read()
    assert response.status == 200, body


def fetch_path(server, connection, path):
    send_request(server, connection, path)
    read_response(connection.getresponse())


def time_school_reports(server, job_path, examinee_count):
    """Request every school's report in turn, starting with a cold cache."""
    with open_connection(server) as connection:
        start_time = time.perf_counter()
        for school in range(examinee_count // SCHOOL_SIZE):
            path = f"{job_path}/group-reports?attribute=school&group=s{school}"
            fetch_path(server, connection, path)
        return time.perf_counter() - start_time


def time_candidate_report(server, job_path, examinee_count, route, round_count):
    """Return the median time of a candidate's report behind school reports, and without them."""
    loaded, idle = [], []
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        candidate, *schools = (
            stack.enter_context(open_connection(server)) for _ in range(1 + QUEUED_REPORT_COUNT)
        )

        def time_report():
            path = f"{job_path}/candidate-reports?examinee_id={random.randrange(examinee_count)}"
            return measure_median(lambda: fetch_path(server, candidate, path))[0]

        def read_school_reports():
            for connection in schools:
                read_response(connection.getresponse())

        for _ in range(round_count):
            idle += [time_report() for _ in range(20)]
            for connection in schools:
                school = random.randrange(examinee_count // SCHOOL_SIZE)
                path = f"{job_path}/{route}?attribute=school&group=s{school}"
                send_request(server, connection, path)
            queued = pool.submit(read_school_reports)
            fetch_path(server, candidate, "/healthz")  # until the server has queued the reports
            loaded.append(time_report())
            while not queued.done():
                loaded.append(time_report())
                time.sleep(0.1)
            queued.result()
    return median(loaded), median(idle)


def measure_lookup_rate(server, job_path, examinee_count, seconds):
    """Return the look-ups per second, and the proportion of a core that this generator used."""
    headers = f"Host: localhost\r\nAuthorization: Bearer {server.key}\r\n\r\n"

    def send_lookup(connection):
        path = f"{job_path}/examinees/{random.randrange(examinee_count)}"
        connection.sendall(f"GET {path} HTTP/1.1\r\n{headers}".encode())

    with ExitStack() as stack, selectors.DefaultSelector() as selector:
        connections = [
            stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            for _ in range(CONNECTION_COUNT)
        ]
        for connection in connections:
            selector.register(connection, selectors.EVENT_READ)
            send_lookup(connection)
        lookup_count, start_time, start_cpu = 0, time.perf_counter(), time.process_time()
        while (elapsed := time.perf_counter() - start_time) < seconds:
            for key, _ in selector.select():
                response = HTTPResponse(key.fileobj)
                response.begin()
                read_response(response)
                lookup_count += 1
                send_lookup(key.fileobj)
        return lookup_count / elapsed, (time.process_time() - start_cpu) / elapsed


def main(examinee_count=1_000_000, load_seconds=3):
    title = f"Results day: {examinee_count:,} examinees × {ITEM_COUNT} items"
    print_row = print_table(title, "Measure", "Result", "Baseline", "Ratio", "Target")

    def print_times(label, seconds, baseline, target):
        ratio = f"{seconds / baseline:.2f}×"
        print_row(label, format_seconds(seconds), format_seconds(baseline), ratio, target)

    def measure_warm_rate(server, job_path):
        # Each process must first have cached every chunk, which takes thousands of look-ups.
        measure_lookup_rate(server, job_path, examinee_count, 8 * load_seconds)
        return measure_lookup_rate(server, job_path, examinee_count, load_seconds)

    with tempfile.TemporaryDirectory() as data_directory, ExitStack() as stack:
        options = {"generates_key": True, "EXAMLENS_DATA_DIR": data_directory}
        # Both start first, so that no start-up competes with a measurement.
        one = stack.enter_context(Server(**options))
        two = stack.enter_context(Server("--workers", "2", EXAMLENS_CONCURRENCY=1, **options))
        for server in (one, two):
            server.data_dir.symlink_to(data_directory)  # where `server.key` is read from
        api = stack.enter_context(Api(one.url, one.key))
        sizes = examinee_count // SIZE_RATIO, examinee_count
        job_paths = [run_school_job(api, size) for size in sizes]
        small, full = (
            time_school_reports(one, path, size)
            for path, size in zip(job_paths, sizes, strict=True)
        )
        label = (
            f"{examinee_count // SCHOOL_SIZE:,} schools' reports, against 1/{SIZE_RATIO} the size"
        )
        print_times(label, full, small, f"about {SIZE_RATIO}×")
        for route, round_count in (("group-reports", 7), ("candidate-reports", 1)):
            times = time_candidate_report(one, job_paths[1], examinee_count, route, round_count)
            label = f"A candidate's report behind {QUEUED_REPORT_COUNT} schools' `{route}`"
            print_times(label, *times, "at most 3×")
        baseline, _ = measure_warm_rate(one, job_paths[1])
        rate, generator_load = measure_warm_rate(two, job_paths[1])
        print_row(
            f"Look-ups by two processes, against one (generator: {generator_load:.0%} of a core)",
            f"{rate:.0f}/s",
            f"{baseline:.0f}/s",
            f"{rate / baseline:.2f}×",
            "at least 1.6×",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examinees", type=int, default=1_000_000, help="at least 1,000")
    parser.add_argument("--load-seconds", type=float, default=3)
    arguments = parser.parse_args()
    main(arguments.examinees, arguments.load_seconds)
