import numpy as np
import pytest

from examlens.psychometrics.models.definitions import CORRECT, WRONG
from tests.support.exams import (
    CODES,
    get_flag_codes,
    get_keyed_files,
    get_section_summary,
    read_exam,
    run_analysis,
    to_wide_csv,
)
from tests.support.simulation.faulty_exams import INJECTED_FLAGS, KINDS, simulate_faulty_exam

DIF = {"attribute": "group", "reference": "a"}


@pytest.mark.parametrize("kind", KINDS)
def test_injected_faults_are_flagged_and_valid_items_are_not(kind):
    rng = np.random.default_rng(0)
    exams = [get_flag_codes(run_analysis(simulate_faulty_exam(kind, 2000, rng))) for _ in range(40)]
    for item_index, code in enumerate(INJECTED_FLAGS):
        assert np.mean([code in codes[item_index] for codes in exams]) >= 0.95, code
    assert (
        np.mean(
            [bool(item_codes) for codes in exams for item_codes in codes[len(INJECTED_FLAGS) :]]
        )
        <= 0.02
    )


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("examinees", "exams"), [(200, 30), (200_000, 1)])
def test_false_positives_stay_rare_in_small_and_large_cohorts(kind, examinees, exams):
    rng = np.random.default_rng(1)
    analyses = (
        run_analysis(simulate_faulty_exam(kind, examinees, rng, faults=False)) for _ in range(exams)
    )
    assert (
        np.mean(
            [bool(item_codes) for analysis in analyses for item_codes in get_flag_codes(analysis)]
        )
        < 0.02
    )


def test_sat12s_miskey_is_flagged_without_any_calibration():
    result = run_analysis(
        read_exam(*get_keyed_files("sat12"), codes={"blank": ["8"]}), steps=["profiles"]
    ).result
    first = result.items[-1].flags[0]
    assert (first.code, first.choice, result.items[-1].verdict) == (
        "possible_miskey",
        "3",
        "reject",
    )
    assert "choice 3" in first.message
    assert [item.item_id for item in result.items if item.verdict == "reject"] == ["Item.32"]
    assert result.summary.flagged_items[0].item_id == "Item.32"
    assert result.calibration is result.items[0].parameters is None


def compute_flags_after_change(change):
    """Return the flags of a valid exam's first item, after applying `change` to its marks."""
    rng = np.random.default_rng(2)
    exam = simulate_faulty_exam("multiple choice", 2000, rng, faults=False)
    marks = np.array(exam.contents.marks)[exam.responses.marks]
    marks[0] = change(marks[0], exam.scheme.items[0].key, rng)
    keys = "item_id,key\n" + "".join(f"{item.item_id},{item.key}\n" for item in exam.scheme.items)
    return get_flag_codes(run_analysis(read_exam(to_wide_csv(marks), keys), steps=["profiles"]))[0]


def test_an_item_at_the_guessing_rate_is_too_hard():
    assert "too_hard" in compute_flags_after_change(
        lambda marks, key, rng: rng.choice(list("ABCDE"), len(marks))
    )


def test_an_item_that_half_of_the_cohort_skips():
    assert compute_flags_after_change(
        lambda marks, key, rng: np.where(rng.random(2000) < 0.5, ".", marks)
    ) == {"high_omission"}


def test_a_reversed_item_has_negative_discrimination():
    def reverse_outcomes(marks, key, rng):
        return np.where(marks == key, rng.choice(sorted(set("ABCDE") - {key}), len(marks)), key)

    assert "negative_discrimination" in compute_flags_after_change(reverse_outcomes)


def test_thresholds_are_settings_of_the_job():
    exam = simulate_faulty_exam("multiple choice", 2000, np.random.default_rng(3))
    assert "too_easy" in get_flag_codes(run_analysis(exam))[2]
    assert "too_easy" not in get_flag_codes(run_analysis(exam, thresholds={"too_easy": 0.995}))[2]


@pytest.mark.parametrize("kind", KINDS)
def test_injected_dif_is_class_b_or_c_and_impact_is_not_flagged(kind):
    rng = np.random.default_rng(4)
    for examinees in [2000] * 10 + [50_000]:
        exam = simulate_faulty_exam(kind, examinees, rng, faults=False, group_gap=0.5, dif=0.8)
        analysis = run_analysis(exam, dif=DIF, steps=["profiles"])
        comparison = analysis.result.items[-1].dif[0]
        assert (
            comparison.group,
            comparison.on,
            comparison.delta < 0,
            comparison.ets_class in "BC",
        ) == (
            "b",
            "correctness",
            True,
            True,
        )
        assert ["dif" in codes for codes in get_flag_codes(analysis)] == [False] * 39 + [True]


def test_dif_in_omission():
    rng = np.random.default_rng(5)
    exam = simulate_faulty_exam(KINDS[0], 20_000, rng, faults=False, group_gap=1, omission_dif=2)
    analysis = run_analysis(exam, dif=DIF, steps=["profiles"])
    correctness, omission = analysis.result.items[-1].dif
    assert (correctness.ets_class, omission.ets_class in "BC", omission.delta > 0) == (
        "A",
        True,
        True,
    )
    assert ["dif" in codes for codes in get_flag_codes(analysis)] == [False] * 39 + [True]


@pytest.mark.parametrize("unseen", [0, 0.05, 0.3])
def test_dif_is_not_misled_by_groups_that_take_easier_booklets(unseen):
    """Two tiers share their middle items. Random missingness makes most item sets rare."""
    rng, examinees = np.random.default_rng(6), 8000
    focal = np.arange(examinees) % 2 == 1
    upper = rng.random(examinees) < np.where(focal, 0.85, 0.15)
    b = np.linspace(-2, 2, 48)[:, None] + 0.8 * focal * (np.arange(48) == 24)[:, None]
    ability = rng.normal(size=examinees) + 0.5 * upper
    outcomes = np.where(rng.logistic(size=b.shape) < 1.2 * (ability - b), CORRECT, WRONG)
    outcomes[:16, upper] = outcomes[32:, ~upper] = 0
    outcomes[rng.random(outcomes.shape) < unseen] = 0
    exam = read_exam(
        to_wide_csv(outcomes, group=np.where(focal, "b", "a")),
        codes=CODES,
        attribute_columns=["group"],
    )
    analysis = run_analysis(exam, dif=DIF, steps=["profiles"])
    assert [n for n, codes in enumerate(get_flag_codes(analysis)) if "dif" in codes] == [24]
    assert analysis.result.items[24].dif[0].delta == pytest.approx(-2.35 * 1.2 * 0.8, abs=0.5)


def test_a_key_shifted_by_a_row_gets_a_warning():
    exam = simulate_faulty_exam("multiple choice", 2000, np.random.default_rng(7), faults=False)
    marks = np.array(exam.contents.marks)[exam.responses.marks]
    keys = np.roll([item.key for item in exam.scheme.items], 1)
    shifted = read_exam(
        to_wide_csv(marks), "item_id,key\n" + "".join(f"q{n},{k}\n" for n, k in enumerate(keys))
    )
    assert [
        warning.code
        for warning in get_section_summary(run_analysis(shifted, steps=["profiles"])).warnings
    ] == [
        "slipped_key",
        "inconsistent_items",
    ]
    assert get_section_summary(run_analysis(exam)).warnings == []
