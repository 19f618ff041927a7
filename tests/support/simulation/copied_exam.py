"""An exam with two shuffled versions, many centers and injected copying."""

import numpy as np
from scipy.special import expit

from tests.support.exams import to_wide_csv
from tests.support.file_formats import to_text

ITEMS, SHEETS, CENTER_SIZE = 60, 2150, 50  # the last centers are in the second chunk
LETTERS = np.array(list("ABCD"))
CLUSTER = list(range(2040, 2050))  # ten identical sheets, across a chunk boundary
CLUSTER_CENTER = "=hall"
COPIERS = [100, 101]  # the same answers, in different versions
SAME_LETTERS = [200, 201]  # the same letters in different versions, and so other answers
IN_DIFFERENT_CENTERS = [300, 400]  # the same answers, in different centers
NO_CENTER, ABSENT = [500, 501, 502], 503  # the absent examinee has no center either
JOB = {"steps": ["profiles"], "similarity": {"within": "centre", "error_rate": 0.001}}


def format_ids(indices):
    return [f"-cand{index}" for index in indices]  # a spreadsheet would parse these as formulas


def build_copied_exam():
    """Return the responses, items and booklets files."""
    rng = np.random.default_rng(5)
    ability, key = rng.normal(size=SHEETS), rng.integers(4, size=(ITEMS, 1))
    ability[[CLUSTER[0], COPIERS[0], SAME_LETTERS[0], IN_DIFFERENT_CENTERS[0]]] = -0.3
    is_correct = rng.random((ITEMS, SHEETS)) < expit(ability + rng.normal(0.3, 0.8, (ITEMS, 1)))
    answers = (key + ~is_correct * rng.integers(1, 4, is_correct.shape)) % 4
    for group in (CLUSTER, COPIERS, IN_DIFFERENT_CENTERS):
        answers[:, group] = answers[:, group[:1]]

    version = np.arange(SHEETS) % 2
    orders = rng.random((2, ITEMS)).argsort(axis=1)
    choices = rng.random((2, ITEMS, 4)).argsort(axis=2)
    item = orders[version].T
    cells = LETTERS[choices.argsort(axis=2)[version, item, answers[item, np.arange(SHEETS)]]]
    cells[:, SAME_LETTERS[1]] = cells[:, SAME_LETTERS[0]]
    cells[:, ABSENT] = ""

    centers = [f"room{index // CENTER_SIZE:02}" for index in range(SHEETS)]
    centers = [CLUSTER_CENTER if name == centers[CLUSTER[0]] else name for name in centers]
    for index in (*NO_CENTER, ABSENT):
        centers[index] = ""
    responses = to_wide_csv(
        cells,
        [f"p{position + 1}" for position in range(ITEMS)],
        format_ids(range(SHEETS)),
        centre=centers,
        booklet=[f"V{version_index}" for version_index in version],
    )
    keys = [[f"q{number}", letter] for number, letter in enumerate(LETTERS[key[:, 0]])]
    printed = [
        [
            f"V{version_index}",
            position + 1,
            f"q{number}",
            "".join(LETTERS[choices[version_index, number]]),
        ]
        for version_index in range(2)
        for position, number in enumerate(orders[version_index])
    ]
    return (
        responses,
        to_text([["item_id", "key"], *keys]).encode(),
        to_text([["booklet", "position", "item_id", "choices"], *printed]).encode(),
    )
