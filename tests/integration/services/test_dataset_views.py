"""Renaming a dataset, reading a sheet, and the downloads that the pages link to."""

import io
from urllib.parse import quote

import polars as pl
import pytest

from examlens.api.downloads import build_file_name
from examlens.core.limits import MAX_LISTED
from tests.support.client import expect_json

ITEMS = "item_id,key\nq1,A\nq2,B\n"


def test_a_rename_is_audited_once_and_names_the_score_download(api):
    responses = 'id,"town, region",q1,q2\ns1,north,A,B\ns2,south,C,B\n'
    dataset = api.create_dataset(responses, ITEMS, name="Old")
    results = api.run_job(dataset, steps=["profiles"])
    csv_path = f"/v1/jobs/{results.job['id']}/examinees.csv"
    disposition = api.get(csv_path).headers["Content-Disposition"]
    assert disposition == 'attachment; filename="Old-revision-1-examinees.csv"'

    path, name = f"/v1/datasets/{dataset['id']}", 'Prüfung "A"/\r\n2'
    for _ in range(2):
        assert expect_json(api.patch(path, json={"name": name})) == dataset | {"name": name}
    expect_json(api.patch(path, json={"name": " "}), 422)
    entries = api.list_all("/v1/audit", dataset_id=dataset["id"])
    renames = [entry["details"] for entry in entries if entry["action"] == "dataset_renamed"]
    assert renames == [{"name": name}]

    response = api.get(csv_path, params={"all_attributes": True})
    file_name = quote("Prüfung-A-2-revision-1-examinees.csv")
    assert response.headers["Content-Disposition"].endswith(f"filename*=UTF-8''{file_name}")
    assert pl.read_csv(response.content)["town, region"].to_list() == ["north", "south"]


@pytest.mark.parametrize(
    ("exam_name", "prefix"),
    [(None, "exam"), ("../", "exam"), ("परीक्षा", "परीक्षा"), ("試" * 200, "試" * 50)],
)
def test_a_file_name_is_valid_for_any_exam_name(exam_name, prefix):
    assert build_file_name(exam_name, 2, "scores.csv") == f"{prefix}-revision-2-scores.csv"


def test_a_preview_counts_and_downloads_more_changes_than_it_lists(api):
    marks = ["A"] * MAX_LISTED + ["C"] * 7 + ["D"] * 3
    rows = "".join(f"s{index},{mark},B\n" for index, mark in enumerate(marks))
    dataset = api.create_dataset("id,q1,q2\n" + rows, ITEMS)
    api.run_job(dataset, steps=["profiles"], pass_rule={"minimums": {"score": 2}})
    path = f"/v1/datasets/{dataset['id']}"
    request = {"reason": "Appeal", "changes": [{"item_id": "q1", "key": "C"}]}
    preview = expect_json(api.post(f"{path}/revisions?dry_run=true", json=request))
    results = preview["impact"]["results"]
    assert (results["pass_to_fail_count"], results["fail_to_pass_count"]) == (MAX_LISTED, 7)
    assert len(results["examinees"]) == MAX_LISTED

    table = pl.read_csv(io.BytesIO(api.post(f"{path}/revision-preview.csv", json=request).content))
    assert table.height == MAX_LISTED + 7
    assert table.row(0) == ("s0", 2, 1, None, None, True, False)
    assert table.row(-1) == (f"s{MAX_LISTED + 6}", 1, 2, None, None, False, True)
    assert expect_json(api.get(path))["revision"] == 1


@pytest.mark.parametrize(
    "booklets",
    [
        "booklet,position,item_id,choices\nX,1,q1,ABCD\nX,2,q2,ABCD\nY,1,q2,CADB\nY,2,q1,DCBA",
        "booklet,position,item_id,key\nX,1,q1,A\nX,2,q2,B\nY,1,q2,D\nY,2,q1,C",
    ],
    ids=["shuffled choices", "booklet keys"],
)
def test_a_sheet_has_the_latest_marks_as_its_booklet_prints_them(api, booklets):
    dataset = api.create_dataset("id,booklet,1,2\ns1,X,A,B\ns2,Y,D,C\ns3,Y,A,B\n", ITEMS, booklets)
    path = f"/v1/datasets/{dataset['id']}"
    change = {"examinee_id": "s2", "answers": {"q1": "B"}}
    expect_json(api.post(f"{path}/revisions", json={"reason": "Misread", "sheets": [change]}), 201)
    sheet = expect_json(api.get(f"{path}/examinees/s2"))
    assert (sheet["revision"], sheet["booklet"]) == (2, "Y")
    assert sheet["answers"] == [
        {"item_id": "q2", "position": 1, "mark": "D"},
        {"item_id": "q1", "position": 2, "mark": "B"},
    ]
    assert api.delete(f"{path}/examinees/s2").status_code == 204
    expect_json(api.get(f"{path}/examinees/s2"), 404)
