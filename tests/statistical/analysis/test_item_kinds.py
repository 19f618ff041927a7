"""Statistics and verdicts for rated, constructed-response, pretest and booklet-keyed items."""

import io

import numpy as np
import polars as pl
import pytest
from scipy import stats

from examlens.analysis.items.evidence import (
    compare_groups,
    compute_item_evidence,
    compute_section_alpha,
)
from examlens.analysis.items.flags import FlagContext, assign_verdict
from examlens.analysis.items.key_shift import find_key_shift
from examlens.exams.marks import join_booklet_mark
from examlens.report.exports.tables import render_item_csv
from examlens.schemas.job_settings import Thresholds
from examlens.schemas.results.items import Counts, ItemReport
from tests.support.answers import NOT_ADMINISTERED, build_answers
from tests.support.exams import (
    get_flag_codes,
    get_keyed_files,
    get_shared_path,
    read_exam,
    run_analysis,
)

EXAMINEE_COUNT, DICHOTOMOUS_COUNT = 3000, 20
GROUPS = ["north", "south"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def theta(rng):
    return rng.normal(size=EXAMINEE_COUNT)


@pytest.fixture
def right(rng, theta):
    return rng.logistic(size=(DICHOTOMOUS_COUNT, EXAMINEE_COUNT)) < 1.3 * (
        theta - np.linspace(-1.5, 1.5, DICHOTOMOUS_COUNT)[:, None]
    )


def build_section(right, rows, items, **options):
    return build_answers(
        [*np.where(right, "1", "0"), *rows], [{}] * DICHOTOMOUS_COUNT + items, **options
    )


def simulate_ratings(level, rng, max_score, decimals=0):
    scores = max_score * (0.55 + 0.15 * level + 0.15 * rng.normal(size=EXAMINEE_COUNT))
    return scores.clip(0, max_score).round(decimals) + 0.0


def format_marks(scores):
    return [f"{score:g}" for score in scores]


def iter_item_reports(answers, group=None):
    evidence, counts = (
        compute_item_evidence(answers),
        answers.marking.count_outcomes(answers.mark_counts),
    )
    difs = None if group is None else compare_groups(answers, GROUPS, group)
    for row, item in enumerate(answers.marking.items):
        report = ItemReport(
            **item.model_dump(include={"item_id", "key", "annulled", "max_score", "booklet_keys"}),
            type=item.kind,
            section="all",
            counts=Counts(**{name: int(column[row]) for name, column in counts.items()}),
            wrong_among_not_correct=None,
            statistics=evidence.statistics[row],
            profiles=evidence.profiles[row],
            dif=difs[row] if difs else [],
        )
        context = FlagContext(
            report,
            median_blank_proportion=0,
            blank_proportion_sd=0,
            is_section_key_suspect=False,
            key=evidence.keys[row],
            **{
                name: getattr(evidence.shape, name)[row]
                for name in ("slope_se", "non_monotonicity", "non_monotonicity_z")
            },
        )
        yield assign_verdict(context, Thresholds())


def test_a_rated_items_statistics_follow_their_definitions(rng, theta, right):
    scores = simulate_ratings(theta, rng, 3)
    answers = build_section(right, [format_marks(scores)], [{"max_score": 3}])
    statistics = compute_item_evidence(answers).statistics
    actual, rest, total = statistics[-1], right.mean(axis=0), right.sum(axis=0) + scores
    assert (actual.share_correct, actual.credit_sd) == pytest.approx(
        (scores.mean() / 3, scores.std() / 3)
    )
    assert actual.item_rest_correlation == pytest.approx(np.corrcoef(scores, rest)[0, 1])
    assert statistics[0].item_rest_correlation == pytest.approx(
        np.corrcoef(right[0], total - right[0])[0, 1]
    )
    assert [
        (category.marks, category.count, category.mean_rest_level) for category in actual.categories
    ] == [
        (str(mark), np.sum(scores == mark), pytest.approx(rest[scores == mark].mean()))
        for mark in range(4)
    ]
    assert np.sum([category.trace for category in actual.categories], axis=0)[
        :, 1
    ] == pytest.approx(1, 1e-5)
    binomial_sd = np.sqrt(actual.share_correct * actual.difficulty)
    assert actual.discrimination == pytest.approx(
        actual.item_rest_correlation / binomial_sd, rel=0.05
    )
    variances = right.var(axis=1).sum() + scores.var()
    assert compute_section_alpha(answers) == pytest.approx(21 / 20 * (1 - variances / total.var()))


@pytest.mark.parametrize(("highest", "decimals"), [(3, 0), (10, 2)])
@pytest.mark.parametrize(
    ("shape", "codes", "words"),
    [
        (lambda theta: theta, [], ""),
        (lambda theta: -theta, ["negative_discrimination"], "in reverse"),
        (lambda theta: theta[::-1], ["low_discrimination"], "markers agree"),
        (lambda theta: 1 - 2 * abs(theta), ["non_monotone"], "Marks rise"),
        (lambda theta: theta + 5, ["too_easy"], "of the marks"),
    ],
)
def test_ratings_get_their_verdicts(rng, theta, right, highest, decimals, shape, codes, words):
    marks = format_marks(simulate_ratings(shape(theta), rng, highest, decimals))
    *others, item = iter_item_reports(build_section(right, [marks], [{"max_score": highest}]))
    assert [flag.code for flag in item.flags] == codes
    assert words in "".join(flag.message for flag in item.flags)
    assert {other.verdict for other in others} == {"ok"}


def test_a_single_continuous_item_is_binned_and_unchecked(rng, theta):
    (item,) = iter_item_reports(
        build_answers([format_marks(simulate_ratings(theta, rng, 100, 2))], [{"max_score": 100}])
    )
    assert (item.verdict, item.statistics.item_rest_correlation) == ("unchecked", None)
    assert sum(category.count for category in item.statistics.categories) == EXAMINEE_COUNT
    assert len(item.statistics.categories) <= 11
    assert "tenths" in item.statistics.categories_note


def test_an_item_on_which_all_have_the_same_mark_is_unchecked(right):
    *_, item = iter_item_reports(build_section(right, [["2"] * EXAMINEE_COUNT], [{"max_score": 3}]))
    assert item.verdict == "unchecked"


@pytest.mark.parametrize("sparse", [False, True])
def test_pretest_items_get_verdicts_without_affecting_scored_items(rng, theta, right, sparse):
    group, presented_mask = rng.integers(2, size=EXAMINEE_COUNT), rng.random(EXAMINEE_COUNT) < 0.5
    miskeyed = np.where(
        rng.logistic(size=EXAMINEE_COUNT) < theta, "B", rng.choice([*"ACD", ""], EXAMINEE_COUNT)
    )
    rows = [
        np.where(presented_mask, miskeyed, NOT_ADMINISTERED),
        format_marks(simulate_ratings(theta, rng, 10, 1)),
    ]
    both = build_section(
        right, rows, [{"key": "A"}, {"max_score": 10}], scored=DICHOTOMOUS_COUNT, sparse=sparse
    )
    *scored, choice, rated = iter_item_reports(both, group)
    assert scored == list(iter_item_reports(build_section(right, [], [], sparse=sparse), group))
    assert compute_section_alpha(both) == compute_section_alpha(build_section(right, [], []))
    assert (choice.flags[0].choice, rated.verdict, len(rated.dif)) == ("B", "ok", 1)
    assert choice.statistics.item_rest_correlation == pytest.approx(
        np.corrcoef(miskeyed[presented_mask] == "A", right.sum(axis=0)[presented_mask])[0, 1]
    )


def test_without_scored_items_pretest_items_form_the_criterion(right):
    answers = build_section(right, [], [], scored=0)
    assert list(iter_item_reports(answers)) == list(iter_item_reports(build_section(right, [], [])))
    assert np.isnan(compute_section_alpha(answers))


def test_sparse_and_dense_matrices_give_equal_reports(rng, theta, right):
    rows = [*np.where(right, "1", "0"), format_marks(simulate_ratings(theta, rng, 10, 2))]
    rows = np.where(
        rng.random((DICHOTOMOUS_COUNT + 1, EXAMINEE_COUNT)) < 0.6, NOT_ADMINISTERED, rows
    )
    items, group = (
        [{}] * DICHOTOMOUS_COUNT + [{"max_score": 10}],
        rng.integers(2, size=EXAMINEE_COUNT),
    )
    dense, sparse = (
        list(iter_item_reports(build_answers(rows, items, sparse=is_sparse), group))
        for is_sparse in (False, True)
    )
    assert dense == sparse


def test_mantels_test_and_the_smd_agree_with_the_textbook_sums(rng, theta, right):
    group = rng.integers(2, size=EXAMINEE_COUNT)
    scores = simulate_ratings(theta - 0.8 * group, rng, 4)
    *others, item = iter_item_reports(
        build_section(right, [format_marks(scores)], [{"max_score": 4}]), group
    )
    total, compared = right.sum(axis=0) + scores, np.zeros(EXAMINEE_COUNT, dtype=bool)
    excess = variance = weighted_difference = 0
    for stratum in (total == level for level in np.unique(total)):
        reference, focal = (scores[stratum & (group == group_index)] for group_index in (0, 1))
        if len(reference) and len(focal):
            compared |= stratum
            excess += focal.sum() - len(focal) * scores[stratum].mean()
            variance += len(reference) * len(focal) / stratum.sum() * scores[stratum].var(ddof=1)
            weighted_difference += len(focal) * (focal.mean() - reference.mean())
    reference, focal = (scores[compared & (group == group_index)] for group_index in (0, 1))
    squares = len(reference) * reference.var() + len(focal) * focal.var()
    (dif,) = item.dif
    assert dif.smd == pytest.approx(
        weighted_difference / len(focal) / np.sqrt(squares / (compared.sum() - 2))
    )
    assert stats.chi2.isf(dif.p_value, 1) == pytest.approx(excess**2 / variance)
    assert (dif.ets_class, dif.delta) == ("C", None)
    assert "earn lower marks" in item.flags[0].message
    assert not any(other.flags for other in others)


@pytest.mark.parametrize(("key", "suspects"), [("42", []), ("24", ["42"])])
def test_a_numeric_item_lists_its_common_answers(rng, theta, right, key, suspects):
    wrong_answers = np.where(
        rng.random(EXAMINEE_COUNT) < 0.2, 24, rng.integers(100, 10**6, EXAMINEE_COUNT)
    )
    answers = np.where(rng.logistic(size=EXAMINEE_COUNT) < 1.5 * theta, 42, wrong_answers)
    *_, item = iter_item_reports(
        build_section(right, [answers.astype(str)], [{"type": "numeric", "key": key}])
    )
    choices = item.statistics.choices
    assert [(entry.mark, entry.count) for entry in choices[:2]] == [
        (str(n), sum(answers == n)) for n in (42, 24)
    ]
    assert len(choices) == 10
    assert item.statistics.other_answers_share == pytest.approx(
        1 - sum(entry.share for entry in choices)
    )
    assert [flag.choice for flag in item.flags if flag.code == "possible_miskey"] == suspects
    row = pl.read_csv(io.BytesIO(render_item_csv([item]))).row(0, named=True)
    assert row["common_answers"].startswith(f"42 ({sum(answers == 42)})|24 (")


@pytest.mark.parametrize(("red_key", "suspects"), [("C", []), ("D", [("RED", "C")])])
def test_choices_are_evaluated_within_each_booklet(rng, theta, right, red_key, suspects):
    red, knows = rng.random(EXAMINEE_COUNT) < 0.2, rng.logistic(size=EXAMINEE_COUNT) < 1.5 * theta
    printed = np.where(knows, np.where(red, "C", "A"), rng.choice(list("ABCD"), EXAMINEE_COUNT))
    marks = list(map(join_booklet_mark, np.where(red, "RED", "BLUE"), printed, strict=True))
    keys = {"key": "A", "booklet_keys": {"BLUE": "A", "RED": red_key}}
    *_, item = iter_item_reports(build_section(right, [marks], [keys]))
    assert [(flag.booklet, flag.choice) for flag in item.flags] == suspects
    (choice,) = (
        entry for entry in item.statistics.choices if (entry.booklet, entry.mark) == ("RED", "C")
    )
    assert choice.share == pytest.approx(np.mean(printed[red] == "C"))
    assert choice.correlation == pytest.approx(
        np.corrcoef(printed[red] == "C", right.sum(axis=0)[red])[0, 1]
    )


def test_a_key_shift_is_detected_across_items_of_other_kinds(rng):
    true_keys = rng.choice(list("ABCD"), 31)
    rows, items = [[mark] * 50 for mark in true_keys[1:]], [{"key": key} for key in true_keys[:-1]]
    rows.insert(15, list(map(str, range(50))))
    items.insert(15, {"type": "numeric", "key": "7"})
    answers = build_answers(rows, items)
    shift = find_key_shift(answers.marking, answers.mark_counts, 4)
    assert shift.offset == 1
    assert {14, 15, 16} & set(shift.items) == {14, 16}


@pytest.mark.parametrize("case", ["partial_credit", "essay"])
def test_a_partial_credit_mark_is_not_a_candidate_key(case):
    files = (get_shared_path(f"cases/scores/{case}/{name}.csv") for name in ("responses", "items"))
    analysis = run_analysis(
        read_exam(*files, choices=[*"ABCD", *map(str, range(11))]), steps=["profiles"]
    )
    graded = [item for item in analysis.result.items if item.statistics.categories]
    assert {item.verdict for item in graded} == {"unchecked" if case == "essay" else "ok"}


def test_the_rated_items_of_timss_have_no_flags():
    exam = read_exam(*get_keyed_files("timss_mixed"), attribute_columns=["country", "sex"])
    analysis = run_analysis(exam, steps=["profiles"])
    assert get_flag_codes(analysis) == [set()] * 11
    assert {len(item.statistics.categories) for item in analysis.result.items} == {2, 3}
