"""The summary of a job."""

from typing import Literal

from examlens.core.documents import Document
from examlens.schemas.calibration import Population
from examlens.schemas.job_settings import AnalysisSettings, EstimatorName, ModelName, RatedModel
from examlens.schemas.release_rules import Composite
from examlens.schemas.results.items import FlagCode, Point, Verdict
from examlens.schemas.scales import Scale

# With one of these, a section's results must not be released.
BLOCKING_WARNING_CODES = (
    "slipped_key",
    "inconsistent_items",
    "not_converged",
    "weak_link",
    "compromised_link",
)


class Caution(Document):
    """A reason to be careful with the results."""

    code: Literal[
        "not_converged",
        "too_few_examinees",
        "population_assumed",
        "too_few_items",
        "no_variation",
        "extreme_correlation",
        "inconsistent_items",
        "key_differs",
        "compromised_link",
        "groups_excluded_from_link",
        "key_superseded",
        "points_differ",
        "rule_not_inherited",
        "slipped_key",
        "negative_slope",
        "different_items",
        "incomplete_sheets",
        "unlinked_forms",
        "cut_out_of_reach",
        "booklet_key_misfit",
        "second_dimension",
        "weak_link",
        "unmatched_import",
        "unconfirmed_import",
        "disconnected_raters",
        "new_raters",
        "rated_anchors",
        "unrated_scripts",
    ]
    """The kind of warning."""
    message: str
    """What was found, and what it means for the results."""
    item_ids: list[str] = []
    """The ids of the items that the warning is about, if any."""


class Histogram(Document):
    """The number of examinees in each cell of a grid over two variables."""

    x_edges: list[float]
    """The bin edges of the first variable."""
    y_edges: list[float]
    """The bin edges of the second variable."""
    counts: list[list[int]]
    """The numbers of examinees, with a row for each bin of the first variable and a column for each
    bin of the second."""


class TraitSummary(Document):
    """How well one section measures one trait."""

    reliability: float | None
    """The variance of the trait's EAP scores, divided by that variance plus the mean posterior
    variance."""
    information: list[Point]
    """The points of the test information curve, each as [θ, information]."""
    score_correlation: float | None
    """The correlation of the trait's EAP score with the rule-based score."""
    score_loess: list[Point]
    """The LOESS curve of the rule-based score on the trait, as [θ, score]."""
    score_distribution: Histogram
    """A histogram of the examinees' trait scores against their rule-based scores."""


class Traits(Document):
    """The summary of each trait. It is null for a trait that the section does not measure."""

    propensity: TraitSummary | None = None
    """The summary of propensity, which is the tendency to answer rather than leave a blank."""
    proficiency: TraitSummary | None = None
    """The summary of proficiency, which is the ability to answer correctly."""
    joint_distribution: Histogram | None = None
    """A histogram of the examinees' proficiency against their propensity."""


class ShareCorrelations(Document):
    """Pearson correlations, over the items, between the observed proportions and those that the
    model expects."""

    blank: float | None
    """The correlation between the observed and the expected proportions of blanks."""
    correct: float | None
    """The correlation between the observed and the expected proportions of correct answers."""


class Blanks(Document):
    """How often examinees left items blank."""

    share: float
    """The proportion of answers left blank."""
    none_blank_share: float
    """The proportion of examinees who left nothing blank."""
    against_correct: Histogram
    """A histogram of the examinees' numbers of blanks against their numbers of correct answers."""
    against_wrong: Histogram
    """A histogram of the examinees' numbers of blanks against their numbers of wrong answers."""


class AnchorDrift(Document):
    """How an anchor item behaved on one trait in the new cohort, compared with the earlier one."""

    item_id: str
    """The id of the anchor item."""
    trait: str
    """The trait that these statistics are for: `proficiency` or `propensity`."""
    drift: float | None
    """The change in the item's difficulty b, minus the median change of the anchors that are fixed.
    It is positive if the item has become harder."""
    drift_se: float | None = None
    """The standard error of `drift`, which takes both cohorts into account."""
    gradual_drift: float | None = None
    """With an item bank, the change in difficulty from the item's first sitting to this one, by a
    linear trend. It is null for an item with fewer than two earlier estimates."""
    gradual_drift_se: float | None = None
    """The standard error of `gradual_drift`."""
    rmsd: float | None
    """The root mean square difference between the new cohort's observed curve and the earlier
    fitted curve."""
    drifted: bool
    """Whether the drift is past the threshold, and statistically significant."""
    held: bool
    """Whether the item kept its parameters from the earlier calibration."""


class EquatingSummary(Document):
    """How the section was put on the scale of an earlier calibration."""

    mean: float
    """The new cohort's mean proficiency on the earlier scale."""
    sd: float
    """The standard deviation of the new cohort's proficiency on the earlier scale."""
    mean_se: float | None = None
    """The standard error of `mean`. It includes the sampling of this cohort and of the base
    cohort, and the errors of the anchors and of earlier links."""
    sd_se: float | None = None
    """The standard error of `sd`, from the same sources."""
    link_se: float | None = None
    """The standard error of the form's location on the base scale, which all of its scores share.
    Above 0.1 SD it raises `weak_link`. It is null only in a job that ran before version 0.3.0."""
    propensity_linked: bool | None = None
    """Whether propensity is on the earlier scale too. With too few anchors, it has a scale of its
    own."""
    drifted_items: list[str]
    """The ids of the anchors that drifted on proficiency."""
    anchors: list[AnchorDrift]
    """How each anchor behaved on each trait."""


class GroupSummary(Document):
    """One group's distribution of proficiency."""

    examinee_count: int
    """The number of the group's examinees in the section."""
    mean: float
    """The group's mean proficiency."""
    sd: float
    """The standard deviation of proficiency in the group."""
    mean_se: float | None
    """The standard error of the mean. It is null for the group that sets the scale."""
    sd_se: float | None
    """The standard error of the standard deviation."""


class CutSummary(Document):
    """How many examinees reach one cut score."""

    cut_score: float
    """The cut score, as a scale score if the section has a scale, and as a proficiency
    otherwise."""
    reached_count: int
    """The number of examinees whose reported score is at or above the cut score."""


DecisionSource = Literal["cut_scores", "pass_rule", "grades"]


class ClassificationAccuracy(Document):
    """How well a cut or a whole pass rule is expected to classify the examinees."""

    accuracy: float
    """The proportion of examinees whose score is on the same side of the cut as their true
    score."""
    consistency: float
    """The proportion of examinees who would be on the same side of the cut in two
    administrations."""
    false_pass_share: float
    """The proportion of all examinees who pass, though their true score is below the cut."""
    false_fail_share: float
    """The proportion of all examinees who fail, though their true score reaches the cut."""
    expected_pass_share: float
    """The proportion of examinees that the model expects to pass. If the real proportion is far
    from it, distrust these statistics."""


class Decision(ClassificationAccuracy):
    """How well one cut is expected to classify the examinees. Here, to pass means to reach the
    cut."""

    source: DecisionSource
    """The job setting that the cut comes from."""
    column: str
    """The column of the examinees' table that the cut applies to."""
    cut_score: float
    """The value of the cut, in the units of `column`."""
    grade: str | None = None
    """If the cut is a grade boundary, the grade that starts at it."""
    standard_error: float | None
    """The standard error of measurement for an examinee whose true score is at the cut, in the
    units of `column`. It is null if no true score can be there."""


class Dimensionality(Document):
    """A check of whether the items share anything besides the ability that the model measures."""

    eigenvalues: list[float]
    """The three largest eigenvalues of the matrix of residual correlations (Q3)."""
    chance_eigenvalue: float
    """Roughly the largest eigenvalue expected if the items measured only one ability."""
    contrast_share: float
    """The proportion of the residual variance that the first contrast (the residuals' first
    principal component) explains in excess of the null expectation."""
    mean_q3: float
    """The mean Q3 of all pairs of items."""
    positive_item_ids: list[str]
    """Up to ten items at one end of the first contrast, the strongest first. The list is empty
    unless the contrast is significant."""
    negative_item_ids: list[str]
    """Up to ten items at the other end of the first contrast, the strongest first. The list is
    empty unless the contrast is significant."""
    second_dimension: bool
    """Whether the first contrast is both significant and large. If so, the section also gets a
    warning."""
    message: str
    """The finding in plain words."""


class SectionSummary(Document):
    """The results of one section. A statistic is null if it depends on a step that the job did not
    run."""

    examinee_count: int
    """The number of examinees who were presented any of the section's items."""
    item_count: int
    """The number of items in the section, not counting annulled ones."""
    model: ModelName | None = None
    """The item response model that was used."""
    rated_model: RatedModel = "gpcm"
    """The model of the section's items with partial credit, if it has any."""
    groups: dict[str, GroupSummary] = {}
    """If the job has `groups`, each group's distribution of proficiency, by the group's name."""
    model_reason: str | None = None
    """Why this model was used."""
    estimator: EstimatorName | None = None
    """How the trait scores were estimated."""
    ranked_on: Literal["scale_score", "score", "proficiency"] | None = None
    """The score that the section's ranks follow. It is null if the section's forms allow no common
    rank. Only jobs from version 0.1.0 were ranked on `proficiency`."""
    reached_end_count: int | None = None
    """The number of examinees who reached the last item. It is null if every blank counts as a
    decision not to answer."""
    converged: bool | None = None
    """Whether calibration reached a maximum of the likelihood. It is null if the parameters were
    frozen."""
    iterations: int | None = None
    """The number of iterations of calibration, each over all the answer sheets."""
    log_likelihood: float | None = None
    """The marginal log-likelihood, without any prior."""
    parameter_count: int | None = None
    """The number of parameters that were estimated."""
    aic: float | None = None
    """Akaike's information criterion."""
    bic: float | None = None
    """The Bayesian information criterion."""
    correlation: float | None = None
    """The correlation of propensity and proficiency."""
    correlation_se: float | None = None
    """The standard error of `correlation`."""
    reliability: float | None = None
    """The reliability of the proficiency scores."""
    alpha: float | None = None
    """Cronbach's alpha. It is null if examinees were presented different items."""
    dimensionality: Dimensionality | None = None
    """The check of whether the items measure one ability. It is null with fewer than 8 items or 20
    examinees."""
    population: Population | None = None
    """The distribution of the traits among the examinees."""
    share_correlations: ShareCorrelations | None = None
    """How well the model reproduces the items' proportions of blanks and correct answers."""
    traits: Traits | None = None
    """For each trait, its reliability, its test information and its relation to the rule-based
    score."""
    blanks: Blanks | None = None
    """How often examinees left items blank."""
    scale: Scale | None = None
    """The reporting scale, which turns proficiency into a scale score."""
    cuts: list[CutSummary] = []
    """The number of examinees who reach each cut score."""
    raw_cuts: list[float] = []
    """The distinct raw cuts of the pass rule's `standard` on the section's forms, ascending."""
    decisions: list[Decision] = []
    """The accuracy and consistency of each cut score, and of each pass mark or grade boundary that
    applies to this section's scores."""
    equating: EquatingSummary | None = None
    """If the section was equated, how it was put on the earlier calibration's scale."""
    warnings: list[Caution] = []
    """Reasons to be careful with this section's results."""

    @property
    def blocking_warnings(self) -> list[Caution]:
        return [warning for warning in self.warnings if warning.code in BLOCKING_WARNING_CODES]


class KruskalWallis(Document):
    """A Kruskal–Wallis test of whether the items of different sections differ in one proportion."""

    statistic: float
    """The test statistic H, corrected for ties."""
    degrees_of_freedom: int
    """The degrees of freedom, which are one less than the number of sections."""
    p_value: float
    """The p-value of the test. A small one means that the sections differ."""


class SectionComparisons(Document):
    """Tests of whether the sections differ. A test is null if there is only one section, or if the
    proportion does not vary."""

    blank_share: KruskalWallis | None
    """The test on each item's proportion of blanks."""
    wrong_among_not_correct: KruskalWallis | None
    """The test on each item's proportion of wrong answers among those not correct: wrong/(wrong +
    blank)."""


class FlaggedItem(Document):
    """An item that needs attention."""

    item_id: str
    """The item's id."""
    section: str
    """The section that the item belongs to."""
    verdict: Verdict
    """The overall assessment of the item, as in its report."""
    codes: list[FlagCode]
    """The codes of the item's flags."""


class BookletMixup(Document):
    """An answer sheet that scores far better under another booklet than under the one on record."""

    examinee_id: str
    """The examinee's id."""
    booklet: str
    """The booklet that is on record for the examinee."""
    likely_booklet: str
    """The booklet that the answers fit better."""
    correct: int
    """The number of correct answers under the booklet on record."""
    likely_correct: int
    """The number of correct answers under the likely booklet."""


class Provenance(Document):
    """What the results were computed from. The same data, revision, settings and version give the
    same results."""

    data_hash: str
    """A SHA-256 hash of the dataset's ids, marks and attributes."""
    revision: int
    """The number of the dataset's revision that was analyzed."""
    settings: AnalysisSettings
    """The job's settings, including the defaults."""
    software_version: str
    """The version of examlens that ran the job."""


class TopicSummary(Document):
    """The examinees' points on one topic's items, and whether they are worth reporting."""

    item_count: int
    """The number of items in the topic."""
    examinee_count: int
    """The number of examinees who were presented any of the topic's items."""
    mean: float | None
    """The mean points of those examinees on the topic."""
    reliability: float | None
    """Cronbach's alpha of the topic. It is null if examinees were presented different items of the
    topic."""
    prmse_of_total: float | None
    """The proportion of the variance of the true topic score that the total score explains (its
    PRMSE)."""
    adds_value: bool | None
    """Whether the topic's own score explains more of the true topic score than the total does,
    which is Haberman's criterion. If not, do not report the topic on its own."""


class Summary(Document):
    """A job's results, apart from those for each item and examinee."""

    name: str | None
    """The dataset's name."""
    examinee_count: int
    """The number of examinees, including absent ones."""
    absent_count: int
    """The number of examinees whose answer sheet is empty."""
    item_count: int
    """The number of items, including annulled ones."""
    sections: dict[str, SectionSummary]
    """The results of each section, by the section's name."""
    kruskal_wallis: SectionComparisons
    """Tests of whether the sections differ in how often their items are left blank."""
    flagged_items: list[FlaggedItem]
    """The items that need attention, the most serious first."""
    unchecked_count: int | None = None
    """The number of items whose verdict is `unchecked`. It is null in jobs from version 0.1.0."""
    warnings: list[Caution] = []
    """Reasons to be careful with the scores and ranks of the whole exam."""
    topics: dict[str, TopicSummary] = {}
    """The results of each topic, by the topic's name."""
    composites: dict[str, Composite] = {}
    """The definition of each composite, with the norms that any standardized one used."""
    grade_counts: dict[str, int] = {}
    """The number of examinees who got each grade."""
    passed_count: int | None = None
    """The number of examinees who passed. It is null if the job has no pass rule."""
    pass_rule_accuracy: ClassificationAccuracy | None = None
    """The accuracy of the pass rule as a whole. It is null if a minimum depends on a topic, a
    count, a percentile, or a section with raters or without a model."""
    decisions: list[Decision] = []
    """The accuracy of each cut on a composite or on the total of several sections."""
    booklet_mixup_count: int
    """The number of answer sheets that seem to be recorded under the wrong booklet."""
    booklet_mixups: list[BookletMixup]
    """Up to 10,000 sheets that seem to be under the wrong booklet. Those that would gain most come
    first."""
    provenance: Provenance
    """The data, revision, settings and version that the results were computed from."""

    def list_warnings(self) -> list[tuple[str | None, Caution]]:
        """List every warning with its section's name, or with None if it is the whole exam's."""
        return [
            *((None, warning) for warning in self.warnings),
            *((name, it) for name, section in self.sections.items() for it in section.warnings),
        ]

    def list_rule_obstacles(self) -> list[tuple[str | None, Caution]]:
        """List those of `list_warnings` that block the release of ranks and decisions.

        Unlike `BLOCKING_WARNING_CODES`, they do not concern the items or their parameters.
        """
        codes = {"unconfirmed_import"}
        if not self.provenance.settings.allow_different_items:
            codes.add("different_items")
        return [(name, warning) for name, warning in self.list_warnings() if warning.code in codes]
