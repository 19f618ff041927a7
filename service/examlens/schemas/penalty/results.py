"""The results of the penalty analysis. No statistic is weighted."""

from typing import Literal

from examlens.core.documents import Document
from examlens.exams.scheme import Points
from examlens.schemas.results.groups import Mean


class Bounds(Document):
    """The range of a figure that the data do not determine. An exact figure has equal bounds."""

    low: float
    """The lower bound."""
    high: float
    """The upper bound."""


class ActualOutcome(Document):
    """The results under the exam's own points."""

    mean_score: float
    """The mean rule-based score."""
    passed_count: int | None
    """The number who passed. It is null if the job has no pass rule."""
    top_count: int
    """The number in the top places. It includes all who tie for the last place."""


class ScenarioOutcome(Document):
    """A scenario's effect on some examinees. Passes, ranks and places are the whole exam's."""

    examinee_count: int
    """The number of examinees, without absent ones."""
    actual: ActualOutcome
    """Their results under the exam's own points."""
    mean_score: Bounds
    """Their mean rule-based score in the scenario."""
    score_change: Bounds
    """`mean_score` minus the actual mean score."""
    passed_count: Bounds | None = None
    """The number who pass in the scenario. It is null without a pass rule, or with an
    `obstacle`."""
    newly_passed_count: Bounds | None = None
    """The number who pass in the scenario, but did not actually pass."""
    newly_failed_count: Bounds | None = None
    """The number who actually passed, but do not in the scenario."""
    top_count: Bounds | None = None
    """The number in the top places in the scenario."""
    entered_top_count: Bounds | None = None
    """The number who are in the top places only in the scenario."""
    left_top_count: Bounds | None = None
    """The number who lose their top place in the scenario."""
    rank_gain: Bounds | None = None
    """The mean of the actual rank minus the scenario's. It is positive for a rise."""
    absolute_rank_change: Bounds | None = None
    """The mean distance between the actual rank and the scenario's."""


class ScenarioResult(ScenarioOutcome):
    """A scenario's effect on all examinees, and on each group."""

    points: Points
    """The exam's points in the scenario."""
    blanks: Literal["kept", "answered"]
    """What the scenario assumes of blanks."""
    assumption: str
    """What the figures assume."""
    top_places: int
    """The worst rank that counts as a top place."""
    obstacle: str | None
    """Why passes or ranks are null although the job has a rule for them."""
    groups: dict[str, ScenarioOutcome | None]
    """The effect on each group. It is null for a group of fewer than 5 examinees, and for the
    smallest other group if the total would otherwise reveal fewer than 5 examinees' results."""


class PenaltyGroup(Document):
    """One group's blanks on a section's items with a penalty."""

    examinee_count: int
    """The number in the group who were presented such an item."""
    withheld: bool = False
    """Whether the statistics are null because the group has fewer than 5 such examinees."""
    blank_rate: Mean | None = None
    """The mean proportion of those items that an examinee left blank."""
    propensity: Mean | None = None
    """The mean propensity. It is null if the job did not estimate propensity."""
    blank_gap: float | None = None
    """The group's blank rate minus the reference group's, at equal rule-based score. It is null for
    the reference group, and if the groups' scores do not overlap."""
    blank_gap_se: float | None = None
    """The standard error of `blank_gap`."""
    p_value: float | None = None
    """The two-sided p-value of `blank_gap` against 0."""
    max_bias: float | None = None
    """The largest gap that the groups' difference in knowledge could produce by itself."""
    flagged: bool = False
    """Whether `blank_gap` is significantly larger than `max_bias`, in either direction."""


class PropensityEffect(Document):
    """How scores vary with propensity among examinees of equal proficiency."""

    score_sd: float
    """The standard deviation of the rule-based score at equal proficiency."""
    variance_share: float
    """The proportion of that variance that is associated with propensity."""
    points_per_sd: float
    """The change in score for one standard deviation of propensity, at equal proficiency."""


class SectionPenalty(Document):
    """What the penalty does in one section. The figures cover its scored items with a penalty."""

    item_count: int
    """The number of items on which a wrong answer earns less than a blank."""
    examinee_count: int
    """The number of examinees who were presented any of them."""
    break_even_probability: float
    """The probability of being correct above which an answer is worth more than a blank. It is the
    mean over the items."""
    chance_probability: float | None
    """The mean probability that a blind guess is correct. It is null if an item's number of choices
    is unknown."""
    blind_guess_points: float | None
    """The mean expected points of a blind guess. It is null where `chance_probability` is."""
    blank_points: float
    """The mean points of a blank."""
    blank_success_probability: Bounds | None
    """The mean probability that a blank would have been correct. It is null without blanks."""
    points_forgone: Bounds
    """The points per examinee that answering every blank would be expected to add, under the exam's
    own points. It is negative if the blanks saved points."""
    assumption: str
    """What the bounds assume."""
    propensity_effect: PropensityEffect | None
    """How scores vary with propensity. It is null if the job did not estimate propensity, or with
    fewer than 50 examinees."""
    groups: dict[str, PenaltyGroup]
    """Each group's blanks, by its name."""
    scenarios: dict[str, ScenarioResult] = {}
    """Each scenario's effect on those who took the section, with the section's score."""


class PenaltyAnalysis(Document):
    """What negative marking does to an exam's results."""

    attribute: str | None = None
    """The examinee attribute that names the groups."""
    reference: str | None = None
    """The reference group."""
    sections: dict[str, SectionPenalty] = {}
    """The analysis of each section with a penalty, by the section's name."""
    scenarios: dict[str, ScenarioResult] = {}
    """Each scenario's effect on all examinees, with the whole exam's score."""
