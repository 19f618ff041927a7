"""An upload over HTTP, against Polars reading the same file."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from time import sleep

from benchmarks.harness import format_seconds, measure_median, print_table
from benchmarks.service import (
    get_peak_gigabytes,
    start_warm_service,
    time_polars_read,
    upload,
    write_demo_files,
    write_scored_files,
)
from examlens.psychometrics.models.definitions import CORRECT
from tests.support.exams import draw_outcomes
from tests.support.exports import TABULAR, to_csv


def measure_upload(files):
    with start_warm_service() as (server, api), ThreadPoolExecutor(1) as pool:
        with files(100_000) as exam:
            small, _ = measure_median(lambda: upload(api, exam), 5)
        with files(1_000_000) as exam:
            read_seconds, (large, _) = (
                time_polars_read(exam),
                measure_median(lambda: upload(api, exam), 5),
            )
            running, stall = pool.submit(upload, api, exam), 0
            while not running.done():
                stall = max(stall, measure_median(lambda: api.get("/healthz"))[0])
                sleep(0.01)
        memory = get_peak_gigabytes(server.process.pid)
    ratios = f"{large / read_seconds:.1f}×", f"{large / small:.1f}×"
    return (
        format_seconds(large),
        format_seconds(read_seconds),
        *ratios,
        f"{memory:.2f} GB",
        format_seconds(stall),
    )


def measure_sources():
    """Compare each export with the same marks in a plain wide file."""
    print_row = print_table(
        "Exports of 100,000 × 40", "Source", "Upload", "As a plain file", "Ratio"
    )
    is_correct, maxima = draw_outcomes("2pl", 100_000, 40).T == CORRECT, [1] * 40
    answers = [("Bonn", 0), ("Köln", 1)]
    sheets = {
        str(n + 1): [answers[value] for value in sheet]
        for n, sheet in enumerate(is_correct.tolist())
    }
    item_ids = [f"q{n}" for n in range(40)]
    plain = to_csv(
        [["id", *item_ids], *([n, *(value for _, value in sheet)] for n, sheet in sheets.items())]
    )
    with start_warm_service() as (_, api):

        def send(content):
            return measure_median(
                lambda: api.post("/v1/datasets", files={"responses": content}).raise_for_status(), 5
            )[0]

        for name, write in TABULAR.items():
            seconds, plain_seconds = send(write(sheets, maxima)), send(plain)
            print_row(
                f"`{name}`",
                format_seconds(seconds),
                format_seconds(plain_seconds),
                f"{seconds / plain_seconds:.1f}×",
            )


def main():
    columns = (
        "`read_csv`",
        "Ratio",
        "÷ 100,000 rows",
        "API's peak memory",
        "Slowest `/healthz` meanwhile",
    )
    print_row = print_table("Upload of 1,000,000 × 100", "Cells", "Upload", *columns)
    print_row("`T`, `F` or empty, with keys", *measure_upload(write_demo_files))
    print_row("Digits", *measure_upload(partial(write_scored_files, items=100)))
    measure_sources()
