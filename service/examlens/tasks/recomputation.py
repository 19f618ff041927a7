"""Replaces a finished job's statistics with those of the examinees who remain after an erasure."""

from dataclasses import replace

from pydantic_core import to_json

from examlens.analysis.data.scores import Scores
from examlens.analysis.grading.rule_evaluation import GradingResult
from examlens.analysis.pipeline import stages
from examlens.analysis.pipeline.exam_summary import summarize_exam
from examlens.analysis.pipeline.rule_accuracy import describe_rule_accuracy
from examlens.analysis.pipeline.stages import StageContext, run_stages
from examlens.analysis.raters.results import rebuild_rater_calibrations
from examlens.analysis.scoring.totals import compute_totals
from examlens.analysis.section.recomputation import rebuild_plan, recompute_section
from examlens.core.principal import SYSTEM
from examlens.core.progress import Progress
from examlens.exams.answer_pooling import AnswerPooling
from examlens.schemas.results.raters import RaterResults
from examlens.storage.database import Database
from examlens.storage.erasure.stale_statistics import load_erasure_token, replace_statistics
from examlens.storage.queue.operations import Operation
from examlens.storage.repositories import results
from examlens.storage.repositories.datasets import load_dataset
from examlens.storage.repositories.jobs import load_job
from examlens.storage.repositories.revisions import load_scheme
from examlens.storage.repositories.scores import load_scores
from examlens.tasks.executor import StoredOutputs

_RECOMPUTED_FIELDS = (
    "examinee_count",
    "absent_count",
    "sections",
    "kruskal_wallis",
    "flagged_items",
    "unchecked_count",
    "topics",
    "grade_counts",
    "passed_count",
)


def run_recomputation(database: Database, operation: Operation, progress: Progress) -> None:
    """Return once the stored statistics of the operation's job include no erased examinee."""
    assert operation.job_id is not None
    while token := load_erasure_token(database, operation.job_id, only_stale=True):
        progress("summary", 0.0)
        _recompute_statistics(database, operation.job_id, token)


def _recompute_statistics(database: Database, job_id: str, token: str) -> None:
    job, summary = load_job(database, SYSTEM, job_id), results.load_summary(database, job_id)
    dataset = load_dataset(database, SYSTEM, job.dataset_id, job.revision)
    _, scheme = load_scheme(database, job.dataset_id, job.revision)
    exam = AnswerPooling.from_contents(dataset.contents, scheme).apply(dataset)

    def load_table(name: str) -> Scores:
        return load_scores(database, job_id, name, 0, exam.contents.examinee_count)

    stored_sections = {
        name: replace(
            results.load_section(database, job_id, name),
            score_tables=results.load_score_tables(database, job_id, name) or [],
        )
        for name in summary.sections
    }
    raters = results.find_document(database, job_id, stages.RATERS.name, RaterResults)
    rater_calibrations = rebuild_rater_calibrations(raters) if raters else {}
    plan = rebuild_plan(exam.contents, scheme, job.settings, stored_sections, rater_calibrations)
    sections, documents = {}, dict[tuple[str, str], object]()
    for section in plan.sections:
        name = results.get_section_result_name(section.name)
        report = sections[section.name] = recompute_section(
            exam, plan, section, stored_sections[section.name], load_table(name)
        )
        documents[name, "summary"] = report.summary
        documents[name, "score_tables"] = report.score_tables

    findings = results.load_findings(database, job_id)
    if findings.topics:
        findings = replace(findings, topics=compute_totals(exam, plan).findings.topics)
    release_scores = load_table(results.RELEASE) if job.settings.get_release_rules() else {}
    recomputed = summarize_exam(
        exam.contents,
        plan,
        sections,
        findings=findings,
        grading=GradingResult(release_scores, summary.composites),
        name=dataset.name,
        revision=job.revision,
    ).summary
    fields = {name: getattr(recomputed, name) for name in _RECOMPUTED_FIELDS}
    if summary.decisions or summary.pass_rule_accuracy:
        total = load_table(results.TOTALS)
        section_scores = {
            name: load_table(results.get_section_result_name(name))
            for name in (job.settings.pass_rule.cuts if job.settings.pass_rule else ())
        }
        fields |= describe_rule_accuracy(
            exam, plan, recomputed, sections, total=total, section_scores=section_scores
        )
    # The earlier hash would confirm a guess of the erased sheet.
    data_hash = exam.contents.data_hash
    fields["provenance"] = summary.provenance.model_copy(update={"data_hash": data_hash})
    documents[results.EXAM, "summary"] = summary.model_copy(update=fields)
    documents[results.TOTALS, "topics"] = findings.topics
    outputs = StoredOutputs(database, job_id, exam.contents.examinee_count)
    outputs.values |= {(stages.CONCLUSION, name): report for name, report in sections.items()}
    outputs.values[stages.TOTALS, None] = findings
    document_stages = [stage for stage in stages.select_exam_stages(plan) if stage.document_type]
    context = StageContext(exam, plan, outputs, exam_name=dataset.name, revision=job.revision)
    run_stages(document_stages, context)
    for stage in document_stages:
        documents[stage.name, results.DOCUMENT] = outputs.get_value(stage)
    replace_statistics(
        database,
        job_id,
        token,
        {key: to_json(document).decode() for key, document in documents.items()},
        {index: item for report in sections.values() for index, item in report.items.items()},
    )
