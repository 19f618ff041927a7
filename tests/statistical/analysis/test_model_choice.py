"""Model selection, and the treatment of not-reached items."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from examlens.exams.choices import count_choices
from examlens.exams.marking import Marking
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix, SparseCodeMatrix
from examlens.psychometrics.models.definitions import BLANK, CORRECT, WRONG
from examlens.psychometrics.models.not_reached import find_not_reached
from tests.support.exams import (
    CODES,
    analyze_outcomes,
    build_keyed_exam,
    draw_outcomes,
    draw_parameters,
    get_enem_files,
    get_flag_codes,
    get_node_values,
    get_section_summary,
    read_exam,
    run_analysis,
    simulate,
    to_wide_csv,
)


@pytest.mark.parametrize(
    ("points", "model"),
    [
        ({}, "2pl"),
        ({"wrong": -0.25}, "propensity"),
        ({"blank": 0.2}, "propensity"),
        ({"wrong": -1, "blank": -1}, "2pl"),
    ],
)
@pytest.mark.parametrize("source", ["2pl", "propensity"])
def test_auto_follows_the_points_and_not_the_blank_proportion(source, points, model):
    summary = get_section_summary(
        run_analysis(
            read_exam(to_wide_csv(draw_outcomes(source, 300, 8)), codes=CODES, points=points)
        )
    )
    assert (summary.model, "blank" in summary.model_reason) == (model, model == "propensity")


@pytest.mark.parametrize(
    ("source", "examinees", "model", "reason"),
    [
        ("3pl", 8000, "3pl", "on all 8,000"),
        ("3pl", 40_000, "3pl", "on a sample of 10,000"),
        ("2pl", 8000, "2pl", "lower BIC"),
        ("3pl", 400, "2pl", "need 500 examinees"),
    ],
)
def test_auto_compares_2pl_and_3pl_on_choice_items(source, examinees, model, reason):
    rng = np.random.default_rng(0)
    truth = draw_parameters(source, 25, rng)
    truth.nodes[..., :2] = truth.nodes[..., :2] * 1.5 - [0, 1]
    exam = build_keyed_exam(simulate(truth, examinees, rng)[0], "ABCDE", rng)
    summary = get_section_summary(run_analysis(exam))
    assert (summary.model, reason in summary.model_reason) == (model, True)
    assert (
        summary.log_likelihood
        == get_section_summary(run_analysis(exam, model=model)).log_likelihood
    )


def test_auto_picks_3pl_on_enem():
    assert (
        get_section_summary(run_analysis(read_exam(*get_enem_files(), layout="string"))).model
        == "3pl"
    )


def test_each_item_has_its_own_number_of_choices():
    rng, choice_sets = np.random.default_rng(1), ["TF", "AB", "ABCD", "ABCDE", "ABDE"]
    marks = np.array([rng.choice(list(choices), 2000) for choices in choice_sets])
    marks[1, :3] = "E"  # stray marks
    items = "item_id,key\n" + "".join(
        f"q{n},{choices[0]}\n" for n, choices in enumerate(choice_sets)
    )
    exam = read_exam(to_wide_csv(marks), items, choices=list("ABCDEFT"))
    marking, mark_counts = (
        Marking.from_scheme(exam.scheme, exam.contents.marks, exam.contents.own_marks),
        exam.contents.get_mark_counts(),
    )
    assert count_choices(marking, mark_counts, exam.scheme.rules.choices).tolist() == [
        2,
        2,
        4,
        5,
        5,
    ]


def test_true_false_items_get_lower_asymptotes_near_a_half():
    rng = np.random.default_rng(2)
    truth = draw_parameters("3pl", 20, rng)
    truth.nodes[..., 2] = 0.5
    analysis = run_analysis(build_keyed_exam(simulate(truth, 3000, rng)[0], "TF", rng), model="3pl")
    assert get_node_values(analysis, "proficiency", "c").mean() == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize(("model", "items"), [("2pl", 10), ("2pl", 30), ("propensity", 20)])
def test_in_a_class_of_thirty_eap_is_no_worse_than_number_correct(model, items):
    rng, replications = np.random.default_rng(3), []
    for _ in range(100):
        outcomes, theta = simulate(draw_parameters(model, items, rng), 30, rng)
        analysis = analyze_outcomes(outcomes, model=model, steps=["scoring"])
        scores = analysis.sections["all"]
        eap, correct = np.corrcoef([theta[-1], scores["proficiency"], scores["correct"]])[0, 1:]
        replications.append((eap, correct, get_section_summary(analysis).reliability, eap**2))
        assert np.nanmax(np.abs(get_node_values(analysis, "proficiency", "a"))) < 4
    eap, correct, reliability, true_reliability = np.mean(replications, axis=0)
    assert eap >= correct
    assert reliability == pytest.approx(true_reliability, abs=0.05)


@given(
    st.lists(
        st.lists(st.sampled_from([0, BLANK, BLANK, WRONG, CORRECT]), min_size=6, max_size=6),
        min_size=1,
    ),
    st.permutations(range(6)),
    st.booleans(),
)
def test_not_reached_are_the_blanks_after_the_last_answer_but_the_first(sheets, order, is_sparse):
    outcomes = np.array(sheets, dtype=np.uint8).T
    not_reached_mask = np.zeros(outcomes.shape, dtype=bool)
    cells = DenseCodeMatrix(outcomes)
    cells = SparseCodeMatrix(cells.to_sparse()) if is_sparse else cells
    not_reached_mask[find_not_reached(cells, [(np.array(order), np.arange(len(sheets)))])] = True
    for sheet, sheet_mask in zip(sheets, not_reached_mask.T, strict=True):
        last = max((n for n, item in enumerate(order) if sheet[item] > BLANK), default=-1)
        blanks = [item for item in order[last + 1 :] if sheet[item] == BLANK]
        assert set(np.flatnonzero(sheet_mask)) == set(blanks[1:])


def apply_time_limit(outcomes, rng, proportion, first_stop):
    items, examinees = outcomes.shape
    stop = np.where(
        rng.random(examinees) < proportion, rng.integers(first_stop, items, examinees), items
    )
    return np.where(np.arange(items)[:, None] < stop, outcomes, BLANK).astype(np.uint8), stop


def test_speededness_does_not_bias_the_last_items_difficulties():
    rng = np.random.default_rng(4)
    untimed = draw_outcomes("2pl", 20_000, 40)
    timed, stop = apply_time_limit(untimed, rng, 0.25, 25)
    analysis, as_blank = analyze_outcomes(timed), analyze_outcomes(timed, not_reached="blank")
    truth = get_node_values(analyze_outcomes(untimed), "proficiency", "b")[-5:]
    assert np.abs(get_node_values(analysis, "proficiency", "b")[-5:] - truth).max() < 0.1
    assert np.abs(get_node_values(as_blank, "proficiency", "b")[-5:] - truth).min() > 0.2
    assert get_section_summary(analysis).reached_end_count == (stop >= 39).sum()
    last = analysis.result.items[-1]
    assert (last.counts.blank, last.not_reached_count) == ((stop < 40).sum(), (stop < 39).sum())
    assert last.statistics.share_correct == pytest.approx(np.mean(timed[-1, stop >= 39] == CORRECT))
    assert get_section_summary(analysis).alpha == get_section_summary(as_blank).alpha


def test_not_reached_follows_each_booklets_order():
    rng, untimed = np.random.default_rng(5), draw_outcomes("2pl", 1000, 10)
    by_position, stop = apply_time_limit(untimed, rng, 0.3, 7)
    booklet = np.array(["up", "down"] * 500)
    orders = {"up": range(10), "down": range(9, -1, -1)}
    booklets = "booklet,position,item_id\n" + "".join(
        f"{name},{n + 1},q{item}\n"
        for name, order in orders.items()
        for n, item in enumerate(order)
    )
    by_item = np.where(booklet == "up", by_position, by_position[::-1])
    for cells, answers_by in ((by_position, "position"), (by_item, "item")):
        exam = read_exam(
            to_wide_csv(cells, booklet=booklet), None, booklets, codes=CODES, answers_by=answers_by
        )
        not_reached_counts = [item.not_reached_count for item in run_analysis(exam).result.items]
        assert [not_reached_counts[9], not_reached_counts[4], not_reached_counts[0]] == [
            (stop[::2] < 9).sum(),
            0,
            (stop[1::2] < 9).sum(),
        ]


def test_under_a_penalty_no_blank_is_treated_as_not_reached():
    timed, _ = apply_time_limit(draw_outcomes("2pl", 400, 10), np.random.default_rng(6), 0.3, 5)
    analysis = run_analysis(
        read_exam(to_wide_csv(timed), codes=CODES, points={"wrong": -1}), model="2pl"
    )
    assert get_section_summary(analysis).reached_end_count is None
    assert analysis.result.items[-1].not_reached_count == 0


@pytest.mark.parametrize("model", ["auto", "propensity"])
def test_early_stops_and_isolated_blanks_flag_no_item(model):
    rng = np.random.default_rng(7)
    timed, _ = apply_time_limit(draw_outcomes("2pl", 400, 9, seed=1), rng, 0.1, 1)
    isolated = draw_outcomes("propensity", 470, 18, seed=1)
    isolated[[4, 17]] = np.maximum(isolated[[4, 17]], WRONG)
    isolated[4, 0] = isolated[17, 1] = BLANK
    for outcomes in (timed, isolated):
        assert not any(get_flag_codes(analyze_outcomes(outcomes, model=model)))
