"""The upgrade of results that hold a group of one, or an examinee who has been erased."""

from contextlib import suppress
from io import BytesIO

import numpy as np
import pytest
from alembic import command
from alembic.script import ScriptDirectory
from sqlalchemy import text as sql

from examlens.core.principal import SYSTEM
from examlens.exams.uploads.options import Options
from examlens.ingest.upload import read_files
from examlens.services.jobs import JobRequest, submit_job
from examlens.services.operations import OperationPendingError
from examlens.services.results import load_job_items
from examlens.storage.erasure.examinee import erase_examinee
from examlens.storage.repositories.calibrations import load_calibration
from examlens.storage.repositories.datasets import delete_dataset, save_dataset
from examlens.storage.repositories.jobs import delete_job, load_job
from examlens.storage.repositories.results import load_summary
from examlens.storage.schema import build_alembic_config
from tests.integration.storage.test_erasure import find_tables_containing, run_queued_tasks
from tests.support.file_formats import to_text

GROUPS = {"attribute": "school", "reference": "North"}


@pytest.fixture
def job(database, settings, monkeypatch):
    """A finished job that ran without a minimum group size, as in 0.2.0."""
    for module in ("calibration.cohort", "items.evidence"):
        monkeypatch.setattr(f"examlens.analysis.{module}.MIN_GROUP_SIZE", 1)
    rng = np.random.default_rng(4)
    answers = (rng.logistic(size=(201, 10)) < 1.5 * rng.normal(size=(201, 1))).astype(int)
    answers[200] = [0, 1] * 5
    schools = ["North", "South"] * 100 + ["Solitary"]
    header = ["id", "school", *(f"q{index}" for index in range(10))]
    rows = [[f"c{index}", schools[index], *row] for index, row in enumerate(answers.tolist())]
    options = Options(attribute_columns=["school"])
    exam = read_files(BytesIO(to_text([header, *rows]).encode()), None, None, options, settings)
    dataset_id = save_dataset(database, SYSTEM, exam)
    request = JobRequest(dataset_id=dataset_id, groups=GROUPS, dif=GROUPS)
    job_id = submit_job(database, SYSTEM, lambda *_: None, request)
    run_queued_tasks(settings)
    monkeypatch.undo()
    assert find_tables_containing(database, "Solitary") >= {
        "calibrations",
        "item_reports",
        "result_documents",
    }
    return load_job(database, SYSTEM, job_id)


def load_first_item(database, job):
    with suppress(OperationPendingError):  # the first read queues the recomputation
        load_job_items(database, SYSTEM, job.id, {})
    run_queued_tasks(database.settings)
    return load_job_items(database, SYSTEM, job.id, {})[0]


def rerun_migration(database):
    config = build_alembic_config()
    script = ScriptDirectory.from_config(config).get_revision("0009")
    with database.begin_transaction() as connection:
        config.attributes["connection"] = connection
        command.stamp(config, script.down_revision)
        command.upgrade(config, script.revision)


@pytest.mark.parametrize("deleted", [None, "job", "dataset"])
def test_a_group_of_one_is_removed(database, job, deleted):
    (before,) = load_calibration(database, SYSTEM, job.calibration_id).sections.values()
    if deleted == "job":
        delete_job(database, SYSTEM, job.id)
    elif deleted == "dataset":
        delete_dataset(database, SYSTEM, job.dataset_id)
    rerun_migration(database)
    assert find_tables_containing(database, "Solitary") <= {"response_chunks"}
    (after,) = load_calibration(database, SYSTEM, job.calibration_id).sections.values()
    expected_groups = {name: before.groups[name] for name in ("North", "South")}
    assert after == before.model_copy(update={"groups": expected_groups})
    if not deleted:
        assert {dif.group for dif in load_first_item(database, job).dif} == {"South"}
        assert list(load_summary(database, job.id).sections["all"].groups) == ["North", "South"]


def test_statistics_from_before_an_erasure_are_recomputed(database, job):
    erase_examinee(database, SYSTEM, job.dataset_id, "c200")
    with database.begin_transaction() as connection:  # 0.2.0 stored no marker
        connection.execute(sql("DELETE FROM result_documents WHERE name = 'erasure'"))
        connection.execute(
            sql("UPDATE jobs SET settings = '{}'")
        )  # `dif` must not trigger it either
    assert load_first_item(database, job).reached_count == 201
    rerun_migration(database)
    assert load_first_item(database, job).reached_count == 200
