"""The stage graph under both executors."""

import json

import numpy as np
import pytest

from examlens.analysis.data.scores import get_present_mask
from examlens.analysis.pipeline import stages
from examlens.analysis.pipeline.in_process import analyze_exam
from examlens.analysis.section import section_data
from examlens.core.documents import Document
from examlens.core.principal import SYSTEM
from examlens.core.settings import Settings
from examlens.exams.exam import CHUNK_SIZE
from examlens.report.output_directory import write_output_directory
from examlens.schemas.job_settings import AnalysisSettings
from examlens.services.jobs import JobRequest, submit_job
from examlens.storage.erasure.examinee import erase_examinee
from examlens.storage.repositories.datasets import save_dataset
from examlens.storage.repositories.results import load_document
from examlens.storage.schema import migrate
from examlens.tasks.worker import Worker
from tests.support.exams import CODES, draw_outcomes, read_exam, to_wide_csv

EXAMINEE_COUNT = CHUNK_SIZE + 5


class ProficiencySum(Document):
    examinee_count: int
    total: float


def sum_proficiencies(context):
    scores = context.outputs.get_scores(stages.CONCLUSION, "all")
    examinee_count, total = get_present_mask(scores).sum(), np.nansum(scores["proficiency"])
    return stages.Output(ProficiencySum(examinee_count=int(examinee_count), total=total))


@pytest.fixture
def exam():
    return read_exam(to_wide_csv(draw_outcomes("2pl", EXAMINEE_COUNT, 6)), codes=CODES)


@pytest.fixture
def worker(request, tmp_path):
    settings = Settings(data_dir=tmp_path, shard_answers=getattr(request, "param", 10**6))
    worker = Worker(settings, lambda: False)
    migrate(worker.database)
    yield worker
    worker.database.engine.dispose()


def run_job(worker, exam):
    dataset_id = save_dataset(worker.database, SYSTEM, exam)
    request = JobRequest(dataset_id=dataset_id, model="2pl")
    job_id = submit_job(worker.database, SYSTEM, lambda *_: None, request)
    worker.drain()
    return dataset_id, job_id


@pytest.mark.parametrize("worker", [10**6, 100], ids=["one shard", "two shards"], indirect=True)
def test_one_declaration_serves_both_executors_and_erasure(worker, exam, monkeypatch, tmp_path):
    stage = stages.Stage(
        "sum", sum_proficiencies, dependencies=(stages.CONCLUSION,), document_type=ProficiencySum
    )
    monkeypatch.setattr(stages, "EXAM_STAGES", (stage, *stages.EXAM_STAGES))
    analysis = analyze_exam(exam, AnalysisSettings(model="2pl"))
    expected = analysis.documents["sum"]
    assert expected.examinee_count == EXAMINEE_COUNT
    write_output_directory(analysis, tmp_path / "results", ())
    assert json.loads((tmp_path / "results/sum.json").read_text()) == expected.model_dump()

    dataset_id, job_id = run_job(worker, exam)
    assert load_document(worker.database, job_id, "sum", ProficiencySum) == expected

    erase_examinee(worker.database, SYSTEM, dataset_id, exam.responses.ids[0])
    worker.drain()
    recomputed = load_document(worker.database, job_id, "sum", ProficiencySum)
    assert recomputed.examinee_count == EXAMINEE_COUNT - 1
    erased_proficiency = analysis.sections["all"]["proficiency"][0]
    assert recomputed.total == pytest.approx(expected.total - erased_proficiency)


def test_a_section_with_one_shard_reads_its_answers_once(worker, exam, monkeypatch):
    gather_marks, reads = section_data.gather_marks, []

    def record_read(*arguments):
        reads.append(arguments)
        return gather_marks(*arguments)

    monkeypatch.setattr(section_data, "gather_marks", record_read)
    run_job(worker, exam)
    assert len(reads) == 1
