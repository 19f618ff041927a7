"""Assemblies from a bank, as tasks on a worker."""

import io

import polars as pl
import pytest
from sqlalchemy import select

from examlens.core.settings import Settings
from examlens.storage import tables
from examlens.storage.queue import outbox
from examlens.tasks.worker import Worker
from tests.support.client import expect_json
from tests.support.exams import to_wide_csv
from tests.support.in_process import serve_in_process
from tests.support.standards import KnownBank

REQUEST = {
    "form_count": 2,
    "item_count": 8,
    "targets": [{"proficiency": 0, "information": 2.5}],
    "exclude": ["q0"],
    "max_iterations": 20,
}


@pytest.fixture
def local_api(tmp_path):
    with serve_in_process(Settings(data_dir=tmp_path)) as client:
        yield client


def test_a_worker_assembles_forms_that_upload_and_pass_on_their_raw_cuts(either_api):
    bank = KnownBank(either_api, "propensity", 30, wrong_points=-0.25)
    bank.set_standard(-0.5)
    headers = {"Prefer": "wait=120", "Idempotency-Key": bank.bank["id"]}
    assembly = bank.post("assemblies", 202, headers=headers, **REQUEST)
    assert (assembly["status"], assembly["outcome"]) == ("succeeded", "assembled"), assembly
    assert assembly["progress"] == {"stage": "succeeded", "fraction": 1}
    assert assembly["objective"] < 0.01
    assert bank.post("assemblies", 202, headers=headers, **REQUEST) == assembly
    path = f"/v1/assemblies/{assembly['id']}"
    forms = pl.read_csv(io.BytesIO(either_api.get(f"{path}/forms.csv").content))
    assert len(set(forms["item_id"]) - {"q0"}) == 16
    expect_json(either_api.get(f"{path}/forms/3/items.csv"), 404)
    expect_json(either_api.post(f"{path}/cancel"), 409)

    form, items_file = assembly["forms"][1], either_api.get(f"{path}/forms/2/items.csv").content
    outcomes = bank.draw_outcomes(40)[[bank.item_ids.index(name) for name in form["item_ids"]]]
    codes = {"blank": ["1"], "wrong": ["2"], "correct": ["3"]}
    responses = to_wide_csv(outcomes, form["item_ids"])
    dataset = either_api.create_dataset(responses, items_file, codes=codes)
    summary = bank.run_job(dataset, is_frozen=True).get_summary()
    assert summary["sections"]["all"]["raw_cuts"] == [form["raw_cuts"]["pass"]]
    announced = bank.post("forms", item_ids=form["item_ids"])
    assert announced["raw_cuts"] == form["raw_cuts"]

    assert either_api.delete(bank.path).status_code == 204
    expect_json(either_api.get(path), 404)


def test_invalid_and_infeasible_requests_differ(local_api):
    bank = KnownBank(local_api)
    assert "'x'" in str(bank.post("assemblies", 422, **REQUEST | {"include": ["x"]}))
    assembly = bank.post("assemblies", 202, **REQUEST | {"form_count": 3})
    assert (assembly["status"], assembly["outcome"]) == ("succeeded", "infeasible")
    problem = expect_json(local_api.get(f"/v1/assemblies/{assembly['id']}/forms.csv"), 409)
    assert assembly["message"] in problem["detail"]
    assert [row["id"] for row in local_api.list_all(f"{bank.path}/assemblies")] == [assembly["id"]]


def test_each_final_status_is_a_webhook_event(local_api):
    state, bank = local_api.app.state.service, KnownBank(local_api)
    outbox.register_subscription(state.database)
    state.notify_workers = lambda *_: None
    cancelled, completed = (bank.post("assemblies", 202, **REQUEST) for _ in range(2))
    assert (cancelled["status"], cancelled["forms"]) == ("queued", [])
    path = f"/v1/assemblies/{cancelled['id']}"
    for _ in range(2):
        response = local_api.post(f"{path}/cancel", params={"reason": "Wrong blueprint"})
        assert expect_json(response)["status"] == "cancelled"
    worker = Worker(state.settings, lambda: False)
    worker.drain()
    worker.database.engine.dispose()
    events = outbox.claim_events(state.database, 10, 60)
    assert {(event.subject_type, event.subject_id, event.status) for event in events} == {
        ("assembly", cancelled["id"], "cancelled"),
        ("assembly", completed["id"], "succeeded"),
    }
    entries = local_api.list_all("/v1/audit", subject_id=cancelled["id"])
    assert [(entry["action"], entry["reason"]) for entry in entries] == [
        ("assembly_cancelled", "Wrong blueprint"),
        ("assembly_submitted", None),
    ]
    assert local_api.delete(bank.path).status_code == 204
    assert not state.database.read(select(tables.operations.c.id))


def test_a_running_assembly_reports_progress_and_can_be_cancelled(api):
    bank = KnownBank(api, item_count=600)
    targets = [{"proficiency": n / 2, "information": 8} for n in range(-4, 5)]
    request = {"form_count": 8, "item_count": 40, "targets": targets, "time_limit_seconds": 600}
    path = f"/v1/assemblies/{bank.post('assemblies', 202, **request)['id']}"
    for _ in range(60):
        assembly = expect_json(api.get(path, headers={"Prefer": "wait=1"}))
        if assembly["progress"]["fraction"] > 0:
            break
    assert (assembly["status"], assembly["progress"]["fraction"] > 0) == ("running", True)
    assert expect_json(api.post(f"{path}/cancel"))["status"] == "cancelled"
    assembly = bank.post("assemblies", 202, headers={"Prefer": "wait=60"}, **REQUEST)
    assert assembly["status"] == "succeeded"
    assert expect_json(api.get(path))["forms"] == []
