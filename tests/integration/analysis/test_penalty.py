"""The penalty analysis of a job, and revisions of the points."""

import json

import polars as pl
import pytest

import examlens
from examlens.core.settings import Settings
from tests.support.client import expect_json
from tests.support.exams import get_data_path
from tests.support.in_process import serve_in_process
from tests.support.simulation.penalty import simulate_threshold_exam

EXAM = simulate_threshold_exam(1, 5, 400, 12, caution=0.8)
RESPONSES, ITEMS = EXAM.to_responses(), EXAM.to_items()
PASS_RULE = {"minimums": {"score": 6}}
SCENARIOS = {
    "no_penalty": {"points": {"wrong": 0}, "blanks": "answered"},
    "rescored": {"points": {"wrong": 0}, "blanks": "kept"},
}
JOB = {
    "pass_rule": PASS_RULE,
    "penalty_analysis": {"attribute": "sex", "reference": "M", "scenarios": SCENARIOS},
}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with serve_in_process(Settings(data_dir=tmp_path_factory.mktemp("data"))) as client:
        yield client


def upload_exam(api, wrong=-0.25, responses=RESPONSES):
    return api.create_dataset(responses.write_csv(), ITEMS.write_csv(), points={"wrong": wrong})


def test_the_service_and_the_library_give_the_same_analysis(api, tmp_path):
    results = api.run_job(upload_exam(api), **JOB)
    analysis = expect_json(results.get("penalty-analysis"))
    section = analysis["sections"]["all"]
    assert section["groups"]["F"]["flagged"]
    assert section["groups"]["F"]["propensity"]["mean"] < 0
    assert list(section["scenarios"]) == list(SCENARIOS)
    report = results.get("report").text
    assert "Leaves more blanks" in report
    assert 'href="#penalty"' in report

    examlens.analyze(RESPONSES, ITEMS, options={"points": {"wrong": -0.25}}, job=JOB).write(
        tmp_path
    )
    assert json.loads((tmp_path / "penalty-analysis.json").read_text()) == analysis
    assert "Leaves more blanks" in (tmp_path / "report.html").read_text()


def test_a_job_without_the_analysis_says_why(api):
    unpenalized = api.run_job(upload_exam(api, wrong=0), steps=["profiles"])
    assert expect_json(unpenalized.get("penalty-analysis"))["sections"] == {}
    calibrated = api.run_job(upload_exam(api), steps=["calibration"])
    assert "only calibrated" in expect_json(calibrated.get("penalty-analysis"), 409)["detail"]


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"attribute": "age"}, "attribute"),
        ({"attribute": "sex", "reference": "X"}, "reference"),
        ({"scenarios": {"odd": {"points": {"wrong": 2}}}}, "scenarios.odd.points"),
    ],
)
def test_invalid_settings_are_rejected_before_the_job_is_queued(api, settings, field):
    problem = expect_json(api.submit_job(upload_exam(api), penalty_analysis=settings), 422)
    assert problem["errors"][0]["field"] == f"penalty_analysis.{field}"


def test_an_erased_examinee_leaves_the_analysis(api):
    dataset, job = upload_exam(api), JOB | {"steps": ["profiles"]}
    results = api.run_job(dataset, **job)
    assert api.delete(f"/v1/datasets/{dataset['id']}/examinees/p0").status_code == 204
    expected = api.run_job(upload_exam(api, responses=RESPONSES[1:]), **job)
    sections = [
        expect_json(source.get("penalty-analysis"))["sections"]["all"]
        for source in (results, expected)
    ]
    assert sections[0]["examinee_count"] == 399
    for name in ("points_forgone", "groups"):
        assert sections[0][name] == sections[1][name]
    assert sections[0]["scenarios"]["rescored"] == sections[1]["scenarios"]["rescored"]


def test_a_revision_of_the_points_equals_an_upload_with_them(api):
    dataset = upload_exam(api)
    before, path = api.run_job(dataset, **JOB), f"/v1/datasets/{dataset['id']}/revisions"
    request = {"reason": "The board dropped the penalty.", "points": {"wrong": 0}}
    reply = expect_json(api.post(path, json=request), 201)
    scenario = expect_json(before.get("penalty-analysis"))["scenarios"]["rescored"]
    assert reply["impact"]["results"]["changed_count"] == scenario["newly_passed_count"]["low"] > 0
    assert api.list_all(path)[1]["points"]["wrong"] == 0
    assert expect_json(api.post(path, json=request), 200)["revision"] == 2  # nothing changes
    sheets = {"examinees": [{"examinee_id": "late", "answers": {"q0": "B"}}]}
    live = api.post(f"/v1/calibrations/{before.job['calibration_id']}/scores", json=sheets)
    assert expect_json(live)["superseded"]["revision"] == 2

    revised, uploaded = (
        api.run_job(source, pass_rule=PASS_RULE) for source in (dataset, upload_exam(api, wrong=0))
    )
    assert revised.get_examinees() == uploaded.get_examinees()


def test_the_analysis_runs_on_a_real_exam_by_gender(api):
    responses, covariates = (
        pl.read_csv(get_data_path(f"mathexam14w/{name}.csv"))
        for name in ("responses", "covariates")
    )
    dataset = api.create_dataset(
        responses.join(covariates.select("id", "gender"), on="id").write_csv(),
        "\n".join(["item_id", *responses.columns[1:]]),
        codes={"blank": ["0"], "wrong": ["1"], "correct": ["2"]},
        points={"wrong": -0.25},
    )
    settings = {"attribute": "gender", "scenarios": SCENARIOS}
    unknown, known = (
        expect_json(api.run_job(dataset, penalty_analysis=it).get("penalty-analysis"))["sections"]
        for it in (settings, settings | {"choice_count": 5})
    )
    assert unknown["all"]["blind_guess_points"] is None
    assert unknown["all"]["points_forgone"]["low"] < known["all"]["points_forgone"]["low"] == 0
    assert sum(group["examinee_count"] for group in known["all"]["groups"].values()) == 729
    assert sum(group["blank_gap"] is not None for group in known["all"]["groups"].values()) == 1
