"""Banks against concurrent calibrations of real exams, and against simulated truth."""

import numpy as np
import polars as pl
import pytest

from examlens.core.settings import Settings
from tests.support.bank_programme import (
    create_bank,
    get_bank_items,
    get_equating,
    post_update,
    run_equated_job,
    run_programme,
    simulate_scores,
    to_csv,
)
from tests.support.client import expect_json
from tests.support.exams import get_data_path
from tests.support.in_process import serve_in_process

STEPS = {"steps": ["calibration"]}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serve_in_process(Settings(data_dir=tmp_path_factory.mktemp("data"))) as client:
        yield client


def test_kb36_agrees_with_a_concurrent_calibration(api):
    form_y, form_x = (api.create_dataset(get_data_path(f"kb36/form_{name}.csv")) for name in "yx")
    bank = create_bank(api, api.run_job(form_y, model="2pl", **STEPS))
    equating = get_equating(run_equated_job(api, bank, form_x, **STEPS))
    assert (equating["mean"], equating["sd"]) == pytest.approx((-0.370, 0.934), abs=0.03)


def add_pisa_booklets(api, order):
    """Return the items' locations. A booklet with too few anchors is retried after the others."""
    responses = pl.read_csv(get_data_path("pisa_bank/responses.csv"), infer_schema=False)
    expected = pl.read_csv(get_data_path("pisa_bank/expected_items.csv"))
    bank, pending = None, list(order)
    for number in pending:
        booklet = responses.filter(pl.col("sitting") == str(number)).drop("sitting")
        booklet = booklet.select(column for column in booklet if column.count())
        items = expected.filter(pl.col("item_id").is_in(booklet.columns)).select(
            "item_id", max_score=pl.when(pl.col("b2").is_not_null()).then(2)
        )
        if bank and len(get_bank_items(api, bank).keys() & booklet.columns) < 4:
            pending.append(number)
            continue
        files = booklet.write_csv().encode(), items.write_csv().encode()
        dataset = api.create_dataset(*files)
        if bank:
            expect_json(post_update(api, bank, run_equated_job(api, bank, dataset, **STEPS)), 201)
        else:
            bank = create_bank(api, api.run_job(dataset, model="2pl", **STEPS))
    items = get_bank_items(api, bank)
    return np.array([items[item_id]["proficiency"]["b"] for item_id in expected["item_id"]])


def test_pisa_booklets_agree_with_a_concurrent_calibration_in_either_order(api):
    expected = pl.read_csv(get_data_path("pisa_bank/expected_items.csv"))
    locations = expected.select(pl.mean_horizontal("b1", "b2")).to_series()
    forward = add_pisa_booklets(api, range(1, 14))
    backward = add_pisa_booklets(api, [1, *range(13, 1, -1)])
    assert np.corrcoef([locations, forward, backward])[0].min() >= 0.99


def test_a_cut_holds_over_eight_sittings(api):
    results = [run_programme(api, seed) for seed in range(3)]
    assert all(result.is_edit_caught for result in results)
    assert max(abs(result.cut_error) for result in results) < 0.17  # 2.5 standard errors
    assert np.mean([flag for result in results for flag in result.stable_flags]) < 0.05


def test_drift_that_no_single_sitting_shows_is_found_from_the_history(api):
    rng = np.random.default_rng(0)
    slopes, difficulties = np.full(60, 1.2), rng.normal(0, 0.6, 60)
    item_ids, drifting_count, anchors = [f"i{index}" for index in range(60)], 10, []
    for sitting in range(7):
        scores = simulate_scores(rng, slopes, difficulties, 1000)
        dataset = api.create_dataset(to_csv(item_ids, scores))
        difficulties[:drifting_count] -= 0.04
        if not sitting:
            bank = create_bank(api, api.run_job(dataset, model="2pl", **STEPS))
            continue
        results = run_equated_job(api, bank, dataset, **STEPS)
        expect_json(post_update(api, bank, results), 201)
        anchors += [anchor for anchor in get_equating(results)["anchors"] if anchor["drifted"]]
    found = [anchor for anchor in anchors if anchor["item_id"] in item_ids[:drifting_count]]
    by_trend = [anchor for anchor in found if abs(anchor["drift"]) < 3 * anchor["drift_se"]]
    assert len({anchor["item_id"] for anchor in by_trend}) >= drifting_count / 2
    assert len(anchors) - len(found) <= 0.03 * 6 * (60 - drifting_count)
