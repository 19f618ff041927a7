"""Raters: the job's settings, their parameters in a calibration, and the results."""

from typing import Annotated, Literal

from pydantic import Field

from examlens.core.documents import Document, Name
from examlens.core.limits import MAX_RATERS

RaterPoints = Literal["mean", "adjusted"]
RaterFlag = Literal["harsh", "lenient", "erratic"]
DiscrepancyReason = Literal["disagreement", "erratic_rater", "unrated"]
Severity = Annotated[float, Field(ge=-60, le=60)]


def find_rater_conflict(rated_model: str, estimator: str) -> tuple[str, str] | None:
    """Return the setting that a section with raters cannot have, and the reason."""
    if rated_model != "gpcm":
        return "rated_model", f"raters need `rated_model` gpcm, got {rated_model}"
    if estimator not in ("eap", "eap_joint"):
        message = f"`estimator` {estimator} cannot allow for raters; use eap or eap_joint"
        return "estimator", message
    return None


class RaterSettings(Document):
    """How the items that raters score are treated."""

    points: RaterPoints | None = None
    """Whether an item's points are the `mean` of its ratings, or that mean `adjusted` for the
    raters' severity. The default is that of the calibration in use, or else `mean`. Proficiency
    always allows for severity."""
    max_difference: Annotated[float, Field(ge=0, le=2000)] | None = None
    """The largest difference between two scores that needs no further rating. The default is a
    fifth of the item's range, and at least 1; on a range of 1 or less, it is half of the range."""
    random_assignment: bool = False
    """Whether scripts were assigned to raters at random. If so, raters of the same item are
    compared even if no examinee links them, since their examinees are equally proficient."""


class RaterParameters(Document):
    """One rater's parameters in a section, in logits."""

    applied_severity: Severity | None
    """The severity that scores allow for. It is relative to the mean over the ratings of the
    rater's subset, and shrunk toward 0 according to its error. Null counts as 0."""
    severity: Severity | None = None
    """The estimated severity. It sums to 0 over each subset. A harsher rater has a higher one."""
    severity_se: float | None = None
    """The standard error of `severity`. It is null if the subset has no other rater."""
    severity_z: float | None = None
    """The distance of the severity from the mean over the subset's ratings, in standard errors."""
    subset: Annotated[int, Field(ge=1)] | None = None
    """The number of the rater's subset, from 1 for the one with most ratings. Severities are
    comparable only within a subset."""


class RaterCalibration(Document):
    """What scoring needs to know of a section's raters."""

    item_ids: Annotated[list[Name], Field(max_length=5000)] = []
    """The items that raters score. A mark on one of them that has no ratings counts as one rating
    by a rater of average severity."""
    raters: Annotated[dict[Name, RaterParameters], Field(max_length=MAX_RATERS)] = {}
    """The parameters by rater id. Any other rater is assumed to be of average severity."""
    points: RaterPoints = "mean"
    """Whether points are the `mean` rating, or `adjusted` for severity."""
    script_sd: Annotated[float, Field(ge=0.04, le=6)] | None = None
    """The standard deviation of a script's quality about the examinee's proficiency. Further
    ratings cannot reduce that error. It is null if the data show none, or cannot show it."""
    subset_sd: Annotated[float, Field(ge=0, le=100)] | None = None
    """The error in proficiency that arises if unlinked subsets of raters differ in severity, and
    not in their examinees. It is included in each examinee's standard error."""
    severity_sd: Annotated[float, Field(ge=0)] | None = None
    """The estimated standard deviation of the true severities."""
    ratings_per_script: Annotated[int, Field(ge=1, le=MAX_RATERS)] = 4
    """The number of ratings of one script that the quadrature is chosen for."""
    scripts_per_examinee: Annotated[int, Field(ge=1, le=5000)] = 5000
    """The number of scripts of one examinee that the quadrature is chosen for."""


class Agreement(Document):
    """How often the ratings of a script agree."""

    rating_count: int
    """The number of ratings."""
    compared_count: int
    """The number of those ratings whose script has another rating."""
    exact_agreement: float | None
    """The proportion of the same script's other ratings that are equal, averaged over the compared
    ratings."""
    adjacent_agreement: float | None
    """The same proportion for a difference of at most 1, which includes exact agreement."""


class _RaterKey(Document):
    rater_id: str
    """The rater's id."""
    section: str
    """The section. A rater has one entry for each section that they rated in."""


class RaterReport(Agreement, RaterParameters, _RaterKey):
    """One rater in one section. The parameters are null if no model was fitted, or if a frozen
    calibration lacks the rater."""

    infit: float | None = None
    """The sum of the squared residuals, divided by its expectation. Each rating is predicted from
    the examinee's other ratings and responses. Above 1, the rater is noisier than predicted."""
    outfit: float | None = None
    """The mean squared standardized residual. It is more sensitive than `infit` to outliers."""
    central_tendency: float | None = None
    """1 less the ratio of the observed to the predicted standard deviation of the rater's ratings.
    Above 0, the rater uses a narrower range than predicted."""
    flags: list[RaterFlag] = []
    """What is both large and beyond chance."""


class RatedItemReport(Agreement):
    """The agreement of the raters on one item."""

    item_id: str
    """The item's id."""
    section: str
    """The item's section."""
    script_count: int
    """The number of scripts that have a rating."""
    weighted_kappa: float | None
    """Cohen's kappa with quadratic weights, over the pairs of ratings of the same script."""
    intraclass_correlation: float | None
    """ICC(1): the reliability of a single rating, with differences in severity counted as error."""
    max_difference: float
    """The largest difference between two scores that needs no further rating."""


class RatedSection(Document):
    """The raters of one section as a whole."""

    points: RaterPoints
    """Whether the job's points are the `mean` rating, or `adjusted` for severity."""
    script_sd: float | None
    """The standard deviation of a script's quality about the examinee's proficiency."""
    subset_sd: float | None
    """The error that unlinked subsets add to each examinee's proficiency."""
    severity_sd: float | None
    """The estimated standard deviation of the true severities, in logits."""
    subsets: list[list[str]]
    """The rater ids of each subset, if there is more than one. Nothing is adjusted between them."""


class DecisionChanges(Document):
    """How the decisions differ between scores that ignore severity and scores that allow for it
    in both points and proficiency. A count is null if the job makes no such decision."""

    changed_count: int
    """The number of examinees for whom any decision differs."""
    fail_to_pass_count: int | None
    """The number of examinees who pass only with the adjustment."""
    pass_to_fail_count: int | None
    """The number of examinees who pass only without the adjustment."""
    grade_changed_count: int | None
    """The number of examinees whose grade differs."""
    cut_changed_count: int | None
    """The number of examinees who differ on any of the `cut_scores`."""


class Cut(Document):
    """A cut score, pass mark or grade boundary."""

    column: str
    """The column of the examinees' table that it applies to."""
    cut_score: float
    """The lowest value that reaches it."""


class RaterSummary(Document):
    """The results on raters, other than those of each rater."""

    sections: dict[str, RatedSection]
    """Each section that has ratings, by name."""
    items: list[RatedItemReport]
    """Each item that has ratings, other than annulled ones."""
    decision_changes: DecisionChanges | None
    """The effect of adjusting for severity. It is null without a model, or without decisions."""
    discrepancy_count: int
    """The number of scripts that need another rating."""
    cuts: list[Cut]
    """The cuts by which those scripts are ordered."""


class RaterResults(RaterSummary):
    """All of a job's results on raters."""

    raters: list[RaterReport]
    """Each rater, by section and id."""

    def summarize(self) -> RaterSummary:
        return RaterSummary(**{name: getattr(self, name) for name in RaterSummary.model_fields})


class ScriptRating(Document):
    """One rating of a script."""

    rater_id: str
    """The rater's id."""
    score: float
    """The score."""


class RatingDiscrepancy(Document):
    """A script that needs another rating."""

    examinee_id: str
    """The examinee's id."""
    item_id: str
    """The item's id."""
    reason: DiscrepancyReason
    """`disagreement` if no majority of its ratings lies within `max_difference`, `erratic_rater` if
    all of its raters are flagged as erratic, and `unrated` if it lacks ratings although nearly
    every examinee has them on this item."""
    ratings: list[ScriptRating]
    """The ratings that it has."""
    difference: float | None
    """The highest score less the lowest. It is null without ratings."""
    nearest_cut: Cut | None
    """The examinee's nearest cut among those that the item can affect, if the job has any."""
    cut_distance: float | None
    """The examinee's distance from that cut, in standard deviations of its column."""
