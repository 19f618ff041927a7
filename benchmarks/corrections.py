"""One correction, one late sheet and one erasure, against the upload of the whole exam."""

from itertools import count

from benchmarks.harness import format_seconds, measure_median, print_table
from benchmarks.service import start_warm_service, upload, write_demo_files

REPEATS = 5


def main(examinee_count=1_000_000):
    print_row = print_table(
        f"Changes to {examinee_count:,} × 100 with one job", "Request", "Time", "÷ upload"
    )
    with start_warm_service() as (_, api), write_demo_files(examinee_count) as exam:
        upload_seconds, dataset = measure_median(lambda: upload(api, exam), 3)
        job, path = api.run_job(dataset), f"/v1/datasets/{dataset['id']}"
        ids = [
            job.get("examinees", cursor=index, limit=1).json()["data"][0]["examinee_id"]
            for index in range(examinee_count - 1, 0, -(examinee_count // REPEATS))
        ]
        answers = {item["item_id"]: item["key"] for item in dataset["items"]}
        corrected, erased, late = iter(ids), iter(ids), (f"late-{n}" for n in count())

        def revise(examinee_id, late=False):
            sheets = [{"examinee_id": examinee_id, "answers": answers, "late": late}]
            body = {"reason": "Scanned again", "sheets": sheets}
            api.post(f"{path}/revisions", json=body).raise_for_status()

        requests = {
            "Correction": lambda: revise(next(corrected)),
            "Late sheet": lambda: revise(next(late), late=True),
            "Erasure": lambda: api.delete(f"{path}/examinees/{next(erased)}").raise_for_status(),
        }
        print_row("Upload", format_seconds(upload_seconds), "1")
        for name, request in requests.items():
            seconds, _ = measure_median(request, REPEATS)
            print_row(name, format_seconds(seconds), f"1/{upload_seconds / seconds:.0f}")
