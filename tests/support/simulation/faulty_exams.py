"""Simulated exams of 40 items, five of which have injected faults."""

import numpy as np
from scipy.special import expit

from tests.support.exams import read_exam, to_wide_csv

ITEMS = 40
# The first five items, by the flag that should find each.
INJECTED_FLAGS = ["possible_miskey", "low_discrimination", "too_easy", "too_hard", "non_monotone"]
KINDS = ["true/false with blanks", "multiple choice"]


def simulate_faulty_exam(
    kind, examinees, rng, *, faults=True, group_gap=0.0, dif=0.0, omission_dif=0.0
):
    """The second half of the examinees are group `b`. Any DIF is on the last item."""
    focal = np.arange(examinees) >= examinees // 2
    ability, propensity = rng.multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], examinees).T
    ability, propensity = ability - group_gap * focal, propensity - 0.6 * group_gap * focal
    multiple_choice = kind == "multiple choice"
    a, b = rng.uniform(0.6, 1.8, (ITEMS, 1)), rng.uniform(-1.5, 1.5, (ITEMS, 1))
    lower_asymptote = 0.15 * multiple_choice
    probability = lower_asymptote + (1 - lower_asymptote) * expit(a * (ability - b))
    probability[-1] = expit(np.log(probability[-1] / (1 - probability[-1])) - dif * focal)
    if faults:
        probability[1] = rng.uniform(0.3, 0.7)
        probability[2], probability[3] = expit(ability + 4.3), expit(ability - 3.4)
        probability[4] = 0.3 + 0.4 * np.exp(-((ability - rng.uniform(-0.4, 0.4)) ** 2) / 1.2)
    is_correct = rng.random(probability.shape) < probability

    choices = np.array(list("ABCDE" if multiple_choice else "TF"))
    keys = rng.integers(len(choices), size=ITEMS)
    distractor_cdfs = rng.dirichlet([3] * (len(choices) - 1), ITEMS).cumsum(axis=1)
    offset = np.array(
        [1 + np.searchsorted(cdf[:-1], rng.random(examinees)) for cdf in distractor_cdfs]
    )
    marks = choices[(keys[:, None] + offset * ~is_correct) % len(choices)]
    if not multiple_choice:
        answer_logits = rng.uniform(1, 2.2, (ITEMS, 1)) * (
            propensity - rng.uniform(-1, 0.5, (ITEMS, 1))
        )
        answer_logits[-1] -= omission_dif * focal
        marks[~is_correct & (rng.logistic(size=marks.shape) > answer_logits)] = "."
    keys[0] += faults
    items = "item_id,key\n" + "".join(
        f"q{n},{choices[k % len(choices)]}\n" for n, k in enumerate(keys)
    )
    sheets, points = (
        to_wide_csv(marks, group=np.where(focal, "b", "a")),
        {"wrong": multiple_choice - 1},
    )
    return read_exam(sheets, items, choices=list(choices), points=points)
