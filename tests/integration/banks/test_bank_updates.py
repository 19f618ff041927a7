"""Starting a bank, equating to it, and adding sittings."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.integration.storage.conftest import settings  # noqa: F401 (a fixture)
from tests.support.bank_programme import (
    create_bank,
    get_bank_items,
    get_equating,
    post_update,
    run_equated_job,
    simulate_scores,
    to_csv,
)
from tests.support.client import expect_json
from tests.support.in_process import serve_in_process

ITEM_COUNT = 40
SLOPES = np.random.default_rng(0).lognormal(0.2, 0.2, ITEM_COUNT)
DIFFICULTIES = np.random.default_rng(1).normal(0, 0.8, ITEM_COUNT)
FIRST_FORM, SECOND_FORM = range(20), range(5, 25)
STEPS = {"steps": ["calibration"]}


def upload_sitting(api, seed, form, count=600, shifts=None, items=None):
    difficulties = DIFFICULTIES + [(shifts or {}).get(index, 0) for index in range(ITEM_COUNT)]
    rng, form = np.random.default_rng(seed), list(form)
    scores = simulate_scores(rng, SLOPES[form], difficulties[form], count)
    return api.create_dataset(to_csv([f"i{index}" for index in form], scores), items)


def add_sitting(api, bank, *args, **options):
    results = run_equated_job(api, bank, upload_sitting(api, *args, **options), **STEPS)
    return results, expect_json(post_update(api, bank, results), 201)


def list_held_ids(results):
    return {anchor["item_id"] for anchor in get_equating(results)["anchors"] if anchor["held"]}


def patch_item(api, bank, item_id, **fields):
    return expect_json(api.patch(f"/v1/banks/{bank['id']}/items/{item_id}", json=fields))


@pytest.fixture(scope="module")
def first_results(api):
    scale = {"slope": 100, "intercept": 500}
    rule = {"minimums": {"all_scale_score": 450}}
    dataset = upload_sitting(api, 0, FIRST_FORM)
    return api.run_job(dataset, model="2pl", scale=scale, pass_rule=rule)


@pytest.fixture
def bank(api, first_results):
    return create_bank(api, first_results)


def test_an_update_pools_anchors_and_leaves_earlier_versions_unchanged(api, bank):
    first_path = f"/v1/calibrations/{bank['calibration_id']}"
    first_version, before = api.get(first_path).text, get_bank_items(api, bank)
    results, version = add_sitting(api, bank, 1, SECOND_FORM)

    assert results.job["settings"]["anchors"]["calibration_id"] == bank["calibration_id"]
    assert (version["version"], version["added_count"], version["changed_count"]) == (2, 5, 15)
    assert api.get(first_path).text == first_version
    current = expect_json(api.get(f"/v1/banks/{bank['id']}"))
    assert (current["calibration_id"], current["item_count"]) == (version["calibration_id"], 25)
    after = get_bank_items(api, bank)
    assert after["i0"] == before["i0"]
    node, previous_node = after["i5"]["proficiency"], before["i5"]["proficiency"]
    assert (after["i5"]["exposure"], node["examinee_count"]) == (1200, 1200)
    assert node["b"] != previous_node["b"]
    assert node["b_se"] == pytest.approx(previous_node["b_se"] / 2**0.5, rel=0.25)
    history = expect_json(api.get(f"/v1/banks/{bank['id']}/items/i5"))["history"]
    assert [(entry["kind"], entry["held"]) for entry in history] == [
        ("creation", False),
        ("sitting", True),
    ]
    actions = [entry["action"] for entry in api.list_all("/v1/audit", subject_id=bank["id"])]
    assert actions == ["bank_updated", "bank_created"]


def test_a_small_sitting_is_scored_with_the_banks_parameters_alone(api, bank):
    _, version = add_sitting(api, bank, 1, SECOND_FORM)
    before = get_bank_items(api, bank)
    answers = {f"i{index}": str(index % 2) for index in range(2, 24)}
    dataset = api.create_dataset(to_csv(answers, [list(map(int, answers.values()))]))
    results = api.run_job(dataset, calibration_id=version["calibration_id"])

    (row,) = results.get_examinees().values()
    body = {"examinees": [{"examinee_id": "1", "answers": answers}]}
    live = expect_json(api.post(f"/v1/calibrations/{version['calibration_id']}/scores", json=body))
    assert row["passed"] is not None
    assert live["data"][0]["sections"]["all"]["proficiency"] == pytest.approx(
        row["sections"]["all"]["proficiency"], abs=1e-5
    )
    expect_json(post_update(api, bank, results), 201)
    after = get_bank_items(api, bank)["i5"]
    assert (after["exposure"], after["proficiency"]) == (1201, before["i5"]["proficiency"])

    patch_item(api, bank, "i5", status="compromised")
    current_id = expect_json(api.get(f"/v1/banks/{bank['id']}"))["calibration_id"]
    problem = expect_json(api.submit_job(dataset, calibration_id=current_id), 422)
    assert "'i5' is compromised" in problem["detail"]
    copy = expect_json(
        api.post("/v1/banks", json={"name": "copy", "calibration_id": current_id}), 201
    )
    assert get_bank_items(api, copy)["i5"]["status"] == "compromised"


def test_an_update_rejects_jobs_that_would_corrupt_the_bank(api, bank, first_results):
    def assert_rejected(results, message):
        assert message in expect_json(post_update(api, bank, results), 409)["detail"]

    dataset = upload_sitting(api, 1, SECOND_FORM)
    assert_rejected(first_results, "already added")
    assert_rejected(api.run_job(dataset, **STEPS), "not on the bank's scale")
    small_dataset = upload_sitting(api, 2, range(16, 40), count=25)
    assert_rejected(run_equated_job(api, bank, small_dataset, **STEPS), "weak_link")
    results = run_equated_job(api, bank, dataset, **STEPS)
    stale_results = run_equated_job(api, bank, upload_sitting(api, 3, SECOND_FORM), **STEPS)
    headers = {"Idempotency-Key": bank["id"]}
    version = expect_json(post_update(api, bank, results, headers=headers), 201)
    assert expect_json(post_update(api, bank, results, headers=headers), 201) == version
    assert_rejected(results, "already added")
    uploaded_again = upload_sitting(api, 1, SECOND_FORM)
    assert_rejected(run_equated_job(api, bank, uploaded_again, **STEPS), "already added")
    patch_item(api, bank, "i6", status="compromised")
    assert_rejected(stale_results, "anchor 'i6'")


def test_concurrent_updates_lose_nothing(settings):  # noqa: F811
    with serve_in_process(settings) as api:
        bank = create_bank(api, api.run_job(upload_sitting(api, 0, FIRST_FORM), **STEPS))
        jobs = [
            run_equated_job(api, bank, upload_sitting(api, seed, SECOND_FORM), **STEPS)
            for seed in (1, 2, 3)
        ]
        with ThreadPoolExecutor(4) as pool:
            responses = list(pool.map(lambda job: post_update(api, bank, job), [*jobs, jobs[0]]))
        assert sorted(response.status_code for response in responses) == [201, 201, 201, 409]
        items = get_bank_items(api, bank)
        assert items["i5"]["proficiency"]["examinee_count"] == 2400
        assert items["i24"]["proficiency"]["examinee_count"] == 1800

        for results in jobs:
            assert api.delete(f"/v1/datasets/{results.job['dataset_id']}").status_code == 204
        assert get_bank_items(api, bank) == items
        path = f"/v1/calibrations/{bank['calibration_id']}"
        expect_json(api.delete(path), 409)
        assert api.delete(f"/v1/banks/{bank['id']}").status_code == 204
        expect_json(api.get(path), 404)


def test_a_drifted_item_restarts_and_is_no_anchor_until_confirmed(api, bank):
    shifts = {7: 1.0}
    _, version = add_sitting(api, bank, 1, FIRST_FORM, shifts=shifts)
    assert version["drifted_items"] == ["i7"]
    node = get_bank_items(api, bank)["i7"]["proficiency"]
    assert node["examinee_count"] == 600
    assert node["b"] == pytest.approx(DIFFICULTIES[7] + 1, abs=0.3)
    held = [
        "i7" in list_held_ids(add_sitting(api, bank, seed, FIRST_FORM, shifts=shifts)[0])
        for seed in (2, 3, 4)
    ]
    assert held == [False, False, True]


def test_retired_edited_and_small_sample_items_are_not_fixed(api, bank):
    add_sitting(api, bank, 1, range(22), count=60)
    patch_item(api, bank, "i1", status="retired")
    patch_item(api, bank, "i2", attributes={"text": "What is 2 + 2?"})
    assert patch_item(api, bank, "i2", attributes={"text": "What is  2 + 2? "})["version"] == 1
    item = patch_item(api, bank, "i2", attributes={"text": "What is 12 × 13?"})
    assert (item["version"], item["proficiency"], item["status"]) == (2, None, "pretest")

    results, _ = add_sitting(api, bank, 2, range(22))
    assert list_held_ids(results) == {f"i{index}" for index in FIRST_FORM} - {"i1", "i2"}
    items = get_bank_items(api, bank)
    assert [items[item_id]["status"] for item_id in ("i1", "i2")] == ["retired", "active"]
    counts = [items[item_id]["proficiency"]["examinee_count"] for item_id in ("i2", "i21")]
    assert counts == [600, 660]


def test_pretest_estimates_pool_across_sittings(api, bank):
    rows = [f"i{index},{index >= 20}" for index in range(30)]
    items_file = "\n".join(["item_id,pretest", *rows]).encode()
    item_ids = [f"i{index}" for index in range(30)]
    scores = simulate_scores(np.random.default_rng(1), SLOPES[:30], DIFFICULTIES[:30], 480)

    def run_sitting(rows):
        dataset = api.create_dataset(to_csv(item_ids, rows), items_file)
        return run_equated_job(api, bank, dataset, **STEPS)

    concurrent = run_sitting(scores).get_items()
    for rows in np.split(scores, 6):
        expect_json(post_update(api, bank, run_sitting(rows)), 201)
    differences = []
    for item in list(get_bank_items(api, bank).values())[20:]:
        node = item["proficiency"]
        expected = concurrent[item["item_id"]]["parameters"]["proficiency"]
        assert (item["status"], node["examinee_count"]) == ("pretest", 480)
        assert node["b_se"] == pytest.approx(expected["b_se"], rel=0.3)
        differences.append(
            [(node[name] - expected[name]) / expected[f"{name}_se"] for name in "ab"]
        )
    # A small sitting's prior shrinks steep slopes, and pooling undoes only part of that.
    assert (np.sqrt(np.mean(np.square(differences), axis=0)) < 1).all()


def test_a_paper_that_only_reuses_the_ids_does_not_enter_the_bank(api, bank):
    rng = np.random.default_rng(5)
    difficulties = rng.normal(0, 1, 20)
    item_ids = [f"i{index}" for index in FIRST_FORM]
    dataset = api.create_dataset(
        to_csv(item_ids, simulate_scores(rng, SLOPES[:20], difficulties, 600))
    )
    job = expect_json(api.submit_job(dataset, wait=60, anchors={"bank_id": bank["id"]}), 202)
    assert job["status"] == "failed"

    difficulties[:5] = DIFFICULTIES[:5]
    dataset = api.create_dataset(
        to_csv(item_ids, simulate_scores(rng, SLOPES[:20], difficulties, 600))
    )
    results = run_equated_job(api, bank, dataset, {"item_ids": item_ids[:5]}, **STEPS)
    assert "different items" in expect_json(post_update(api, bank, results), 409)["detail"]


def simulate_mixed_sitting(seed, keys, penalty):
    """Return responses and items: choice items with blanks, and two items rated from 0 to 2."""
    rng = np.random.default_rng(seed)
    theta, caution = rng.normal(size=(2, 700, 1))
    knows = rng.logistic(size=(700, 16)) < 1.4 * SLOPES[:16] * (theta - DIFFICULTIES[:16])
    omits = ~knows & (rng.logistic(size=(700, 16)) < caution) & bool(penalty)
    marks = np.where(knows, list(keys), rng.choice(list("ABCD"), (700, 16)))
    ratings = (rng.logistic(size=(700, 2, 1)) + 1.3 * theta[..., None] > [-0.8, 0.8]).sum(axis=2)
    cells = np.column_stack([np.arange(700), np.where(omits, ".", marks), ratings])
    header = ["examinee_id", *(f"i{index}" for index in range(18))]
    items = [f"i{index},{key}," for index, key in enumerate(keys)] + ["i16,,2", "i17,,2"]
    return (
        "\n".join(map(",".join, [header, *cells])).encode(),
        "\n".join(["item_id,key,max_score", *items]).encode(),
    )


@pytest.mark.parametrize(
    ("model", "rated_model"),
    [("propensity", "gpcm"), ("omission", "grm"), ("1pl", "gpcm"), ("3pl", "grm")],
)
def test_every_model_pools_and_a_changed_key_starts_an_item_version(api, model, rated_model):
    penalty = -0.25 if model in ("propensity", "omission") else 0

    def upload(seed, keys):
        files = simulate_mixed_sitting(seed, keys, penalty)
        return api.create_dataset(*files, points={"wrong": penalty})

    keys = "ABCD" * 4
    bank = create_bank(
        api, api.run_job(upload(0, keys), model=model, rated_model=rated_model, **STEPS)
    )
    before = get_bank_items(api, bank)
    results = run_equated_job(api, bank, upload(1, "B" + keys[1:]), **STEPS)
    assert expect_json(post_update(api, bank, results), 201)["revised_items"] == ["i0"]

    items = get_bank_items(api, bank)
    assert (items["i0"]["version"], items["i0"]["key"], items["i0"]["exposure"]) == (2, "B", 1400)
    for item_id in ("i3", "i17"):
        node, previous_node = items[item_id]["proficiency"], before[item_id]["proficiency"]
        assert node["examinee_count"] > previous_node["examinee_count"]
        assert 0 < abs(node["b"] - previous_node["b"]) < 3 * previous_node["b_se"]
        assert (node["a"] == previous_node["a"]) == (model == "1pl")
    if penalty:
        counts = [state["i3"]["propensity"]["examinee_count"] for state in (before, items)]
        assert counts[1] > counts[0]
    run_equated_job(api, bank, upload(2, "B" + keys[1:]))

    path = f"/v1/banks/{bank['id']}/items"
    response = api.post(path, files={"items": ("items.csv", api.get(f"{path}.csv").content)})
    assert expect_json(response, 201)["changed_count"] == 0
