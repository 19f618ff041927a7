"""Corrected and late sheets, erasure and the export of the marks."""

import csv
import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.client import expect_json
from tests.support.file_formats import to_text

ITEM_IDS = [f"q{number}" for number in range(8)]
ITEMS = to_text(
    [["item_id", "key"], *([item_id, "ABCD"[n % 4]] for n, item_id in enumerate(ITEM_IDS))]
)
CORRECT_ANSWERS = {item_id: "ABCD"[n % 4] for n, item_id in enumerate(ITEM_IDS)}
MIXED_ITEMS = (
    "item_id,key,type,max_score\nq1,A,,\nq2,B,,\nessay,,,10\nsum,-7,numeric,\nword,-ing,text,\n"
)
MIXED = (
    "id,note,q1,q2,essay,sum,word\n"
    "a,=1+1,A,B,3,-7,-ing\nb,@x,B,A,5,2,=cmd\nc,,C,,7.5,-1/3,ed\nd,,,,,,\n"
)
BOOKLETS = (
    "booklet,position,item_id,choices\n"
    "X,1,q1,ABC\nX,2,q2,ABC\nX,3,q3,ABC\nY,1,q3,CAB\nY,2,q1,BCA\nY,3,q2,ABC\nZ,1,q1,ABC\nZ,2,q2,ABC\n"
)
BOOKLET_ITEMS = "item_id,key\nq1,A\nq2,B\nq3,C\n"
BY_POSITION = "id,booklet,1,2,3\na,X,A,B,C\nb,Y,A,C,B\nc,X,A,C,B\nd,Z,A,C,\n"


def simulate_cohort(size):
    rng = np.random.default_rng(1)
    is_correct = rng.logistic(size=(size, 8)) < 1.5 * rng.normal(size=(size, 1))
    marks = np.where(
        is_correct, list(CORRECT_ANSWERS.values()), rng.choice(list("ABCD"), (size, 8))
    )
    return [
        [f"cand-{n:05}", f"school-{n % 3}", *sheet_marks]
        for n, sheet_marks in enumerate(marks.tolist())
    ]


def upload_rows(api, rows, **options):
    return api.create_dataset(to_text([["id", "school", *ITEM_IDS], *rows]), ITEMS, **options)


def post_revision(api, dataset, *sheets, params=None, **fields):
    body = {"reason": "Scanned again", "sheets": sheets, **fields}
    return api.post(f"/v1/datasets/{dataset['id']}/revisions", json=body, params=params)


def export_responses(api, dataset, **params):
    response = api.get(f"/v1/datasets/{dataset['id']}/responses.csv", params=params)
    assert response.status_code == 200, response.text
    return response.text


def parse_rows(content):
    return list(csv.reader(io.StringIO(content)))[1:]


def load_statistics(api, dataset):
    rows = api.run_job(dataset, steps=["profiles"]).get_examinees()
    names = ("score", "correct", "wrong", "blank", "absent")
    return {key: [row[name] for name in names] for key, row in rows.items()}


def test_corrections_give_what_a_corrected_upload_gives(either_api):
    api, rows = either_api, simulate_cohort(2048)
    dataset = upload_rows(api, rows)
    old = api.run_job(dataset, model="2pl")
    before = (
        old.get_examinees(limit=5000),
        old.get_summary(),
        expect_json(old.get("examinees/cand-00005")),
    )
    sheets = [
        {
            "examinee_id": "cand-00005",
            "answers": CORRECT_ANSWERS,
            "attributes": {"school": "other"},
        },
        {"examinee_id": "a-late", "late": True, "answers": CORRECT_ANSWERS | {"q0": "*"}},
    ]
    preview = expect_json(
        post_revision(api, dataset, *sheets, params={"dry_run": True}, cut_scores=[7])
    )
    assert parse_rows(export_responses(api, dataset)) == rows
    created = expect_json(post_revision(api, dataset, *sheets, cut_scores=[7]), 201)
    assert created["impact"] == preview["impact"]
    assert created["impact"]["examinees"] == [
        {"examinee_id": "cand-00005", "before": before[2]["score"], "after": 8},
        {"examinee_id": "a-late", "before": 0, "after": 7},
    ]
    assert [sheet["late"] for sheet in created["sheets"]] == [False, True]

    correct_marks = list(CORRECT_ANSWERS.values())
    corrected_rows = [
        *rows[:5],
        ["cand-00005", "other", *correct_marks],
        *rows[6:],
        ["a-late", "", "*", *correct_marks[1:]],
    ]
    assert parse_rows(export_responses(api, dataset)) == corrected_rows
    assert parse_rows(export_responses(api, dataset, revision=1)) == rows
    expected_dataset = upload_rows(api, corrected_rows, keep_rows=[2050])
    frozen = {"calibration_id": old.job["calibration_id"]}
    assert (
        expect_json(api.get(f"/v1/datasets/{dataset['id']}"))["counts"]
        == expected_dataset["counts"]
    )
    new = api.run_job(dataset, **frozen)
    assert new.get_table().equals(api.run_job(expected_dataset, **frozen).get_table())
    assert expect_json(new.get("examinees/cand-00005"))["attributes"] == {"school": "other"}
    assert expect_json(new.get("examinees/a-late"))["score"] == 7
    assert new.get_summary()["provenance"]["data_hash"] != before[1]["provenance"]["data_hash"]
    assert before == (
        old.get_examinees(limit=5000),
        old.get_summary(),
        expect_json(old.get("examinees/cand-00005")),
    )
    expect_json(old.get("examinees/a-late"), 404)


def test_a_key_and_sheets_change_in_one_revision(api):
    dataset = api.create_dataset(MIXED, MIXED_ITEMS, codes={"not_presented": ["NP"]})
    before = load_statistics(api, dataset)
    sheets = [
        {"examinee_id": "a", "answers": {"essay": "9,5", "word": "new", "sum": "NP"}},
        {"examinee_id": "d", "answers": {"q1": "B"}},
    ]
    changes = [{"item_id": "q1", "key": "B"}]
    impact = expect_json(post_revision(api, dataset, *sheets, changes=changes), 201)["impact"]
    after = load_statistics(api, dataset)
    assert {key: scores[0] for key, scores in after.items()} == {
        "a": 10.5,
        "b": 6,
        "c": 7.5,
        "d": 1,
    }
    assert impact["examinees"] == [
        {"examinee_id": key, "before": before[key][0], "after": after[key][0]} for key in "abd"
    ]


def test_a_code_for_not_presented_that_no_sheet_had_leaves_absence_right(api):
    dataset = api.create_dataset(
        "id,q1,q2\na,A,B\nb,B,A\n", "item_id,key\nq1,A\nq2,B\n", codes={"not_presented": ["9"]}
    )
    expect_json(
        post_revision(api, dataset, {"examinee_id": "a", "answers": {"q1": "9", "q2": ""}}), 201
    )
    assert load_statistics(api, dataset) == {"a": [0, 0, 0, 0, True], "b": [0, 0, 2, 0, False]}


@pytest.mark.parametrize(
    ("sheet", "field"),
    [
        ({"examinee_id": "a", "answers": {"q1": "Z"}}, "sheets.1.answers.q1"),
        ({"examinee_id": "a", "answers": {"essay": "11"}}, "sheets.1.answers.essay"),
        ({"examinee_id": "a", "answers": {"q9": "A"}}, "sheets.1.answers"),
        ({"examinee_id": "a", "attributes": {"town": "Bonn"}}, "sheets.1.attributes"),
        ({"examinee_id": "a"}, "sheets.1.answers"),
        (
            {"examinee_id": "typo", "late": True, "attributes": {"note": "x"}},
            "sheets.1.examinee_id",
        ),
        ({"examinee_id": "b", "answers": {"q1": "A"}}, "sheets"),
    ],
)
def test_an_invalid_sheet_is_rejected_and_nothing_is_stored(api, sheet, field):
    dataset = api.create_dataset(MIXED, MIXED_ITEMS)
    valid_sheet = {"examinee_id": "b", "answers": {"q1": "A"}}
    problem = expect_json(post_revision(api, dataset, valid_sheet, sheet), 422)
    assert [fault["field"] for fault in problem["errors"]] == [field]
    assert expect_json(api.get(f"/v1/datasets/{dataset['id']}")) == dataset


def test_a_new_booklet_reads_the_marks_again(api):
    dataset = api.create_dataset(BY_POSITION, BOOKLET_ITEMS, BOOKLETS)
    assert load_statistics(api, dataset)["c"][0] == 1
    sheets = [
        {"examinee_id": "c", "attributes": {"booklet": "y"}},
        {
            "examinee_id": "e",
            "late": True,
            "answers": {"q1": "C", "q3": "A"},
            "attributes": {"booklet": "Y"},
        },
    ]
    expect_json(post_revision(api, dataset, *sheets), 201)
    scores = load_statistics(api, dataset)
    assert (scores["c"], scores["e"][0]) == (scores["b"], 2)
    for faulty in (
        {"examinee_id": "d", "answers": {"q3": "A"}},
        {"examinee_id": "a", "attributes": {"booklet": "Z"}},
        {"examinee_id": "a", "attributes": {"booklet": "W"}},
        {"examinee_id": "f", "late": True, "answers": {"q1": "A"}},
    ):
        expect_json(post_revision(api, dataset, faulty), 422)
    reuploaded = api.create_dataset(
        export_responses(api, dataset), BOOKLET_ITEMS, BOOKLETS, answers_by="item"
    )
    assert load_statistics(api, reuploaded) == scores


def test_an_absentee_without_a_booklet_takes_new_attributes(api):
    responses = "id,booklet,school,1,2,3\na,X,North,A,B,C\nb,Y,North,A,C,B\nc,,North,,,\n"
    dataset = api.create_dataset(responses, BOOKLET_ITEMS, BOOKLETS, attribute_columns=["school"])
    sheet = {"examinee_id": "c", "attributes": {"school": "South"}}
    created = expect_json(post_revision(api, dataset, sheet), 201)
    schools = [row["school"] for row in csv.DictReader(io.StringIO(export_responses(api, dataset)))]
    assert schools == ["North", "North", "South"]
    assert created["sheets"][0]["attributes"] == ["school"]


def test_the_export_uploads_again_and_holds_no_formula(api):
    options = {"points": {"blank": -0.5}}
    dataset = api.create_dataset(MIXED, MIXED_ITEMS, **options)
    expect_json(
        post_revision(api, dataset, {"examinee_id": "e", "late": True, "answers": {"q1": "A"}}), 201
    )
    content = export_responses(api, dataset)
    formula_cells = {
        cell for row in parse_rows(content) for cell in row if cell.startswith(tuple("=+-@"))
    }
    assert formula_cells == {"-7"}
    reuploaded = api.create_dataset(content, MIXED_ITEMS, **options)
    assert load_statistics(api, reuploaded) == load_statistics(api, dataset)
    assert export_responses(api, reuploaded) == content
    expect_json(api.get(f"/v1/datasets/{dataset['id']}/responses.csv?revision=3"), 404)


def test_concurrent_corrections_lose_nothing(either_api):
    api, rows = either_api, simulate_cohort(30)
    dataset = upload_rows(api, rows)
    sheets = [{"examinee_id": rows[0][0], "answers": {item_id: "*"}} for item_id in ITEM_IDS]
    with ThreadPoolExecutor(8) as pool:
        created = list(
            pool.map(lambda sheet: expect_json(post_revision(api, dataset, sheet), 201), sheets)
        )
    assert sorted(item_id["revision"] for item_id in created) == list(range(2, 10))
    assert parse_rows(export_responses(api, dataset)) == [[*rows[0][:2], *"*" * 8], *rows[1:]]


def test_an_erased_examinee_is_in_no_response_and_no_later_job(either_api):
    api, rows = either_api, simulate_cohort(300)
    dataset, (erased_id, *_) = upload_rows(api, rows), rows[0]
    old, path = api.run_job(dataset, model="2pl"), f"/v1/datasets/{dataset['id']}"
    others = {key: row for key, row in old.get_examinees().items() if key != erased_id}
    assert api.delete(f"{path}/examinees/{erased_id}").status_code == 204
    expect_json(api.delete(f"{path}/examinees/{erased_id}"), 404)
    expect_json(old.get(f"examinees/{erased_id}"), 404)
    assert old.get_examinees(limit=7) == others
    assert old.get_table()["examinee_id"].to_list() == list(others)
    assert [row[0] for row in parse_rows(old.get("examinees.csv").text)] == list(others)
    assert old.get_summary()["examinee_count"] == 299
    assert parse_rows(export_responses(api, dataset)) == rows[1:]

    expected_dataset, remaining = upload_rows(api, rows[1:]), expect_json(api.get(path))
    for name in ("examinee_count", "absent_count", "counts"):
        assert remaining[name] == expected_dataset[name]
    assert remaining["data_hash"] != dataset["data_hash"]
    frozen = {"calibration_id": old.job["calibration_id"]}
    new, expected = api.run_job(dataset, **frozen), api.run_job(expected_dataset, **frozen)
    assert new.get_examinees() == expected.get_examinees()
    assert new.get_items() == expected.get_items()
    assert new.get_summary() | {"provenance": None} == expected.get_summary() | {"provenance": None}
