"""The executor that runs every stage in the calling process."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, cast

from examlens.analysis.data.scores import Scores, add_ranks
from examlens.analysis.pipeline import stages
from examlens.analysis.pipeline.exam_summary import ExamResult
from examlens.analysis.pipeline.stages import Outputs, StageContext, run_stages, scale_progress
from examlens.analysis.planning.plan import Plan, SectionPlan, plan_analysis
from examlens.analysis.raters.discrepancies import Discrepancies
from examlens.analysis.scoring.rows import ScoreBatch
from examlens.analysis.section.model import has_common_scale
from examlens.analysis.similarity.report import SimilarityReport
from examlens.analysis.similarity.screening import Screening
from examlens.core.documents import Document
from examlens.core.progress import Progress
from examlens.exams.answer_pooling import AnswerPooling
from examlens.exams.exam import CHUNK_SIZE, Exam
from examlens.exams.ratings import RatingTable
from examlens.schemas.calibration import CalibrationDocument, SectionCalibration
from examlens.schemas.job_settings import AnalysisSettings
from examlens.schemas.penalty.results import PenaltyAnalysis
from examlens.schemas.results.compromise import Compromise
from examlens.schemas.results.raters import RaterResults, RatingDiscrepancy
from examlens.schemas.results.score_table import ScoreTable

if TYPE_CHECKING:  # it imports Polars, which workers must not
    from examlens.ingest.validation.loaded_exam import LoadedExam


@dataclass(frozen=True)
class Analysis:
    exam: LoadedExam
    result: ExamResult
    total: Scores
    sections: dict[str, Scores]
    release: Scores
    score_tables: list[ScoreTable] = field(default_factory=list)
    similarity: SimilarityReport | None = None
    documents: dict[str, Document] = field(default_factory=dict)  # by document stage name
    discrepancies: Discrepancies | None = None

    @property
    def examinee_count(self) -> int:
        return self.exam.contents.examinee_count

    @property
    def raters(self) -> RaterResults | None:
        return cast(RaterResults | None, self.documents.get(stages.RATERS.name))

    @property
    def penalty_analysis(self) -> PenaltyAnalysis | None:
        return cast(PenaltyAnalysis | None, self.documents.get(stages.PENALTY.name))

    def list_discrepancies(self) -> list[RatingDiscrepancy]:
        ids, ratings = self.exam.responses.ids, self.exam.ratings
        if not (self.discrepancies and self.raters and ratings):
            return []

        def load_chunk(chunk_index: int) -> tuple[list[str], RatingTable]:
            start, stop = chunk_index * CHUNK_SIZE, (chunk_index + 1) * CHUNK_SIZE
            return ids[start:stop].to_list(), ratings.select_examinees(start, stop)

        return self.discrepancies.describe(
            self.exam.responses.item_ids, self.raters.cuts, load_chunk
        )

    @property
    def compromise(self) -> Compromise | None:
        document = self.documents.get(stages.COMPROMISE.name)
        return document if isinstance(document, Compromise) else None

    def get_scores(self, start: int, stop: int) -> ScoreBatch:
        def slice_rows(scores: Scores) -> Scores:
            return {name: column[start:stop] for name, column in scores.items()}

        return ScoreBatch(
            self.exam.responses.ids[start:stop].to_list(),
            slice_rows(self.total),
            {name: slice_rows(scores) for name, scores in self.sections.items()},
            cut_scores=self.result.summary.provenance.settings.get_cuts_by_section(self.sections),
            release=slice_rows(self.release),
            rules=self.result.summary.provenance.settings,
        )


def analyze_exam(
    exam: LoadedExam,
    settings: AnalysisSettings,
    reference: CalibrationDocument | None = None,
    progress: Progress = lambda label, fraction: None,
) -> Analysis:
    """Run the stage graph, with each section as a single shard."""
    pooled_exam = AnswerPooling.from_contents(exam.contents, exam.scheme).apply(exam)
    plan = plan_analysis(pooled_exam.contents, exam.scheme, settings, reference)
    stages.validate_stages(pooled_exam, plan)
    outputs, exam_stages = Outputs(), stages.select_exam_stages(plan)
    steps = [*((stages.SECTION_STAGES, section) for section in plan.sections), (exam_stages, None)]
    weights = [sum(stage.progress_weight for stage in step_stages) for step_stages, _ in steps]
    start = 0.0
    for (step_stages, section), weight in zip(steps, weights, strict=True):
        width = weight / sum(weights)
        context = StageContext(pooled_exam, plan, outputs, section, exam_name=exam.name)
        run_stages(step_stages, context, scale_progress(progress, start, width))
        start += width

    similarity = None
    if settings.similarity:
        screening = Screening(
            outputs.get_value(stages.SIMILARITY), outputs.get_scores(stages.SIMILARITY)
        )
        similarity = SimilarityReport(exam, settings.similarity, screening)
    section_names = [section.name for section in plan.sections]
    return Analysis(
        exam,
        outputs.get_value(stages.SUMMARY),
        total=outputs.get_scores(stages.TOTALS),
        sections={name: outputs.get_scores(stages.CONCLUSION, name) for name in section_names},
        release=outputs.get_scores(stages.SUMMARY),
        score_tables=[
            table
            for name in section_names
            for table in outputs.get_value(stages.CONCLUSION, name).score_tables
        ],
        similarity=similarity,
        documents={
            stage.name: outputs.get_value(stage) for stage in exam_stages if stage.document_type
        },
        discrepancies=Discrepancies.from_scores(outputs.get_scores(stages.RATERS))
        if stages.RATERS in exam_stages
        else None,
    )


def score_section(
    exam: Exam, plan: Plan, section: SectionPlan
) -> tuple[Scores, SectionCalibration | None]:
    """Run only the stages that the section's scores need, and rank the scores."""
    outputs = Outputs()
    run_stages((stages.CALIBRATION, stages.SCORING), StageContext(exam, plan, outputs, section))
    model = outputs.get_value(stages.CALIBRATION, section.name)
    scores = outputs.get_scores(stages.SCORING, section.name)
    return add_ranks(
        scores, comparable=has_common_scale(model)
    ), model.calibration if model else None
