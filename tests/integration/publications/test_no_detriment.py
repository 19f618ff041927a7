"""Amendments lower no published result, except through the examinee's own sheet."""

import io
import re

import numpy as np
import polars as pl
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.support.client import expect_json
from tests.support.publications import CHOICES, SCALE, Exam, list_ids
from tests.support.simulation.raters import simulate_ratings

GRADES = ["A", "B", "C"]
SETTINGS = {
    "scale": SCALE,
    "cut_scores": [480],
    "composites": {"total": {"weights": {"X_scale_score": 0.3, "Y_score": 20}, "decimals": 1}},
    "grades": {"on": "total", "minimums": {"A": 240, "B": 200}, "otherwise": "C"},
    "pass_rule": {"minimums": {"X_scale_score": 470, "Y_score": 3}},
    "ranking": {"by": ["total"]},
}
REKEY = [{"item_id": "q0", "key": "B"}]
item_changes = st.dictionaries(
    st.sampled_from([f"q{index}" for index in range(4)]),
    st.just({"annulled": True})
    | st.sets(st.sampled_from(CHOICES), min_size=1, max_size=2).map(
        lambda choices: {"key": "|".join(sorted(choices))}
    ),
    min_size=1,
    max_size=2,
)


def get_reported_values(row):
    """Return the reported values as numbers, higher being better."""
    sections = row["sections"].values()
    return np.array(
        [
            row["passed"],
            -GRADES.index(row["grade"]),
            row["score"],
            row["composites"]["total"],
            *(section[name] for section in sections for name in ("score", "scale_score")),
            *(section["cuts"][0]["reached"] for section in sections),
        ]
    )


def get_report_text(exam, **params):
    response = exam.api.get(f"{exam.path}/candidate-reports", params=params)
    assert response.status_code == 200, response.text
    return " ".join(re.sub(r"<[^>]+>", " ", response.text.partition("<main>")[2]).split())


@settings(max_examples=8, phases=[Phase.generate])
@given(st.lists(item_changes, min_size=1, max_size=3), st.integers(0, 1000))
def test_random_key_changes_and_annulments_lower_nothing(api, revisions, seed):
    exam = Exam(api, 40, 16, seed)
    exam.publish(**SETTINGS)
    history = [exam.get_results()]
    for changes in revisions:
        amendment = exam.amend(
            changes=[{"item_id": item_id, **change} for item_id, change in changes.items()]
        )
        history.append(exam.get_results())
        before, after, unprotected = (
            np.array([*map(get_reported_values, rows.values())])
            for rows in (*history[-2:], exam.job.get_examinees())
        )
        assert (after >= np.maximum(before, unprotected)).all()
        assert (after[:, 2] == np.maximum(before, unprotected)[:, 2]).all()
        ids = np.array(exam.ids)
        assert list_ids(amendment["changed"]) == [*ids[(after != before).any(axis=1)]]
        assert list_ids(amendment["protected"]) == [*ids[(after != unprotected).any(axis=1)]]
        for row, total in zip(history[-1].values(), after[:, 3], strict=True):
            x_score, y_score = row["sections"]["X"]["scale_score"], row["sections"]["Y"]["score"]
            assert row["passed"] == (x_score >= 470 and y_score >= 3)
            assert row["grade"] == GRADES[int(total < 240) + int(total < 200)]
            assert total == round(0.3 * x_score + 20 * y_score, 1)
            assert row["rank"] == 1 + (after[:, 3] > total).sum()
            assert exam.get_result(row["examinee_id"]) == row
    assert [exam.get_results(version=number + 1) for number in range(len(history))] == history


def test_a_rank_falls_only_behind_higher_scores_and_a_pass_on_it_is_retained(api):
    exam = Exam(api)
    exam.publish(pass_rule={"minimums": {"percentile": 50}})
    before = exam.get_results()
    exam.amend(changes=[{"item_id": item_id, "key": "A|B|C"} for item_id in exam.item_ids[:4]])
    after = exam.get_results()
    scores = np.array([row["score"] for row in after.values()])
    assert any(row["rank"] > before[name]["rank"] for name, row in after.items())
    assert any(row["passed"] and row["percentile"] < 50 for row in after.values())
    for name, row in after.items():
        assert row["score"] >= before[name]["score"]
        assert row["passed"] >= before[name]["passed"]
        assert row["rank"] == 1 + (scores > row["score"]).sum()


def test_accepting_a_second_answer_fails_no_passer(api):
    exam = Exam(api, 600, 30)
    exam.publish(scale=SCALE, model="2pl", pass_rule={"minimums": {"X_scale_score": 450}})
    published = exam.get_results()
    amendment = exam.amend(changes=[{"item_id": "q2", "key": "A|B"}])
    unprotected, amended = exam.job.get_examinees(), exam.get_results()
    at_risk_ids = [key for key in exam.ids if published[key]["passed"] > unprotected[key]["passed"]]
    assert at_risk_ids
    assert all(amended[key]["passed"] >= published[key]["passed"] for key in exam.ids)
    assert at_risk_ids == [
        entry["examinee_id"]
        for entry in amendment["protected"]
        if entry["after"]["passed"] > entry["unprotected"]["passed"]
    ]
    table = pl.read_csv(io.BytesIO(api.get(f"{exam.path}/examinees.csv").content))
    assert table["passed"].to_list() == [row["passed"] for row in amended.values()]
    is_protected = pl.col("publication_protected").str.contains("passed")
    assert table.filter(is_protected)["examinee_id"].to_list() == at_risk_ids
    assert table["publication_change"].count() == amendment["changed_count"]
    report = get_report_text(exam, examinee_id=at_risk_ids[0])
    assert all(text in report for text in ("Passed", "you keep", "Official result, version 2"))
    assert "Missed" not in report
    assert "No longer valid: version 1" in get_report_text(exam, examinee_id=exam.ids[0], version=1)
    group_report = get_report_text(exam, attribute="school", group="school0")
    assert group_report.count("Official result, version 2") == 200


def test_a_pass_under_a_lower_minimum_is_explained(api):
    exam = Exam(api)
    exam.publish(pass_rule={"minimums": {"score": 5}})
    amendment = expect_json(
        exam.post_amendment(exam.run_job(pass_rule={"minimums": {"score": 8}})), 201
    )
    report = get_report_text(exam, examinee_id=amendment["protected"][0]["examinee_id"])
    assert all(text in report for text in ("Passed", "Your pass is protected", "Waived"))
    assert "missed" not in report.lower()


def test_a_corrected_sheet_gets_the_result_of_an_identical_sheet(api):
    """The correction applies, and the key changes before it and with it do no harm."""
    exam = Exam(api, 2100, 16)  # the corrected sheets are in the second chunk
    exam.publish(**SETTINGS)
    published, marks = exam.get_results(limit=3000), exam.marks
    exam.amend(changes=REKEY)
    scores = (marks == "A").sum(axis=0)
    model_index = np.flatnonzero((marks[:2] == "A").all(axis=0) & (scores == 8))[0]
    corrected_id, renamed_id = (exam.ids[i] for i in np.flatnonzero(scores > 12)[-2:])
    answers = dict(zip(exam.item_ids, marks[:, model_index].tolist(), strict=True))
    amendment = exam.amend(
        changes=[{"item_id": "q1", "key": "B"}],
        sheets=[
            {"examinee_id": corrected_id, "answers": answers},
            {"examinee_id": renamed_id, "attributes": {"school": "other"}},
            {"examinee_id": "late", "late": True, "answers": answers},
        ],
    )
    assert list_ids(amendment["corrected"]) == [corrected_id, "late"]
    assert corrected_id not in list_ids(amendment["changed"])
    assert amendment["corrected"][1]["before"] is None
    corrected, identical = exam.get_result(corrected_id), exam.get_result(exam.ids[model_index])
    assert corrected["score"] == 8
    assert (get_reported_values(corrected) == get_reported_values(identical)).all()
    assert corrected["rank"] == identical["rank"]
    assert exam.get_result(renamed_id)["score"] >= published[renamed_id]["score"]
    assert exam.get_result("late")["score"] == 6


def test_a_correction_without_a_key_change_applies_in_full(api):
    exam = Exam(api)
    exam.publish(**SETTINGS)
    passer_id = next(key for key, row in exam.get_results().items() if row["passed"])
    sheet = {"examinee_id": passer_id, "answers": dict.fromkeys(exam.item_ids, "B")}
    (entry,) = exam.amend(sheets=[sheet])["corrected"]
    assert (entry["before"]["passed"], entry["after"]["passed"]) == (True, False)
    expected = get_reported_values(exam.job.get_examinees()[passer_id])
    assert (get_reported_values(exam.get_result(passer_id)) == expected).all()


def test_a_correction_removes_no_protection_from_a_higher_minimum(api):
    exam = Exam(api)
    exam.publish(pass_rule={"minimums": {"score": 5}})
    index = np.flatnonzero(((exam.marks == "A").sum(axis=0) == 5) & (exam.marks[0] != "A"))[0]
    exam.settings = {"pass_rule": {"minimums": {"score": 8}}}
    sheet = {"examinee_id": exam.ids[index], "answers": {"q0": "A"}}
    (entry,) = exam.amend(sheets=[sheet])["corrected"]
    assert (entry["after"]["scores"]["score"], entry["after"]["passed"]) == (6, True)
    assert entry["unprotected"]["passed"] is False


def test_a_correction_of_an_imported_attribute_applies(api):
    exam = Exam(api, interview=["10"] * 60)
    exam.publish(
        imports={"oral": {"attribute": "interview"}},
        composites={"final": {"weights": {"score": 1, "oral": 10}}},
        pass_rule={"minimums": {"final": 100}},
    )
    sheet = {"examinee_id": exam.ids[0], "attributes": {"interview": "1"}}
    assert list_ids(exam.amend(sheets=[sheet])["corrected"]) == [exam.ids[0]]
    result = exam.get_result(exam.ids[0])
    assert (result["composites"]["final"], result["passed"]) == (result["score"] + 10, False)


def test_a_new_lenient_rater_is_adjusted_in_a_corrected_sheet(api):
    simulated = simulate_ratings(200, severities=np.linspace(-1, 1, 6), choice_count=6)
    dataset = api.create_dataset(
        simulated.format_responses().encode(), ratings=simulated.format_ratings().encode()
    )
    body = {"job_id": api.run_job(dataset, raters={"points": "adjusted"}).job["id"], "reason": "x"}
    publication = expect_json(api.post("/v1/publications", json=body), 201)
    rating = {"item_id": "essay1", "rater_id": "lenient", "score": 5}
    ratings = [rating | {"examinee_id": f"e{index}"} for index in range(30)]
    revision = {"reason": "Third marking", "ratings": ratings}
    expect_json(api.post(f"/v1/datasets/{dataset['id']}/revisions", json=revision), 201)
    body["job_id"] = api.run_job(dataset, raters={"points": "adjusted"}).job["id"]
    path = f"/v1/publications/{publication['id']}/amendments"
    gains = [
        entry["after"]["scores"]["score"]
        - (entry["unprotected"] or entry["after"])["scores"]["score"]
        for entry in expect_json(api.post(path, json=body), 201)["corrected"]
    ]
    assert len(gains) == 30
    assert np.mean(gains) < 0.15


def test_without_no_detriment_the_job_replaces_every_result(api):
    exam = Exam(api)
    exam.publish(**SETTINGS)
    assert exam.amend(changes=REKEY)["protected_count"]
    amendment = exam.amend(changes=[{"item_id": "q1", "key": "B"}], no_detriment=False)
    assert amendment["protected"] == []
    expected = exam.job.get_examinees()
    assert exam.get_results() == {
        key: row | {"version": 3, "protected": []} for key, row in expected.items()
    }


def test_a_preview_compares_with_the_published_results(api):
    exam = Exam(api)
    exam.publish(pass_rule={"minimums": {"score": 6}})
    exam.amend(changes=REKEY)
    published, published_job = exam.get_results(), exam.job.job
    assert any("passed" in row["protected"] for row in published.values())
    exam.run_job(pass_rule={"minimums": {"score": 2}})
    exam.revise(changes=[{"item_id": "q1", "key": "A|B"}])  # stored, and not yet published
    changes = [{"item_id": "q2", "key": "A|B"}]
    preview = exam.revise(changes=changes, dry_run=True)["impact"]["results"]
    assert preview["job_id"] == published_job["id"]
    exam.settings = {"pass_rule": {"minimums": {"score": 6}}}
    exam.amend(changes=changes)
    amended = exam.get_results()
    expected_ids = [key for key in exam.ids if amended[key]["passed"] != published[key]["passed"]]
    assert list_ids(preview["examinees"]) == expected_ids != []


def test_a_lowered_minimum_does_not_apply_to_a_protected_score(api):
    exam = Exam(api)
    exam.publish(pass_rule={"minimums": {"score": 6}})
    exam.revise(changes=REKEY)
    job = exam.run_job(pass_rule={"minimums": {"score": 5}})
    expect_json(exam.post_amendment(job), 201)
    unprotected = job.get_examinees()
    rows = [row for key, row in exam.get_results().items() if unprotected[key]["score"] == 4]
    protected_rows = [row for row in rows if row["score"] == 5]
    assert protected_rows
    assert not any(row["passed"] for row in rows)
    report = get_report_text(exam, examinee_id=protected_rows[0]["examinee_id"])
    assert "The minimums changed" in report


def test_a_protected_score_keeps_the_raw_cut_of_its_key(api):
    exam = Exam(api, 400, 30)
    exam.publish(pass_rule={"standard": "pass", "cuts": {"X": {"proficiency": 0}}})
    published = exam.get_results()
    exam.amend(changes=[{"item_id": f"q{index}", "key": "B"} for index in (0, 2, 4)])
    unprotected, amended = exam.job.get_examinees(), exam.get_results()
    old_cut, new_cut = (
        rows[exam.ids[0]]["sections"]["X"]["raw_cut"] for rows in (published, unprotected)
    )
    assert new_cut < old_cut
    at_risk_ids = [
        key
        for key, row in amended.items()
        if new_cut <= row["sections"]["X"]["score"] < old_cut and not unprotected[key]["passed"]
    ]
    assert at_risk_ids
    for key, row in amended.items():
        assert row["passed"] == (published[key]["passed"] or unprotected[key]["passed"])
