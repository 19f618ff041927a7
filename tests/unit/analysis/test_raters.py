"""Raters in combination with the other settings of a job, and in degenerate designs."""

import polars as pl
import pytest

import examlens
from examlens.core.errors import InputError
from tests.support.simulation.raters import simulate_ratings

EXAM = simulate_ratings(300, severities=[-1, -0.5, 0, 0.5, 1], choice_count=8, script_sd=0.4)
RATINGS = EXAM.to_frame()
RESPONSES = pl.read_csv(EXAM.format_responses().encode())
ADJUSTED = {"raters": {"points": "adjusted"}}
PASS_RULE = {"pass_rule": {"minimums": {"score": 9}}}


def build_items(**essay_columns):
    essays = pl.DataFrame({"item_id": ["essay1", "essay2"], "max_score": [5, 5], **essay_columns})
    return pl.concat([pl.DataFrame({"item_id": RESPONSES.columns[1:]}), essays], how="diagonal")


def get_warning_codes(result):
    return {
        warning.code for section in result.summary.sections.values() for warning in section.warnings
    }


def test_the_order_of_the_rows_does_not_matter():
    shuffled = RATINGS.sample(fraction=1, shuffle=True, seed=1)
    first, second = (
        examlens.analyze(ratings=ratings, job=ADJUSTED) for ratings in (RATINGS, shuffled)
    )
    assert first.raters.equals(second.raters)
    assert first.examinees.sort("examinee_id").equals(second.examinees.sort("examinee_id"))


def test_the_count_of_changed_decisions_is_that_between_two_jobs():
    mean, adjusted = EXAM.analyze(PASS_RULE), EXAM.analyze(PASS_RULE | ADJUSTED)
    before, after = mean.examinees["passed"], adjusted.examinees["passed"]
    changes = mean.rater_summary.decision_changes
    assert changes == adjusted.rater_summary.decision_changes
    assert changes.changed_count == (before != after).sum() > 0
    assert changes.fail_to_pass_count == (after & ~before).sum()
    assert changes.grade_changed_count is None


def test_discrepancies_are_complete_and_nearest_a_cut_first():
    result = EXAM.analyze(PASS_RULE)
    scripts = RATINGS.group_by("examinee_id", "item_id").agg(
        range=pl.max("score") - pl.min("score")
    )
    listed = result.rating_discrepancies.join(
        result.examinees, "examinee_id", maintain_order="left"
    )
    expected = scripts.filter(pl.col("range") > 1).sort("examinee_id", "item_id").rows()
    assert sorted(listed.select("examinee_id", "item_id", "difference").rows()) == expected
    assert (listed["score"] - 9).abs().is_sorted()
    assert EXAM.analyze({"raters": {"max_difference": 5}}).rating_discrepancies.is_empty()


def test_a_missing_script_is_reported():
    ratings = RATINGS.filter((pl.col("examinee_id") != "e7") | (pl.col("item_id") != "essay2"))
    result = examlens.analyze(RESPONSES, ratings=ratings)
    unrated = result.rating_discrepancies.filter(reason="unrated")
    assert unrated.select("examinee_id", "item_id").rows() == [("e7", "essay2")]
    assert "unrated_scripts" in get_warning_codes(result)


def test_a_blank_script_counts_as_one_rating_of_zero():
    def analyze_with(score):
        ratings = RATINGS.filter((pl.col("examinee_id") != "e7") | (pl.col("item_id") != "essay1"))
        row = {"examinee_id": "e7", "item_id": "essay1", "rater_id": "new", "score": score}
        ratings = pl.concat([ratings, pl.DataFrame([row], RATINGS.schema)])
        result = examlens.analyze(RESPONSES, ratings=ratings, calibration=calibration)
        return result.examinees.select("score", "all_proficiency").row(7)

    calibration = EXAM.analyze().calibration
    assert analyze_with(None) == analyze_with(0)


def test_a_frozen_job_repeats_the_scores_and_states_its_assumption():
    result = EXAM.analyze(ADJUSTED)
    frozen = EXAM.analyze(calibration=result.calibration.model_dump(mode="json"))
    assert frozen.examinees.equals(result.examinees)
    assert "new_raters" not in get_warning_codes(frozen)
    renamed = RATINGS.with_columns(pl.col("rater_id") + "x")
    frozen = examlens.analyze(RESPONSES, ratings=renamed, calibration=result.calibration)
    assert "new_raters" in get_warning_codes(frozen)
    assert frozen.examinees["score"].equals(EXAM.analyze().examinees["score"])
    assert frozen.raters["severity"].is_null().all()


def test_a_late_batch_without_a_top_score_is_told_to_state_the_maximum():
    calibration, ratings = EXAM.analyze().calibration, RATINGS.filter(pl.col("score") < 5)
    with pytest.raises(InputError, match="give that `max_score`"):
        examlens.analyze(RESPONSES, ratings=ratings, calibration=calibration)
    result = examlens.analyze(RESPONSES, build_items(), ratings=ratings, calibration=calibration)
    assert result.examinees["all_proficiency"].is_not_null().all()


def test_adjusted_points_reach_topics_and_a_scale_that_is_based_on_points():
    job = ADJUSTED | {"scale": {"intercept": 500, "slope": 100}}
    options, items = {"points": {"wrong": -0.25}}, build_items(topics=["writing", "writing"])
    examinees = EXAM.analyze(job, items=items, options=options).examinees
    choice_points = 1.25 * EXAM.correct.sum(axis=0) - 2
    assert (examinees["score"] - examinees["topic_writing"]).to_numpy() == pytest.approx(
        choice_points
    )
    assert examinees["score"].n_unique() > 100
    assert examinees.sort("score")["all_scale_score"].is_sorted()


@pytest.mark.parametrize("column", ["pretest", "annulled"])
def test_an_unscored_item_does_not_affect_proficiency(column):
    result = EXAM.analyze(items=build_items(**{column: [False, True]}))
    expected = examlens.analyze(RESPONSES, ratings=RATINGS.filter(item_id="essay1"))
    assert result.examinees["all_proficiency"].equals(expected.examinees["all_proficiency"])
    assert set(result.rating_discrepancies["item_id"]) == {"essay1"}


@pytest.mark.parametrize(
    "job",
    [
        {"model": "3pl"},
        {"model": "omission", "estimator": "eap_joint"},
        {"groups": {"attribute": "half", "reference": "0"}, "weights": {"attribute": "weight"}},
        {"steps": ["calibration"], **ADJUSTED, **PASS_RULE},
    ],
)
def test_severities_are_recovered_under_other_settings(job, tmp_path):
    index = pl.int_range(pl.len())
    responses = RESPONSES.with_columns(half=index % 2, weight=1 + index % 3)
    options = {"attribute_columns": ["half", "weight"]}
    result = examlens.analyze(responses, options=options, ratings=RATINGS, job=job)
    assert result.raters["severity"].to_numpy() == pytest.approx(EXAM.severities, abs=0.3)
    result.write(tmp_path)


def test_agreement_needs_no_model(tmp_path):
    result = EXAM.analyze({"steps": ["profiles"]})
    assert result.raters["severity"].is_null().all()
    assert result.raters["exact_agreement"].equals(EXAM.analyze().raters["exact_agreement"])
    result.write(tmp_path)


@pytest.mark.parametrize(
    ("job", "field"),
    [
        ({"estimator": "eap_sum"}, "estimator"),
        ({"rated_model": "grm"}, "rated_model"),
        ({"steps": ["profiles"], **ADJUSTED}, "raters.points"),
    ],
)
def test_settings_that_would_ignore_severity_are_refused(job, field):
    with pytest.raises(InputError) as error:
        EXAM.analyze(job)
    assert error.value.faults[0].field == field


@pytest.mark.parametrize(
    "ratings",
    [
        RATINGS.head(1),
        RATINGS.head(12),
        RATINGS.with_columns(score=3),
        RATINGS.with_columns(score=pl.col("score") > 2).cast({"score": int}),
        RATINGS.with_columns(score=pl.col("score") * 19 + pl.int_range(pl.len()) % 5),
        RATINGS.with_columns(pl.col("score").first().over("examinee_id", "item_id")),
        RATINGS.with_columns(score=pl.when(rater_id="R00").then(0).otherwise("score")),
        RATINGS.with_columns(rater_id=pl.int_range(pl.len())),
        RATINGS.unique(["examinee_id", "item_id"], keep="first").with_columns(rater_id=1),
        RATINGS.filter(pl.col("item_id").str.tail(1) == pl.col("examinee_id").str.tail(1)),
    ],
    ids=[
        "one rating",
        "three examinees",
        "constant",
        "binary",
        "fine scale",
        "perfect agreement",
        "extreme rater",
        "one rating per rater",
        "one rater",
        "optional items",
    ],
)
def test_a_degenerate_design_gives_points_on_the_scale(ratings, tmp_path):
    job = ADJUSTED | {"pass_rule": {"minimums": {"score": 2}}, "cut_scores": [0]}
    result = examlens.analyze(ratings=ratings, job=job)
    maximum = ratings.group_by("item_id").agg(pl.max("score"))["score"].sum()
    assert result.examinees["score"].is_between(0, maximum).all()
    assert result.raters["rating_count"].sum() == ratings.height
    result.write(tmp_path)
