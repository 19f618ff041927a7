"""The stored results of answer-similarity screening, and their deletion."""

import pytest

from examlens.core.principal import SYSTEM
from examlens.services.analyses.similarity import load_similarity_report
from examlens.services.jobs import JobRequest, submit_job
from examlens.services.operations import OperationPendingError
from examlens.storage.erasure.examinee import erase_examinee
from examlens.storage.repositories.datasets import delete_dataset, save_dataset
from examlens.storage.repositories.jobs import delete_job
from examlens.storage.repositories.results import load_screening
from examlens.storage.tables import tasks
from tests.integration.storage.test_erasure import find_tables_containing, run_queued_tasks
from tests.support.exams import read_exam
from tests.support.simulation.copied_exam import (
    CLUSTER,
    JOB,
    NO_CENTER,
    SHEETS,
    build_copied_exam,
    format_ids,
)


@pytest.fixture
def dataset_id(database):
    return save_dataset(
        database, SYSTEM, read_exam(*build_copied_exam(), attribute_columns=["centre"])
    )


def start_job(database, dataset_id, **settings):
    return submit_job(
        database, SYSTEM, lambda *_: None, JobRequest(dataset_id=dataset_id, **settings)
    )


def test_erasure_and_deletion_leave_nothing(database, settings, dataset_id):
    first, second = (start_job(database, dataset_id, **JOB) for _ in range(2))
    run_queued_tasks(settings)
    for erased_id in format_ids([CLUSTER[0], NO_CENTER[0]]):
        erase_examinee(database, SYSTEM, dataset_id, erased_id)
    stored = load_screening(database, first, SHEETS)
    assert len(stored.result.pairs) == 37
    assert not any(CLUSTER[0] in pair.examinees for pair in stored.result.pairs)
    for job_id in (first, second):
        with pytest.raises(OperationPendingError):  # the first read queues the recomputation
            load_similarity_report(database, SYSTEM, job_id)
    run_queued_tasks(settings)
    summary = load_similarity_report(database, SYSTEM, first).summarize()
    assert (summary.screened_count, summary.without_centre_count) == (SHEETS - 5, 2)

    delete_job(database, SYSTEM, first)
    assert find_tables_containing(database, first) == {"audit_entries"}
    assert len(load_similarity_report(database, SYSTEM, second).pairs) == 37
    assert find_tables_containing(database, "adjusted_p_value") == {"result_documents"}
    delete_dataset(database, SYSTEM, dataset_id)
    assert find_tables_containing(database, "adjusted_p_value") == set()
    assert find_tables_containing(database, second) == {"audit_entries"}


def test_only_a_job_with_screening_has_the_task(database, dataset_id):
    screened, unscreened = start_job(database, dataset_id, **JOB), start_job(database, dataset_id)
    kinds = {(task.job_id, task.kind) for task in database.read(tasks.select())}
    assert (screened, "similarity") in kinds
    assert (unscreened, "similarity") not in kinds
