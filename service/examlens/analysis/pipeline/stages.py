"""The stage graph of an analysis, which the in-process executor and the database executor share.

To add an optional stage, declare a `Stage` with a `document_type` and list it in `DOCUMENT_STAGES`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, cast

from examlens.analysis.compromise.link import protect_link
from examlens.analysis.compromise.screening import check_compromise, screen_exam
from examlens.analysis.data.imports import validate_imports
from examlens.analysis.data.scores import Scores
from examlens.analysis.grading.rule_evaluation import GradingResult, find_referenced_sections
from examlens.analysis.penalty import exam_analysis as penalty
from examlens.analysis.pipeline.exam_summary import ExamResult, grade_exam, summarize_exam
from examlens.analysis.pipeline.rule_accuracy import describe_rule_accuracy
from examlens.analysis.planning.attributes import check_attributes
from examlens.analysis.planning.plan import Plan, SectionPlan
from examlens.analysis.raters.decisions import ExamScores
from examlens.analysis.raters.results import analyze_raters
from examlens.analysis.scoring.totals import Calibrations, Findings, add_imports, compute_totals
from examlens.analysis.section.finalization import SectionReport, finalize_section
from examlens.analysis.section.items import SectionItems, analyze_items
from examlens.analysis.section.model import SectionModel, fit_section_model
from examlens.analysis.section.scoring import ModeledSection, ShardData
from examlens.analysis.section.section_data import SectionData
from examlens.analysis.similarity.screening import ScreeningResult, check_screening, run_screening
from examlens.core.documents import Document
from examlens.core.progress import Progress
from examlens.exams.exam import Exam
from examlens.psychometrics.diagnostics.item_fit import FitSums
from examlens.schemas.penalty.results import PenaltyAnalysis
from examlens.schemas.results.compromise import Compromise
from examlens.schemas.results.raters import RaterResults


@dataclass(frozen=True)
class Output[T]:
    """A stage's result: a value, and optionally columns with one row per examinee."""

    value: T
    scores: Scores = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Stage[T]:
    name: str
    """Stored as the task's kind, and as the result's name for a document stage."""
    run: Callable[[StageContext], Output[T]]
    scope: Literal["exam", "section", "shard"] = "exam"
    """The stage runs once per exam, per section, or per shard of a section."""
    dependencies: tuple[Stage[Any], ...] = ()
    """The stages whose outputs it reads."""
    get_optional_dependencies: Callable[[Plan], tuple[Stage[Any], ...]] = lambda plan: ()
    """Further stages whose outputs it reads under a plan."""
    is_required: Callable[[Plan], bool] = lambda plan: True
    validate: Callable[[Exam, Plan], None] = lambda exam, plan: None
    """Raises `InputError` before a job is accepted. It must not read the marks."""
    document_type: type[Document] | None = None
    """The type of a document stage's value, which must not identify an examinee."""
    progress_label: str | None = None
    """Reported as `progress.stage`. The default is `name`."""
    progress_weight: float = 1


class Outputs:
    """The outputs of finished stages, in memory. `section` is None for a stage of the exam."""

    def __init__(self) -> None:
        self.values: dict[tuple[Stage[Any], str | None], object] = {}
        self.scores: dict[tuple[Stage[Any], str | None], Scores] = {}

    def get_value[T](self, stage: Stage[T], section: str | None = None) -> T:
        return cast(T, self.values[stage, section])

    def get_scores(self, stage: Stage[Any], section: str | None = None) -> Scores:
        return self.scores[stage, section]


@dataclass
class StageContext:
    """The input of stages that run together. They share one reading of a section's answers."""

    exam: Exam
    plan: Plan
    outputs: Outputs
    section: SectionPlan | None = None
    is_partial: bool = False  # whether `exam` is one of several shards
    exam_name: str | None = None
    revision: int = 1
    progress: Progress = lambda label, fraction: None  # within the running stage

    @property
    def section_name(self) -> str | None:
        return self.section.name if self.section else None

    @cached_property
    def section_data(self) -> SectionData:
        assert self.section is not None
        if self.is_partial and (model := self.outputs.get_value(CALIBRATION, self.section.name)):
            return ShardData(self.exam, self.plan, self.section, model)
        return SectionData(self.exam, self.plan, self.section)

    @cached_property
    def modeled_section(self) -> ModeledSection | None:
        model = self.outputs.get_value(CALIBRATION, self.section_name)
        return ModeledSection(self.section_data, model) if model else None


def run_stages(
    stages: Sequence[Stage[Any]],
    context: StageContext,
    progress: Progress = lambda label, fraction: None,
) -> None:
    """Run `stages` in order, and add their outputs to `context.outputs`."""
    total_weight, start = sum(stage.progress_weight for stage in stages), 0.0
    for stage in stages:
        width = stage.progress_weight / total_weight
        context.progress = scale_progress(progress, start, width)
        context.progress(stage.progress_label or stage.name, 0)
        output = stage.run(context)
        context.outputs.values[stage, context.section_name] = output.value
        context.outputs.scores[stage, context.section_name] = output.scores
        start += width


def scale_progress(progress: Progress, start: float, width: float) -> Progress:
    """Map the fractions 0 to 1 onto `start` to `start + width`."""
    return lambda label, fraction: progress(label, start + width * fraction)


def select_exam_stages(plan: Plan) -> list[Stage[Any]]:
    return [stage for stage in EXAM_STAGES if stage.is_required(plan)]


def validate_stages(exam: Exam, plan: Plan) -> None:
    """Raise `InputError` if `exam` lacks what a stage of `plan` needs."""
    check_attributes(exam, plan.settings)
    for stage in select_exam_stages(plan):
        stage.validate(exam, plan)


def _calibrate(context: StageContext) -> Output[SectionModel | None]:
    data = context.section_data
    model = fit_section_model(data, context.progress)
    if model and model.summary.equating and context.plan.settings.compromise:
        model = protect_link(data, model, lambda label, fraction: context.progress(label, 1))
    return Output(model)


def _compute_fit(context: StageContext) -> Output[list[FitSums]]:
    modeled = context.modeled_section
    return Output(modeled.compute_fit_sums() if modeled else [])


def _score(context: StageContext) -> Output[None]:
    modeled = context.modeled_section
    return Output(None, modeled.score() if modeled else context.section_data.compute_rule_scores())


def _analyze_items(context: StageContext) -> Output[SectionItems]:
    return Output(analyze_items(context.section_data))


def _finalize_section(context: StageContext) -> Output[SectionReport]:
    outputs, section = context.outputs, context.section_name
    report, scores = finalize_section(
        context.section_data,
        outputs.get_value(ITEMS, section),
        outputs.get_scores(SCORING, section),
        modeled=context.modeled_section,
        fit=outputs.get_value(FIT, section),
    )
    return Output(report, scores)


def _compute_totals(context: StageContext) -> Output[Findings]:
    adjusted_sections = [section for section in context.plan.sections if section.adjusts_points]
    totals = compute_totals(
        context.exam, context.plan, _get_calibrations(context, adjusted_sections)
    )
    totals = add_imports(context.exam, context.plan, totals)
    return Output(totals.findings, totals.scores)


def _get_calibrations(context: StageContext, sections: Sequence[SectionPlan]) -> Calibrations:
    return {
        section.name: calibration
        for section in sections
        if (
            calibration := section.frozen
            or context.outputs.get_value(CONCLUSION, section.name).calibration
        )
    }


def _analyze_raters(context: StageContext) -> Output[RaterResults]:
    plan, outputs = context.plan, context.outputs
    sections = {
        section.name: outputs.get_scores(CONCLUSION, section.name) for section in plan.sections
    }
    scores = ExamScores.from_scores(plan, outputs.get_scores(TOTALS), sections)
    calibrations = _get_calibrations(
        context, [section for section in plan.sections if section.has_raters]
    )
    results, discrepancies = analyze_raters(context.exam, plan, scores, calibrations)
    return Output(results, discrepancies.to_scores(context.exam.contents.examinee_count))


def _analyze_penalty(context: StageContext) -> Output[PenaltyAnalysis]:
    def get_scores(section: str | None) -> Scores:
        return context.outputs.get_scores(CONCLUSION if section else TOTALS, section)

    return Output(penalty.analyze_penalty(context.exam, context.plan, get_scores))


def _validate_similarity(exam: Exam, plan: Plan) -> None:
    assert plan.settings.similarity is not None
    check_screening(exam, plan, plan.settings.similarity)


def _screen_similarity(context: StageContext) -> Output[ScreeningResult]:
    settings = context.plan.settings.similarity
    assert settings is not None
    screening = run_screening(context.exam, context.plan, settings, context.progress)
    return Output(screening.result, screening.examinees)


def _screen_compromise(context: StageContext) -> Output[Compromise]:
    reports = {
        section.name: context.outputs.get_value(CONCLUSION, section.name)
        for section in context.plan.sections
    }
    return Output(screen_exam(context.exam, context.plan, reports))


def _summarize(context: StageContext) -> Output[ExamResult]:
    plan, outputs = context.plan, context.outputs
    section_names = [section.name for section in plan.sections]
    grading, section_scores = GradingResult({}, {}), dict[str, Scores]()
    if plan.settings.get_release_rules():  # read only the scores that the rules refer to
        section_scores = {
            name: outputs.get_scores(CONCLUSION, name)
            for name in filter(None, find_referenced_sections(plan.settings, section_names))
        }
        grading = grade_exam(context.exam, plan, outputs.get_scores(TOTALS), section_scores)
    reports = {name: outputs.get_value(CONCLUSION, name) for name in section_names}
    result = summarize_exam(
        context.exam.contents,
        plan,
        reports,
        findings=outputs.get_value(TOTALS),
        grading=grading,
        name=context.exam_name,
        revision=context.revision,
    )
    if plan.settings.pass_rule or plan.settings.grades:
        fields = describe_rule_accuracy(
            context.exam,
            plan,
            result.summary,
            reports,
            total=outputs.get_scores(TOTALS),
            section_scores=section_scores,
        )
        result = replace(result, summary=result.summary.model_copy(update=fields))
    return Output(result, grading.scores)


CALIBRATION = Stage("calibration", _calibrate, "section", progress_weight=12)
FIT = Stage("fit", _compute_fit, "shard", (CALIBRATION,), progress_weight=2)
SCORING = Stage("scoring", _score, "shard", (CALIBRATION,), progress_weight=3)
ITEMS = Stage("items", _analyze_items, "section", progress_label="profiles", progress_weight=2)
CONCLUSION = Stage(
    "conclusion",
    _finalize_section,
    "section",
    (CALIBRATION, FIT, SCORING, ITEMS),
    progress_label="summary",
)
SECTION_STAGES: tuple[Stage[Any], ...] = (CALIBRATION, FIT, SCORING, ITEMS, CONCLUSION)

TOTALS = Stage(
    "totals",
    _compute_totals,
    validate=lambda exam, plan: validate_imports(exam, plan.settings.imports, plan.load_source),
    get_optional_dependencies=lambda plan: (
        (CONCLUSION,) * any(section.adjusts_points for section in plan.sections)
    ),
    progress_label="scoring",
)
RATERS = Stage(
    "raters",
    _analyze_raters,
    dependencies=(CONCLUSION, TOTALS),
    is_required=lambda plan: any(section.has_raters for section in plan.sections),
    document_type=RaterResults,
    progress_weight=5,
)
PENALTY = Stage(
    "penalty-analysis",
    _analyze_penalty,
    dependencies=(CONCLUSION,),
    get_optional_dependencies=lambda plan: (TOTALS,) * penalty.has_scenarios(plan),
    is_required=penalty.is_penalty_analysis_required,
    validate=penalty.validate_penalty_settings,
    document_type=PenaltyAnalysis,
    progress_label="summary",
)
SIMILARITY = Stage(
    "similarity",
    _screen_similarity,
    is_required=lambda plan: bool(plan.settings.similarity),
    validate=_validate_similarity,
    progress_weight=20,
)
COMPROMISE = Stage(
    "compromise",
    _screen_compromise,
    dependencies=(CONCLUSION,),
    is_required=lambda plan: bool(plan.settings.compromise),
    validate=check_compromise,
    document_type=Compromise,
)
# Each document is stored with the job, recomputed after an erasure, returned by the library and
# written as `<name>.json`. These stages may depend on CONCLUSION, TOTALS and each other.
DOCUMENT_STAGES: tuple[Stage[Any], ...] = (
    RATERS,
    PENALTY,
    COMPROMISE,
)
# Last, because it stores the calibration, which a failed job must not leave behind.
SUMMARY = Stage(
    "summary", _summarize, dependencies=(CONCLUSION, TOTALS, SIMILARITY, *DOCUMENT_STAGES)
)
# In dependency order, after every section's stages.
EXAM_STAGES: tuple[Stage[Any], ...] = (TOTALS, SIMILARITY, *DOCUMENT_STAGES, SUMMARY)
