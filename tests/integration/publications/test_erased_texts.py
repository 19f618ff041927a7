"""What an erasure removes from names, reasons and norms."""

import numpy as np
import pytest
from sqlalchemy import select, text

from examlens.api import examples
from examlens.storage.all_tables import metadata
from tests.support.client import expect_json
from tests.support.exams import to_wide_csv
from tests.support.publications import Exam

ERASED_ID, OTHER_ID = "zq-4711", "zq-4712"
NAME, REDACTED_NAME = f"resit_{ERASED_ID} and {OTHER_ID}", f"resit_[erased] and {OTHER_ID}"


def erase(api, dataset_id, examinee_id):
    assert api.delete(f"/v1/datasets/{dataset_id}/examinees/{examinee_id}").status_code == 204


def create(api, path, status=201, key=None, **body):
    headers = {"Idempotency-Key": key or f"{path} {ERASED_ID}"}
    return expect_json(api.post(path, json=body, headers=headers), status)


def find_columns_with(api, term):
    """Return each column that has `term` in a row or in PostgreSQL's planner statistics."""
    database = api.app.state.service.database
    columns = {
        f"{table.name}.{name}"
        for table in metadata.tables.values()
        for row in database.read(select(table))
        for name, value in row._asdict().items()
        if term in str(value)
    }
    if not database.is_sqlite:
        samples = "concat(most_common_vals, histogram_bounds)"
        query = text(f"SELECT tablename, attname FROM pg_stats WHERE {samples} LIKE '%{term}%'")
        columns |= {f"pg_stats: {table}.{name}" for table, name in database.read(query)}
    return columns


def create_named_resources(api):
    """Return an exam with the examinee's id in every free text, and the paths that have names."""
    exam = Exam(api, examinee_count=300)
    sheet = {"examinee_id": ERASED_ID, "late": True, "answers": dict.fromkeys(exam.item_ids, "A")}
    create(api, f"{exam.dataset_path}/revisions", reason=NAME, author=NAME, sheets=[sheet])
    expect_json(api.patch(exam.dataset_path, json={"name": NAME}))
    accepted = dict.fromkeys(exam.item_ids, NAME)
    job = exam.run_job(name=NAME, accepted=accepted).job
    earlier_job = exam.run_job(name=NAME, revision=1).job  # it lacks the examinee's sheet
    publication = create(api, "/v1/publications", job_id=job["id"], reason=NAME)
    bank = create(api, "/v1/banks", name=NAME, job_id=job["id"])
    bank_path = f"/v1/banks/{bank['id']}"
    form = create(api, f"{bank_path}/forms", name=NAME, item_ids=exam.item_ids[::2])
    expect_json(api.patch(f"{bank_path}/items/q1", json={"status": "retired", "reason": NAME}))
    job_paths = [f"/v1/jobs/{entry['id']}" for entry in (job, earlier_job)]
    return exam, [
        f"/v1/calibrations/{job['calibration_id']}",
        f"/v1/calibrations/{bank['calibration_id']}",
        bank_path,
        f"{bank_path}/forms/{form['id']}",
        *job_paths,
        *(f"{path}/summary" for path in job_paths),
        exam.dataset_path,
        f"/v1/publications/{publication['id']}",
    ]


def test_an_erasure_leaves_the_id_in_no_name_and_no_column(either_database_api):
    api = either_database_api
    exam, paths = create_named_resources(api)
    reports = [f"{path}/report" for path in paths[4:6]]
    reports.append(f"{paths[-1]}/candidate-reports?examinee_id={exam.ids[0]}")
    assert all(NAME in api.get(path).text for path in reports)  # also fills the caches
    with api.app.state.service.database.begin_transaction() as connection:
        connection.execute(text("ANALYZE"))

    erase(api, exam.dataset["id"], ERASED_ID)
    assert {expect_json(api.get(path))["name"] for path in paths} == {REDACTED_NAME}
    assert all(REDACTED_NAME in api.get(path).text for path in reports)
    assert find_columns_with(api, ERASED_ID) == set()


def test_calibrations_and_banks_are_redacted_after_their_dataset_is_deleted(either_database_api):
    api = either_database_api
    exam, paths = create_named_resources(api)
    expect_json(api.post(f"{paths[-1]}/withdraw", params={"reason": NAME}))
    api.delete(exam.dataset_path).raise_for_status()
    assert "calibrations.name" in find_columns_with(api, ERASED_ID)
    erase(api, exam.dataset["id"], ERASED_ID)
    assert {expect_json(api.get(path))["name"] for path in paths[:4]} == {REDACTED_NAME}
    assert find_columns_with(api, ERASED_ID) == set()


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Grade 7, form_7, 2027_06_7", "Grade 7, form_7, 2027_06_7"),
        ("appeal_candidate_7", "appeal_candidate_[erased]"),
        ("x" * 188 + " candidate 7", "x" * 188 + " candidate ["),
    ],
)
def test_an_ambiguous_id_is_redacted_only_where_it_names_the_examinee(api, name, expected):
    exam = Exam(api, examinee_count=300)
    exam.revise(sheets=[{"examinee_id": "7", "late": True, "answers": {"q0": "A"}}])
    expect_json(api.patch(exam.dataset_path, json={"name": name}))
    job = exam.run_job(name=name, accepted=dict.fromkeys(exam.item_ids, name * 10)).job
    bank = expect_json(api.post("/v1/banks", json={"name": name, "job_id": job["id"]}), 201)
    erase(api, exam.dataset["id"], "7")
    paths = exam.dataset_path, f"/v1/jobs/{job['id']}", f"/v1/calibrations/{job['calibration_id']}"
    assert [expect_json(api.get(path))["name"] for path in paths] == [expected] * 3
    assert expect_json(api.get(f"/v1/banks/{bank['id']}"))["name"] == name


def test_a_retried_upload_does_not_confirm_a_guess_of_the_erased_sheet(api):
    erased_sheet, *other_sheets = examples.EXAM["examinees"]
    dataset_id = create(api, "/v1/datasets", key="upload", **examples.EXAM)["id"]
    wrong_guess = examples.EXAM | {"examinees": [erased_sheet | {"answers": {}}, *other_sheets]}
    create(api, "/v1/datasets", 422, "upload", **wrong_guess)
    erase(api, dataset_id, erased_sheet["examinee_id"])
    for body in (examples.EXAM, wrong_guess):
        assert create(api, "/v1/datasets", key="upload", **body)["id"] == dataset_id


def test_the_norm_of_an_elective_does_not_keep_its_only_examinees_score(api):
    marks = np.where(np.random.default_rng(0).random((8, 200)) < 0.6, "A", "B")
    marks[6:], marks[6:, 0] = "", "A"
    items = "item_id,key,section\n" + "".join(
        f"q{index},A,{'Main' if index < 6 else 'Latin'}\n" for index in range(8)
    )
    ids = [f"candidate-{index}" for index in range(200)]
    dataset = api.create_dataset(to_wide_csv(marks, ids=ids), items.encode())
    weights = {"Main_score": 1, "Latin_score": 1}
    composites = {"final": {"weights": weights, "standardize": True}}
    composites["main"] = {"weights": {"Main_score": 1}, "standardize": True}
    results = api.run_job(dataset, model="1pl", composites=composites)
    examinees, before = results.get_examinees(), results.get_summary()["composites"]
    assert before["final"]["norms"]["Latin_score"] == {"mean": 2, "sd": 0}

    erase(api, dataset["id"], ids[0])
    del examinees[ids[0]]
    assert results.get_examinees() == examinees
    before["final"]["norms"]["Latin_score"]["mean"] = 0
    assert results.get_summary()["composites"] == before
    calibration = expect_json(api.get(f"/v1/calibrations/{results.job['calibration_id']}"))
    assert calibration["composites"] == before
