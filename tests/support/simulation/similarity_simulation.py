"""Simulated independent responses, and copies injected among them."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from examlens.analysis.planning.plan import plan_analysis
from examlens.analysis.similarity.screen import screen_exam
from examlens.schemas.job_settings import AnalysisSettings
from tests.support.exams import read_exam, to_wide_csv

LETTERS = np.array(list("ABCD"))


@dataclass
class SimulatedSheets:
    marks: np.ndarray  # (items, examinees)
    keys: np.ndarray

    def to_exam(self, **attributes):
        items = "item_id,key\n" + "".join(f"q{n},{key}\n" for n, key in enumerate(self.keys))
        last_row = self.marks.shape[1] + 1  # a perfect sheet there would be detected as a key row
        responses = to_wide_csv(self.marks, **attributes)
        return read_exam(responses, items, choices=list(LETTERS), keep_rows=[last_row])

    def copy(self, source, copier, proportion, rng):
        items = rng.permutation(len(self.marks))[: round(proportion * len(self.marks))]
        self.marks[items, copier] = self.marks[items, source]


def simulate_honest_sheets(examinees, rng, items=100, correlation=1.0):
    """Simulate a 3PL with ability-dependent distractors, blanks, and 5% of very able examinees.

    Half of the items measure a second ability, which has this correlation with the first.
    """
    first = rng.normal(size=examinees) + 2.5 * (rng.random(examinees) < 0.05)
    second = correlation * first + np.sqrt(1 - correlation**2) * rng.normal(size=examinees)
    speed = rng.random(examinees)
    reached = np.where(speed < 0.1, items * (0.7 + 3 * speed), items)
    omit_rates = rng.beta(0.5, 6, examinees)
    keys, marks = rng.integers(4, size=items), np.empty((items, examinees), dtype="U1")
    for item, key in enumerate(keys):
        ability = second if item % 2 else first
        mastery_probability = expit(rng.uniform(0.6, 1.9) * (ability - rng.normal()))
        is_correct = rng.random(examinees) < mastery_probability + (
            1 - mastery_probability
        ) * rng.beta(5, 17)
        distractor_logits = rng.normal(0, 0.7, (3, 1)) + rng.normal(0, 0.3, (3, 1)) * ability
        distractor = 1 + (distractor_logits + rng.gumbel(size=distractor_logits.shape)).argmax(
            axis=0
        )
        marks[item] = LETTERS[(key + distractor * ~is_correct) % 4]
        marks[item, (item >= reached) | (~is_correct & (rng.random(examinees) < omit_rates))] = "."
    return SimulatedSheets(marks, LETTERS[keys])


def add_atypical_sheets(simulation, rng):
    """Replace the first twelve examinees by pairs of similar but independent response styles."""
    marks, items = simulation.marks, len(simulation.marks)
    marks[:, 0:2] = simulation.keys[:, None]
    marks[:, 2:4] = "A"
    marks[:, 4:6] = rng.choice(LETTERS, (items, 2))
    marks[:, 6:8] = rng.choice(LETTERS, (items, 2), p=[0.1, 0.1, 0.7, 0.1])
    marks[:, 8:10] = np.resize(LETTERS, items)[:, None]
    marks[items // 2 :, 10:12] = "B"


def run_screen(exam, group=None, error_rate=0.05):
    plan = plan_analysis(exam.contents, exam.scheme, AnalysisSettings())
    return screen_exam(exam, plan, group, error_rate, lambda stage, fraction: None)


def get_flagged_pairs(screened):
    return {pair.examinees for pair in screened.pairs}
