"""Columns that a job takes from another job or from an attribute."""

import polars as pl
import pytest

import examlens
from examlens.core.errors import InputError
from examlens.core.settings import Settings
from tests.support.client import expect_json
from tests.support.in_process import serve_in_process
from tests.support.publications import Exam

KEYS = "math:write@math:math,law:write@law:law,admin:write:admin"
ITEMS = "item_id,key\nq1,A\nq2,A\nq3,A\n"
FIRST = {"ann": "AAA", "bob": "AAB", "cy": "ABB", "dee": "   ", "gone": "ABA"}
SECOND = {"new": "AAA", "dee": "AAA", "cy": "AAB", "bob": "ABB", "ann": "BAA"}


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def root(request, tmp_path_factory):
    is_sqlite = request.param == "sqlite"
    url = None if is_sqlite else request.getfixturevalue("postgres").create_database()
    settings = Settings(data_dir=tmp_path_factory.mktemp("data"), database_url=url, api_keys=KEYS)
    with serve_in_process(settings) as client:
        yield client


@pytest.fixture
def api(root):
    return root.with_key("math")


def upload_sheets(api, sheets, **options):
    rows = (",".join([name, *map(str.strip, marks)]) for name, marks in sheets.items())
    return api.create_dataset("\n".join(["id,q1,q2,q3", *rows]), ITEMS, **options)


def build_settings(source, column="score", max_unmatched_count=1, **composite):
    return {
        "steps": ["profiles"],
        "imports": {
            "earlier": {
                "job_id": source.job["id"],
                "column": column,
                "max_unmatched_count": max_unmatched_count,
            }
        },
        "composites": {"final": {"weights": {"earlier": 3, "score": 1}, **composite}},
        "pass_rule": {"minimums": {"final": 4}},
        "ranking": {"by": ["final"]},
    }


def run_stages(api, **composite):
    first = api.run_job(upload_sheets(api, FIRST), steps=["profiles"])
    return first, api.run_job(upload_sheets(api, SECOND), **build_settings(first, **composite))


def get_decisions(rows):
    return {
        name: (row["imports"]["earlier"], row["composites"]["final"], row["passed"], row["rank"])
        for name, row in rows.items()
    }


def erase(api, results, examinee_id):
    path = f"/v1/datasets/{results.job['dataset_id']}/examinees/{examinee_id}"
    assert api.delete(path).status_code == 204


def test_rules_use_the_column_joined_by_id(api):
    _, second = run_stages(api, absent="zero")
    assert get_decisions(second.get_examinees()) == {
        "ann": (3, 11, True, 1),
        "bob": (2, 7, True, 2),
        "cy": (1, 5, True, 3),
        "dee": (None, 3, False, 4),
        "new": (None, 3, False, 4),
    }
    assert second.get_table()["earlier"].to_list() == [None, None, 1, 2, 3]
    (report,) = api.list_all(f"{second.path}/imports")
    assert report["matched_count"] == 4
    assert (report["unmatched_ids"], report["source_unmatched_ids"]) == (["new"], ["gone"])
    assert "unmatched_import" in [it["code"] for it in second.get_summary()["warnings"]]
    assert "score in “earlier”" in second.get("candidate-reports", examinee_id="bob").text
    assert second.get("report").is_success

    request = {
        "reason": "Appeal",
        "sheets": [{"examinee_id": "cy", "answers": {"q1": "B", "q2": "B"}}],
    }
    reply = api.post(f"/v1/datasets/{second.job['dataset_id']}/revisions", json=request)
    changes = expect_json(reply, 201)["impact"]["results"]["examinees"]
    assert [change["examinee_id"] for change in changes] == ["cy"]


def test_thirds_of_a_point_reach_the_minimum_exactly(api):
    dataset = upload_sheets(api, FIRST, points={"wrong": -0.3333})
    first = api.run_job(dataset, steps=["profiles"])
    second = api.run_job(upload_sheets(api, SECOND | {"cy": "AAA"}), **build_settings(first))
    assert get_decisions(second.get_examinees())["cy"] == (1 / 3, 4, True, 3)


@pytest.mark.parametrize(
    ("sheets", "change", "message"),
    [
        ({"x": "AAA", "y": "ABB"}, {}, "only 0 of 2 examinee ids"),
        (SECOND | {"GONE": "ABB"}, {}, "'GONE' is 'gone' in the source"),
        (SECOND, {"column": "total"}, "no column `total`"),
        (SECOND, {"column": "all_proficiency"}, "did not compute"),
    ],
)
def test_an_invalid_import_is_rejected(api, sheets, change, message):
    first = api.run_job(upload_sheets(api, FIRST), steps=["profiles"])
    response = api.submit_job(upload_sheets(api, sheets), **build_settings(first, **change))
    assert message in expect_json(response, 422)["detail"]


@pytest.mark.parametrize("renamed_id", ["S-bob", "bob.0", "bbo"])
def test_an_unconfirmed_mismatch_of_ids_is_neither_published_nor_imported(api, renamed_id):
    first = api.run_job(upload_sheets(api, FIRST), steps=["profiles"])
    sheets = {renamed_id if name == "bob" else name: marks for name, marks in SECOND.items()}
    dataset = upload_sheets(api, sheets)

    def publish(results):
        return api.post("/v1/publications", json={"job_id": results.job["id"], "reason": "Final"})

    second = api.run_job(dataset, **build_settings(first))  # confirms only "new"
    faults = expect_json(publish(second), 409)["errors"]
    assert [fault["value"] for fault in faults] == ["unconfirmed_import"]
    assert "max_unmatched_count" in second.get("report").text
    response = api.submit_job(upload_sheets(api, sheets), **build_settings(second, "final"))
    assert "`unconfirmed_import`" in expect_json(response, 422)["detail"]
    api.run_job(upload_sheets(api, sheets), **build_settings(second, "score"))
    expect_json(publish(api.run_job(dataset, **build_settings(first, max_unmatched_count=2))), 201)


def test_row_numbers_are_not_joined_as_ids(api):
    numbered = api.create_dataset("q1,q2,q3\nA,A,B\nA,B,B\n", ITEMS)
    identified = upload_sheets(api, {"2": "AAB", "1": "ABB"})
    for source, dataset in ((numbered, identified), (identified, numbered)):
        settings = build_settings(api.run_job(source, steps=["profiles"]))
        assert "row numbers" in expect_json(api.submit_job(dataset, **settings), 422)["detail"]


def test_points_on_different_items_are_imported_only_if_allowed(api):
    source = upload_sheets(api, FIRST | {"bob": "AA-"}, codes={"not_presented": ["-"]})
    settings = build_settings(api.run_job(source, steps=["profiles"]))
    dataset = upload_sheets(api, SECOND)
    assert "different items" in expect_json(api.submit_job(dataset, **settings), 422)["detail"]
    results = api.run_job(dataset, **settings, allow_different_items=True)
    assert results.get_examinees()["bob"]["imports"] == {"earlier": 2}


def test_an_import_stays_within_its_project(root, api):
    first, law = api.run_job(upload_sheets(api, FIRST), steps=["profiles"]), root.with_key("law")
    dataset, settings = upload_sheets(law, SECOND), build_settings(first)
    expect_json(law.submit_job(dataset, **settings), 404)
    response = root.with_key("admin").submit_job(dataset, **settings)
    assert "same project" in expect_json(response, 422)["detail"]

    own = law.run_job(upload_sheets(law, SECOND), steps=["profiles"])
    settings = build_settings(own)
    source = {"job_id": first.job["id"], "dataset_ids": [first.job["dataset_id"]]}
    settings["imports"]["earlier"]["source"] = source
    assert law.run_job(dataset, **settings).get_examinees()["ann"]["imports"] == {"earlier": 2}


def test_an_erasure_from_the_source_reaches_each_importing_job(api):
    first, second = run_stages(api)
    third = api.run_job(upload_sheets(api, SECOND), **build_settings(second, "final"))
    before = get_decisions(second.get_examinees())
    erase(api, first, "bob")
    erase(api, first, "gone")
    assert get_decisions(second.get_examinees()) == before | {"bob": (None,) * 4}
    assert get_decisions(third.get_examinees())["bob"] == (None,) * 4
    assert expect_json(second.get("examinees/bob"))["score"] == 1
    assert second.get_summary()["passed_count"] == 2
    (report,) = api.list_all(f"{second.path}/imports")
    assert (report["source_unmatched_count"], report["source_unmatched_ids"]) == (0, [])

    assert api.delete(f"/v1/datasets/{first.job['dataset_id']}").status_code == 204
    assert get_decisions(second.get_examinees())["ann"] == before["ann"]
    erase(api, first, "new")  # never in the source
    assert get_decisions(second.get_examinees())["new"] == before["new"]
    erase(api, first, "ann")
    assert get_decisions(second.get_examinees())["ann"] == (None,) * 4


def test_an_erasure_from_the_importing_dataset_leaves_no_id(api):
    first, second = run_stages(api)
    erase(api, second, "new")
    erase(api, second, "bob")
    (report,) = api.list_all(f"{second.path}/imports")
    assert (report["matched_count"], report["unmatched_ids"]) == (3, [])
    assert report["source_unmatched_ids"] == ["gone"]
    assert first.get_examinees()["bob"]["score"] == 2


def test_a_published_source_supplies_its_official_values(api):
    first, second = Exam(api), Exam(api, seed=1)
    first.publish()
    original_job = first.job
    first.amend(changes=[{"item_id": "q0", "key": "B"}])
    official = {name: row["score"] for name, row in first.get_results().items()}
    for job in (original_job, first.job):
        assert official != {name: row["score"] for name, row in job.get_examinees().items()}

    second.publish(**build_settings(original_job) | {"steps": ["scoring", "profiles"]})
    sheets = [{"examinee_id": second.ids[1], "answers": dict.fromkeys(second.item_ids, "A")}]
    second.amend(changes=[{"item_id": "q1", "key": "B"}], sheets=sheets)
    rows = second.get_results()
    assert {name: row["imports"]["earlier"] for name, row in rows.items()} == official
    assert rows[second.ids[1]]["composites"]["final"] == 3 * official[second.ids[1]] + 10

    erased_id = next(name for name, row in rows.items() if "final" in row["protected"])
    erase(api, original_job, erased_id)
    for version in (1, 2):
        listed = second.get_results(version=version)[erased_id]
        assert get_decisions({erased_id: listed}) == {erased_id: (None,) * 4}
        assert second.get_result(erased_id, version=version) == listed


def test_an_attribute_is_read_as_a_number_and_counts_in_scenarios():
    def analyze(interviews, **settings):
        marks = {"q1": list("AABA"), "q2": list("ABB."), "q3": list("ABAA")}
        responses = pl.DataFrame({"id": list("wxyz"), "interview": interviews, **marks})
        items = pl.DataFrame({"item_id": list(marks), "key": ["A"] * 3})
        job = {
            "steps": ["profiles"],
            "imports": {"talk": {"attribute": "interview"}},
            "composites": {"final": {"weights": {"talk": 1, "score": 1}}},
            "pass_rule": {"minimums": {"final": 8}},
            "penalty_analysis": {"scenarios": {"none": {"points": {"wrong": 0}}}},
        }
        return examlens.analyze(
            responses, items, options={"points": {"wrong": -1}}, job=job | settings
        )

    result = analyze(["5", "7,5", " 6.25", None])
    assert result.examinees["final"].to_list() == [8, 6.5, 5.25, None]
    assert result.penalty_analysis.scenarios["none"].passed_count.low == 2
    for value, message in (("good", "got 'good'"), ("1,000", "may be 1000 or 1")):
        with pytest.raises(InputError, match=message):
            analyze(["5", value, "6", "7"])
    with pytest.raises(InputError, match="only the service"):
        analyze(list("1234"), imports={"talk": {"job_id": "job_1"}})
    with pytest.raises(InputError, match="already"):
        analyze(list("1234"), imports={"score": {"attribute": "interview"}})
