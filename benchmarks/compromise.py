"""The compromise screen: false positive rate and power, on the statistic's inputs."""

import numpy as np
from scipy.special import expit

from benchmarks.harness import print_table
from examlens.psychometrics.classical.compromise import ScreenInput, screen_groups
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix
from examlens.psychometrics.models.definitions import CORRECT, WRONG

DESIGNS = {
    "40 centers of 25": {},
    "… with guessing, and reused items that are harder and discriminate more": {"skewed": True},
    "… with a curriculum effect of 0.2 SD on the reused items": {"curriculum_sd": 0.2},
    "… with every item reused": {"reused_count": 60},
    "4 centers of 1,000, with guessing and harder reused items": {
        "sizes": (1000,) * 4,
        "skewed": True,
    },
    "200 centers of 5": {"sizes": (5,) * 200},
}


def flag_centers(
    rng, sizes=(25,) * 40, reused_count=20, skewed=False, curriculum_sd=0.0, leaked_count=0
):
    """Simulate 60 items and centers with an SD of 0.5. `leaked_count` items reach center 0."""
    centers = np.repeat(np.arange(len(sizes)), sizes)
    reused_mask = np.arange(60) < reused_count
    slopes = rng.uniform(0.6, 1.6, 60) + 0.5 * skewed * reused_mask
    difficulties = rng.normal(0, 0.9, 60) + 0.5 * skewed * reused_mask
    guessing = 0.2 * skewed

    def compute_probabilities(theta):
        return guessing + (1 - guessing) * expit(slopes[:, None] * (theta - difficulties[:, None]))

    theta = rng.normal(0, 0.5, len(sizes))[centers] + rng.normal(0, 0.87, len(centers))
    theta = theta + reused_mask[:, None] * rng.normal(0, curriculum_sd, len(sizes))[centers]
    is_correct = rng.random(theta.shape) < compute_probabilities(theta)
    is_correct[:leaked_count] |= (centers == 0) & (rng.random((leaked_count, len(centers))) < 0.5)
    grid = np.linspace(-4, 4, 41)
    curves = compute_probabilities(grid)
    log_posterior = is_correct.T @ np.log(curves) + ~is_correct.T @ np.log1p(-curves) - grid**2 / 2
    posterior = np.exp(log_posterior)
    data = ScreenInput(
        codes=DenseCodeMatrix(np.where(is_correct, CORRECT, WRONG).astype(np.uint8)),
        credits=np.tile(np.arange(CORRECT + 1) == CORRECT, (60, 1)).astype(float),
        slopes=slopes,
        reused_mask=reused_mask,
        proficiency=posterior @ grid / posterior.sum(axis=1),
        groups=centers,
        group_count=len(sizes),
    )
    return screen_groups(data, 0.05 / len(sizes)).flagged


def main(exams=200):
    print_row = print_table(
        f"Compromise, in {exams} exams", "Design", "Honest exams with a flag", "Leaks found"
    )
    for seed, (name, design) in enumerate(DESIGNS.items()):
        rng = np.random.default_rng(seed)
        false_alarms = [flag_centers(rng, **design).any() for _ in range(exams)]
        detections = [flag_centers(rng, leaked_count=10, **design)[0] for _ in range(exams // 2)]
        print_row(name, f"{np.mean(false_alarms):.1%}", f"{np.mean(detections):.0%}")
