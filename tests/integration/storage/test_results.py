from examlens.analysis.pipeline.in_process import analyze_exam
from examlens.core.principal import SYSTEM
from examlens.exams.exam import CHUNK_SIZE
from examlens.schemas.job_settings import AnalysisSettings
from examlens.services.jobs import JobRequest, submit_job
from examlens.services.results import JobScores
from examlens.storage.repositories.datasets import save_dataset
from examlens.tasks.worker import Worker
from tests.support.exams import CODES, draw_outcomes, read_exam, to_wide_csv


def test_a_job_gives_back_the_very_scores_that_were_computed(database, settings):
    examinees = 2 * CHUNK_SIZE + 5
    # The sections have the names of the job's other results.
    items = "item_id,section\n" + "".join(f"q{n},{['totals', 'exam'][n % 2]}\n" for n in range(10))
    exam = read_exam(to_wide_csv(draw_outcomes("2pl", examinees, 10)), items, codes=CODES)
    request = JobRequest(dataset_id=save_dataset(database, SYSTEM, exam), model="2pl")
    job_id, worker = (
        submit_job(database, SYSTEM, lambda *_: None, request),
        Worker(settings, lambda: False),
    )
    worker.drain()
    worker.database.engine.dispose()
    stored, computed = (
        JobScores(database, job_id),
        analyze_exam(exam, AnalysisSettings(model="2pl")),
    )
    for start, stop in (
        (0, examinees),
        (CHUNK_SIZE - 1, CHUNK_SIZE + 1),
        (CHUNK_SIZE, 2 * CHUNK_SIZE),
    ):
        assert (
            stored.get_scores(start, stop).to_rows() == computed.get_scores(start, stop).to_rows()
        )
    (last,) = computed.get_scores(examinees - 1, examinees).to_rows()
    assert last.items() <= stored.get_record(last["examinee_id"]).items()
