"""DIF where many items are biased, and where the studied item is not in the score."""

import numpy as np
import pytest

from examlens.psychometrics.models.definitions import BLANK, CORRECT, WRONG
from tests.support.exams import CODES, get_flag_codes, read_exam, run_analysis, to_wide_csv
from tests.support.simulation.rated import RatedParameters

SETTINGS = {
    "dif": {"attribute": "group", "reference": "a"},
    "steps": ["profiles"],
    "not_reached": "blank",
}
ITEM_COUNT, BIASED_COUNT = 40, 12


def simulate_cohort(per_group, gap, rng):
    focal = np.arange(2 * per_group) % 2 == 1
    return focal, rng.normal(size=len(focal)) - gap * focal


def read_grouped_exam(outcomes, focal, items=None):
    file = to_wide_csv(outcomes, group=np.where(focal, "b", "a"))
    return read_exam(file, items, codes=CODES, attribute_columns=["group"])


def simulate_dif_flags(per_group, rng, *, bias, gap, rated=False):
    """Return the DIF flag per item. The first `BIASED_COUNT` are `bias` logits per step harder for
    the focal group."""
    focal, theta = simulate_cohort(per_group, gap, rng)
    steps = [2 if rated and item % 2 else 1 for item in range(ITEM_COUNT)]
    truth = RatedParameters.draw_parameters("gpcm", steps, rng)
    scores = np.vstack(
        [
            RatedParameters("gpcm", [item]).draw(
                theta - bias * focal * (n < BIASED_COUNT) / item[0], rng
            )
            for n, item in enumerate(truth.items)
        ]
    )
    items = "item_id,max_score\n" + "".join(
        f"q{n},{max_score}\n" for n, max_score in enumerate(steps)
    )
    file = to_wide_csv(scores, group=np.where(focal, "b", "a"))
    analysis = run_analysis(read_exam(file, items, attribute_columns=["group"]), **SETTINGS)
    return np.array(["dif" in codes for codes in get_flag_codes(analysis)])


@pytest.mark.parametrize("rated", [False, True])
def test_most_of_many_items_biased_one_way_are_found(rated):
    rng = np.random.default_rng(0)
    flags = np.array(
        [simulate_dif_flags(1000, rng, bias=0.6, gap=0.5, rated=rated) for _ in range(5)]
    )
    assert flags[:, :BIASED_COUNT].mean() >= 0.7
    assert flags[:, BIASED_COUNT:].mean() <= 0.01


@pytest.mark.parametrize("per_group", [1000, 10_000])
def test_a_difference_in_mean_proficiency_is_not_flagged(per_group):
    assert not simulate_dif_flags(
        per_group, np.random.default_rng(1), bias=0, gap=1, rated=True
    ).any()


def test_a_pretest_item_does_not_favor_the_more_proficient_group():
    """Under the Rasch model, a score that includes the item matches exactly."""
    rng = np.random.default_rng(2)
    focal, theta = simulate_cohort(20_000, 1, rng)
    logits = theta - np.linspace(1, -1, 12)[rng.permutation(12), None]
    outcomes = np.where(rng.logistic(size=logits.shape) < logits, CORRECT, WRONG)
    outcomes[(outcomes == WRONG) & (rng.random(outcomes.shape) < 0.3)] = BLANK
    outcomes[0, (outcomes[:8] == BLANK).all(axis=0)] = WRONG  # an empty sheet would be absent
    items = "item_id,pretest\n" + "".join(f"q{n},{n >= 8}\n" for n in range(12))
    with_pretest = run_analysis(read_grouped_exam(outcomes, focal, items), **SETTINGS).result.items
    deltas = np.array([[dif.delta for dif in item.dif] for item in with_pretest[8:]])
    assert deltas.mean(axis=0) == pytest.approx([0, 0], abs=0.1)
    without_pretest = run_analysis(read_grouped_exam(outcomes[:8], focal), **SETTINGS).result.items
    assert [item.dif for item in with_pretest[:8]] == [item.dif for item in without_pretest]
