"""The report on one item."""

from typing import Annotated, Literal

from pydantic import Field

from examlens.core.documents import Document
from examlens.exams.scheme import ItemType
from examlens.schemas.calibration import ItemParameters

Point = Annotated[list[float], Field(min_length=2, max_length=2)]
Verdict = Literal["ok", "unchecked", "review", "reject"]
Outcome = Literal["correct", "wrong", "blank", "not_presented"]
# In order of decreasing severity.
FlagCode = Literal[
    "possible_miskey",
    "negative_discrimination",
    "non_monotone",
    "dif",
    "low_discrimination",
    "too_hard",
    "too_easy",
    "high_omission",
    "local_dependence",
    "misfit",
    "unstable_estimate",
    "no_variation",
]


class Counts(Document):
    """The number of answers with each outcome."""

    correct: int
    """The number of answers that earn full credit."""
    wrong: int
    """The number of other answers, including those that earn partial credit."""
    blank: int
    """The number of times that an item was presented and left unanswered."""
    not_presented: int
    """The number of times that an item was not presented, which includes every item of an absent
    examinee."""


class Shares(Document):
    """The proportion of each outcome among the examinees who were presented the item."""

    blank: float | None
    """The proportion who left the item blank. A model with one trait gives no expected value for
    it."""
    wrong: float | None
    """The proportion who answered wrongly. A model with one trait gives no expected value for
    it."""
    correct: float | None
    """The proportion who answered correctly."""


class ByTrait(Document):
    """One value for each trait."""

    propensity: float | None = None
    """The value for propensity. It is null if that trait does not apply."""
    proficiency: float | None = None
    """The value for proficiency. It is null if that trait does not apply."""


class ItemPair(Document):
    """How the answers to this item and another are related, once ability is accounted for."""

    item_id: str
    """The id of the other item."""
    q3: float
    """Yen's Q3, which is the correlation of the two items' residuals at the EAP scores."""
    adjusted_q3: float
    """`q3` minus the mean Q3 of all pairs of items in the section."""
    examinee_count: int
    """The number of examinees that Q3 was computed from. A large cohort is sampled, and with
    weights this is the effective number."""


class ItemFit(Document):
    """How well the model fits the item."""

    observed: Shares
    """The proportion of examinees who had each outcome."""
    expected: Shares
    """The proportion of each outcome that the model expects, averaged over the examinees' EAP
    scores."""
    chi2: float | None
    """The χ² statistic of the observed against the expected proportions. The shrinkage of EAP
    scores inflates it, so no flag is based on it."""
    degrees_of_freedom: int
    """The degrees of freedom of `chi2`: 2, or 1 for a model with one trait."""
    p_value: float | None
    """The p-value of `chi2`."""
    rmsd: ByTrait
    """For each trait, the root mean square difference between the item's observed and fitted
    curves."""
    largest_q3: ItemPair | None = None
    """The other item that this one is most closely related to, beyond ability. It is null unless 20
    examinees answered both this item and another. A scored item is never paired with a pretest
    item."""


class Profile(Document):
    """An empirical curve, and a line of three straight pieces that has the curve's mean on each
    piece."""

    points: list[Point]
    """The points of the empirical curve, each as [t, y]."""
    knots: list[Point]
    """The profile's four knots, from [t₀, y₀] to [t₃, y₃]. The values of y are not clipped to [0,
    1]."""
    difficulty: float | None
    """The value of t at which the profile first crosses 0.5."""
    lower: float | None
    """The value of t at which the profile first crosses 0.25."""
    upper: float | None
    """The value of t at which the profile first crosses 0.75."""
    width: float
    """The length of the profile's middle piece, t₂ − t₁. It does not measure discrimination."""
    rise: float
    """How much the profile rises over its middle piece, y₂ − y₁."""
    complexity: float
    """The midpoint of the profile's middle piece, (t₁ + t₂)/2."""
    ideal_distance: float
    """The root mean square difference between the profile and an ideal step from 0 to 1 at t =
    0.75. On a conditional profile, it mostly measures how easy the item is."""


class SplineProfiles(Document):
    """Curves of correct answers against t. In an item's profiles, t is the proportion of items that
    an examinee got right. In an examinee's profiles, t is the item's difficulty (1 − proportion
    correct)."""

    conditional: Profile | None
    """The profile of the proportion of answers that are correct at each t."""
    cumulative: Profile | None
    """The profile of the correct answers at or below each t, as a proportion of all answers."""
    reason: str | None
    """If a profile is null, why it could not be computed."""


class Choice(Document):
    """The statistics of one possible answer to an item."""

    mark: str | None
    """The answer as it is marked. Null stands for all blanks together."""
    outcome: Outcome
    """Whether this answer counts as correct, wrong or blank."""
    share: float
    """The proportion who gave this answer, among those who were presented the item. With a
    `booklet`, it is among those who answered the item in that booklet."""
    correlation: float | None
    """The correlation between giving this answer and the score on the other items. It is computed
    among those who answered the item (in this `booklet`, if there is one). For the blank, it is
    computed among everyone who was presented the item."""
    trace: list[Point]
    """The proportion who gave this answer in each band of ability, as [level, proportion]."""
    count: int | None = None
    """The number of examinees who gave this answer."""
    credit: float | None = None
    """The proportion of the item's full marks that this answer earns."""
    booklet: str | None = None
    """For an item whose booklets have their own keys, the booklet that prints this choice."""


class Category(Document):
    """On an item with partial credit, a range of marks that the model treats alike."""

    marks: str
    """The marks that fall in this category, such as `2`, `6.5–7.25`, `B, D` or `0, blank`."""
    mean_credit: float
    """The mean of the marks in this category, as a proportion of the item's full marks."""
    count: int
    """The number of examinees in this category."""
    share: float
    """The proportion of examinees in this category, among those who were presented the item."""
    mean_rest_level: float | None
    """The mean proportion of the marks that these examinees earned on the other items. It should
    rise from each category to the next."""
    trace: list[Point]
    """The proportion of examinees in this category in each band of ability, as [level,
    proportion]."""


class ClassicalStatistics(Document):
    """An item's statistics that need no model."""

    share_correct: float | None
    """The mean credit among those who were presented the item."""
    difficulty: float | None
    """The item's classical difficulty, which is 1 − `share_correct`."""
    item_rest_correlation: float | None
    """The correlation between the credit on this item and the proportion correct on the section's
    other scored items."""
    discrimination: float | None
    """The slope of the conditional profile, in logits per standard deviation of ability. For an
    item with partial credit, it is the slope of a right/wrong item with the same mean and the same
    correlation with ability."""
    choices: list[Choice]
    """The statistics of each choice, and of the blank. A `numeric` or `text` item lists its most
    common answers, and a rated item lists only the blank."""
    credit_sd: float | None = None
    """The standard deviation of the credit that examinees earned on the item."""
    other_answers_share: float | None = None
    """For a `numeric` or `text` item, the proportion who gave an answer that `choices` leaves
    out."""
    categories: list[Category] = []
    """For an item with partial credit, its categories from the lowest up."""
    categories_note: str | None = None
    """How the item's marks were merged or binned into `categories`."""


class Dif(Document):
    """A test of differential item functioning (DIF), which compares one group with the reference
    group."""

    group: str
    """The focal group, which is compared with the reference group."""
    on: Literal["correctness", "omission"]
    """Whether correct answers or blanks are compared, among examinees who did equally well on the
    section."""
    delta: float | None
    """The Mantel–Haenszel effect size, −2.35 ln α. It is negative if the focal group is less often
    correct (or, for `omission`, less often blank). It is null for partial credit, which has `smd`
    instead."""
    delta_se: float | None
    """The standard error of `delta`."""
    p_value: float
    """The p-value of the Mantel–Haenszel χ² test, or for partial credit, of Mantel's test."""
    ets_class: Literal["A", "B", "C"]
    """The size of the difference in the ETS classification: A is negligible, B moderate and C
    large."""
    smd: float | None = None
    """For partial credit, the standardized mean difference: the group's mean credit less that of
    comparable reference examinees, in standard deviations of the item's credit."""


class Flag(Document):
    """A reason to look at an item."""

    code: FlagCode
    """The kind of problem that was found."""
    value: float
    """The value of the statistic that raised the flag."""
    threshold: float
    """The value of that statistic at which the flag is raised."""
    message: str
    """What an item writer should look at."""
    choice: str | None = None
    """For `possible_miskey`, the choice that behaves like the key."""
    booklet: str | None = None
    """If booklets have their own keys, the booklet that prints `choice`."""
    other_item_id: str | None = None
    """For `local_dependence`, the id of the item that this one depends on."""


class ReportedParameters(ItemParameters):
    """An item's parameters on each trait. Those of a trait are null if the model lacks the trait,
    or the item's answers did not vary on it."""

    notes: list[str] = []
    """Any problems with the propensity parameters. Those describe how examinees behave, so such a
    problem is not a fault of the item."""


class ItemReport(Document):
    """Everything that a job found about one item."""

    item_id: str
    """The item's id."""
    section: str
    """The section that the item belongs to."""
    key: str | None
    """The item's key in the revision that the job analyzed."""
    annulled: bool
    """Whether the item is annulled. The answers to such an item are counted, but not analyzed."""
    pretest: bool = False
    """Whether this is a pretest item, which is evaluated against the scored items but counts in
    nobody's score."""
    type: ItemType | None = None
    """The kind of answer that the item takes. It is null if the answers came scored as right or
    wrong."""
    max_score: float | None = None
    """The highest mark of a rated item."""
    topics: list[str] = []
    """The content areas that the item belongs to."""
    booklet_keys: dict[str, str | None] = {}
    """If booklets have their own keys, the item's key as each booklet prints it."""
    counts: Counts
    """The number of the item's answers with each outcome."""
    not_reached_count: int = 0
    """The number of blanks from examinees who did not reach the item. They are left out of its
    statistics and parameters."""
    wrong_among_not_correct: float | None
    """The proportion of wrong answers among those that are not correct: wrong/(wrong + blank)."""
    parameters: ReportedParameters | None = None
    """The item's parameters in the model. They are null if the job has no calibration."""
    fit: ItemFit | None = None
    """How well the model fits the item. It is null if the job has no calibration."""
    statistics: ClassicalStatistics | None = None
    """The item's classical statistics. They are null if the job left out the `profiles` step."""
    profiles: SplineProfiles | None = None
    """The item's spline profiles. They are null if the job left out the `profiles` step."""
    dif: list[Dif] = []
    """The tests of differential item functioning. The list is empty unless the job asked for
    `dif`."""
    verdict: Verdict = "ok"
    """The overall assessment of the item, which never changes a score. `reject` means an almost
    certain miskey or negative discrimination, and `review` means any other flag. An item without
    flags is `ok`, or `unchecked` if the data could not have shown a fault."""
    flags: list[Flag] = []
    """The reasons to look at the item, the most serious first."""
    unchecked_reason: str | None = None
    """Why the item is `unchecked`, and what it would take to check it."""

    @property
    def reached_count(self) -> int:
        """The number of examinees that the item's statistics are computed from."""
        return self.counts.correct + self.counts.wrong + self.counts.blank - self.not_reached_count

    @property
    def blank_share(self) -> float | None:
        omitted_count = self.counts.blank - self.not_reached_count
        return omitted_count / self.reached_count if self.reached_count else None
