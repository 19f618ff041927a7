"""The time that the penalty analysis adds to a job: `python -m benchmarks.penalty [EXAMINEES]`."""

import sys

import numpy as np
import polars as pl

from benchmarks.harness import format_seconds, measure_median, print_table
from examlens import demo
from examlens.analysis.penalty.exam_analysis import analyze_penalty
from examlens.analysis.pipeline.in_process import analyze_exam
from examlens.analysis.planning.plan import plan_analysis
from examlens.core.runtime import tune_runtime
from examlens.schemas.job_settings import AnalysisSettings
from tests.support.exams import read_exam

GROUPS = {"attribute": "sex", "reference": "M"}
CASES = {
    "Default": None,
    "With two groups": GROUPS,
    **{
        f"With two groups and a scenario, blanks {blanks}": GROUPS
        | {"scenarios": {"no_penalty": {"points": {"wrong": 0}, "blanks": blanks}}}
        for blanks in ("kept", "answered")
    },
}


def simulate_exam(examinee_count):
    files = demo.simulate_demo(examinee_count, seed=5)
    sex = pl.Series(["F", "M"]).gather(np.arange(examinee_count) % 2)
    responses = pl.read_csv(files.responses, infer_schema=False).with_columns(sex=sex)
    return read_exam(responses.write_csv().encode(), files.items, points={"wrong": -1})


def main(examinee_count=1_000_000):
    tune_runtime()
    exam, rules = simulate_exam(examinee_count), {"pass_rule": {"minimums": {"score": 20}}}
    job_seconds, analysis = measure_median(lambda: analyze_exam(exam, AnalysisSettings(**rules)))
    tables, seconds = {None: analysis.total, **analysis.sections}, {}
    for label, penalty_settings in CASES.items():
        settings = AnalysisSettings(penalty_analysis=penalty_settings, **rules)
        plan = plan_analysis(exam.contents, exam.scheme, settings)
        seconds[label], _ = measure_median(
            lambda plan=plan: analyze_penalty(exam, plan, tables.get)
        )
    baseline = job_seconds - seconds["Default"]  # the job above included the default analysis
    title = f"The penalty analysis of {examinee_count:,} examinees × 100 items, in one process"
    print_row = print_table(title, "Analysis", "Time", "The job without it", "Result")
    for label, value in seconds.items():
        print_row(
            label, format_seconds(value), format_seconds(baseline), f"+{value / baseline:.0%}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
