"""Plans a job: its analysis, its shards, and the tasks that run its stages."""

import math
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

from examlens.analysis.pipeline import stages
from examlens.analysis.pipeline.stages import SECTION_STAGES, Stage
from examlens.analysis.planning.plan import Plan, SectionPlan, plan_analysis
from examlens.core.errors import build_field_error
from examlens.core.principal import Principal
from examlens.exams.answer_pooling import AnswerPooling
from examlens.exams.exam import CHUNK_SIZE, Contents, Exam
from examlens.schemas.job_settings import AnalysisSettings
from examlens.storage.database import Database
from examlens.storage.queue.tasks import NewTask
from examlens.storage.repositories.banks import find_bank_at_version, load_bank
from examlens.storage.repositories.calibrations import load_calibration
from examlens.storage.repositories.datasets import StoredExam, load_dataset
from examlens.storage.repositories.revisions import load_scheme
from examlens.tasks.import_sources import load_source_column, resolve_imports
from examlens.tasks.standards import resolve_standard

# A shard task runs a shard's stages. A section task runs all stages of a section with one shard.
# Every other task runs the one stage that its kind names.
_SECTION_TASK, _SHARD_TASK = "section", "shard"


@dataclass(frozen=True)
class JobContext:
    exam: StoredExam
    revision: int
    plan: Plan
    pooling: AnswerPooling

    def select_exam(self, shard: range | None = None) -> Exam:
        """Return the exam or one shard of it, with the mark codes that `plan` is for."""
        return self.pooling.apply(self.exam.select_shard(shard) if shard else self.exam)

    def get_section(self, name: str | None) -> SectionPlan:
        (section,) = (section for section in self.plan.sections if section.name == name)
        return section


def plan_job(
    database: Database,
    principal: Principal,
    dataset_id: str,
    revision: int | None,
    settings: AnalysisSettings,
    *,
    is_new: bool = False,
) -> JobContext:
    """A job that `is_new` gets its standard and its imports' sources; a stored job has them."""
    exam = load_dataset(database, principal, dataset_id, revision)
    revision, scheme = load_scheme(database, dataset_id, exam.revision)
    settings = _resolve_bank_version(database, principal, settings)
    item_ids = [item.item_id for item in scheme.items]
    reference = (
        load_calibration(database, principal, settings.reference_id, item_ids)
        if settings.reference_id
        else None
    )
    if is_new:
        settings = resolve_imports(database, principal, exam, settings)
        settings = resolve_standard(database, settings, scheme, reference)
    pooling = AnswerPooling.from_contents(exam.contents, scheme)
    plan = plan_analysis(pooling.contents, scheme, settings, reference)
    return JobContext(
        exam, revision, replace(plan, load_source=partial(load_source_column, database)), pooling
    )


def _resolve_bank_version(
    database: Database, principal: Principal, settings: AnalysisSettings
) -> AnalysisSettings:
    """Pin `anchors.bank_id` to a version, so that a later update does not change the job."""
    if not (settings.anchors and (bank_id := settings.anchors.bank_id)):
        return settings
    if calibration_id := settings.anchors.calibration_id:
        bank = find_bank_at_version(database, principal, calibration_id)
        if not bank or bank.id != bank_id:
            message = f"the calibration is not a version of bank '{bank_id}'; give only one of them"
            raise build_field_error("anchors.calibration_id", message)
        return settings
    update = {"calibration_id": load_bank(database, principal, bank_id).calibration_id}
    return settings.model_copy(update={"anchors": settings.anchors.model_copy(update=update)})


def plan_shards(contents: Contents, section: SectionPlan, shard_answers: int) -> list[range]:
    """Return each shard's examinee indices; one shard if a single task is about as fast.

    The shards depend only on the exam's size, so no result depends on the number of workers.
    """
    examinee_count, answer_count = contents.examinee_count, contents.count_answers(section.items)
    if answer_count <= 2 * shard_answers or "scoring" not in section.settings.steps:
        return [range(examinee_count)]
    chunk_count = math.ceil(examinee_count / CHUNK_SIZE)
    # An even count balances two workers.
    shard_count = min(2 * math.ceil(answer_count / shard_answers / 2), chunk_count)
    boundaries = [
        min(chunk_count * index // shard_count * CHUNK_SIZE, examinee_count)
        for index in range(shard_count + 1)
    ]
    return [range(start, stop) for start, stop in pairwise(boundaries)]


def plan_tasks(job: JobContext, shard_answers: int) -> list[NewTask]:
    """Return the job's tasks. Among its ready tasks, earlier ones are claimed first."""
    new_tasks = []
    for section in job.plan.sections:
        shards = plan_shards(job.exam.contents, section, shard_answers)
        if len(shards) == 1:
            new_tasks.append(NewTask(_SECTION_TASK, section.name))
            continue
        for kind in dict.fromkeys(map(_get_task_kind, SECTION_STAGES)):
            new_tasks += [
                NewTask(kind, section.name, _get_dependencies(kind, job.plan), shard)
                for shard in (shards if kind == _SHARD_TASK else [None])
            ]
    new_tasks.sort(key=lambda task: task.kind != stages.CALIBRATION.name)  # the critical path
    return new_tasks + [
        NewTask(stage.name, dependencies=_get_dependencies(stage.name, job.plan))
        for stage in stages.select_exam_stages(job.plan)
    ]


def get_task_stages(kind: str) -> list[Stage[Any]]:
    """Return the stages that a task of this `kind` runs, in order."""
    if kind == _SECTION_TASK:
        return list(SECTION_STAGES)
    all_stages = (*SECTION_STAGES, *stages.EXAM_STAGES)
    return [stage for stage in all_stages if _get_task_kind(stage) == kind]


def _get_task_kind(stage: Stage[Any]) -> str:
    return _SHARD_TASK if stage.scope == "shard" else stage.name


def _get_dependencies(kind: str, plan: Plan) -> tuple[str, ...]:
    """Return the kinds of the tasks that must finish before a task of this `kind` starts."""
    kinds = set()
    for stage in get_task_stages(kind):
        for dependency in (*stage.dependencies, *stage.get_optional_dependencies(plan)):
            kinds.add(_get_task_kind(dependency))
            if stage.scope == "exam" and dependency.scope != "exam":
                kinds.add(_SECTION_TASK)
    return tuple(sorted(kinds))
