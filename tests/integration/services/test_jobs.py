import pytest

from examlens import __version__
from examlens.api import examples
from tests.support.client import Api, expect_json
from tests.support.exams import ROOT
from tests.support.infrastructure.servers import Postgres, Server


@pytest.fixture(scope="module")
def dataset(api):
    return api.create_dataset(ROOT / "examples/responses.csv", ROOT / "examples/items.csv")


@pytest.mark.parametrize(
    ("settings", "status", "cause"),
    [
        ({"dataset_id": "ds_none"}, 404, "no dataset"),
        ({"revision": 2}, 404, "no revision 2"),
        ({"calibration_id": "cal_none"}, 404, "no calibration"),
        ({"modle": "2pl"}, 422, "modle: there is no such field"),
        ({"model": "4pl"}, 422, "'3pl'"),
        ({"steps": ["profiles"], "cut_scores": [0]}, 422, "`scoring`"),
        ({"dif": {"attribute": "sex", "reference": "f"}}, 422, "the dataset has school"),
        ({"dif": {"attribute": "school", "reference": "east"}}, 422, "north, south"),
    ],
)
def test_an_invalid_job_is_rejected_on_submission(api, dataset, settings, status, cause):
    before = api.list_all("/v1/jobs", dataset_id=dataset["id"])
    assert cause in expect_json(api.submit_job(dataset, **settings), status)["detail"]
    assert api.list_all("/v1/jobs", dataset_id=dataset["id"]) == before


def test_a_job_is_where_its_location_says(api, dataset):
    response = api.submit_job(dataset)
    assert (
        expect_json(api.get(response.headers["location"], headers={"Prefer": "wait=60"}))["status"]
        == "succeeded"
    )


def test_steps(api, dataset):
    def list_computed_parts(*steps):
        results = api.run_job(dataset, steps=steps)
        item, row = results.get_items()["q1"], results.get_examinees()["0001"]["sections"]["all"]
        summary = results.get_summary()["sections"]["all"]
        assert (summary["reliability"] is None) == (row["proficiency"] is None)
        assert (item["fit"] is None) == (item["parameters"] is None)
        return [
            field is not None
            for field in (item["parameters"], row["proficiency"], item["profiles"], row["score"])
        ]

    assert list_computed_parts("calibration") == [True, False, False, True]
    assert list_computed_parts("scoring") == [True, True, False, True]
    assert list_computed_parts("profiles") == [False, False, True, True]


def test_provenance_is_enough_to_get_the_same_numbers(api, dataset):
    first = api.run_job(dataset, model="3pl", dif={"attribute": "school", "reference": "north"})
    provenance = first.get_summary()["provenance"]
    assert (provenance["data_hash"], provenance["software_version"]) == (
        dataset["data_hash"],
        __version__,
    )
    rerun = api.run_job(dataset, revision=provenance["revision"], **provenance["settings"])
    assert (rerun.get_summary(), rerun.get_items(), rerun.get_examinees()) == (
        first.get_summary(),
        first.get_items(),
        first.get_examinees(),
    )
    changed = (ROOT / "examples/responses.csv").read_bytes().replace(b",A,", b",B,", 1)
    assert (
        api.create_dataset(changed, ROOT / "examples/items.csv")["data_hash"]
        != dataset["data_hash"]
    )


def test_a_record_has_the_attributes_and_the_respondent_profile(api, dataset):
    results = api.run_job(dataset)
    record, items = expect_json(results.get("examinees/0002")), results.get_items()
    assert record["attributes"]["school"] in ("north", "south")
    correct_difficulties = [
        items[a["item_id"]]["statistics"]["difficulty"]
        for a in record["items"]
        if a["outcome"] == "correct"
    ]
    for level, proportion in record["profiles"]["cumulative"]["points"]:
        assert proportion == pytest.approx(
            sum(difficulty <= level + 1e-9 for difficulty in correct_difficulties) / 20
        )
    assert len(record["profiles"]["conditional"]["knots"]) == 4


def test_the_examples_in_the_openapi_document_work(api):
    dataset = expect_json(api.post("/v1/datasets", json=examples.EXAM), 201)
    for job in examples.JOBS:
        assert api.run_job(dataset, **job | {"dataset_id": dataset["id"]}).get_examinees()


def test_a_body_needs_its_content_type(api):
    assert (
        "Content-Type" in expect_json(api.post("/v1/jobs", data={"dataset_id": "x"}), 415)["detail"]
    )


def test_without_its_database_the_service_is_alive_but_not_ready():
    with (
        Postgres() as postgres,
        Server(EXAMLENS_DATABASE_URL=postgres.create_database(), EXAMLENS_CONCURRENCY=1) as server,
        Api(server.url) as api,
    ):
        postgres.stop()
        expect_json(api.get("/healthz"))
        expect_json(api.get("/readyz"), 503)
        expect_json(api.get("/v1/jobs"), 503)
        postgres.start()
        assert api.run_job(
            expect_json(api.post("/v1/datasets", json=examples.EXAM), 201)
        ).get_examinees()
