"""Under a penalty, scale scores follow the rule-based score."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examlens.analysis.pipeline.live import LiveScorer
from examlens.analysis.scoring.conversion import tabulate_form
from examlens.exams.uploads.answer_sheets import AnswerSheet
from examlens.psychometrics.models.definitions import BLANK, CORRECT, NOT_PRESENTED, WRONG
from examlens.schemas.calibration import CalibrationDocument
from tests.support.exams import (
    CODES,
    draw_outcomes,
    draw_parameters,
    get_section_summary,
    read_exam,
    run_analysis,
    simulate,
    to_wide_csv,
)

SCALE = {"slope": 100, "intercept": 500}
GRADES = {"on": "all_scale_score", "minimums": {"A": 560, "B": 500, "C": 430}, "otherwise": "F"}
STEPS = ["scoring"]
# q0 has partial credit, q1 other points, q2 is annulled, q3 is a pretest item, and no one gets q4.
ITEMS = "item_id,key,points_correct,annulled,pretest\n" + "".join(
    f"q{index},{'A|C=0.5' if index == 0 else 'A'},{3 if index == 1 else ''},"
    f"{int(index == 2)},{int(index == 3)}\n"
    for index in range(14)
)


def read_outcomes(outcomes, wrong=-1):
    return read_exam(to_wide_csv(outcomes), codes=CODES, points={"wrong": wrong})


def generate_marks(seed):
    rng = np.random.default_rng(seed)
    truth = draw_parameters("propensity", 14, rng, correlation=rng.uniform(-0.8, 0.8))
    outcomes, _ = simulate(truth, 300, rng)
    outcomes[4][outcomes[4] == CORRECT] = WRONG
    outcomes[-3:, :30] = BLANK  # not reached
    distractors = rng.choice(list("BC"), outcomes.shape)
    return np.select([outcomes == CORRECT, outcomes == BLANK], ["A", "."], distractors)


def score_live(calibration, marks, cut_scores=()):
    sheets = [
        AnswerSheet(examinee_id=str(index), answers={f"q{n}": mark for n, mark in enumerate(sheet)})
        for index, sheet in enumerate(marks.T.tolist())
    ]
    return LiveScorer(calibration).score(sheets, cut_scores)


def count_inversions(points, values):
    """Count the pairs in which one examinee has at least the other's `points`, and a lower
    value."""
    return int(((points[:, None] >= points) & (values[:, None] < values)).sum())


@pytest.mark.parametrize(
    ("model", "estimator"),
    [
        ("propensity", "eap"),
        ("propensity", "eap_joint"),
        ("propensity", "eap_sum"),
        ("omission", "eap"),
        ("1pl", "wle"),
        ("2pl", "eap"),
        ("3pl", "eap"),
    ],
)
@settings(max_examples=3, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10**6), wrong=st.sampled_from([-1, -0.3333, -0.25]))
def test_more_points_never_give_a_lower_result(model, estimator, seed, wrong):
    marks, rng = generate_marks(seed), np.random.default_rng(seed)
    responses = to_wide_csv(marks, weight=rng.uniform(0.5, 2, marks.shape[1]))
    exam = read_exam(responses, ITEMS, points={"wrong": wrong})
    analysis = run_analysis(
        exam,
        steps=STEPS,
        model=model,
        estimator=estimator,
        weights={"attribute": "weight"},
        scale=SCALE,
        grades=GRADES,
        cut_scores=[470],
    )
    scores = analysis.sections["all"]
    random_marks = rng.choice(list("ABC."), (14, 200))
    extreme_marks = np.tile(list("AB"), (14, 1))
    live = score_live(
        analysis.result.calibration, np.hstack([marks, random_marks, extreme_marks]), [470]
    )
    live_scores = live.sections["all"]
    for name in ("scale_score", "scale_score_se", "probability_above_0"):
        assert live_scores[name][:300] == pytest.approx(scores[name], abs=2e-4)
    for columns, release in ((scores, analysis.release), (live_scores, live.release)):
        for values in (columns["scale_score"], columns["probability_above_0"], -release["grade"]):
            assert count_inversions(columns["score"], values) == 0
    assert count_inversions(scores["score"], -scores["rank"]) == 0
    assert np.corrcoef(scores["score"], scores["scale_score"])[0, 1] > 0.85
    assert scores["scale_score"].mean() == pytest.approx(500, abs=10)
    assert [table.exact for table in analysis.score_tables] == [True]


def test_the_basis_changes_only_the_scale_score():
    exam = read_outcomes(draw_outcomes("propensity", 400, 16))
    default = run_analysis(exam, steps=STEPS, scale=SCALE)
    explicit = run_analysis(exam, steps=STEPS, scale=SCALE | {"basis": "proficiency"})
    assert [get_section_summary(analysis).scale.basis for analysis in (default, explicit)] == [
        "score",
        "proficiency",
    ]
    scores = explicit.sections["all"]
    for name in ("proficiency", "proficiency_se", "propensity"):
        assert np.array_equal(default.sections["all"][name], scores[name])
    assert scores["scale_score"] == pytest.approx(500 + 100 * scores["proficiency"])
    assert count_inversions(scores["score"], scores["scale_score"]) > 0


def test_scale_scores_and_errors_match_the_true_proficiency_on_two_forms():
    rng = np.random.default_rng(3)
    outcomes, traits = simulate(draw_parameters("propensity", 24, rng), 8000, rng)
    outcomes[:10, ::2] = NOT_PRESENTED
    scores = run_analysis(read_outcomes(outcomes), steps=STEPS, scale=SCALE).sections["all"]
    errors = (scores["scale_score"] - 500 - 100 * traits[-1]) / scores["scale_score_se"]
    for form_errors in (errors[::2], errors[1::2]):
        assert form_errors.mean() == pytest.approx(0, abs=0.07)
        assert form_errors.std() == pytest.approx(1, abs=0.05)


def test_the_error_at_a_cut_matches_the_scatter_of_raw_scores():
    rng = np.random.default_rng(4)
    outcomes, traits = simulate(draw_parameters("propensity", 24, rng), 20_000, rng)
    analysis = run_analysis(read_outcomes(outcomes), steps=STEPS, scale=SCALE, cut_scores=[500])
    near_mask = np.abs(traits[-1]) < 0.3
    theta, points = traits[-1][near_mask], analysis.total["score"][near_mask]
    slope, intercept = np.polyfit(theta, points, 1)
    expected = 100 * (points - intercept - slope * theta).std() / slope
    assert get_section_summary(analysis).decisions[0].standard_error == pytest.approx(
        expected, rel=0.1
    )


def export_without_basis(calibration):
    """Return the document in the format of 0.2.0."""
    document = calibration.model_dump(mode="json")
    del document["sections"]["all"]["basis_origin"]
    if scale := document["sections"]["all"]["scale"]:
        del scale["basis"]
    for item in document["sections"]["all"]["items"]:
        del item["blank_rate"], item["correct_rate"]
    return document


@pytest.mark.parametrize(
    ("origin", "frozen_basis", "equated_basis"),
    [
        ("default", "score", "score"),
        ("explicit", "proficiency", "proficiency"),
        ("upgrade", "proficiency", "score"),
    ],
)
def test_jobs_take_the_basis_of_their_calibration(origin, frozen_basis, equated_basis):
    exam = read_outcomes(draw_outcomes("propensity", 300, 10))
    scale = SCALE if origin == "default" else SCALE | {"basis": "proficiency"}
    original = run_analysis(exam, steps=STEPS, scale=scale)
    calibration = original.result.calibration
    if origin == "upgrade":
        text = json.dumps(export_without_basis(calibration))
        calibration = CalibrationDocument.model_validate_json(text)
    calibration = CalibrationDocument.model_validate_json(calibration.model_dump_json())
    assert calibration.sections["all"].basis_origin == origin
    for job_scale in (None, SCALE):
        frozen = run_analysis(exam, calibration, steps=STEPS, calibration_id="c", scale=job_scale)
        assert get_section_summary(frozen).scale.basis == frozen_basis
        assert np.array_equal(
            *(analysis.sections["all"]["scale_score"] for analysis in (frozen, original))
        )
    anchors = {"calibration_id": "c", "item_ids": [f"q{index}" for index in range(10)]}
    equated = run_analysis(exam, calibration, steps=STEPS, anchors=anchors)
    assert equated.result.calibration.sections["all"].scale.basis == equated_basis


def list_reached(batch):
    return np.array([row["sections"]["all"]["cuts"][0]["reached"] for row in batch.to_rows()])


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_a_cut_without_a_scale_follows_the_points(is_upgraded):
    marks = generate_marks(1)
    exam = read_exam(to_wide_csv(marks), ITEMS, points={"wrong": -1})
    original = run_analysis(exam, steps=STEPS)
    points, proficiency = (original.sections["all"][name] for name in ("score", "proficiency"))
    assert "scale_score" not in original.sections["all"]
    assert count_inversions(points, proficiency >= 0.2) > 0
    calibration = original.result.calibration
    document = export_without_basis(calibration) if is_upgraded else calibration.model_dump()
    calibration = CalibrationDocument(**document)

    def run_job(reference=None, **job):
        analysis = run_analysis(exam, reference, steps=STEPS, cut_scores=[0.2], **job)
        reached = list_reached(analysis.get_scores(0, len(points)))
        assert get_section_summary(analysis).cuts[0].reached_count == reached.sum()
        return reached

    expected = run_job()
    assert 0.2 < expected.mean() < 0.6
    assert count_inversions(points, expected) == 0
    assert count_inversions(points, run_job(calibration, anchors={"calibration_id": "c"})) == 0
    explicit = run_job(scale={"slope": 1, "intercept": 0, "basis": "proficiency"})
    assert np.array_equal(explicit, proficiency >= 0.2)
    frozen = run_job(calibration, calibration_id="c")
    for reached in (frozen, list_reached(score_live(calibration, marks, [0.2]))):
        assert np.array_equal(reached, explicit if is_upgraded else expected)


def test_a_cut_without_a_scale_or_a_penalty_is_on_proficiency():
    exam = read_outcomes(draw_outcomes("2pl", 300, 10), wrong=0)
    analysis = run_analysis(exam, steps=STEPS, cut_scores=[0.2])
    assert get_section_summary(analysis).scale is None
    reached = list_reached(analysis.get_scores(0, 300))
    assert np.array_equal(reached, analysis.sections["all"]["proficiency"] >= 0.2)


@pytest.mark.parametrize(("wrong", "basis"), [(0, "proficiency"), (-1, "score")])
def test_imported_parameters_get_the_default_basis(wrong, basis):
    items = [{"item_id": f"q{n}", "proficiency": {"a": 1 + n / 8, "b": 0}} for n in range(8)]
    calibration = CalibrationDocument(
        sections={"all": {"model": "2pl", "items": items, "scale": SCALE}},
        rules={"points": {"wrong": wrong}},
    )
    assert calibration.sections["all"].scale.basis == basis
    exam = read_outcomes(draw_outcomes("propensity", 100, 8), wrong)
    scores = run_analysis(exam, calibration, steps=STEPS, calibration_id="c").sections["all"]
    assert (count_inversions(scores["score"], scores["scale_score"]) == 0) == (basis == "score")


@pytest.mark.parametrize("estimator", ["eap", "eap_joint", "eap_sum", "wle"])
@pytest.mark.parametrize("item_count", [12, 150])
def test_a_1pl_table_gives_the_scores_of_the_estimator(estimator, item_count):
    outcomes = draw_outcomes("1pl", 300, item_count)
    outcomes[:, 0], outcomes[:, 1], outcomes[0] = WRONG, CORRECT, CORRECT
    exam = read_outcomes(outcomes, wrong=0)
    analysis = run_analysis(exam, steps=STEPS, model="1pl", estimator=estimator, scale=SCALE)
    (table,), scores = analysis.score_tables, analysis.sections["all"]
    assert table.exact
    for name in ("proficiency", "proficiency_se"):
        expected = [getattr(table.rows[int(points)], name) for points in scores["score"]]
        assert scores[name] == pytest.approx(expected, abs=1e-5)
    assert tabulate_items(analysis.result.calibration, table.item_ids) == table.rows


def tabulate_items(calibration, item_ids):
    section = calibration.sections["all"]
    items = {item.item_id: item for item in section.items}
    return tabulate_form(
        section, [items[item_id] for item_id in item_ids], calibration.rules.points
    )


def test_a_2pl_table_under_wle_is_not_shrunk():
    exam = read_outcomes(draw_outcomes("2pl", 2000, 16), wrong=0)
    analysis = run_analysis(exam, steps=STEPS, model="2pl", estimator="wle")
    (table,), scores = analysis.score_tables, analysis.sections["all"]
    for points in range(1, 16):
        mean = scores["proficiency"][scores["score"] == points].mean()
        assert table.rows[points].proficiency == pytest.approx(mean, abs=0.08)


def test_a_calibration_alone_gives_the_table_of_each_form():
    outcomes = draw_outcomes("propensity", 400, 10)
    outcomes[:3, :150] = NOT_PRESENTED
    analysis = run_analysis(read_outcomes(outcomes, wrong=-0.25), steps=STEPS, scale=SCALE)
    assert len(analysis.score_tables) == 2
    for table in analysis.score_tables:
        assert tabulate_items(analysis.result.calibration, table.item_ids) == table.rows
