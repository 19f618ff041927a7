"""Simulated ratings, and the many-facet fit of raw arrays."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

import examlens
from examlens.psychometrics.estimation.calibration import calibrate
from examlens.psychometrics.likelihood.response_data import ResponseData
from examlens.psychometrics.models.definitions import MODELS, WRONG
from examlens.psychometrics.models.item_metadata import ItemMetadata
from examlens.psychometrics.raters.calibration import fit_facets
from examlens.psychometrics.raters.ratings import Ratings

STEPS = np.array([-4.0, -2.0, 0.0, 2.0, 4.0])


@dataclass(frozen=True)
class RatedExam:
    proficiencies: np.ndarray
    severities: np.ndarray
    ratings: Ratings
    correct: np.ndarray  # (choice items, examinees)

    def format_ratings(self):
        """Return the CSV text of the `ratings` part."""
        ratings = self.ratings
        rows = zip(ratings.examinees, ratings.items, ratings.raters, ratings.values, strict=True)
        lines = (
            f"e{examinee},essay{item + 1},R{rater:02},{score:g}\n"
            for examinee, item, rater, score in rows
        )
        return "examinee_id,item_id,rater_id,score\n" + "".join(lines)

    def to_frame(self):
        return pl.read_csv(self.format_ratings().encode())

    def analyze(self, job=None, **arguments):
        responses = pl.read_csv(self.format_responses().encode()) if len(self.correct) else None
        return examlens.analyze(responses, ratings=self.to_frame(), job=job, **arguments)

    def format_responses(self):
        header = ",".join(["examinee_id", *(f"q{n + 1}" for n in range(len(self.correct)))])
        rows = enumerate(self.correct.T.astype(int).astype(str))
        return "\n".join([header, *(",".join([f"e{index}", *row]) for index, row in rows)]) + "\n"


def assign_raters(rng, examinee_count, rater_count, ratings_per_script):
    """(examinees, ratings): distinct raters, each of whom is equally likely."""
    offsets = rng.integers(
        1, max(rater_count // ratings_per_script, 1) + 1, (examinee_count, ratings_per_script)
    )
    offsets[:, 0] = rng.integers(rater_count, size=examinee_count)
    return offsets.cumsum(axis=1) % rater_count


def draw_categories(rng, logits, steps=STEPS):
    """Draw from the partial credit model, by the Gumbel-max trick."""
    log_odds = np.cumsum(logits[..., None] - np.concatenate([[0], steps]), axis=-1)
    return (log_odds + rng.gumbel(size=log_odds.shape)).argmax(axis=-1)


def simulate_ratings(
    examinee_count=1000,
    *,
    severities,
    essay_count=2,
    choice_count=0,
    ratings_per_script=2,
    slope=2.0,
    script_sd=0.0,
    rater_noise=None,
    raters=None,
    proficiencies=None,
    seed=0,
):
    """The same `raters` (examinees, ratings) score all of an examinee's essays.

    With `rater_noise`, a rating is the script's quality plus normal noise, rounded, so it does not
    follow the fitted model.
    """
    rng, severities = np.random.default_rng(seed), np.asarray(severities, dtype=float)
    if proficiencies is None:
        proficiencies = rng.normal(size=examinee_count)
    if raters is None:
        raters = assign_raters(rng, examinee_count, len(severities), ratings_per_script)
    qualities = proficiencies[:, None] + script_sd * rng.normal(size=(examinee_count, essay_count))
    logits = slope * qualities[..., None] - severities[raters][:, None]
    if rater_noise is None:
        scores = draw_categories(rng, logits)
    else:
        scores = np.rint(2.5 + logits / slope + rater_noise * rng.normal(size=logits.shape))
    examinees, items, _ = np.indices(scores.shape)
    ratings = Ratings.from_entries(
        examinees.ravel(),
        items.ravel(),
        np.broadcast_to(raters[:, None], scores.shape).ravel(),
        scores.ravel().clip(0, len(STEPS)).astype(np.uint8),
        len(severities),
    )
    difficulties = np.linspace(-1.5, 1.5, choice_count)[:, None]
    correct = proficiencies - difficulties > rng.logistic(size=(choice_count, examinee_count))
    return RatedExam(proficiencies, severities, ratings, correct)


def fit_ratings(ratings, model="1pl", correct=None, weights=None):
    """The rated items come first, followed by the rows of `correct`."""
    essay_count, examinee_count = ratings.items.max() + 1, ratings.examinees.max() + 1
    correct = np.zeros((0, examinee_count), dtype=bool) if correct is None else correct
    codes = np.zeros((essay_count + len(correct), examinee_count), dtype=np.uint8)
    means = np.rint(ratings.average_by_script(ratings.values))
    codes[ratings.script_items, ratings.script_examinees] = WRONG + means
    codes[essay_count:] = WRONG + correct
    steps = np.array([ratings.values.max()] * essay_count + [0] * len(correct), dtype=np.intp)
    return calibrate(
        ResponseData.from_responses(codes, weights),
        MODELS[model],
        ItemMetadata(steps, np.zeros(len(steps), dtype=np.intp)),
        solver=partial(fit_facets, ratings),
    )
