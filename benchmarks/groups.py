"""Results by school, against the job that they come from."""

import numpy as np
import polars as pl

from benchmarks.harness import format_seconds, measure_median, print_table
from benchmarks.service import download, start_warm_service, upload, write_scored_files


def main(examinee_count=1_000_000, school_count=5000):
    title = f"{school_count:,} schools among {examinee_count:,} examinees × 100 items"
    print_row = print_table(title, "What", "Time", "The job", "Result")
    with start_warm_service() as (_, api), write_scored_files(examinee_count, 100) as exam:
        school = pl.Series(np.random.default_rng(0).integers(school_count, size=examinee_count))
        responses = pl.read_csv(exam.responses)
        responses.with_columns(school="school " + school.cast(pl.String)).write_csv(exam.responses)
        del responses
        dataset = upload(api, exam)
        job_seconds, results = measure_median(lambda: api.run_job(dataset))
        for label, path in (("CSV", "groups.csv?"), ("One page of JSON", "groups?limit=10000&")):
            url = f"{results.path}/{path}attribute=school"
            seconds, _ = measure_median(lambda url=url: download(api, url), 3)
            print_row(
                label,
                format_seconds(seconds),
                format_seconds(job_seconds),
                f"{seconds / job_seconds:.2f}× as long",
            )
