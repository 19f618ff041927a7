import io

import numpy as np
import polars as pl
import pytest

from examlens.psychometrics.models.definitions import BLANK, CORRECT, NOT_PRESENTED, WRONG
from examlens.report.output_directory import write_output_directory
from tests.support.client import expect_json
from tests.support.exams import (
    CODES,
    analyze_outcomes,
    draw_outcomes,
    get_section_summary,
    read_exam,
    run_analysis,
    to_wide_csv,
)

SCALE = {"slope": 10, "intercept": 50, "decimals": 0}
GRADES = {"on": "all_scale_score", "minimums": {"=A": 60, "B": 45}, "otherwise": "F"}


def test_a_job_and_its_frozen_copy_follow_the_table(api):
    outcomes = draw_outcomes("2pl", 600, 10)
    outcomes[:3, :200] = NOT_PRESENTED
    dataset = api.create_dataset(to_wide_csv(outcomes), codes=CODES)
    job = api.run_job(dataset, model="2pl", estimator="eap_sum", scale=SCALE, grades=GRADES)
    tables = api.list_all(f"{job.path}/score-table", limit=1)
    assert [(entry["examinee_count"], len(entry["rows"]), entry["exact"]) for entry in tables] == [
        (400, 11, True),
        (200, 8, True),
    ]
    for index, examinee in enumerate(job.get_table().rows(named=True)):
        row = tables[index < 200]["rows"][int(examinee["score"])]
        for name in ("score", "proficiency", "proficiency_se", "scale_score"):
            assert row[name] == examinee[f"all_{name}"]
        scaled = row["scale_score"]
        assert row["grade"] == ("=A" if scaled >= 60 else "B" if scaled >= 45 else "F")
    frozen = api.run_job(dataset, calibration_id=job.job["calibration_id"], grades=GRADES)
    assert expect_json(frozen.get("score-table"))["data"] == tables
    csv = pl.read_csv(io.BytesIO(job.get("score-table.csv").content))
    assert (csv.height, set(csv["grade"])) == (19, {"'=A", "B", "F"})
    expect_json(api.get("/v1/jobs/none/score-table"), 404)


def test_a_job_without_scoring_has_no_tables(api):
    dataset = api.create_dataset(to_wide_csv(draw_outcomes("2pl", 100, 6)), codes=CODES)
    job = api.run_job(dataset, steps=["profiles"])
    assert expect_json(job.get("score-table")) == {"data": [], "next_cursor": None}
    assert job.get("score-table.csv").text.startswith("section,form,score,")


@pytest.mark.parametrize(("model", "exact"), [("1pl", True), ("2pl", False)])
def test_an_item_outside_the_model_still_counts_in_the_raw_score(model, exact):
    outcomes = draw_outcomes(model, 500, 8)
    outcomes[0] = CORRECT
    (table,) = analyze_outcomes(outcomes, model=model).score_tables
    assert ([row.score for row in table.rows], table.exact) == (list(range(9)), exact)


def test_negative_marking_gives_only_the_scores_that_can_occur():
    exam = read_exam(
        to_wide_csv(draw_outcomes("propensity", 500, 6)), codes=CODES, points={"wrong": -0.25}
    )
    (table,) = run_analysis(exam, estimator="eap_sum").score_tables
    sums = {correct - wrong / 4 for correct in range(7) for wrong in range(7 - correct)}
    assert ([row.score for row in table.rows], table.exact) == (sorted(sums), True)


def test_an_item_pool_gets_twenty_tables_and_cuts_that_nobody_reaches_are_certain():
    outcomes = draw_outcomes("2pl", 400, 14)
    outcomes[np.random.default_rng(0).random(outcomes.shape) < 0.3] = NOT_PRESENTED
    rule = {"minimums": {"score": 15, "all_proficiency": 50}}
    analysis = analyze_outcomes(outcomes, model="2pl", pass_rule=rule)
    assert len(analysis.score_tables) == 20
    assert analysis.score_tables[0].form_count == len(np.unique(outcomes > 0, axis=1).T)
    accuracies = [
        (entry.accuracy, entry.standard_error) for entry in get_section_summary(analysis).decisions
    ]
    assert accuracies == [(1, None)] * 2


def test_a_penalty_under_a_model_without_blanks_keeps_the_pass_rate():
    outcomes = draw_outcomes("2pl", 4000, 16)
    outcomes[(outcomes == WRONG) & (np.random.default_rng(0).random(outcomes.shape) < 0.6)] = BLANK
    exam = read_exam(to_wide_csv(outcomes), codes=CODES, points={"wrong": -1})
    analysis = run_analysis(exam, model="2pl", pass_rule={"minimums": {"score": 5}})
    (decision,) = get_section_summary(analysis).decisions
    passed = (analysis.total["score"] >= 5).mean()
    assert decision.expected_pass_share == pytest.approx(passed, abs=0.02)


def test_the_directory_has_a_table_only_while_there_is_a_scale(tmp_path):
    outcomes = draw_outcomes("2pl", 100, 4)
    write_output_directory(analyze_outcomes(outcomes, scale=SCALE), tmp_path, [])
    assert pl.read_csv(tmp_path / "score-table.csv")["score"].to_list() == [0, 1, 2, 3, 4]
    write_output_directory(analyze_outcomes(outcomes), tmp_path, [])
    assert not (tmp_path / "score-table.csv").exists()
