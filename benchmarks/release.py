"""What the release rules add to a job."""

from functools import partial

from benchmarks.harness import format_seconds, measure_median, print_table
from benchmarks.service import start_warm_service, upload, write_scored_files

SCALE = {"slope": 100, "intercept": 500, "decimals": 1}
RULES = {
    "composites": {"final": {"weights": {f"{n}_scale_score": n + 1 for n in range(4)}}},
    "grades": {"on": "final", "minimums": {"A": 6000, "B": 5000}, "otherwise": "C"},
    "pass_rule": {"minimums": {"final": 4500, "0_score": 5}},
    "ranking": {"by": ["final", "0_score", "1_score"]},
}


def main():
    print_row = print_table("Release of 1,000,000 × 100", "What", "Time", "Beside", "Result")
    with start_warm_service() as (_, api), write_scored_files(1_000_000, 100) as exam:
        job = partial(api.run_job, upload(api, exam), scale=SCALE)
        plain_seconds, rules_seconds = (
            measure_median(partial(job, **rules), 3)[0] for rules in ({}, RULES)
        )
    print_row(
        "A job with a composite, grades, a pass rule and a ranking",
        format_seconds(rules_seconds),
        f"without: {format_seconds(plain_seconds)}",
        f"{rules_seconds / plain_seconds - 1:+.0%}",
    )
