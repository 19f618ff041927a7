"""An examinee's scores."""

from examlens.core.documents import Document
from examlens.schemas.results.items import Outcome, SplineProfiles


class CutResult(Document):
    """How an examinee's score compares with one cut score."""

    cut_score: float
    """The cut score, as a scale score if the section has a scale, and as a proficiency
    otherwise."""
    reached: bool
    """Whether the examinee's reported score is at or above the cut score."""
    probability: float
    """The posterior probability that the examinee's true score is above the cut score."""


class Tally(Document):
    correct: int
    """The number of correct answers, not counting annulled and pretest items."""
    wrong: int
    """The number of wrong answers, not counting annulled and pretest items."""
    blank: int
    """The number of items left blank, not counting annulled and pretest items."""
    score: float
    """The rule-based score, which is the sum of the examinee's points, including any credit for
    annulled items."""
    rank: int | None
    """The examinee's rank, where 1 is best and tied examinees share the best of their ranks. The
    whole exam is ranked by the job's `ranking`, or else on `score`. A section is ranked on its
    scale score if it has one, or else on its `score`. The rank is null for an absent examinee, in a
    section of unlinked forms, and in live scoring."""
    percentile: float | None
    """The percentage of examinees who rank below this one, plus half of those who are tied."""


class SectionScore(Tally):
    """An examinee's scores in one section. The traits are null if the section was not scored with a
    model, or was not presented to the examinee."""

    absent: bool
    """Whether the examinee left the whole section empty, or was not given it."""
    scale_score: float | None
    """The examinee's score on the reporting scale. It follows `score` or `proficiency`, according
    to the scale's `basis`."""
    scale_score_se: float | None
    """The standard error of `scale_score`, in scale points. It is null in jobs from before
    0.3.0."""
    proficiency: float | None
    """The examinee's estimated ability, by default the posterior mean (EAP). A blank and a wrong
    answer count alike, except in the `omission` model."""
    proficiency_se: float | None
    """The standard error of `proficiency`, by default the posterior standard deviation."""
    propensity: float | None
    """The examinee's estimated tendency to answer rather than leave a blank, as a posterior
    mean."""
    propensity_se: float | None
    """The standard error of `propensity`, which is its posterior standard deviation."""
    person_fit: float | None
    """The person-fit statistic lz. Below about −2, the pattern of answers is unusual for this
    proficiency."""
    raw_cut: float | None = None
    """The lowest `score` that meets the pass rule's `standard` on the examinee's form."""
    cuts: list[CutResult]
    """How the examinee's score compares with each cut score."""


class ExamineeScore(Tally):
    """One examinee's scores."""

    examinee_id: str
    """The examinee's id."""
    absent: bool
    """Whether the examinee's whole answer sheet is empty."""
    sections: dict[str, SectionScore]
    """The examinee's scores in each section, by the section's name."""
    composites: dict[str, float | None]
    """The value of each composite, by name. It is null if the examinee was absent from a section
    that the composite needs."""
    grade: str | None
    """The examinee's grade. It is null if the job has no `grades`, or the examinee lacks the score
    that they are based on."""
    passed: bool | None
    """Whether the examinee passed. It is null if the job has no `pass_rule`, or the examinee was
    absent from the whole exam."""
    topics: dict[str, float | None]
    """The examinee's points on each topic's items. They are null if none of those items was
    presented."""
    imports: dict[str, float | None] = {}
    """The value of each of the job's imports. It is null if the examinee has none in the source."""


class MarkedAnswer(Document):
    """How one answer was scored."""

    item_id: str
    """The item's id."""
    section: str
    """The section that the item belongs to."""
    mark: str | None
    """The examinee's mark. It is empty for an empty cell, and null if there was no cell."""
    key: str | None
    """The item's key."""
    annulled: bool
    """Whether the item is annulled."""
    outcome: Outcome
    """Whether the answer was correct, wrong or blank, or the item was not presented."""
    points: float
    """The points that the answer adds to the rule-based score."""


class ExamineeRecord(ExamineeScore):
    """One examinee's scores, with how each answer was scored."""

    attributes: dict[str, str | None]
    """The examinee's attributes, including the booklet."""
    items: list[MarkedAnswer]
    """The examinee's answer to every item, in the exam's order."""
    rater_adjustment: float | None = None
    """The points that the adjustment for raters' severity adds to those of the `items`. It is null
    if the dataset has no ratings."""
    profiles: SplineProfiles
    """The respondent profile, which shows the examinee's answers against the items' difficulty."""
