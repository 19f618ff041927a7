"""Caches and conditional GETs, with two API instances on one database."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from examlens.core.errors import NotFoundError
from examlens.core.principal import SYSTEM
from examlens.core.settings import Settings
from examlens.services import printed_reports
from examlens.services.analyses import groups
from tests.support.client import expect_json
from tests.support.in_process import serve_in_process

EXAMINEE_COUNT, ITEM_COUNT = 2500, 8
KEYS = "office:write@math:math,office:write@law:law"
BY_SCHOOL = {"attribute": "school"}


@pytest.fixture(scope="module")
def clients(tmp_path_factory):
    settings = Settings(data_dir=tmp_path_factory.mktemp("data"), api_keys=KEYS)
    with serve_in_process(settings) as first, serve_in_process(settings) as second:
        yield first.with_key("math"), second.with_key("math")


@pytest.fixture
def results(clients):
    rng, api = np.random.default_rng(0), clients[0]
    is_correct = rng.normal(size=(EXAMINEE_COUNT, 1)) > rng.logistic(
        size=(EXAMINEE_COUNT, ITEM_COUNT)
    )
    item_ids = [f"q{index}" for index in range(ITEM_COUNT)]
    lines = [f"id,school,{','.join(item_ids)}"] + [
        f"é{index},s{index % 100},{','.join(marks)}"
        for index, marks in enumerate(np.where(is_correct, "A", "B"))
    ]
    items = "item_id,key\n" + "".join(f"{item_id},A\n" for item_id in item_ids)
    dataset = api.create_dataset("\n".join(lines).encode(), items.encode())
    return api.run_job(dataset, pass_rule={"minimums": {"score": 4}})


def get_dataset_path(results):
    return f"/v1/datasets/{results.job['dataset_id']}"


def test_every_instance_sees_an_erasure_and_a_deletion(clients, results):
    requests = [
        ("examinees", {}),
        ("examinees.csv", {}),
        ("examinees.parquet", {}),
        ("groups", BY_SCHOOL),
        ("group-reports", BY_SCHOOL | {"group": "s7"}),
        ("candidate-reports", BY_SCHOOL | {"group": "s7"}),
    ]
    cached = [results.get(path, **params).raise_for_status() for path, params in requests]

    def revalidate_all(api):
        return [
            api.get(response.url, headers={"If-None-Match": f'"x", W/{response.headers["etag"]}'})
            for response in cached
        ]

    for api in clients:
        for response, original in zip(revalidate_all(api), cached, strict=True):
            assert (response.status_code, response.content) == (304, b"")
            assert response.headers["etag"] == original.headers["etag"]
    assert {response.status_code for response in revalidate_all(api.with_key("law"))} == {404}

    results.get("examinees/é7").raise_for_status()
    clients[1].delete(f"{get_dataset_path(results)}/examinees/é7").raise_for_status()
    expect_json(results.get("examinees/é7"), 404)
    for response, original in zip(revalidate_all(clients[0]), cached, strict=True):
        assert response.status_code == 200, response.url
        assert response.content != original.content

    clients[1].delete(results.path).raise_for_status()
    assert {response.status_code for response in revalidate_all(clients[0])} == {404}


def test_a_cached_lookup_equals_the_list_even_after_late_sheets(clients, results):
    expected = results.get_examinees(limit=EXAMINEE_COUNT)
    scores = clients[0].app.state.service.job_scores.get(SYSTEM, results.job["id"])
    scores.get_record("é999")
    # These split the first chunk of the index, whose key the lookup has cached.
    sheets = [{"examinee_id": f"a{n}", "late": True, "answers": {"q0": "A"}} for n in range(2100)]
    for start in range(0, len(sheets), 700):
        revision = {"reason": "Late", "sheets": sheets[start : start + 700]}
        expect_json(clients[1].post(f"{get_dataset_path(results)}/revisions", json=revision), 201)
    for examinee_id, row in list(expected.items())[::13]:
        assert scores.get_record(examinee_id).items() >= row.items()
    for examinee_id in ("a0", "", "é", "ü"):
        with pytest.raises(NotFoundError):
            scores.get_record(examinee_id)


def test_group_figures_are_computed_once(clients, results, monkeypatch):
    calls, compute_sums = [], groups.compute_group_sums
    monkeypatch.setattr(
        groups, "compute_group_sums", lambda *args: calls.append(1) or compute_sums(*args)
    )
    for group in ("s1", "s2"):
        assert group in results.get("group-reports", group=group, **BY_SCHOOL).text
    expect_json(results.get("group-reports", group="unknown", **BY_SCHOOL), 404)
    expect_json(results.get("groups", min_size=9, **BY_SCHOOL))
    assert len(calls) == 1


def test_a_candidate_report_does_not_wait_for_group_reports(clients, results, monkeypatch):
    started, released = threading.Semaphore(0), threading.Event()

    def render_blocking(*_):
        started.release()
        return str(released.wait(60))

    monkeypatch.setattr(printed_reports, "render_groups", render_blocking)
    with ThreadPoolExecutor(6) as pool:
        futures = [pool.submit(results.get, "group-reports", **BY_SCHOOL) for _ in range(6)]
        assert all(started.acquire(timeout=60) for _ in range(3))
        response = results.get("candidate-reports", examinee_id="é8")
        released.set()
    assert "é8" in response.text
    assert {future.result().text for future in futures} == {"True"}
