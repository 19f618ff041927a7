"""The latency of `/readyz` and of a look-up while corrections with a calibrated preview wait."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from statistics import median

from benchmarks.harness import format_seconds, measure_median, print_table
from benchmarks.service import start_warm_service, upload, write_demo_files
from tests.support.client import Api, expect_json

IDLE_SAMPLE_COUNT = 50
SAMPLE_INTERVAL_SECONDS = 0.05
MAX_SLOWDOWN = 3


def main(examinee_count=20_000, correction_count=56):
    with start_warm_service() as (server, api), write_demo_files(examinee_count) as exam:
        dataset = upload(api, exam)
        # A rule on proficiency, and a key that differs from the job's: each preview calibrates.
        column = f"{dataset['items'][0]['section']}_proficiency"
        job = api.run_job(dataset, pass_rule={"minimums": {column: 0}})
        path = f"/v1/datasets/{dataset['id']}/revisions"
        changes = [{"item_id": dataset["items"][0]["item_id"], "annulled": True}]
        expect_json(api.post(path, json={"reason": "Misprinted", "changes": changes}), 201)
        examinees = job.get("examinees", limit=correction_count).json()["data"]
        answers = {item["item_id"]: item["key"] for item in dataset["items"]}

        def correct_sheet(client, examinee):
            sheets = [{"examinee_id": examinee["examinee_id"], "answers": answers}]
            response = client.post(path, json={"reason": "Rescanned", "sheets": sheets})
            assert expect_json(response, 201)["impact"]["results"]["obstacle"] is None

        probes = {
            "`/readyz`": "/readyz",
            "Look-up": f"{job.path}/examinees/{examinees[0]['examinee_id']}",
        }

        def sample_latencies():
            time.sleep(SAMPLE_INTERVAL_SECONDS)
            return [
                measure_median(lambda url=url: api.get(url).raise_for_status())[0]
                for url in probes.values()
            ]

        idle_samples = [sample_latencies() for _ in range(IDLE_SAMPLE_COUNT)]
        with Api(server.url) as client, ThreadPoolExecutor(correction_count) as pool:
            client.headers = api.headers
            start_time = time.perf_counter()
            corrections = [pool.submit(correct_sheet, client, examinee) for examinee in examinees]
            busy_samples = [sample_latencies()]
            while wait(corrections, timeout=0).not_done:
                busy_samples.append(sample_latencies())
            total_seconds = time.perf_counter() - start_time
        for correction in corrections:
            correction.result()

    print_row = print_table(
        f"{correction_count} concurrent corrections to {examinee_count:,} × 100, "
        f"finished in {format_seconds(total_seconds)}",
        *("Request", "Idle median", "Busy median", "Busy maximum", "Busy ÷ idle"),
        f"At most {MAX_SLOWDOWN}",
    )
    for index, name in enumerate(probes):
        idle = median(sample[index] for sample in idle_samples)
        busy = [sample[index] for sample in busy_samples]
        ratio = median(busy) / idle
        latencies = map(format_seconds, (idle, median(busy), max(busy)))
        print_row(name, *latencies, f"{ratio:.2f}", "yes" if ratio <= MAX_SLOWDOWN else "no")
