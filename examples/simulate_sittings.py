"""Writes the files of docs/three-sittings.md into the directory `sittings`."""

import csv
import json
from pathlib import Path

import numpy as np
from scipy.special import expit

OUTPUT_DIRECTORY = Path(__file__).parent / "sittings"
ITEM_COUNT, CHOICES = 60, np.array(list("ABCD"))
rng = np.random.default_rng(11)
slopes, difficulties = rng.uniform(0.9, 1.7, ITEM_COUNT), rng.normal(-0.5, 0.8, ITEM_COUNT)
keys = rng.integers(4, size=ITEM_COUNT)


def compute_probabilities(theta, indices):
    return expit(slopes[indices] * (theta[:, None] - difficulties[indices]))


def write_csv(name, rows):
    with (OUTPUT_DIRECTORY / name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def write_sitting(number, examinee_count, mean, scored_indices, pretest_indices):
    indices = [*sorted(scored_indices), *pretest_indices]
    item_rows = [
        [f"q{n + 1}", CHOICES[keys[n]], str(n in pretest_indices).lower(), ("law", "safety")[n % 2]]
        for n in indices
    ]
    write_csv(f"items-{number}.csv", [["item_id", "key", "pretest", "topics"], *item_rows])
    probabilities = compute_probabilities(rng.normal(mean, 1, examinee_count), indices)
    is_wrong = rng.random(probabilities.shape) > probabilities
    marks = CHOICES[(keys[indices] + is_wrong * rng.integers(1, 4, is_wrong.shape)) % 4]
    header = ["id", *(row[0] for row in item_rows)]
    rows = ([f"{number}-{index:03}", *sheet] for index, sheet in enumerate(marks, 1))
    write_csv(f"responses-{number}.csv", [header, *rows])


def write_panel(indices):
    """Write the Angoff ratings of eight panelists, of whom the last is much stricter."""
    cuts = np.array([*rng.normal(-0.6, 0.12, 7), 0.5])
    noise = rng.normal(0, 0.06, (len(cuts), len(indices)))
    ratings = ((compute_probabilities(cuts, indices) + noise).clip(0.05, 0.95) * 20).round() / 20
    item_ids = [f"q{index + 1}" for index in indices]
    lines = [
        f' "P{number}": {json.dumps(dict(zip(item_ids, row, strict=True)))}'
        for number, row in enumerate(ratings.tolist(), 1)
    ]
    (OUTPUT_DIRECTORY / "ratings.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


OUTPUT_DIRECTORY.mkdir(exist_ok=True)
write_sitting(1, 500, 0, range(30), range(30, 45))
write_sitting(2, 500, 0.2, np.argsort(difficulties[:45])[15:], range(45, 60))
write_sitting(3, 40, -0.3, np.argsort(difficulties)[:30], range(0))
write_panel(list(range(30)))
