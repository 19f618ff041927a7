from itertools import combinations

import numpy as np
import pytest

from examlens.analysis.similarity import screen as screening
from examlens.core.errors import InputError
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix
from examlens.psychometrics.similarity import scan
from examlens.psychometrics.similarity.choice_curves import LEVELS, ChoiceCurves, Choices
from examlens.psychometrics.similarity.response_style import find_patterned_runs
from examlens.psychometrics.similarity.saddlepoint import compute_log_tail
from tests.support.exams import get_enem_files, get_keyed_files, read_exam, to_wide_csv
from tests.support.simulation.similarity_simulation import (
    LETTERS,
    add_atypical_sheets,
    get_flagged_pairs,
    run_screen,
    simulate_honest_sheets,
)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw_true_curves(rng, items):
    correct = np.tile([True, False, False, False], (items, 1))
    weight = np.exp(rng.normal(0, 0.7, (items, 4)) + 1.3 * correct * LEVELS[:, None, None])
    return ChoiceCurves(
        Choices(np.ones_like(correct), correct), weight / weight.sum(2, keepdims=True)
    )


def draw_choices(probability, rng, size=None):
    """Draw zero-based choices from `probability` along its last axis."""
    uniform = rng.random(size or probability.shape[:-1])
    return (uniform[..., None] > probability.cumsum(axis=-1)).sum(axis=-1)


def test_the_tail_matches_simulated_pairs_with_the_expected_scores(rng):
    curves = draw_true_curves(rng, 60)
    probabilities, residuals = curves.probability[[21, 23]], []
    for p in probabilities:
        chosen = draw_choices(p, rng, (20_000, 60))
        deviation = (chosen == 0).sum(axis=1) - p[:, 0].sum()
        conditioned = chosen[rng.random(len(deviation)) < np.exp(-(deviation**2) / 2)][:3000]
        residuals.append((np.eye(4)[conditioned] - p).reshape(len(conditioned), -1))
    simulated = (residuals[0] @ residuals[1].T).ravel()
    rates = np.array([1e-2, 1e-3, 1e-4])
    first, second = (np.repeat(p.T[None], 3, axis=0) for p in probabilities)
    tails = compute_log_tail(
        first, second, curves.choices.correct.T, np.quantile(simulated, 1 - rates)
    )
    assert np.exp(tails) == pytest.approx(rates, rel=0.25)


def test_curves_recover_the_true_probabilities(rng):
    truth = draw_true_curves(rng, 10)
    counts = rng.multinomial(2000, truth.probability).transpose(1, 2, 0).astype(float)
    assert ChoiceCurves.fit(truth.choices, counts).probability == pytest.approx(
        truth.probability, abs=0.02
    )


def test_the_scan_matches_the_reference_z_for_each_pair_in_a_group(rng, monkeypatch):
    monkeypatch.setattr(scan, "BLOCK", 8)
    monkeypatch.setattr(scan, "MIN_EXCESS", -np.inf)
    curves, sizes = draw_true_curves(rng, 30), np.array([1, 3, 3, 5, 20, 20])
    level = rng.integers(5, 26, sizes.sum())
    p = curves.probability[level]
    answers = (1 + draw_choices(p, rng)) * (rng.random(p.shape[:2]) < 0.9)
    residual = (np.eye(5)[answers][..., 1:] - p) * (answers > 0)[..., None]
    covariance = p[..., None] * (np.eye(4) - p[:, :, None]) * (answers > 0)[..., None, None]
    group = np.repeat(np.arange(len(sizes)), sizes)
    expected = {
        (a, b): np.sum(residual[a] * residual[b]) / np.sqrt(np.sum(covariance[a] * covariance[b]))
        for a, b in combinations(range(len(group)), 2)
        if group[a] == group[b]
    }
    candidates = scan.PairScan(
        curves, DenseCodeMatrix(answers.T), level, critical_z=0
    ).find_candidates(sizes)
    assert len(candidates.z) == len(expected)
    by_pair = dict(zip(map(tuple, candidates.pairs.tolist()), candidates.z, strict=True))
    assert by_pair == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("sheet", "expected"),
    [
        ("BDCCCCCCAB", "..######.."),
        ("BDCCCCCABD", ".........."),
        ("CABCDABCDABCB", ".###########."),
        ("DAAAABBBBCCCCA", ".############."),
        ("ABCDCBABCDCBAD", "#############."),
    ],
)
def test_patterns(sheet, expected):
    letters = np.array([list(sheet.encode())])
    wrong = np.ones(letters.shape, dtype=bool)
    assert "".join(np.where(find_patterned_runs(letters, wrong, 4)[0], "#", ".")) == expected
    assert not find_patterned_runs(letters, ~wrong, 4).any()


def test_a_copy_is_listed_with_the_counts_on_its_sheets(rng):
    simulation = simulate_honest_sheets(300, rng)
    source = int(np.argsort((simulation.marks == simulation.keys[:, None]).sum(axis=0))[150])
    simulation.copy(source, 299, 0.7, rng)
    screened = run_screen(exam := simulation.to_exam())
    (pair,) = screened.pairs
    first, second = simulation.marks[:, [source, 299]].T
    same = (first == second) & (first != ".")
    assert pair.examinees == (source, 299)
    assert pair.compared_count == np.sum((first != ".") & (second != "."))
    assert pair.identical_count == same.sum() > pair.expected_identical + 15
    assert pair.identical_wrong_count == np.sum(same & (first != simulation.keys))
    assert 0 < pair.expected_identical_wrong < pair.identical_wrong_count / 2
    assert pair.adjusted_p_value / pair.p_value == pytest.approx(300 * 299 / 2)
    assert run_screen(exam).pairs == screened.pairs


def test_only_pairs_of_one_group_are_screened(rng):
    simulation = simulate_honest_sheets(200, rng)
    simulation.marks[:, 0] = rng.choice(LETTERS, 100)
    simulation.marks[:, [1, 2, 4]] = simulation.marks[:, [0]]
    simulation.marks[:, 6] = "."
    group = np.arange(200) % 2 * 7
    group[4] = -1
    screened = run_screen(simulation.to_exam(), group)
    assert get_flagged_pairs(screened) == {(0, 2)}
    assert np.flatnonzero(~screened.screened).tolist() == [4, 6]
    assert screened.screened_pair_count == 98 * 97 // 2 + 100 * 99 // 2


@pytest.mark.parametrize("examinees", [30, 50, 1000])
def test_ten_identical_sheets_are_all_linked(rng, examinees, monkeypatch):
    simulation = simulate_honest_sheets(examinees, rng)
    middle = np.argsort((simulation.marks == simulation.keys[:, None]).sum(axis=0))[examinees // 2]
    simulation.marks[:, [0, middle]] = simulation.marks[:, [middle, 0]]
    simulation.marks[:, :10] = simulation.marks[:, [0]]
    group = np.arange(examinees) // 50
    assert get_flagged_pairs(run_screen(simulation.to_exam(), group)) == set(
        combinations(range(10), 2)
    )
    monkeypatch.setattr(screening, "MAX_PAIRS", 7)
    capped = run_screen(simulation.to_exam(), group)
    assert (len(capped.pairs), capped.flagged_count) == (7, 45)


@pytest.mark.parametrize("examinees", [30, 600])
def test_similar_independent_sheets_are_not_flagged(rng, examinees):
    simulation = simulate_honest_sheets(examinees, rng, correlation=0.3)
    add_atypical_sheets(simulation, rng)
    simulation.marks[15:, 12:14] = "."
    assert not run_screen(simulation.to_exam()).pairs


def test_a_second_ability_causes_no_flag(rng):
    simulation = simulate_honest_sheets(2000, rng, items=200, correlation=0)
    assert not run_screen(simulation.to_exam()).pairs


def simulate_with_copy(rng, examinees=200, items=100):
    """Simulate a cohort whose first two examinees are identical, and of average ability."""
    simulation = simulate_honest_sheets(examinees, rng, items)
    correct_counts = (simulation.marks == simulation.keys[:, None]).sum(axis=0)
    median_examinee = np.argmin(
        np.abs(correct_counts - 0.55 * items) + (simulation.marks == ".").sum(axis=0)
    )
    simulation.marks[:, [0, median_examinee]] = simulation.marks[:, [median_examinee, 0]]
    simulation.marks[:, 1] = simulation.marks[:, 0]
    return simulation


def test_scored_answers_are_screened_except_for_trailing_zeros(rng):
    simulation = simulate_with_copy(rng)
    scores = (simulation.marks == simulation.keys[:, None]).astype(int)
    scores[:50, 2:4], scores[50:, 2:4] = 1, 0
    assert get_flagged_pairs(run_screen(read_exam(to_wide_csv(scores)))) == {(0, 1)}


def test_a_code_for_wrong_is_not_treated_as_a_choice(rng):
    simulation = simulate_with_copy(rng)
    simulation.marks[::2, 2:4] = "X"
    items = "item_id,key\n" + "".join(f"q{n},{key}\n" for n, key in enumerate(simulation.keys))
    assert get_flagged_pairs(
        run_screen(read_exam(to_wide_csv(simulation.marks), items, codes={"wrong": ["X"]}))
    ) == {(0, 1)}


def test_written_answers_count_and_rated_items_do_not(rng):
    simulation = simulate_with_copy(rng)
    numbers = np.searchsorted(LETTERS, simulation.marks) + 1
    numbers[:10, 2:] = np.where(rng.random((10, 198)) < 0.3, rng.integers(500, size=(10, 198)), 1)
    keys = np.searchsorted(LETTERS, simulation.keys) + 1
    items = "item_id,type,key,max_score\n" + "".join(
        f"q{n},numeric,{key},\n" if n < 90 else f"q{n},rated,,4\n" for n, key in enumerate(keys)
    )
    screened = run_screen(
        read_exam(to_wide_csv(np.where(simulation.marks == ".", "", numbers.astype(str))), items)
    )
    assert (get_flagged_pairs(screened), screened.item_count) == ({(0, 1)}, 90)


def test_an_exam_of_rated_items_screens_nobody(rng):
    items = "item_id,max_score\n" + "".join(f"q{n},4\n" for n in range(5))
    screened = run_screen(read_exam(to_wide_csv(rng.integers(5, size=(5, 40))), items))
    assert (screened.item_count, screened.screened_pair_count) == (0, 0)


def test_a_sparse_pool(rng):
    simulation = simulate_with_copy(rng, examinees=600, items=400)
    presented_mask = rng.random(simulation.marks.shape) < 0.15
    presented_mask[:, 1] = presented_mask[:, 0]
    items = "item_id,key\n" + "".join(f"q{n},{key}\n" for n, key in enumerate(simulation.keys))
    marks = to_wide_csv(np.where(presented_mask, simulation.marks, "N"))
    assert get_flagged_pairs(
        run_screen(read_exam(marks, items, codes={"not_presented": ["N"]}))
    ) == {(0, 1)}


@pytest.mark.parametrize(
    ("column", "expected"), [("choices", {(0, 1), (0, 2), (1, 2)}), ("key", {(0, 2)})]
)
def test_shuffled_booklets(rng, column, expected):
    """Odd indices have another booklet. Without choice orders, booklets are screened separately."""
    simulation = simulate_with_copy(rng)
    simulation.marks[:, 2] = simulation.marks[:, 0]
    booklets, printed = f"booklet,position,item_id,{column}\n", simulation.marks.copy()
    for number, name in enumerate("XY"):
        for item, key in enumerate(simulation.keys):
            order = rng.permutation(LETTERS)
            as_printed = {".": ".", **dict(zip(order, LETTERS, strict=True))}
            printed[item, number::2] = [
                as_printed[mark] for mark in simulation.marks[item, number::2]
            ]
            detail = "".join(order) if column == "choices" else as_printed[key]
            booklets += f"{name},{item + 1},q{item},{detail}\n"
    printed[30:, [5, 7]] = "C"  # a pattern only as printed
    responses = "id,booklet,answers\n" + "".join(
        f"{n},{'XY'[n % 2]},{''.join(sheet)}\n" for n, sheet in enumerate(printed.T)
    )
    items = "item_id,key\n" + "".join(f"q{n},{key}\n" for n, key in enumerate(simulation.keys))
    assert (
        get_flagged_pairs(run_screen(read_exam(responses, items, booklets, layout="string")))
        == expected
    )


@pytest.mark.parametrize("shape", [(1, 2), (3, 1), (2, 3), (40, 2)])
def test_tiny_exams_flag_no_pair(rng, shape):
    assert not run_screen(read_exam(to_wide_csv(rng.integers(2, size=shape)))).pairs


def test_real_exams():
    assert not run_screen(read_exam(*get_enem_files(), layout="string")).pairs
    exam = read_exam(*get_keyed_files("credential"), codes={"not_presented": ["NA"]})
    center = np.concatenate(list(exam.iter_attribute("centre")))
    pairs = get_flagged_pairs(run_screen(exam, np.unique(center, return_inverse=True)[1]))
    # Its vendor found misconduct. False positives would be spread over the 308 centers.
    assert len(pairs) >= 3
    assert len({center[first] for first, _ in pairs}) == 1
    assert len(set().union(*get_flagged_pairs(run_screen(exam)))) >= 7


def test_follow_up_rounds_list_only_the_partners_of_listed_examinees():
    partner_counts, pair_count = np.full(1000, 999), 499_500

    def select_pairs(p_values):
        tested = [
            (np.log(p), screening.FlaggedPair(pair, p, p * pair_count, 100, 80, 50, 20, 5))
            for pair, p in p_values.items()
        ]
        selected = screening._select_significant_pairs(tested, partner_counts, 0.05)
        return {pair.examinees: pair.adjusted_p_value for _, pair in selected}

    weak_pairs = {(1, 2): 1e-6, (2, 3): 4e-6, (3, 4): 1e-6, (0, 5): 6e-6, (8, 9): 1e-6}
    assert not select_pairs(weak_pairs)
    assert select_pairs({(0, 1): 1e-9} | weak_pairs) == pytest.approx(
        {(0, 1): 1e-9 * pair_count, (1, 2): 1e-6 * 1998 * 5, (2, 3): 4e-6 * 999 * 5}
    )


def test_too_many_pairs_are_rejected():
    screening.check_size(np.array([100_000]), 100, None)
    screening.check_size(np.full(500_000, 40), 100, "room")
    with pytest.raises(InputError, match=r"limit on 100 items is 5,000,000,000; set `within`"):
        screening.check_size(np.array([100_001], dtype=np.int32), 100, None)
    with pytest.raises(InputError, match="smaller groups than 'state'"):
        screening.check_size(np.array([80_000, 80_000]), 100, "state")
