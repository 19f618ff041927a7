"""The executor that runs the stage graph as tasks, which exchange outputs through the database."""

from collections.abc import Sequence
from typing import Any

from examlens.analysis.data.scores import Scores
from examlens.analysis.pipeline import stages
from examlens.analysis.pipeline.stages import Outputs, Stage, StageContext, run_stages
from examlens.analysis.scoring.totals import Totals
from examlens.analysis.similarity.screening import Screening
from examlens.core.principal import SYSTEM
from examlens.core.progress import Progress
from examlens.storage.database import Database
from examlens.storage.queue import intermediate_results
from examlens.storage.queue.tasks import Claim
from examlens.storage.repositories import results
from examlens.storage.repositories.jobs import load_job
from examlens.storage.repositories.scores import load_scores
from examlens.tasks.planning import get_task_stages, plan_job


class StoredOutputs(Outputs):
    """Loads from the database the outputs that other tasks of the job produced."""

    def __init__(self, database: Database, job_id: str, examinee_count: int) -> None:
        super().__init__()
        self._database, self._job_id, self._examinee_count = database, job_id, examinee_count

    def get_value[T](self, stage: Stage[T], section: str | None = None) -> T:
        if (stage, section) not in self.values:
            self.values[stage, section] = self._load_value(stage, section or "")
        return super().get_value(stage, section)

    def get_scores(self, stage: Stage[Any], section: str | None = None) -> Scores:
        if (stage, section) not in self.scores:
            table = results.get_section_result_name(section) if section else stage.name
            self.scores[stage, section] = load_scores(
                self._database, self._job_id, table, 0, self._examinee_count
            )
        return super().get_scores(stage, section)

    def _load_value(self, stage: Stage[Any], section: str) -> object:
        database, job_id = self._database, self._job_id
        match stage:
            case stages.CALIBRATION:
                return intermediate_results.load_model(database, job_id, section)
            case stages.FIT:
                return intermediate_results.load_fit(database, job_id, section)
            case stages.ITEMS:
                return intermediate_results.load_items(database, job_id, section)
            case stages.CONCLUSION:
                return results.load_section(database, job_id, section)
            case stages.TOTALS:
                return results.load_findings(database, job_id)
            case stages.SIMILARITY:
                return results.load_screening(database, job_id, self._examinee_count).result
        assert stage.document_type is not None
        return results.load_document(database, job_id, stage.name, stage.document_type)


def run_job_task(database: Database, task: Claim, progress: Progress) -> None:
    """Run the stages of `task`, and complete it in the transaction that stores their outputs."""
    stored_job = load_job(database, SYSTEM, task.job_id)
    job = plan_job(
        database, SYSTEM, stored_job.dataset_id, stored_job.revision, stored_job.settings
    )
    context = StageContext(
        exam=job.select_exam(task.shard),
        plan=job.plan,
        outputs=StoredOutputs(database, task.job_id, job.exam.contents.examinee_count),
        section=None if task.section is None else job.get_section(task.section),
        is_partial=task.shard is not None,
        exam_name=job.exam.name,
        revision=job.revision,
    )
    task_stages = get_task_stages(task.kind)
    run_stages(task_stages, context, progress)
    _save_outputs(database, task, task_stages, context.outputs)


def _save_outputs(
    database: Database, task: Claim, task_stages: Sequence[Stage[Any]], outputs: Outputs
) -> None:
    stage, section = task_stages[-1], task.section or ""
    value, scores = outputs.get_value(stage, task.section), outputs.get_scores(stage, task.section)
    match stage:
        case stages.CALIBRATION:
            intermediate_results.save_model(database, task, section, value)
        case stages.ITEMS:
            intermediate_results.save_items(database, task, section, value)
        case stages.SCORING:
            fit = outputs.get_value(stages.FIT, section)
            intermediate_results.save_shard(database, task, section, scores=scores, fit=fit)
        case stages.CONCLUSION:
            is_sharded = stages.SCORING not in task_stages
            results.save_section(database, task, section, value, scores, is_sharded=is_sharded)
        case stages.TOTALS:
            results.save_totals(database, task, Totals(scores, value))
        case stages.SIMILARITY:
            results.save_screening(database, task, Screening(value, scores))
        case stages.SUMMARY:
            results.save_exam(database, task, value, scores)
        case _:
            documents = {results.DOCUMENT: value.model_dump_json()}
            results.save_result(database, task, stage.name, documents, scores)
