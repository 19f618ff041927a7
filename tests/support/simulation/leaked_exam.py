"""Two administrations with common items, of which some leaked to some centers."""

from dataclasses import dataclass

import numpy as np

from examlens.psychometrics.models.definitions import CORRECT
from tests.support.exams import CODES, draw_parameters, read_exam, simulate, to_wide_csv

REUSED_COUNT, NEW_COUNT = 20, 30
LEAKED_IDS = {f"q{index}" for index in range(10)}


@dataclass
class Administrations:
    first_csv: bytes
    outcomes: np.ndarray  # of the second administration, (items, examinees)
    centers: np.ndarray

    def to_csv(self):
        return to_wide_csv(self.outcomes, centre=[f"z{center}" for center in self.centers])

    def to_exam(self):
        return read_exam(self.to_csv(), codes=CODES, attribute_columns=["centre"])


def simulate_administrations(
    seed, center_sizes=(30,) * 30, leaked_center_count=0, model="2pl", first_item_count=REUSED_COUNT
):
    """The centers' mean abilities have an SD of 0.5. The leak reaches the first centers."""
    rng = np.random.default_rng(seed)
    parameters = draw_parameters(model, REUSED_COUNT + NEW_COUNT, rng)
    first, _ = simulate(parameters, 1000, rng)
    centers = np.repeat(np.arange(len(center_sizes)), center_sizes)
    shifts = rng.normal(0, 0.5, len(center_sizes))[centers]
    outcomes, _ = simulate(parameters, len(centers), rng, shifts)
    leaked = outcomes[: len(LEAKED_IDS)]
    leaked[(centers < leaked_center_count) & (rng.random(leaked.shape) < 0.85)] = CORRECT
    return Administrations(to_wide_csv(first[:first_item_count]), outcomes, centers)
