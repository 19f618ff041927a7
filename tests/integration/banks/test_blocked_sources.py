"""A blocked or outdated estimate must not enter a bank or a release by another route."""

import json

import pytest

from examlens.storage.tables import calibrations
from tests.integration.banks.test_bank_updates import (
    FIRST_FORM,
    SECOND_FORM,
    add_sitting,
    patch_item,
    upload_sitting,
)
from tests.support.bank_programme import create_bank, get_bank_items, post_update, run_equated_job
from tests.support.client import expect_json
from tests.support.exams import CODES
from tests.support.simulation.leaked_exam import simulate_administrations


def list_warning_codes(results):
    return [warning["code"] for warning in results.get_summary()["sections"]["all"]["warnings"]]


def post_bank(api, calibration_id):
    return api.post("/v1/banks", json={"name": "bank", "calibration_id": calibration_id})


def run_chained_job(api, dataset, reference):
    return api.run_job(dataset, anchors={"calibration_id": reference.job["calibration_id"]})


def rewrite_as_0_2_0(api, results, link_se):
    """Store the job's calibration without link errors, except `link_se` as part of `mean_se`."""
    calibration_id = results.job["calibration_id"]
    document = expect_json(api.get(f"/v1/calibrations/{calibration_id}"))
    section = document["sections"]["all"]
    del section["link"]
    for item in section["items"]:
        item["proficiency"] = {name: item["proficiency"][name] for name in ("a", "b", "b_se")}
    cohort = section["population"]["proficiency"]
    cohort["mean_se"] = (link_se**2 + cohort["sd"] ** 2 / section["examinee_count"]) ** 0.5
    update = calibrations.update().where(calibrations.c.id == calibration_id)
    with api.app.state.service.database.begin_transaction() as connection:
        connection.execute(update.values(document=json.dumps(document)))


@pytest.fixture(scope="module")
def first_results(api):
    return api.run_job(upload_sitting(api, 0, FIRST_FORM), model="2pl")


def test_a_compromised_link_blocks_every_use_of_its_calibration(api):
    administrations = simulate_administrations(0, (30, 30, *(25,) * 16), 2)
    first = api.run_job(api.create_dataset(administrations.first_csv, codes=CODES), model="2pl")
    dataset, copy = (
        api.create_dataset(administrations.to_csv(), codes=CODES, attribute_columns=["centre"])
        for _ in range(2)
    )
    anchors = {"calibration_id": first.job["calibration_id"]}
    leaked = api.run_job(dataset, anchors=anchors, compromise={"attribute": "centre"})
    assert list_warning_codes(leaked).count("compromised_link") == 1
    calibration_id = leaked.job["calibration_id"]
    api.delete(f"/v1/datasets/{dataset['id']}").raise_for_status()

    assert "compromised_link" in expect_json(post_bank(api, calibration_id), 409)["detail"]
    frozen = api.run_job(copy, calibration_id=calibration_id)
    assert "compromised_link" in list_warning_codes(frozen)
    assert "compromised_link" in list_warning_codes(run_chained_job(api, copy, leaked))


def test_a_superseded_calibration_starts_no_bank(api):
    dataset = upload_sitting(api, 1, FIRST_FORM)
    calibration_id = api.run_job(dataset, model="2pl").job["calibration_id"]
    expect_json(post_bank(api, calibration_id), 201)
    revision = {"reason": "appeal", "changes": [{"item_id": "i3", "annulled": True}]}
    expect_json(api.post(f"/v1/datasets/{dataset['id']}/revisions", json=revision), 201)
    assert "'i3'" in expect_json(post_bank(api, calibration_id), 409)["detail"]


@pytest.mark.parametrize(
    ("link_errors", "is_weak"),
    [([0.2], True), ([0.2, 0.03], True), ([0.08, 0.08], True), ([0.03, 0.03], False)],
)
def test_links_from_0_2_0_are_checked(api, first_results, link_errors, is_weak):
    dataset, chain = upload_sitting(api, 2, SECOND_FORM), [first_results]
    for _ in link_errors:
        chain.append(run_chained_job(api, dataset, chain[-1]))
    for results, link_se in zip(chain[1:], link_errors, strict=True):
        rewrite_as_0_2_0(api, results, link_se)
    job = chain[-1].job

    frozen = api.run_job(dataset, calibration_id=job["calibration_id"])
    assert ("weak_link" in list_warning_codes(frozen)) == is_weak
    assert ("weak_link" in list_warning_codes(run_chained_job(api, dataset, chain[-1]))) == is_weak
    for response in (
        post_bank(api, job["calibration_id"]),
        api.post("/v1/banks", json={"name": "bank", "job_id": job["id"]}),
        api.post("/v1/publications", json={"job_id": job["id"], "reason": "results"}),
    ):
        assert response.status_code == (409 if is_weak else 201)
        assert ("weak_link" in response.text) == is_weak


def test_a_job_gives_no_parameters_to_a_later_item_version(api, first_results):
    bank = create_bank(api, first_results)
    anchors = {"item_ids": [f"i{index}" for index in range(6, 20)]}
    results = run_equated_job(api, bank, upload_sitting(api, 3, SECOND_FORM), anchors)
    patch_item(api, bank, "i5", new_version=True)
    expect_json(post_update(api, bank, results), 201)
    item = get_bank_items(api, bank)["i5"]
    assert (item["version"], item["proficiency"], item["exposure"]) == (2, None, 1200)


def test_an_edited_anchor_is_refused_even_if_it_has_parameters_again(api, first_results):
    bank = create_bank(api, first_results)
    results = run_equated_job(api, bank, upload_sitting(api, 3, SECOND_FORM))
    patch_item(api, bank, "i5", new_version=True)
    add_sitting(api, bank, 4, SECOND_FORM)
    assert "'i5'" in expect_json(post_update(api, bank, results), 409)["detail"]
