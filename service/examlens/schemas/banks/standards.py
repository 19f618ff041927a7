"""A bank's standards, and the forms whose raw cuts they determine."""

from datetime import datetime
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from examlens.core.documents import Document, Name
from examlens.exams.scheme import find_duplicates
from examlens.schemas.calibration import Theta, TraitDistribution
from examlens.schemas.results.score_table import ScoreRow

MAX_BANK_STANDARDS, MAX_PANELISTS, MAX_LISTED_ITEMS = 200, 100, 1000
DEFAULT_RESPONSE_PROBABILITY = 0.67

StandardMethod = Literal["direct", "angoff", "bookmark"]
ResponseProbability = Annotated[float, Field(ge=0.05, le=0.95)]
ItemRatings = Annotated[
    dict[Name, Annotated[float, Field(ge=0, le=1000)]],
    Field(min_length=1, max_length=MAX_LISTED_ITEMS),
]
_METHOD_FIELDS = {"direct": "proficiency", "angoff": "ratings", "bookmark": "placements"}


class ItemStep(Document):
    """A score level of an item with partial credit."""

    item_id: Name
    """The item's id."""
    step: Annotated[int, Field(ge=1, le=1000)]
    """The number of the step in the item's `b_steps`, from 1."""


class StandardRequest(Document):
    """A cut on the bank's scale, or the judgments of a panel that determine it."""

    name: Name
    """The name by which forms and pass rules refer to the standard."""
    method: StandardMethod
    """`direct` takes `proficiency`, `angoff` takes `ratings`, and `bookmark` takes `placements`."""
    section: Name | None = None
    """The bank's section. It is needed only for a direct cut in a bank with several sections."""
    proficiency: Theta | None = None
    """The cut on the bank's proficiency scale."""
    ratings: (
        Annotated[dict[Name, ItemRatings], Field(min_length=1, max_length=MAX_PANELISTS)] | None
    ) = None
    """By panelist and item id, the probability from 0 to 1 that a borderline candidate answers
    correctly. For an item with a `max_score`, it is that candidate's mean mark."""
    placements: (
        Annotated[dict[Name, Name | ItemStep], Field(min_length=1, max_length=MAX_PANELISTS)] | None
    ) = None
    """By panelist, the id of the hardest item that a borderline candidate answers correctly with
    the `response_probability`. An item with partial credit also needs its step."""
    response_probability: ResponseProbability = DEFAULT_RESPONSE_PROBABILITY
    """The probability of success that defines an item's location for a bookmark."""

    @model_validator(mode="after")
    def _check_method_fields(self) -> Self:
        for method, field in _METHOD_FIELDS.items():
            if method == self.method and getattr(self, field) is None:
                raise ValueError(f"the method `{method}` requires `{field}`")
            if method != self.method and getattr(self, field) is not None:
                raise ValueError(f"`{field}` requires the method `{method}`, got `{self.method}`")
        return self


class Panelist(Document):
    """One panelist's judgment on the bank's scale."""

    panelist: str
    """The panelist's name in the request."""
    proficiency: float | None
    """The cut that this panelist alone would set. It is null if no proficiency gives the sum."""
    rating_sum: float | None = None
    """The sum of the Angoff ratings, each weighted by the item's points."""
    difficulty_correlation: float | None = None
    """The correlation of the Angoff ratings with the model's values at the panel's cut."""
    is_outlier: bool
    """Whether the cut differs significantly and materially from the others. It still counts."""


class Panel(Document):
    """The precision and agreement of a panel. A statistic is null if there is one panelist."""

    standard_error: float | None
    """The standard error of the cut over panels of this size, in units of proficiency."""
    sd: float | None
    """The standard deviation of the panelists' cuts, in units of proficiency."""
    agreement: float | None
    """For Angoff, the intraclass correlation ICC(2,1) of the ratings. For a bookmark, the
    proportion of panelists within a quarter of the population's SD of the cut."""
    rating_sum: float | None = None
    """The mean of the panelists' `rating_sum`, which is the Angoff cut on the rated items."""
    panelists: list[Panelist]
    """The panelists, in the order of the request."""


class StandardResult(Document):
    """A cut on a bank's scale."""

    name: str
    """The standard's name."""
    method: StandardMethod
    """How the standard was set."""
    section: str
    """The bank's section that the standard applies to."""
    proficiency: float
    """The cut on the bank's proficiency scale."""
    scale_score: float | None
    """The cut on the reporting scale, if the section has one."""
    panel: Panel | None
    """Null for a direct cut."""
    request: StandardRequest
    """The judgments from which the cut was computed."""


class BankRecord(Document):
    id: str | None
    """The id. It is null in a dry run."""
    bank_id: str
    """The bank's id."""
    bank_version: int
    """The version of the bank whose parameters were used."""
    created_at: datetime
    """When the request was accepted."""


class Standard(StandardResult, BankRecord):
    """A stored standard. It never changes."""


class FormRequest(Document):
    """The scored items of a form, all from one section of the bank."""

    item_ids: Annotated[list[Name], Field(min_length=1, max_length=MAX_LISTED_ITEMS)]
    """The ids of the items. Leave out those that will be unscored pretest items."""
    name: Name | None = None
    """A display name for the form."""
    population: TraitDistribution | None = None
    """The candidates' proficiency, for predicted accuracy. The default is the base population."""
    response_probability: ResponseProbability = DEFAULT_RESPONSE_PROBABILITY
    """The probability of success that defines the locations in `ordered_items`."""

    @model_validator(mode="after")
    def _check_unique_items(self) -> Self:
        if duplicates := find_duplicates(self.item_ids):
            raise ValueError(f"the item id '{duplicates[0]}' appears twice in `item_ids`")
        return self


class FormCurvePoint(Document):
    """A form's curves at one proficiency."""

    proficiency: float
    """The point on the bank's scale."""
    information: float
    """The test information."""
    expected_score: float
    """The expected points."""


class PredictedAccuracy(Document):
    """How well one raw cut is expected to classify the request's `population`."""

    standard_error: float | None
    """The standard error of measurement at the raw cut, in points."""
    accuracy: float
    """The proportion whose score is on the same side of the raw cut as their true score."""
    consistency: float
    """The proportion who would be on the same side of the raw cut in two administrations."""
    false_pass_share: float
    """The proportion of all candidates who pass with a true score below the raw cut."""
    false_fail_share: float
    """The proportion of all candidates who fail with a true score that reaches the raw cut."""
    expected_pass_share: float
    """The proportion who pass."""


class ItemLocation(Document):
    """A page of a bookmark panel's ordered item booklet."""

    item_id: str
    """The item's id."""
    step: int | None
    """The step, if the item has partial credit."""
    proficiency: float | None
    """Where success has the `response_probability`. It is null if no proficiency gives that."""


class FormResult(Document):
    """What a form's items determine before it is administered."""

    name: str | None
    """The form's display name."""
    section: str
    """The bank's section that the items belong to."""
    item_ids: list[str]
    """The ids of the items."""
    max_points: float
    """The points of a perfect answer sheet."""
    raw_cuts: dict[str, float]
    """By standard, the lowest passing score."""
    predicted_accuracy: dict[str, PredictedAccuracy]
    """By standard, the predicted quality of the decisions."""
    score_table: list[ScoreRow]
    """A row for each possible raw score, from the lowest."""
    curves: list[FormCurvePoint]
    """At each standard, and at each half SD within 3 SD of the base population's mean."""
    ordered_items: list[ItemLocation]
    """The items from the easiest to the hardest, for a bookmark panel."""
    warnings: list[str]
    """Reasons not to administer the form as it is, such as a compromised item."""


class AnnouncedForm(FormResult, BankRecord):
    """A stored form. A job on its items applies its `raw_cuts`, even after the bank is updated."""
