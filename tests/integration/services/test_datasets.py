import json
import sqlite3
from contextlib import closing

import numpy as np
import polars as pl
import pytest

from examlens.api import examples
from tests.support.client import Api, expect_json
from tests.support.exams import get_data_path, get_enem_files, get_keyed_files
from tests.support.infrastructure.servers import Server

SMALL = b"id,q1,q2\n007,1,0\n008,0,\n"


def count_stored_rows(server):
    with closing(sqlite3.connect(server.data_dir / "examlens.db")) as database:
        tables = [
            name
            for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")
        ]
        return {
            table: database.execute(f"SELECT count(*) FROM {table}").fetchone() for table in tables
        }


@pytest.mark.parametrize(
    ("responses", "location", "cause"),
    [
        (
            b"id,q1,q2\na,1,0\nb,1,9\n",
            {"row": 3, "column": "q2", "value": "9", "option": "codes"},
            "undeclared",
        ),
        (b"id,q1,q2\na,1,0\na,1,1\n", {"row": 3, "column": "id", "value": "a"}, "duplicate"),
        (b"id,q1,q2\na,1,0\nb,1\n", {"row": 3}, "ragged"),
        (b"", {}, "empty"),
    ],
)
def test_an_invalid_file_is_rejected_and_nothing_is_stored(api, server, responses, location, cause):
    before = count_stored_rows(server)
    problem = expect_json(api.upload(responses), 422)
    assert problem["errors"][0].items() >= ({"file": "responses"} | location).items()
    assert cause in problem["detail"]
    assert count_stored_rows(server) == before


def test_a_dry_run_shows_the_reading_and_stores_nothing(api, server):
    before = count_stored_rows(server)
    file = "Résultats\n\nnr;q1;q2\n007;1,0;0,0\n008;0,0;\n".encode("cp1252")
    dry_run_dataset = expect_json(api.upload(file, params={"dry_run": "true"}))
    assert count_stored_rows(server) == before
    assert (
        dry_run_dataset["reading"]["responses"].items()
        >= {"encoding": "windows-1252", "separator": ";", "header_row": 3}.items()
    )
    assert (dry_run_dataset["id"], dry_run_dataset["reading"]["id_column"]) == (None, "nr")
    assert dry_run_dataset["counts"] == {"correct": 1, "wrong": 2, "blank": 1, "not_presented": 0}
    assert api.create_dataset(file) | {"id": None, "created_at": None} == dry_run_dataset


def test_a_misspelt_dry_run_stores_nothing(api):
    assert (
        expect_json(api.upload(SMALL, params={"dryrun": "true"}), 422)["errors"][0]["field"]
        == "query.dryrun"
    )


def test_datasets_are_listed_read_and_deleted(either_api):
    created_datasets = [either_api.create_dataset(SMALL, name=f"exam {n}") for n in range(3)]
    assert either_api.list_all("/v1/datasets", limit=2)[:3] == created_datasets[::-1]
    results, path = (
        either_api.run_job(created_datasets[0]),
        f"/v1/datasets/{created_datasets[0]['id']}",
    )
    assert expect_json(either_api.get(path)) == created_datasets[0]
    assert expect_json(results.get("examinees/007"))["score"] == 1
    assert either_api.delete(path).status_code == 204
    for deleted_resource in (
        path,
        results.path,
        f"{results.path}/examinees/007",
        f"{results.path}/examinees.csv",
    ):
        expect_json(either_api.get(deleted_resource), 404)
    expect_json(either_api.delete(path), 404)
    expect_json(either_api.get(f"/v1/calibrations/{results.job['calibration_id']}"))


def test_an_exam_as_json(api):
    exam = examples.EXAM | {"options": {"points": {"wrong": -0.25}}}
    dataset = expect_json(api.post("/v1/datasets", json=exam), 201)
    assert dataset["counts"] == {"correct": 19, "wrong": 7, "blank": 6, "not_presented": 0}
    assert api.run_job(dataset).get_examinees()["003"]["score"] == 1.75


def build_sheet(examinee_id="a", **answers):
    return {"examinee_id": examinee_id, "answers": answers}


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            json.dumps({"examinees": [build_sheet(q1="2")]}),
            "examinees.0.answers.q1: undeclared code '2'",
        ),
        (
            json.dumps({"examinees": [build_sheet(q1=1), build_sheet(q1=0)]}),
            "examinees.1: duplicate examinee id 'a'",
        ),
        (
            json.dumps({"examinees": [build_sheet(q1=1, q2=1)], "items": [{"item_id": "q1"}]}),
            "no item 'q2'",
        ),
        (
            json.dumps({"examinees": [build_sheet(q1=1)], "option": {}}),
            "option: there is no such field",
        ),
        (
            json.dumps(
                {"examinees": [build_sheet(q1=1)], "options": {"points": {"wrong": float("nan")}}}
            ),
            "finite",
        ),
        (json.dumps({"examinees": [build_sheet(**{"\ud800": "1"})]}), "unicode"),
        (json.dumps({"examinees": []}), "at least 1"),
        (
            '{"examinees": [{"examinee_id": "a", "answers": {"q1": "1", "q1": "0"}}]}',
            "'q1' stands twice",
        ),
        ("[" * 100_000, "nested"),
        ("", "not usable JSON"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_json(api, body, cause):
    response = api.post("/v1/datasets", content=body, headers={"Content-Type": "application/json"})
    assert cause in expect_json(response, 422)["detail"]


def test_invalid_requests(api):
    assert "options, layuot" in expect_json(api.upload(SMALL, layuot="long"), 422)["detail"]
    assert (
        "respones"
        in expect_json(api.post("/v1/datasets", files={"respones": SMALL}), 422)["detail"]
    )
    assert "multipart" in expect_json(api.post("/v1/datasets", content=SMALL), 415)["detail"]
    expect_json(
        api.post(
            "/v1/datasets",
            content=b"x",
            headers={"Content-Type": "multipart/form-data; boundary=b"},
        ),
        400,
    )


def test_a_body_past_the_limit_is_rejected_whether_or_not_it_says_its_length():
    with (
        Server(EXAMLENS_MAX_UPLOAD_BYTES=2000, EXAMLENS_CONCURRENCY=1) as server,
        Api(server.url) as api,
    ):
        assert "2,000 bytes" in expect_json(api.upload(SMALL * 100), 413)["detail"]
        chunks = iter([b" " * 1500] * 3)
        expect_json(
            api.post("/v1/datasets", content=chunks, headers={"Content-Type": "application/json"}),
            413,
        )
        api.create_dataset(SMALL)


def test_enem_loads_as_it_is(api):
    dataset = api.create_dataset(*get_enem_files(), layout="string")
    answers = "".join(pl.read_csv(get_enem_files()[0])["answers"])
    assert (dataset["examinee_count"], dataset["item_count"], dataset["absent_count"]) == (
        8000,
        45,
        0,
    )
    assert dataset["counts"]["blank"] == answers.count(".") + answers.count("*")
    assert sum(item["annulled"] for item in dataset["items"]) == 2


@pytest.mark.parametrize(("exam", "code", "blanks"), [("sat12", "8", 69), ("icar", "0", 1143)])
def test_a_code_for_blanks_must_be_declared(api, exam, code, blanks):
    assert [
        fault["value"] for fault in expect_json(api.upload(*get_keyed_files(exam)), 422)["errors"]
    ] == [code]
    assert (
        api.create_dataset(*get_keyed_files(exam), codes={"blank": [code]})["counts"]["blank"]
        == blanks
    )


def test_the_admission_test_is_scored_as_its_authors_scored_it(api):
    results = api.run_job(
        api.create_dataset(*get_keyed_files("medical_admission")), steps=["profiles"]
    )
    expected = pl.read_csv(get_data_path("medical_admission/scored_by_authors.csv")).fill_null(0)
    actual_scores = [
        [answer["points"] for answer in expect_json(results.get(f"examinees/{examinee}"))["items"]]
        for examinee in expected["id"]
    ]
    assert np.array_equal(actual_scores, expected.drop("id").to_numpy())


def test_the_long_form_gives_the_results_of_the_wide_form(api):
    long = get_data_path("hci_long/responses.csv")
    wide = pl.read_csv(long).pivot("item", index="id").write_csv().encode()
    options = {"layout": "long", "item_column": "item", "answers_column": "rating"}
    first, second = (
        api.run_job(api.create_dataset(long, **options)),
        api.run_job(api.create_dataset(wide)),
    )
    assert len(first.get_examinees()) == 651
    assert (first.get_examinees(), first.get_items(), first.get_summary()) == (
        second.get_examinees(),
        second.get_items(),
        second.get_summary(),
    )
