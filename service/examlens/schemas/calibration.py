"""A calibration as a document, to export, import and score with."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from examlens.core.documents import Document, Name
from examlens.core.limits import MAX_SECTIONS
from examlens.exams.categories import Categories
from examlens.exams.scheme import KeyedItem, Rules, find_duplicates
from examlens.psychometrics.data.arrays import Floats
from examlens.psychometrics.families.family import Family
from examlens.psychometrics.models.definitions import LOGISTIC, MAX_STEPS, MODELS, Model
from examlens.psychometrics.models.parameters import MAX_CORRELATION
from examlens.psychometrics.models.quadrature import MAX_POINTS
from examlens.schemas.job_settings import EstimatorName, ModelName, RatedModel
from examlens.schemas.release_rules import ReleaseRules
from examlens.schemas.results.raters import RaterCalibration, Severity, find_rater_conflict
from examlens.schemas.scales import (
    Basis,
    BasisOrigin,
    Scale,
    check_cut_scores,
    choose_default_basis,
)

MAX_GROUPS = 200
MAX_LINK_SE = 100
ItemStatus = Literal["pretest", "active", "retired", "compromised"]
Credit = Annotated[float, Field(ge=0, le=1)]
Theta = Annotated[float, Field(ge=-100, le=100)]
LinkError = Annotated[float, Field(ge=0, le=MAX_LINK_SE)]
InformationRow = Annotated[list[float], Field(max_length=MAX_STEPS + 1)]
_FIRST_FORMAT_FIELDS = {
    "correlation",
    "population",
    "grid",
    "propensity_grid",
    "scale",
    "examinee_count",
}


class SittingEvidence(Document):
    """A quadratic approximation of one sitting's log-likelihood, about a node's parameters."""

    examinee_count: Annotated[int, Field(ge=1, le=10**12)]
    """The number of the sitting's responses to the node."""
    gradient: InformationRow
    """The gradient, in the order of the rows of `information`."""
    information: Annotated[list[InformationRow], Field(max_length=MAX_STEPS + 1)]
    """The Fisher information matrix of those responses."""
    link_se: LinkError = 0
    """The standard error of the sitting's location on the base scale."""
    link_scale_se: LinkError = 0
    """The relative standard error of the sitting's unit."""


class NodeParameters(Document):
    """An item's parameters on one trait, which are called a node.

    The probability of success is P = c + (1 − c)·σ(a·(θ − b)), where σ is the logistic function and
    D = 1. A standard error is null if it cannot be estimated.
    """

    a: Annotated[float, Field(ge=-50, le=50)]
    """The slope, or discrimination. Multiply a slope from the normal-ogive metric by 1.702."""
    b: float
    """The difficulty. It is huge where the slope is near 0."""
    c: Annotated[float, Field(ge=0, le=0.99)] = 0
    """The lower asymptote. It is 0 in every model but `3pl`."""
    b_steps: Annotated[list[float], Field(min_length=1, max_length=MAX_STEPS)] | None = None
    """For an item with partial credit, the difficulty of each step up from the lowest category.
    `b` is then their mean."""
    b_steps_se: list[float | None] | None = None
    """The standard error of each of the `b_steps`."""
    step_credits: list[Credit] | None = None
    """The proportion of the item's full marks from which each step is reached. By default, the
    steps are the key's credits, or else equal."""
    category_credits: list[Credit] | None = None
    """The mean proportion of the item's full marks in each category. `eap_sum` uses it as the
    category's credit."""
    mean_severity: Severity | None = None
    """For an item that raters score, the mean `severity` over its ratings, in logits. `b` and
    `b_steps` apply to a rater of severity 0, and this is added to a·b for an average rating."""
    a_se: float | None = None
    """The standard error of `a`."""
    b_se: float | None = None
    """The standard error of `b`."""
    c_se: float | None = None
    """The standard error of `c`."""
    examinee_count: Annotated[int, Field(ge=1, le=10**12)] | None = None
    """The number of responses that these parameters were estimated from. An anchor keeps the number
    from the administration that estimated it. Without this and `link_se`, the section's applies."""
    information: Annotated[list[InformationRow], Field(max_length=MAX_STEPS + 1)] | None = None
    """The precision of the estimate: the Fisher information matrix of those responses, with the
    trait taken as known. Its rows are `a`, each intercept −a·b, and `c` if the item has one."""
    link_se: LinkError | None = None
    """The standard error of location on the base scale that `b` shares with the other items of the
    administration that estimated it. It is null if that administration set the base scale."""
    link_scale_se: LinkError | None = None
    """The relative standard error that `a` shares with those items."""
    sitting: SittingEvidence | None = None
    """In an equated job's calibration, what its responses say about the node, even a fixed anchor.
    An item bank pools this."""

    @model_validator(mode="before")
    @classmethod
    def _default_to_mean_step(cls, fields: Any) -> Any:
        """Default `b` to the mean of `b_steps`, since other software gives only the steps."""
        steps = fields.get("b_steps") if isinstance(fields, dict) and "b" not in fields else None
        if (
            isinstance(steps, list)
            and steps
            and all(isinstance(step, int | float) for step in steps)
        ):
            return fields | {"b": sum(steps) / len(steps)}
        return fields

    @model_validator(mode="after")
    def _validate_parameters(self) -> Self:
        max_abs_difficulty = max(map(abs, self.b_steps)) if self.b_steps else abs(self.b)
        if abs(self.a) * max_abs_difficulty > 500:
            raise ValueError(
                f"|a × b| must be at most 500, got {abs(self.a) * max_abs_difficulty:g}; "
                "give b on the "
                "scale of a standard normal trait"
            )
        if self.b_steps and self.c:
            raise ValueError(f"`c` must be 0 for an item with `b_steps`, got {self.c:g}")
        steps = len(self.b_steps or ())
        if self.step_credits is not None:
            is_increasing = all(lower < upper for lower, upper in pairwise([0, *self.step_credits]))
            if len(self.step_credits) != steps or not is_increasing:
                raise ValueError("`step_credits` must rise from above 0, with one for each step")
        if self.category_credits is not None and len(self.category_credits) != steps + 1:
            raise ValueError("`category_credits` must have one entry more than `b_steps`")
        return self

    def to_slope_intercept(self, family: Family) -> Floats:
        """Return the parameters in the engine's slope–intercept form."""
        intercepts = [-self.a * b - (self.mean_severity or 0) for b in self.b_steps or [self.b]]
        return np.array([self.a, *intercepts, self.c][: family.size])


class ItemParameters(Document):
    """An item's parameters on each trait. Those of a trait are null if the model lacks the trait,
    or the item's answers did not vary on it."""

    propensity: NodeParameters | None = None
    """The parameters on propensity. They give the probability of a wrong answer rather than a blank
    in the `propensity` model, and of any answer rather than a blank in the `omission` model."""
    proficiency: NodeParameters | None = None
    """The parameters on proficiency. They give the probability of a correct answer, which in the
    `omission` model is among those who answered."""


class CalibratedItem(ItemParameters, KeyedItem):
    """An item's parameters, with the key and points that live scoring needs."""

    blank_rate: Credit | None = None
    """The proportion of blanks among the responses without credit, if the item lacks a node to
    model it. It predicts the item's points for a scale with the basis `score`. Null counts as 0."""
    correct_rate: Credit | None = None
    """The proportion of correct responses, if the item has no `proficiency` parameters. Null counts
    as 0."""

    def get_categories(self) -> Categories | None:
        """Return the categories of the parameters, or None for a dichotomous item."""
        if not (self.proficiency and (steps := len(self.proficiency.b_steps or ()))):
            return None
        key_credits = sorted({float(credit) for credit in self.get_credits().values()} - {0})
        default_minimums = (
            key_credits
            if len(key_credits) == steps
            else [step / steps for step in range(1, steps + 1)]
        )
        minimums = self.proficiency.step_credits or default_minimums
        return Categories(
            tuple(minimums), tuple(self.proficiency.category_credits or [0, *minimums])
        )

    def get_family(self, model: Model, trait: str) -> Family:
        node: NodeParameters = getattr(self, trait)
        if node.b_steps:
            return model.get_rated_family(len(node.b_steps))
        return model.choice_family if node.c else LOGISTIC


class GridSettings(Document):
    """The equally spaced quadrature points over which a trait is integrated."""

    points: Annotated[int, Field(ge=3, le=MAX_POINTS)]
    """The number of quadrature points."""
    low: Theta
    """The trait value of the lowest point."""
    high: Theta
    """The trait value of the highest point."""

    @model_validator(mode="after")
    def _validate_range(self) -> Self:
        if self.high - self.low < 0.01:
            raise ValueError("high must be above low")
        return self


class TraitDistribution(Document):
    """The normal distribution of one trait."""

    mean: Annotated[float, Field(ge=-10, le=10)] = 0
    """The mean of the trait."""
    sd: Annotated[float, Field(ge=0.05, le=15)] = 1
    """The standard deviation of the trait."""
    mean_se: float | None = None
    """The standard error of the mean, if the mean was estimated."""
    sd_se: float | None = None
    """The standard error of the standard deviation, if that was estimated."""


class Population(Document):
    """The distribution of each trait in a population of examinees."""

    propensity: TraitDistribution = TraitDistribution()
    """The distribution of propensity."""
    proficiency: TraitDistribution = TraitDistribution()
    """The distribution of proficiency."""


class GroupPopulation(Population):
    """The distribution of one group's traits."""

    correlation: Annotated[float, Field(ge=-MAX_CORRELATION, le=MAX_CORRELATION)] | None = None
    """The correlation of propensity and proficiency in this group. Null counts as 0."""


class LinkPrecision(Document):
    """How precisely an equated section lies on the base scale, the first of its chain of links."""

    se: LinkError
    """The standard error of the form's location, in units of proficiency. It includes the errors of
    the anchors and of all earlier links, but not the sampling error of a cohort's mean."""
    scale_se: LinkError
    """The relative standard error of the unit of the newly estimated items."""
    base_examinee_count: Annotated[int, Field(ge=1, le=10**12)] | None = None
    """The number of examinees who set the base scale, if it is known."""
    is_compromised: bool = False
    """Whether this link, or an earlier one of its chain, has the warning `compromised_link`."""


class DriftTrend(Document):
    """Running sums for a linear trend in an item's difficulty. Time counts a bank's sittings."""

    first_time: Annotated[float, Field(ge=0, le=1e9)]
    """The time of the first estimate that the item's parameters pool."""
    mean_time: Annotated[float, Field(ge=0, le=1e9)]
    """The mean time of those estimates, weighted by their precision."""
    score: Annotated[float, Field(ge=-1e30, le=1e30)] = 0
    """Divided by `information`, the change in difficulty per sitting."""
    information: Annotated[float, Field(ge=0, le=1e30)] = 0
    """The inverse variance of that change."""
    mean_absolute_z: Annotated[float, Field(ge=0)] | None = None
    """The mean size of the item's displacements in standard errors."""

    @classmethod
    def create_at(cls, time: int) -> Self:
        return cls(first_time=time, mean_time=time)


class BankAnchor(Document):
    """What equating needs to know about a bank's item, apart from its parameters."""

    status: ItemStatus
    """The item's status in the bank."""
    is_confirmed: bool = True
    """False if the item has drifted, and later sittings have not yet confirmed its parameters."""
    trend: DriftTrend | None = None
    """The trend of the item's difficulty."""


class BankReference(Document):
    """The version of an item bank that a section's parameters come from."""

    bank_id: Name
    """The bank's id."""
    version: int
    """The version's number."""
    sitting_count: Annotated[int, Field(ge=0, le=10**9)]
    """The number of sittings in that version."""
    items: dict[Name, BankAnchor]
    """The state of each item, by id."""


class SectionCalibration(Document):
    """Everything that is needed to score one section."""

    model: ModelName
    """The item response model that the parameters belong to."""
    rated_model: RatedModel = "gpcm"
    """The model of the items with partial credit, which are those that have `b_steps`."""
    items: Annotated[list[CalibratedItem], Field(min_length=1, max_length=5000)]
    """The section's items with their parameters. They are matched to answers by id."""
    correlation: Annotated[float, Field(ge=-MAX_CORRELATION, le=MAX_CORRELATION)] | None = None
    """The correlation of propensity and proficiency. Null counts as 0."""
    population: Population = Population()
    """The distribution of the traits in the cohort that was calibrated. It is standard normal
    unless the section was equated."""
    group_attribute: Name | None = None
    """The examinee attribute that names the groups, if each group has its own distribution."""
    groups: Annotated[dict[Name, GroupPopulation], Field(max_length=MAX_GROUPS)] = {}
    """The distribution of the traits in each group. The first group is the reference, and its
    distribution is `population`."""
    prior: Population | None = None
    """The prior of `eap` scores, if it differs from `population`. An equated section keeps the
    prior of the base scale, so that the same answers get the same score in any cohort."""
    estimator: EstimatorName = "eap"
    """The estimator by which answer sheets are scored with this calibration."""
    unlinked_forms: list[list[Name]] = []
    """The item ids of each form, if no item or examinee links the forms. Each form then has its own
    scale, and the section gives no scale scores, cuts or ranks."""
    grid: GridSettings | None = None
    """The quadrature points for proficiency. By default, a grid is chosen that is fine enough for
    these items."""
    propensity_grid: GridSettings | None = None
    """The quadrature points for propensity. The default is `grid`."""
    scale: Scale | None = None
    """The reporting scale, which turns proficiency into a scale score."""
    basis_origin: BasisOrigin = "explicit"
    """What set `scale.basis`: the request (`explicit`), the items' points (`default`), or the
    `upgrade` of a calibration from before 0.3.0. An equated job keeps only an explicit basis."""
    examinee_count: Annotated[int, Field(ge=1, le=10**12)] | None = None
    """The number of examinees that the parameters were estimated from. Equating uses it to test
    drift for significance."""
    raters: RaterCalibration | None = None
    """The parameters of the raters, if raters score any item."""
    link: LinkPrecision | None = None
    """The error of the link, if the section was equated."""
    bank: BankReference | None = None
    """The bank's version, if the calibration is one."""

    @model_validator(mode="before")
    @classmethod
    def _read_first_format(cls, fields: Any) -> Any:
        """Set `eap_joint` in an export of 0.1.0, which has all of `_FIRST_FORMAT_FIELDS`."""
        if (
            not isinstance(fields, dict)
            or "estimator" in fields
            or _FIRST_FORMAT_FIELDS - fields.keys()
        ):
            return fields
        # 0.1.0 always equated to a standard normal cohort, whose standard errors are null.
        equated = Population.model_validate(fields["population"]).proficiency.mean_se is not None
        return {"estimator": "eap_joint", "prior": Population() if equated else None} | fields

    @model_validator(mode="before")
    @classmethod
    def _upgrade_scale_basis(cls, fields: Any) -> Any:
        """Keep a document from before 0.3.0, which states no basis, on `proficiency`."""
        if not isinstance(fields, dict) or _FIRST_FORMAT_FIELDS - fields.keys():
            return fields
        if (scale := fields["scale"]) is None:
            return {"basis_origin": "upgrade"} | fields
        if not isinstance(scale, dict) or "basis" in scale:
            return fields
        return fields | {"scale": scale | {"basis": "proficiency"}, "basis_origin": "upgrade"}

    @model_validator(mode="after")
    def _validate_nodes(self) -> Self:
        model = MODELS[self.model]
        for item in self.items:
            if item.propensity and "propensity" not in model.traits:
                raise ValueError(f"item '{item.item_id}': {self.model} has no propensity node")
            lower_asymptotes = (node.c for node in (item.propensity, item.proficiency) if node)
            if any(lower_asymptotes) and not model.has_lower_asymptote:
                raise ValueError(
                    f"item '{item.item_id}' has a lower asymptote c, which only 3pl allows"
                )
            if item.propensity and (item.propensity.b_steps or item.get_categories()):
                raise ValueError(f"item '{item.item_id}' has `b_steps`, and so no propensity node")
            if item.proficiency and item.proficiency.b_steps:
                family = item.get_family(self.engine_model, "proficiency")
                if not family.is_valid(item.proficiency.to_slope_intercept(family)):
                    raise ValueError(
                        f"item '{item.item_id}': {self.rated_model} needs rising steps"
                    )
            if not (item.annulled or item.model_fields_set & set(model.traits)):
                raise ValueError(f"item '{item.item_id}' has no `proficiency` parameters")
        return self

    @model_validator(mode="after")
    def _validate_raters(self) -> Self:
        if self.raters and (error := find_rater_conflict(self.rated_model, self.estimator)):
            raise ValueError(error[1])
        return self

    @property
    def engine_model(self) -> Model:
        return replace(MODELS[self.model], rated_model=self.rated_model)

    @property
    def base_population(self) -> Population:
        """The population that set the scale."""
        return self.prior or self.population

    def check_cut_scores(self, cut_scores: Sequence[float], scale: Scale | None) -> None:
        prior = (self.prior or self.population).proficiency
        check_cut_scores(cut_scores, scale, prior.mean, prior.sd)


class CalibrationDocument(ReleaseRules):
    """Item parameters by section, from a job or from other software."""

    name: Name | None = None
    """A name for the calibration."""
    sections: Annotated[
        dict[Name, SectionCalibration], Field(min_length=1, max_length=MAX_SECTIONS)
    ]
    """The calibration of each section, by the section's name."""
    rules: Rules = Rules()
    """How live scoring reads marks. An item without a key takes `1` and `0`, or the codes given
    here."""

    @model_validator(mode="after")
    def _validate_unique_items(self) -> Self:
        ids = (item.item_id for section in self.sections.values() for item in section.items)
        if duplicates := find_duplicates(ids):
            raise ValueError(f"duplicate item id '{duplicates[0]}'")
        return self

    @model_validator(mode="after")
    def _resolve_scale_bases(self) -> Self:
        for name, section in self.sections.items():
            if section.scale and not section.scale.basis:
                scale = section.scale.apply_default_basis(self.choose_section_basis(name))
                update = {"scale": scale, "basis_origin": "default"}
                self.sections[name] = section.model_copy(update=update)
        return self

    def choose_section_basis(self, name: str) -> Basis:
        """Choose the default basis of section `name` from the points of its scored items."""
        points = self.rules.points
        return choose_default_basis(
            item.get_points(points)
            for item in self.sections[name].items
            if not (item.annulled or item.is_pretest(points))
        )
