"""Test assembly: the item pool, the request and the result."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from examlens.core.documents import Document, Name
from examlens.core.limits import MAX_ATTRIBUTES, MAX_LISTED, MAX_POOL_ITEMS
from examlens.exams.scheme import KeyedItem, Points, find_duplicates
from examlens.psychometrics.models.parameters import MAX_CORRELATION
from examlens.schemas.calibration import CalibratedItem, ItemStatus, Population, Theta
from examlens.schemas.job_settings import ModelName, RatedModel

MAX_FORMS, MAX_FORM_ITEMS, MAX_TOTAL_ITEMS = 50, 500, 5000
MAX_CONSTRAINTS, MAX_TARGETS, MAX_STANDARDS = 200, 15, 50
MAX_GROUP_ENTRIES = 100_000
MAX_TIME_LIMIT_SECONDS = 600

AssemblyOutcome = Literal["assembled", "infeasible", "timed_out", "undecided"]
StopReason = Literal["optimal", "converged", "work_limit", "time_limit", "size_limit"]
ItemIds = Annotated[list[Name], Field(max_length=MAX_POOL_ITEMS)]
ItemGroup = Annotated[list[Name], Field(min_length=2, max_length=MAX_FORM_ITEMS)]
ItemCount = Annotated[int, Field(ge=0, le=MAX_FORM_ITEMS)]
Amount = Annotated[float, Field(ge=0, le=1e6)]
Standards = Annotated[dict[Name, Theta], Field(max_length=MAX_STANDARDS)]


def _wrap_single_value(value: Any) -> Any:
    """`"algebra"` stands for `["algebra"]`, and a JSON boolean for its text."""
    if isinstance(value, dict | Document):
        return value
    values = value if isinstance(value, list) else [value]
    return [str(entry).lower() if isinstance(entry, bool) else entry for entry in values]


class PoolItem(CalibratedItem):
    """An item that forms may use, with its parameters and attributes."""

    rated_model: RatedModel = "gpcm"
    """The model of the item's `b_steps`."""
    status: ItemStatus = "active"
    """A `retired` or `compromised` item is never selected."""
    exposure: Annotated[float, Field(ge=0)] = 0
    """How much the item has been used, in the unit of the request's `max_exposure`."""
    attributes: Annotated[dict[Name, str], Field(max_length=MAX_ATTRIBUTES)] = {}
    """The values that constraints can select by."""


class ItemPool(Document):
    """Items whose parameters are on one scale."""

    model: ModelName
    """The item response model that the parameters belong to."""
    items: Annotated[list[PoolItem], Field(min_length=1, max_length=MAX_POOL_ITEMS)]
    """The items, in the order in which forms list them."""
    points: Points = Points()
    """The points of the items that have none of their own."""
    population: Population = Population()
    """The distribution of the traits."""
    correlation: Annotated[float, Field(ge=-MAX_CORRELATION, le=MAX_CORRELATION)] | None = None
    """The correlation of propensity and proficiency. Null counts as 0."""

    @model_validator(mode="after")
    def _check_item_ids(self) -> Self:
        if duplicates := find_duplicates(item.item_id for item in self.items):
            raise ValueError(f"duplicate item id '{duplicates[0]}'")
        return self


class Range(Document):
    """An interval that includes both ends. A null end is unbounded."""

    min: float | None = None
    """The lower end."""
    max: float | None = None
    """The upper end."""

    @model_validator(mode="after")
    def _check_ends(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError("give `min`, `max` or both")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError(f"`min` ({self.min:g}) must not exceed `max` ({self.max:g})")
        return self


Condition = Annotated[
    Annotated[list[Name], Field(min_length=1, max_length=MAX_LISTED)] | Range,
    BeforeValidator(_wrap_single_value),
]


class BlueprintConstraint(Range):
    """Bounds on the number of items, or on their points, that match `where` in each form."""

    name: Name | None = None
    """The name in the result. The default is the position, such as `constraints.0`."""
    where: Annotated[dict[Name, Condition], Field(max_length=20)] = {}
    """By attribute, its accepted values or a numeric range. An item must match every entry."""
    measure: Literal["items", "points"] = "items"
    """Whether to count the matching items, or to sum their points for a correct answer."""
    min: Amount | None = None
    """The smallest accepted value."""
    max: Amount | None = None
    """The largest accepted value."""


class SetRules(Document):
    """Rules for items that share a stimulus, such as a reading passage."""

    attribute: Name
    """The attribute that names an item's set. An item without a value belongs to no set."""
    count: ItemCount | Range | None = None
    """The number of sets in each form, or a range for it. The default is any number."""
    min_items: Annotated[int, Field(ge=1, le=MAX_FORM_ITEMS)] = 1
    """The fewest items that a form takes from a set that it uses."""
    max_items: Annotated[int, Field(ge=1, le=MAX_FORM_ITEMS)] = MAX_FORM_ITEMS
    """The most items that a form takes from one set."""
    exclusive: bool = False
    """Whether a set may appear in only one form, even with different items."""

    @model_validator(mode="after")
    def _check_item_range(self) -> Self:
        if self.min_items > self.max_items:
            raise ValueError(
                f"`min_items` ({self.min_items}) must not exceed `max_items` ({self.max_items})"
            )
        return self

    @property
    def count_range(self) -> Range:
        if isinstance(self.count, int):
            return Range(min=self.count, max=self.count)
        return self.count or Range(min=0)


class Target(Document):
    """What each form should give at one proficiency."""

    proficiency: Theta
    """The point on the pool's scale."""
    information: Amount | None = None
    """The target for the test information."""
    expected_score: Annotated[float, Field(ge=-1e6, le=1e6)] | None = None
    """The target for the expected points."""
    weight: Annotated[float, Field(ge=0.001, le=1000)] = 1
    """The factor by which a deviation from this target counts in the objective."""

    @model_validator(mode="after")
    def _check_has_value(self) -> Self:
        if self.information is None and self.expected_score is None:
            raise ValueError("give `information`, `expected_score` or both")
        return self


class AssemblyRequest(Document):
    """The forms to build. Give exactly one of `targets`, `match_item_ids` and `maximize_at`."""

    form_count: Annotated[int, Field(ge=1, le=MAX_FORMS)] = 1
    """The number of forms."""
    item_count: Annotated[int, Field(ge=1, le=MAX_FORM_ITEMS)]
    """The number of items in each form."""
    targets: Annotated[list[Target], Field(max_length=MAX_TARGETS)] = []
    """Minimize the largest deviation of any form from any of these."""
    match_item_ids: Annotated[list[Name], Field(max_length=MAX_FORM_ITEMS)] = []
    """A reference form, whose information and expected score are the targets. `max_overlap` also
    limits the items that each form shares with it."""
    maximize_at: Annotated[list[Theta], Field(max_length=MAX_TARGETS)] = []
    """Maximize the least information of any form at any of these proficiencies."""
    constraints: Annotated[list[BlueprintConstraint], Field(max_length=MAX_CONSTRAINTS)] = []
    """The blueprint, which each form meets."""
    enemies: Annotated[list[ItemGroup], Field(max_length=MAX_LISTED)] = []
    """Groups of item ids. A form has at most one item of each."""
    all_or_none: Annotated[list[ItemGroup], Field(max_length=MAX_LISTED)] = []
    """Groups of item ids. A form has all items of a group, or none."""
    sets: SetRules | None = None
    """Rules for passages."""
    include: Annotated[list[Name], Field(max_length=MAX_FORM_ITEMS)] = []
    """Items that every form has."""
    exclude: ItemIds = []
    """Items that no form has."""
    max_overlap: ItemCount | None = None
    """The most items that any two forms share, those of `include` among them. The default is the
    number of items in `include`, and so 0 without any."""
    max_exposure: Annotated[float, Field(ge=0)] | None = None
    """Leave out the items whose `exposure` is above this."""
    allow_pretest: bool = False
    """Whether items with the status `pretest` may be selected, as scored items."""
    anchor_count: ItemCount = 0
    """The fewest well-calibrated items in each form. Such an item is `active`, and its estimate
    meets whichever of `anchor_min_examinee_count` and `anchor_max_se` can be checked."""
    anchor_min_examinee_count: Annotated[int, Field(ge=1)] = 200
    """The fewest responses behind an anchor's estimate."""
    anchor_max_se: Annotated[float, Field(gt=0)] = 0.3
    """The largest standard error of an anchor's difficulty."""
    time_limit_seconds: Annotated[float, Field(ge=0.1, le=MAX_TIME_LIMIT_SECONDS)] = 10
    """The limit on the search's elapsed time. It also sets how much work the search plans."""
    max_iterations: Annotated[int, Field(ge=1, le=10**9)] | None = None
    """A limit on the search's iterations, in place of the work that the time limit implies."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """The seed of the search's random choices."""

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        if sum(map(bool, (self.targets, self.match_item_ids, self.maximize_at))) != 1:
            raise ValueError("give exactly one of `targets`, `match_item_ids` and `maximize_at`")
        if (total := self.form_count * self.item_count) > MAX_TOTAL_ITEMS:
            raise ValueError(
                f"`form_count` × `item_count` is {total:,}, over the limit of {MAX_TOTAL_ITEMS:,}"
            )
        groups = [*self.enemies, *self.all_or_none]
        if sum(map(len, groups)) > MAX_GROUP_ENTRIES:
            raise ValueError(f"`enemies` and `all_or_none` list over {MAX_GROUP_ENTRIES:,} ids")
        for item_ids in (self.include, self.match_item_ids, *groups):
            if duplicates := find_duplicates(item_ids):
                raise ValueError(f"the item id '{duplicates[0]}' appears twice in one list")
        if duplicates := find_duplicates(self.get_constraint_names()):
            raise ValueError(f"two constraints have the name '{duplicates[0]}'")
        for name in filter(None, (constraint.name for constraint in self.constraints)):
            if name.partition(".")[0] in type(self).model_fields.keys() - {"constraints"}:
                raise ValueError(f"the constraint name '{name}' is reserved for a request field")
        return self

    def get_constraint_names(self) -> list[str]:
        return [row.name or f"constraints.{index}" for index, row in enumerate(self.constraints)]

    @property
    def overlap_limit(self) -> int:
        return len(self.include) if self.max_overlap is None else self.max_overlap


class ConstraintValue(Document):
    """What a form achieves on one constraint."""

    name: str
    """The constraint's name, or the request field that states it."""
    min: float | None
    """The smallest accepted value, if any."""
    max: float | None
    """The largest accepted value, if any."""
    value: float
    """The form's value."""


class CurvePoint(Document):
    """A form's curves at one proficiency, beside their targets."""

    proficiency: float
    """The point on the pool's scale."""
    information: float
    """The test information."""
    target_information: float | None
    """Null where the request has no such target."""
    expected_score: float
    """The expected points."""
    target_expected_score: float | None
    """Null where the request has no such target."""


class AssembledForm(Document):
    """One form, checked against the request."""

    form: int
    """The form's number, from 1."""
    item_ids: list[str]
    """The items in the pool's order, with the items of each set together."""
    items: list[KeyedItem]
    """The same items with their keys, points and topics, as the next upload needs them."""
    objective: float
    """The form's largest weighted deviation or, under `maximize_at`, its least information."""
    max_points: float
    """The points of a perfect answer sheet."""
    curves: list[CurvePoint]
    """At each target and standard, and at each half SD within 3 SD of the population's mean."""
    raw_cuts: dict[str, float]
    """By standard, the lowest possible score that reaches the expected score at its cut."""
    constraints: list[ConstraintValue]
    """The achieved value of each constraint."""


class AssemblyConflict(Document):
    """Constraints that cannot all be met."""

    constraints: list[str]
    """Their names. One that a request field states is named as `include` or `enemies.3`."""
    settings: list[str]
    """Which of `item_count` and `max_overlap` the conflict also depends on."""
    is_minimal: bool
    """Whether it is proven that removing any one entry resolves this conflict. It is false if a
    limit ended that proof. The request may have further conflicts."""
    missing_item_count: int | None
    """The fewest items by which all forms together fall short of these constraints' minimums. It is
    a lower bound in a hard case, and null if the time limit passed first."""


class AssemblyResult(Document):
    """The forms, or why there are none."""

    outcome: AssemblyOutcome
    """`infeasible` is proven. After `timed_out` and `undecided`, forms may still exist."""
    message: str
    """The outcome in a sentence or two."""
    stop_reason: StopReason
    """Why the search ended. The result is reproducible unless this is `time_limit`."""
    iteration_count: int
    """The number of iterations that the search completed."""
    objective: float | None = None
    """The worst `objective` among the forms."""
    bound: float | None = None
    """A proven limit: no forms have a better `objective`. It may not be attainable."""
    forms: list[AssembledForm] = []
    """Empty unless the outcome is `assembled`."""
    conflict: AssemblyConflict | None = None
    """Null unless the outcome is `infeasible`."""
    eligible_item_count: int
    """The number of the pool's items that could be selected, before any constraint."""
    ineligible_item_counts: dict[str, int]
    """The number of the other items, by reason."""
    warnings: list[str]
    """Signs of a mistake in the request, such as a value that no item has."""
