"""An equated job and an update on a large, old bank, against the same on a small, new one.

`python -m benchmarks.bank_size [SITTINGS [ITEMS]]` sets the size of the large bank.
"""

import sys
import tempfile
from dataclasses import replace
from functools import partial
from statistics import median

import numpy as np

from benchmarks.harness import format_seconds, measure_median, print_table
from examlens.analysis.banks.update import compute_sitting_changes
from examlens.core.principal import SYSTEM
from examlens.core.settings import Settings
from examlens.services.banks.sittings import load_sitting
from examlens.storage.repositories.bank_versions import append_version
from examlens.storage.repositories.idempotency import RequestIdentity
from tests.support.bank_programme import (
    create_bank,
    post_update,
    run_equated_job,
    simulate_scores,
    to_csv,
)
from tests.support.client import expect_json
from tests.support.in_process import serve_in_process

FORM_LENGTH, EXAMINEE_COUNT, SMALL_SITTING_COUNT, REPEATS = 60, 1000, 5, 5


def upload_sitting(api, seed):
    difficulties = np.linspace(-1.5, 1.5, FORM_LENGTH)
    rng = np.random.default_rng(seed)
    scores = simulate_scores(rng, np.ones(FORM_LENGTH), difficulties, EXAMINEE_COUNT)
    return api.create_dataset(to_csv([f"i{index}" for index in range(FORM_LENGTH)], scores))


def build_bank(api, sitting_count, item_count):
    """Every sitting has the same form, so that each anchor has the longest possible history.

    One job is pooled repeatedly under different ids, which stores what distinct jobs would.
    """
    bank = create_bank(api, api.run_job(upload_sitting(api, 0), model="2pl"))
    if rows := [f"other{index},1.1,0,algebra" for index in range(item_count - FORM_LENGTH)]:
        files = {"items": ("items.csv", "\n".join(["item_id,a,b,content", *rows]))}
        expect_json(api.post(f"/v1/banks/{bank['id']}/items", files=files), 201)
    database = api.app.state.service.database
    results = run_equated_job(api, bank, upload_sitting(api, 1))
    job, sitting = load_sitting(database, SYSTEM, results.job["id"])
    # Without its gradient, repeating a sitting does not move the parameters.
    for item in sitting.calibration.sections["all"].items:
        item.proficiency.sitting.gradient[:] = [0, 0]
    source = sitting.describe_source("sitting", job)
    for number in range(sitting_count - 1):
        append_version(
            database,
            SYSTEM,
            bank["id"],
            item_ids=sitting.reports.keys(),
            compute_changes=partial(compute_sitting_changes, sitting=sitting, pinned_items={}),
            source=replace(source, dataset_id=f"ds_{number}", fingerprint=str(number)),
            identity=RequestIdentity(None, ""),
        )
    return bank


def measure_sitting(api, bank, seed):
    dataset = upload_sitting(api, seed)
    job_seconds, results = measure_median(lambda: run_equated_job(api, bank, dataset))
    update_seconds, _ = measure_median(lambda: expect_json(post_update(api, bank, results), 201))
    return job_seconds, update_seconds


def main(sitting_count=200, item_count=20_000):
    with (
        tempfile.TemporaryDirectory() as directory,
        serve_in_process(Settings(data_dir=f"{directory}/small")) as small_api,
        serve_in_process(Settings(data_dir=f"{directory}/large")) as large_api,
    ):
        small = small_api, build_bank(small_api, SMALL_SITTING_COUNT, FORM_LENGTH)
        large = large_api, build_bank(large_api, sitting_count, item_count)
        times = np.array(
            [[measure_sitting(*bank, 2 + run) for bank in (small, large)] for run in range(REPEATS)]
        )
    print_row = print_table(
        f"A sitting of {EXAMINEE_COUNT:,} examinees × {FORM_LENGTH} items, by the bank's size",
        "What",
        f"{SMALL_SITTING_COUNT} sittings, {FORM_LENGTH} items",
        f"{sitting_count} sittings, {item_count:,} items",
        "Result",
    )
    for index, label in enumerate(("An equated job", "An update")):
        small_seconds, large_seconds = map(median, times[:, :, index].T)
        ratio = f"{large_seconds / small_seconds:.2f}× as long"
        print_row(label, format_seconds(small_seconds), format_seconds(large_seconds), ratio)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
