"""Simulated sittings of an exam that reuses items, and helpers that run them against a bank."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.optimize import brentq
from scipy.special import expit

from tests.support.client import expect_json

CUT = -1.0
DRIFT_PER_SITTING, DRIFTING_PROPORTION = -0.05, 0.15
EDIT_SITTING, EDIT_SHIFT = 3, 0.6  # a small sitting, so that the next one is its first large one
LEAK_SITTING, LEAK_ITEM_COUNT, LEAK_PROPORTION = 4, 8, 0.1


def to_csv(item_ids, scores):
    frame = pl.DataFrame(np.asarray(scores, dtype=np.int8), schema=list(item_ids), orient="row")
    return frame.with_row_index("examinee_id", 1).write_csv().encode()


def simulate_scores(rng, slopes, difficulties, examinee_count, mean=0.0):
    theta = rng.normal(mean, 1, (examinee_count, 1))
    return rng.random((examinee_count, len(slopes))) < expit(slopes * (theta - difficulties))


def create_bank(api, results):
    body = {"name": "bank", "job_id": results.job["id"]}
    return expect_json(api.post("/v1/banks", json=body), 201)


def run_equated_job(api, bank, dataset, anchors=None, **settings):
    return api.run_job(dataset, anchors={"bank_id": bank["id"], **(anchors or {})}, **settings)


def post_update(api, bank, results, **options):
    body = {"job_id": results.job["id"]}
    return api.post(f"/v1/banks/{bank['id']}/updates", json=body, **options)


def get_bank_items(api, bank):
    return {item["item_id"]: item for item in api.list_all(f"/v1/banks/{bank['id']}/items")}


def get_equating(results):
    return results.get_summary()["sections"]["all"]["equating"]


@dataclass(frozen=True)
class ProgrammeResult:
    cut_error: float  # the true proficiency at the last form's estimated cut, minus `CUT`
    moved_flags: list[bool]  # for each anchor that had moved by 0.2 in a sitting that used it
    stable_flags: list[bool]  # for each test of an anchor that never changed
    is_edit_caught: bool
    link_se: float
    rejected_count: int  # of updates


def run_programme(api, seed, sitting_count=8, form_length=60, reused_count=36):
    """Alternate sittings of 1,000 and 50. Each form draws reused items by their earlier use."""
    rng = np.random.default_rng(seed)
    new_count = form_length - reused_count
    item_count = form_length + new_count * (sitting_count - 1)
    slopes, initial = rng.lognormal(0.1, 0.25, item_count), rng.normal(-0.3, 0.9, item_count)
    rates = DRIFT_PER_SITTING * (rng.random(item_count) < DRIFTING_PROPORTION)
    edited = np.flatnonzero((rates == 0) & (np.abs(initial) < 1))[0]
    first_sittings = ((np.arange(item_count) - reused_count) // new_count).clip(0)
    use_counts, flagged, moved, leaked = np.zeros(item_count), set(), set(), []
    stable_flags, is_edit_caught, rejected_count = [], False, 0
    for sitting in range(sitting_count):
        form = np.flatnonzero(first_sittings == sitting)
        if sitting:
            weights = use_counts**2 * (np.arange(item_count) != edited)
            reused = rng.choice(item_count, reused_count - 1, False, weights / weights.sum())
            form = np.concatenate([reused, [edited], form])
        use_counts[form] += 1
        changes = rates * (sitting - first_sittings)
        moved.update(form[np.abs(changes[form]) > 0.199])
        changes[edited] = EDIT_SHIFT * (sitting >= EDIT_SITTING)
        difficulties = initial + changes
        count = 50 if sitting % 2 else 1000
        theta_mean = rng.normal(0, 0.2) if sitting else 0
        scores = simulate_scores(rng, slopes[form], difficulties[form], count, theta_mean)
        if sitting == LEAK_SITTING:
            scores[: int(LEAK_PROPORTION * count), :LEAK_ITEM_COUNT] = True
            leaked = form[:LEAK_ITEM_COUNT]
        dataset = api.create_dataset(to_csv([f"i{index}" for index in form], scores))
        if not sitting:
            bank = create_bank(api, api.run_job(dataset, model="2pl", steps=["calibration"]))
            continue
        results = run_equated_job(api, bank, dataset, steps=["calibration"])
        equating = get_equating(results)
        for anchor in equating["anchors"]:
            index = int(anchor["item_id"][1:])
            flagged.update([index] * anchor["drifted"])
            if not (rates[index] or index == edited or index in leaked):
                stable_flags.append(anchor["drifted"])
        is_edit_caught |= edited in flagged and EDIT_SITTING <= sitting <= EDIT_SITTING + 1
        rejected_count += post_update(api, bank, results).status_code != 201
    path = f"/v1/calibrations/{results.job['calibration_id']}"
    items = expect_json(api.get(path))["sections"]["all"]["items"]
    nodes = {int(item["item_id"][1:]): item["proficiency"] for item in items if item["proficiency"]}
    raw_cut = sum(expit(node["a"] * (CUT - node["b"])) for node in nodes.values())
    form = list(nodes)
    true_cut = brentq(
        lambda theta: expit(slopes[form] * (theta - difficulties[form])).sum() - raw_cut, -5, 5
    )
    return ProgrammeResult(
        cut_error=true_cut - CUT,
        moved_flags=[index in flagged for index in moved],
        stable_flags=stable_flags,
        is_edit_caught=is_edit_caught,
        link_se=equating["link_se"],
        rejected_count=rejected_count,
    )
