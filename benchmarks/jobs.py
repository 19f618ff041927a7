"""Whole jobs over HTTP."""

from functools import partial

import numpy as np

from benchmarks.harness import fit_with_peer, format_seconds, measure_median, print_table
from benchmarks.service import (
    download,
    get_peak_gigabytes,
    list_child_pids,
    start_warm_service,
    time_polars_read,
    upload,
    write_demo_files,
    write_pool_files,
    write_scored_files,
)
from examlens import demo
from examlens.exams.marking import Marking
from tests.support.client import Api
from tests.support.exams import read_exam
from tests.support.infrastructure.servers import CeleryWorker, Postgres, Redis, Server


def run_whole_job(api, exam, export):
    download(api, f"{api.run_job(upload(api, exam)).path}/examinees.{export}")


def measure_demo(print_row):
    with start_warm_service() as (_, api), write_demo_files(demo.EXAMINEE_COUNT) as files:
        seconds, _ = measure_median(lambda: run_whole_job(api, files, "csv"), 5)
        dataset = upload(api, files)
        job, results = measure_median(lambda: api.run_job(dataset))
        report, _ = measure_median(lambda: results.get("report").raise_for_status())
        exam = read_exam(files.responses, files.items)
    outcomes = (
        Marking.from_scheme(exam.scheme, exam.contents.marks, exam.contents.own_marks)
        .to_outcomes(exam.responses.cells)
        .to_dense()
    )
    peer_seconds = sum(
        fit_with_peer("propensity", outcomes[items])[0]
        for items in exam.scheme.get_section_indices().values()
    )
    print_row(
        "The demo, from upload to the last score",
        format_seconds(seconds),
        f"mirt's four fits: {format_seconds(peer_seconds)}",
        f"{peer_seconds / seconds:.0f}× as fast",
    )
    print_row(
        "The demo's report, the first time",
        format_seconds(report),
        f"its job: {format_seconds(job)}",
        "",
    )


def measure_million_examinees(print_row):
    for cells, files in (
        ("`T`/`F`", write_demo_files(10**6)),
        ("digits", write_scored_files(10**6, 100)),
    ):
        with start_warm_service() as (_, api), files as exam:
            read_seconds = time_polars_read(exam)
            seconds, _ = measure_median(partial(run_whole_job, api, exam, "parquet"), 3)
        label = f"1,000,000 × 100 ({cells}), from upload to Parquet"
        print_row(
            label,
            format_seconds(seconds),
            f"`read_csv`: {format_seconds(read_seconds)}",
            f"{seconds / read_seconds:.1f}× as long",
        )


def measure_national_exam(print_row):
    with start_warm_service() as (server, api), write_scored_files(4_000_000, 180) as exam:
        seconds, _ = measure_median(lambda: run_whole_job(api, exam, "parquet"))
        pid = server.process.pid
        worker = max(map(get_peak_gigabytes, list_child_pids(pid)))
        peaks = f"peak memory: API {get_peak_gigabytes(pid):.2f} GB, worker {worker:.2f} GB"
    print_row("4,000,000 × 180, from upload to Parquet", format_seconds(seconds), "", peaks)


def measure_item_pool(print_row):
    for examinee_count in (20_000, 1_000_000):
        with (
            start_warm_service() as (server, api),
            write_pool_files(examinee_count, 30, 3000) as exam,
        ):
            dataset = upload(api, exam)
            seconds, _ = measure_median(partial(api.run_job, dataset))
            worker = max(map(get_peak_gigabytes, list_child_pids(server.process.pid)))
        label = f"{examinee_count:,} examinees who each met 30 of 3,000 items, in one section"
        print_row(label, format_seconds(seconds), "", f"peak memory: worker {worker:.2f} GB")


def measure_scale_out(print_row):
    with (
        Postgres() as postgres,
        Redis() as redis,
        write_scored_files(10**6, 100, sections=1) as exam,
    ):
        stack = {
            "EXAMLENS_DATABASE_URL": postgres.create_database(),
            "EXAMLENS_BROKER_URL": redis.url,
        }
        with Server(**stack) as server, Api(server.url) as api:
            dataset = upload(api, exam)

            def time_job():
                return np.median(
                    [measure_median(lambda: api.run_job(dataset))[0] for _ in range(4)][1:]
                )

            with CeleryWorker(1, ["taskset", "-c", "0"], **stack):
                one_worker_seconds = time_job()
                with CeleryWorker(1, ["taskset", "-c", "1"], **stack):
                    api.run_job(dataset)  # while the second starts
                    two_worker_seconds = time_job()
    print_row(
        "One section of 1,000,000 × 100 on two one-core Celery workers",
        format_seconds(two_worker_seconds),
        f"one worker: {format_seconds(one_worker_seconds)}",
        f"{one_worker_seconds / two_worker_seconds:.2f}× as fast",
    )


def main():
    print_row = print_table("Jobs", "What", "Time", "Beside", "Result")
    for measure in (
        measure_demo,
        measure_million_examinees,
        measure_national_exam,
        measure_item_pool,
        measure_scale_out,
    ):
        measure(print_row)
