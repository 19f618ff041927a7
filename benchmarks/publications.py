"""A published look-up against `/healthz`, with many publications in use.

`python -m benchmarks.publications --examinees N --publications N --large N` changes the size.
`--large` publications have `--examinees` examinees, and the others a hundredth of that.
"""

import argparse
import random
from statistics import median

from benchmarks.harness import format_seconds, measure_median, print_table
from benchmarks.latency import compare_with_healthz
from benchmarks.results_day import fetch_path, open_connection
from benchmarks.service import upload, write_scored_files
from tests.support.client import Api, expect_json
from tests.support.infrastructure.servers import Server

ITEM_COUNT, REQUEST_COUNT = 100, 3000
SETTINGS = {
    "scale": {"slope": 100, "intercept": 500, "decimals": 0},
    "pass_rule": {"minimums": {"0_scale_score": 450}},
}


def post_timed(api, path, job):
    body = {"job_id": job.job["id"], "reason": "Benchmark"}
    seconds, response = measure_median(lambda: api.post(path, json=body))
    return seconds, expect_json(response, 201)


def publish_exams(api, examinee_count, publication_count):
    """Yield each publication with its examinee count and the time that it took."""
    with write_scored_files(examinee_count, ITEM_COUNT) as exam:
        for _ in range(publication_count):
            job = api.run_job(upload(api, exam), **SETTINGS)
            yield *post_timed(api, "/v1/publications", job), examinee_count


def time_amendment(api, publication):
    revision = {"reason": "Benchmark", "changes": [{"item_id": "0-0", "annulled": True}]}
    dataset_id = publication["dataset_id"]
    expect_json(api.post(f"/v1/datasets/{dataset_id}/revisions", json=revision), 201)
    job = api.run_job({"id": dataset_id}, **SETTINGS)
    return post_timed(api, f"/v1/publications/{publication['id']}/amendments", job)[0]


def compare_with_minimal_client(server, draw_path):
    """`http.client` adds less of its own time to both requests than httpx does."""
    with open_connection(server) as connection:

        def time_request(path):
            return measure_median(lambda: fetch_path(server, connection, path))[0]

        pairs = [
            (time_request(draw_path()), time_request("/healthz")) for _ in range(REQUEST_COUNT)
        ]
    lookup, health = map(median, zip(*pairs, strict=True))
    return format_seconds(lookup), format_seconds(health), f"{lookup / health:.2f}×"


def main(examinee_count=1_000_000, publication_count=100, large_count=1):
    with Server(generates_key=True) as server, Api(server.url, server.key) as api:
        large = list(publish_exams(api, examinee_count, large_count))
        small_size = max(examinee_count // 100, 200)
        small = list(publish_exams(api, small_size, publication_count - large_count))

        def draw_path():
            """Half of the look-ups go to the large publications."""
            _, publication, size = random.choice(random.choice([large, small or large]))
            return f"/v1/publications/{publication['id']}/examinees/{random.randrange(size)}"

        print_row = print_table(
            f"{publication_count} publications, {large_count} of {examinee_count:,} examinees",
            "Request",
            "Median",
            "`/healthz`",
            "Ratio",
        )
        print_row("Look-up, httpx", *compare_with_healthz(api, lambda: api.get(draw_path())))
        print_row("Look-up, http.client", *compare_with_minimal_client(server, draw_path))
        print_row("Publishing", format_seconds(median(seconds for seconds, *_ in large)), "", "")
        print_row("Amending", format_seconds(time_amendment(api, large[0][1])), "", "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examinees", type=int, default=1_000_000)
    parser.add_argument("--publications", type=int, default=100)
    parser.add_argument("--large", type=int, default=1)
    arguments = parser.parse_args()
    main(arguments.examinees, arguments.publications, arguments.large)
