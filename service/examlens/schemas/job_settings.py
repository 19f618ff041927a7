"""What a job is asked to do."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Literal, Self, get_args

from pydantic import Field, model_validator

from examlens.core.documents import Document, Name, Reason
from examlens.core.limits import MAX_SECTIONS
from examlens.psychometrics.families import RATED_FAMILIES
from examlens.schemas.imports.settings import Import
from examlens.schemas.penalty.settings import PenaltySettings
from examlens.schemas.release_rules import ReleaseRules
from examlens.schemas.results.raters import RaterSettings
from examlens.schemas.scales import CutScores, Scale

Step = Literal["calibration", "scoring", "profiles"]
ModelName = Literal["propensity", "omission", "1pl", "2pl", "3pl"]
EstimatorName = Literal["eap", "eap_joint", "wle", "eap_sum"]
if TYPE_CHECKING:
    RatedModel = str
else:
    RatedModel = Literal[*RATED_FAMILIES]

Proportion = Annotated[float, Field(ge=0, le=1)]


class Thresholds(Document):
    """The value at which each item flag is raised. A flag also requires statistical
    significance."""

    possible_miskey: Proportion = 0.08
    """An item is flagged if another choice correlates with the score on the other items by this
    much, and by more than the key does."""
    negative_discrimination: Annotated[float, Field(ge=-10, le=0)] = -0.1
    """An item is flagged if its discrimination, in logits per standard deviation of ability, is
    this or lower."""
    low_discrimination: Annotated[float, Field(ge=0, le=10)] = 0.2
    """An item is flagged if its discrimination, in logits per standard deviation of ability, is
    below this."""
    non_monotone: Proportion = 0.1
    """An item is flagged if its profile both rises to a peak and falls from it by this much."""
    too_easy: Proportion = 0.95
    """An item is flagged if its proportion correct is above this."""
    too_hard: Proportion = 0.1
    """An item is flagged if its proportion correct is below this."""
    high_omission: Proportion = 0.2
    """An item is flagged if its proportion of blanks exceeds that of the section's median item by
    this much."""
    local_dependence: Annotated[float, Field(ge=0, le=2)] = 0.2
    """An item is flagged if its Yen's Q3 with another item exceeds the section's mean Q3 by this
    much."""
    misfit: Proportion = 0.05
    """An item is flagged if the root mean square difference between its observed and fitted curves
    reaches this."""
    dif: Annotated[float, Field(ge=0, le=100)] = 1.0
    """An item is flagged if its Mantel–Haenszel Δ is this far from 0, in either direction."""


class DifSettings(Document):
    """A search for differential item functioning, which compares each group with a reference
    group."""

    attribute: Name
    """The examinee attribute that names the groups. It may have up to 20 values."""
    reference: Name
    """The value of the attribute that marks the reference group."""


class Anchors(Document):
    """Equating: the exam is calibrated on an earlier calibration's scale, by holding common items
    fixed."""

    calibration_id: Name | None = None
    """The id of the earlier calibration. With `bank_id`, it is that of the bank's version, and
    defaults to the current one."""
    bank_id: Name | None = None
    """The id of an item bank to equate to."""
    item_ids: list[Name] | None = None
    """The ids of the anchor items. By default, every item that the exam and the calibration share
    is one, and the job is rejected if keys or difficulties show that the ids name other items."""
    allow_points_change: bool = False
    """Whether to equate although the anchors' penalty for a wrong answer differs from the
    calibration's. The change in guessing is then reported as a change in proficiency."""
    drift_threshold: Annotated[float, Field(gt=0, le=1)] = 0.03
    """An anchor has drifted if the change in its difficulty moves its probability of success by
    this much, as a root mean square over the cohort. The change must also be statistically
    significant."""
    release_drifted: bool = True
    """Whether an anchor that has drifted is re-estimated, rather than fixed at its earlier
    parameters."""

    @model_validator(mode="after")
    def _check_reference(self) -> Self:
        if not (self.calibration_id or self.bank_id):
            raise ValueError("give `calibration_id` or `bank_id`")
        return self


class Weights(Document):
    """Sampling weights, which count in calibration. They are scaled to a mean of 1."""

    attribute: Name
    """The examinee attribute that holds the weights."""


class Groups(Document):
    """Gives each group of examinees its own mean and standard deviation, under common item
    parameters."""

    attribute: Name
    """The examinee attribute that names the groups. It may have up to 200 values."""
    reference: Name
    """The group that sets the scale, with a mean of 0 and a standard deviation of 1."""


class SimilaritySettings(Document):
    """A screen for pairs of examinees whose answers are significantly similar. It changes no
    score."""

    within: Name | None = None
    """The examinee attribute that names the centers. Only examinees in the same center are
    compared."""
    error_rate: Annotated[float, Field(ge=1e-9, le=0.5)] = 0.05
    """The highest probability that any pair is listed in an exam in which nobody copied."""


class CompromiseSettings(Document):
    """A screen for groups that do better on reused items than their other answers predict. It
    needs an equated or frozen job."""

    attribute: Name
    """The examinee attribute that names the groups. It may have up to 10,000 values."""
    item_ids: Annotated[list[Name], Field(min_length=1, max_length=5000)] | None = None
    """The reused items. The default is an equated job's anchors, or a frozen job's scored items."""
    error_rate: Annotated[float, Field(ge=1e-9, le=0.5)] = 0.05
    """The highest probability that any group is flagged in an exam without a leak."""
    exclude_flagged: bool = False
    """Whether an equated job is calibrated without the flagged groups' answers to the anchors.
    Otherwise the screen changes no score, and blocks release if those answers move the link."""


class SectionSettings(Document):
    """The settings that differ for one section. A setting that is left out is taken from the
    job."""

    model: Literal["auto", ModelName] | None = None
    """The item response model for this section."""
    estimator: EstimatorName | None = None
    """The estimator of this section's trait scores."""
    scale: Scale | None = None
    """The reporting scale for this section."""
    cut_scores: CutScores | None = None
    """The cut scores for this section."""


class AnalysisSettings(ReleaseRules):
    """The settings of an analysis."""

    steps: Annotated[list[Step], Field(min_length=1)] = list(get_args(Step))
    """The steps of the analysis to run. `scoring` implies `calibration`. The rule-based score is
    always computed."""
    model: Literal["auto", "propensity", "omission", "1pl", "2pl", "3pl"] = "auto"
    """The item response model. `auto` chooses `propensity` if a wrong answer earns less than a
    blank. Otherwise it chooses the better of `2pl` and `3pl` by BIC, or `2pl` if there is too
    little data to compare them."""
    estimator: EstimatorName | None = None
    """How trait scores are estimated. `eap` scores each trait from its own answers. `eap_joint` is
    the posterior mean under the whole model, for research. `wle` is Warm's weighted likelihood
    estimate, and `eap_sum` is the posterior mean given the raw score. The default is the frozen
    calibration's estimator, or else `eap`."""
    rated_model: RatedModel = "gpcm"
    """The model for items with partial credit. With the model `1pl`, `gpcm` becomes the partial
    credit model."""
    weights: Weights | None = None
    """The sampling weights to give the examinees in calibration."""
    groups: Groups | None = None
    """The groups of examinees that each get their own distribution of the traits."""
    sections: Annotated[dict[Name, SectionSettings], Field(max_length=MAX_SECTIONS)] = {}
    """The settings that differ for some sections, by the section's name."""
    not_reached: Literal["auto", "blank"] = "auto"
    """How to treat a run of blanks at the end of a sheet. `auto` leaves all but the first of them
    out of calibration and item statistics, unless wrong answers are penalized or the model has a
    propensity. `blank` counts them like any other blank."""
    correlated: bool = True
    """Whether the correlation of propensity and proficiency is estimated, or fixed at 0."""
    calibration_id: Name | None = None
    """The id of a calibration to score with. Its parameters are frozen, and are not estimated
    again."""
    anchors: Anchors | None = None
    """The earlier calibration to equate the exam to, and the items that link the two."""
    scale: Scale | None = None
    """The reporting scale of every section. The default is the scale of the calibration in use, if
    any."""
    cut_scores: CutScores = []
    """The cut scores to compare each examinee with. They are scale scores if there is a reporting
    scale, and proficiencies otherwise. Under a penalty, they give a section without a scale one
    with a slope of 1, an intercept of 0 and the basis `score`, so that they follow the points."""
    allow_different_items: bool = False
    """Whether ranks and decisions may compare points that examinees earned on different forms or
    electives. Otherwise the warning `different_items` blocks their release."""
    thresholds: Thresholds = Thresholds()
    """The values at which items are flagged."""
    accepted: Annotated[dict[Name, Reason], Field(max_length=5000)] = {}
    """The flagged items that a committee has accepted, as a reason for each item id. Such an item
    keeps its flags, but no longer fails the automatic check of items."""
    dif: DifSettings | None = None
    """The groups to compare for differential item functioning. By default, none are compared."""
    raters: RaterSettings | None = None
    """How the items that raters score earn points, and when a script needs another rating."""
    similarity: SimilaritySettings | None = None
    """The settings of the screen for copied answers. `{}` compares all pairs. By default, there is
    no screen."""
    imports: Annotated[dict[Name, Import], Field(max_length=20)] = {}
    """Columns from other jobs or from numeric attributes, by the name that composites and rules use
    for each."""
    penalty_analysis: PenaltySettings | None = None
    """The groups and scenarios to add to the analysis of negative marking."""
    compromise: CompromiseSettings | None = None
    """The settings of the screen for compromised items. By default, there is no screen."""

    def resolve_section(self, name: str) -> AnalysisSettings:
        overrides = self.sections.get(name, SectionSettings())
        return self.model_copy(
            update={field: value for field, value in overrides if value is not None}
        )

    def get_cuts_by_section(self, sections: Iterable[str]) -> dict[str, list[float]]:
        overrides = {
            name: section.cut_scores
            for name, section in self.sections.items()
            if section.cut_scores is not None
        }
        return {name: overrides.get(name, self.cut_scores) for name in sections}

    @property
    def reference_id(self) -> str | None:
        """The calibration that the analysis references."""
        return self.anchors.calibration_id if self.anchors else self.calibration_id

    @property
    def fits_model(self) -> bool:
        return "calibration" in self.steps or "scoring" in self.steps
