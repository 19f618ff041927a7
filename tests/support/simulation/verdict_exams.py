"""Real exams and difficult simulated ones, into which miskeys are injected."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
import polars as pl
from scipy.special import expit, softmax

from tests.support.exams import (
    get_enem_files,
    get_keyed_files,
    read_exam,
    run_analysis,
    to_wide_csv,
)

BLANK = "."
SIMULATED_ITEMS = 40


@dataclass(frozen=True)
class SampleExam:
    marks: np.ndarray  # (items, examinees)
    keys: list[str]  # empty for a rated item, which is marked out of 4
    choices: list[str]
    options: dict = field(default_factory=dict)
    suspect_items: tuple[int, ...] = ()  # items whose original key is thought to be wrong

    def to_exam(self):
        items = pl.DataFrame(
            {
                "item_id": [f"q{n}" for n in range(len(self.keys))],
                "key": [key or None for key in self.keys],
                "max_score": [None if key else 4 for key in self.keys],
            }
        )
        return read_exam(
            to_wide_csv(self.marks), items.write_csv(), choices=self.choices, **self.options
        )


@cache
def _load_real_exam(name):
    if name == "enem2019_ch":
        exam = read_exam(*get_enem_files(), layout="string")
        item_indices = [n for n, item in enumerate(exam.scheme.items) if not item.annulled]
        marks = np.array(exam.contents.marks)[exam.responses.marks][item_indices]
        keys = [exam.scheme.items[n].key for n in item_indices]
    else:
        responses, items = (pl.read_csv(file, infer_schema=False) for file in get_keyed_files(name))
        if "pretest" in items.columns:
            items = items.filter(pretest="false")
        marks = responses[items["item_id"].to_list()].fill_null(BLANK).to_numpy().T.astype(str)
        keys = items["key"].to_list()
    choices = list(REAL_CHOICES[name])
    is_answer = np.char.str_len(np.char.strip(marks, "".join(choices))) == 0
    marks = np.where(is_answer & (marks != ""), marks, BLANK)
    return SampleExam(marks, keys, choices, suspect_items=(31,) if name == "sat12" else ())


REAL_CHOICES = {
    "sat12": "12345",
    "enem2019_ch": "ABCDE",
    "credential": "1234",
    "icar": "12345678",
    "medical_admission": "ABCD",
}


def sample_real_exam(name, examinees, rng):
    """Sample a real exam's examinees, or return None if it has fewer than `examinees`."""
    exam = _load_real_exam(name)
    if examinees > exam.marks.shape[1]:
        return None
    examinee_indices = rng.choice(exam.marks.shape[1], examinees, replace=False)
    return replace(exam, marks=exam.marks[:, examinee_indices])


def _simulate_choice_exam(ability, rng, *, difficulty, choices="ABCDE", distractor_slope_sd=0.5):
    """Simulate examinees who either know the answer or guess by a multinomial logit on ability.

    `ability` is (examinees,) or (items, examinees). `distractor_slope_sd` is the SD of its slopes.
    """
    shape = SIMULATED_ITEMS, 1
    ability = np.broadcast_to(ability, (SIMULATED_ITEMS, ability.shape[-1]))
    slope, location = rng.lognormal(0.4, 0.35, shape), rng.normal(*difficulty, shape)
    mastery_mask = rng.random(ability.shape) < expit(slope * (ability - location))
    keys, marks = rng.integers(len(choices), size=SIMULATED_ITEMS), []
    for key, level, item_mastery in zip(keys, ability, mastery_mask, strict=True):
        choice_intercepts, choice_slopes = (
            rng.normal(0, 0.5, (len(choices), 1)),
            rng.normal(0, distractor_slope_sd, (len(choices), 1)),
        )
        choice_intercepts[key], choice_slopes[key] = -0.2, 0
        bounds = softmax(choice_intercepts + choice_slopes * level, axis=0).cumsum(axis=0)[:-1]
        guess = (bounds < rng.random(len(level))).sum(axis=0)
        marks.append(np.where(item_mastery, key, guess))
    return SampleExam(
        np.array(list(choices))[np.array(marks)], [choices[k] for k in keys], [*choices]
    )


def simulate_guessing(examinees, rng):
    return _simulate_choice_exam(
        rng.normal(size=examinees), rng, difficulty=(0.3, 0.9), distractor_slope_sd=0.15
    )


def simulate_tempting_distractors(examinees, rng):
    return _simulate_choice_exam(rng.normal(size=examinees), rng, difficulty=(0.9, 0.8))


def simulate_weak_cohort(examinees, rng):
    ability = rng.normal(-0.8, 0.9, examinees)
    return _simulate_choice_exam(
        ability, rng, difficulty=(0, 0.9), choices="ABCD", distractor_slope_sd=0.3
    )


def simulate_testlets(examinees, rng):
    passages = rng.normal(0, 0.8, (SIMULATED_ITEMS // 5, examinees)).repeat(5, axis=0)
    ability = rng.normal(size=examinees) + passages
    return _simulate_choice_exam(
        ability, rng, difficulty=(0, 1), choices="ABCD", distractor_slope_sd=0.3
    )


def simulate_rated_items(examinees, rng):
    """Simulate an exam whose last ten items are rated."""
    ability = rng.normal(size=examinees)
    exam = _simulate_choice_exam(
        ability, rng, difficulty=(0, 1), choices="ABCD", distractor_slope_sd=0.3
    )
    ratings = rng.binomial(4, expit(0.8 * ability - rng.normal(size=(10, 1)))).astype(str)
    return replace(
        exam, marks=np.vstack([exam.marks[:-10], ratings]), keys=[*exam.keys[:-10], *[""] * 10]
    )


def simulate_true_false_with_blanks(examinees, rng):
    ability, propensity = rng.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], examinees).T
    exam = _simulate_choice_exam(
        ability, rng, difficulty=(0.2, 1), choices="TF", distractor_slope_sd=0.15
    )
    is_correct = exam.marks == np.array(exam.keys)[:, None]
    answer_logits = 1.3 * propensity + is_correct + rng.normal(0.5, 0.7, (SIMULATED_ITEMS, 1))
    marks = np.where(rng.logistic(size=answer_logits.shape) < answer_logits, exam.marks, BLANK)
    return replace(exam, marks=marks, options={"points": {"wrong": -1}})


SIMULATIONS = {
    "guessing": simulate_guessing,
    "tempting distractors": simulate_tempting_distractors,
    "true/false with blanks": simulate_true_false_with_blanks,
    "weak cohort": simulate_weak_cohort,
    "testlets": simulate_testlets,
    "rated items": simulate_rated_items,
}


def sample_exam(name, examinees, rng):
    if name in SIMULATIONS:
        return SIMULATIONS[name](examinees, rng)
    return sample_real_exam(name, examinees, rng)


def inject_miskeys(exam, rng):
    """Change about one key in 16 to another, drawn from the keys that `exam` uses."""
    keyed = [n for n, key in enumerate(exam.keys) if key and n not in exam.suspect_items]
    miskeyed_items = rng.choice(keyed, max(round(len(keyed) / 16), 1), replace=False).tolist()
    keys, used_keys = list(exam.keys), sorted(set(exam.keys) - {""})
    for item_index in miskeyed_items:
        keys[item_index] = str(rng.choice([key for key in used_keys if key != keys[item_index]]))
    return replace(exam, keys=keys), miskeyed_items


def is_flagged_classically(item):
    statistics = item.statistics
    return (
        statistics.item_rest_correlation or 0
    ) < 0.2 or not 0.15 <= statistics.share_correct <= 0.85


def count_verdicts(name, examinees, exams, rng):
    """Return the verdict rates of miskeyed and other items; None with too few examinees.

    A miskey is `named` only by a flag that gives its true key.
    """
    miskeys, sound = Counter(), Counter()
    for _ in range(exams):
        if not (true_exam := sample_exam(name, examinees, rng)):
            return None
        exam, miskeyed_items = inject_miskeys(true_exam, rng)
        for item_index, item in enumerate(
            run_analysis(exam.to_exam(), steps=["profiles"]).result.items
        ):
            if item_index in exam.suspect_items:
                continue
            suggested_keys = [flag.choice for flag in item.flags if flag.code == "possible_miskey"]
            (miskeys if item_index in miskeyed_items else sound).update(
                {
                    "all": 1,
                    item.verdict: 1,
                    "accused": bool(suggested_keys) or item.verdict == "reject",
                    "named": true_exam.keys[item_index] in suggested_keys,
                    "usual": is_flagged_classically(item),
                }
            )
    return tuple(
        {key: n / counts["all"] for key, n in counts.items()} for counts in (miskeys, sound)
    )
