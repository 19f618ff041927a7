"""The tables' contents after an erasure, and concurrent changes from several processes."""

from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from itertools import chain

import numpy as np
import pytest

from examlens.core.errors import NotFoundError
from examlens.core.principal import SYSTEM
from examlens.exams.uploads.options import Options, TotalDifference
from examlens.ingest.upload import read_files
from examlens.services.jobs import JobRequest, submit_job
from examlens.services.results import JobScores, load_succeeded_job
from examlens.services.revisions.documents import RevisionRequest
from examlens.services.revisions.saving import RevisionCommand
from examlens.storage.erasure.examinee import erase_examinee
from examlens.storage.queue import tasks
from examlens.storage.repositories.datasets import load_dataset, save_dataset
from examlens.storage.repositories.results import load_items, load_summary
from examlens.storage.tables import metadata
from examlens.tasks.executor import run_job_task
from examlens.tasks.worker import Worker
from tests.support.file_formats import to_text

ERASED_ID, NAME = "aaa-first-in-index", "Zenobia Quill"


@pytest.fixture
def dataset_id(database, settings):
    """An exam in two booklets. The first examinee answered the other booklet, all correctly."""
    rng = np.random.default_rng(2)
    keys = rng.choice(list("ABCD"), 40)
    orders = {"X": np.arange(40), "Y": rng.permutation(40)}
    rows = [[ERASED_ID, NAME, "X", *keys[orders["Y"]]]]
    for number in range(200):
        booklet = "XY"[number % 2]
        marks = np.where(rng.random(40) < 0.7, keys, rng.choice(list("ABCD"), 40))
        rows.append([f"cand-{number}", f"name-{number}", booklet, *marks[orders[booklet]]])
    booklet_rows = [
        [name, position + 1, f"q{item_index}"]
        for name in orders
        for position, item_index in enumerate(orders[name])
    ]
    tables = (
        [["id", "name", "booklet", *range(1, 41)], *rows],
        [["item_id", "key"], *([f"q{number}", key] for number, key in enumerate(keys))],
        [["booklet", "position", "item_id"], *booklet_rows],
    )
    files = [BytesIO(to_text(table).encode()) for table in tables]
    exam = read_files(*files, Options(attribute_columns=["name"]), settings)
    exam.reading.total_differences.append(
        TotalDifference(examinee_id=ERASED_ID, in_file=1, score=2)
    )
    return save_dataset(database, SYSTEM, exam)


def revise_sheet(database, settings, dataset_id, reason="Scanned again", **sheet):
    request = RevisionRequest(reason=reason, sheets=[sheet])
    return RevisionCommand(database, SYSTEM, dataset_id, request, settings).run()


def start_job(database, dataset_id):
    return submit_job(
        database, SYSTEM, lambda *_: None, JobRequest(dataset_id=dataset_id, steps=["profiles"])
    )


def run_queued_tasks(settings):
    worker = Worker(settings, lambda: False)
    worker.drain()
    worker.database.engine.dispose()


def find_tables_containing(database, word):
    return {
        table.name
        for table in metadata.sorted_tables
        for cell in chain.from_iterable(database.read(table.select()))
        if word.encode() in (cell if isinstance(cell, bytes) else str(cell).encode())
    }


def test_no_table_holds_an_erased_examinee(database, settings, dataset_id):
    first = start_job(database, dataset_id)
    changed = {"answers": {"q1": ""}, "attributes": {"name": f"{NAME}-Roe"}}
    revise_sheet(
        database,
        settings,
        dataset_id,
        f"Appeal of {NAME}, {ERASED_ID}",
        examinee_id=ERASED_ID,
        **changed,
    )
    late = {"late": True, "answers": {"q1": "A"}, "attributes": {"booklet": "X"}}
    revise_sheet(database, settings, dataset_id, examinee_id="late-comer", **late)
    second = start_job(database, dataset_id)
    run_queued_tasks(settings)
    cached = JobScores(database, first)
    others = cached.get_scores(0, 201).to_rows()[1:]
    assert find_tables_containing(database, ERASED_ID) == {
        "audit_entries",  # a revision's reason names them
        *("datasets", "revisions", "index_chunks"),
        *("response_chunks", "revised_chunks", "result_documents"),
    }

    for examinee_id in (ERASED_ID, "late-comer"):
        erase_examinee(database, SYSTEM, dataset_id, examinee_id)
    for word in (ERASED_ID, NAME, "late-comer"):
        assert find_tables_containing(database, word) == set()
        for file in settings.data_dir.glob("examlens.db*") if database.is_sqlite else ():
            assert word.encode() not in file.read_bytes()
    run_queued_tasks(settings)
    assert cached.get_scores(0, 201).to_rows() == others
    with pytest.raises(NotFoundError):
        cached.get_record(ERASED_ID)
    assert cached.get_record("cand-0")["attributes"]["name"] == "name-0"
    for job_id in (first, second):
        summary = load_summary(database, load_succeeded_job(database, SYSTEM, job_id).id)
        assert (summary.examinee_count, summary.booklet_mixup_count) == (200, 0)
    for revision in (1, 2, 3):
        exam = load_dataset(database, SYSTEM, dataset_id, revision)
        (marks,) = exam.iter_marks(range(40))
        assert exam.contents.unerased_count == 200
        assert marks.count_codes(len(exam.contents.marks)).tolist() == exam.contents.tally


def test_a_constructed_response_is_erased_with_its_last_author(database, settings):
    first, second, shared = "zenobia-was-here", "zenobia-again", "a-shared-mistake"
    answers_by_id = {ERASED_ID: first, "twin-1": shared, "twin-2": shared}
    answers_by_id |= {f"cand-{number}": ("oslo", "bergen")[number % 2] for number in range(20)}
    rows = [
        [examinee_id, answer, "AB"[n % 3 == 0]]
        for n, (examinee_id, answer) in enumerate(answers_by_id.items())
    ]
    items = [["item_id", "key", "type"], ["q1", "Oslo", "text"], ["q2", "A", "choice"]]
    files = [BytesIO(to_text(table).encode()) for table in ([["id", "q1", "q2"], *rows], items)]
    dataset_id = save_dataset(database, SYSTEM, read_files(*files, None, Options(), settings))
    job_id = start_job(database, dataset_id)
    revise_sheet(database, settings, dataset_id, examinee_id=ERASED_ID, answers={"q1": second})
    start_job(database, dataset_id)
    run_queued_tasks(settings)
    assert "item_reports" in find_tables_containing(database, first) & find_tables_containing(
        database, second
    )

    for examinee_id in (ERASED_ID, "twin-1"):
        erase_examinee(database, SYSTEM, dataset_id, examinee_id)
    assert (
        find_tables_containing(database, first) == find_tables_containing(database, second) == set()
    )
    run_queued_tasks(settings)
    assert JobScores(database, job_id).get_record("twin-2")["items"][0]["mark"] == shared
    erase_examinee(database, SYSTEM, dataset_id, "twin-2")
    assert find_tables_containing(database, shared) == set()

    revise_sheet(database, settings, dataset_id, examinee_id="cand-1", answers={"q1": "erased 2"})
    later = start_job(database, dataset_id)
    run_queued_tasks(settings)
    choices = load_items(database, later, {})[0].statistics.choices
    assert {choice.mark: choice.count for choice in choices} == {
        "oslo": 10,
        "bergen": 9,
        "erased 2": 1,
    }


def test_a_running_job_restarts_without_the_erased_examinee(database, settings, dataset_id):
    job_id = start_job(database, dataset_id)
    finished_task, running = (tasks.claim_next_task(database, "worker", 60, 60) for _ in range(2))
    run_job_task(database, finished_task, lambda *_: None)
    erase_examinee(database, SYSTEM, dataset_id, ERASED_ID)
    with pytest.raises(tasks.LeaseLostError):
        run_job_task(database, running, lambda *_: None)
    run_queued_tasks(settings)
    summary = load_summary(database, job_id)
    assert summary.examinee_count == summary.sections["all"].examinee_count == 200
    assert find_tables_containing(database, ERASED_ID) == set()


def test_changes_from_several_processes_lose_nothing(database, settings, dataset_id):
    def apply_change(number):
        if number == 3:
            erase_examinee(database, SYSTEM, dataset_id, ERASED_ID)
        sheet = {"late": True, "answers": {"q1": "A"}, "attributes": {"booklet": "X"}}
        revise_sheet(database, settings, dataset_id, examinee_id=f"late-{number}", **sheet)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(apply_change, range(6)))
    exam, late = (
        load_dataset(database, SYSTEM, dataset_id),
        [f"late-{number}" for number in range(6)],
    )
    (ids,) = exam.iter_examinee_ids()
    assert [ids[exam.find_examinee_index(examinee_id)] for examinee_id in late] == late
    assert (exam.revision, exam.contents.unerased_count) == (7, 206)
    assert find_tables_containing(database, ERASED_ID) == set()


def test_a_unique_answer_leaves_the_category_labels_in_the_erasures_transaction(database, settings):
    answer = "ask zenobia, room 4"
    rows = [[ERASED_ID, answer, "A"]]
    rows += [[f"c{n}", ("oslo", "olso", "bergen")[n % 3], "AB"[n % 4 == 0]] for n in range(90)]
    items = [["item_id", "key", "type"], ["q1", "oslo|olso=0.5", "text"], ["q2", "A", "choice"]]
    files = [BytesIO(to_text(table).encode()) for table in ([["id", "q1", "q2"], *rows], items)]
    dataset_id = save_dataset(database, SYSTEM, read_files(*files, None, Options(), settings))
    job_id = start_job(database, dataset_id)
    run_queued_tasks(settings)

    def load_lowest_label():
        return load_items(database, job_id, {})[0].statistics.categories[0].marks

    assert load_lowest_label() == f"{answer}, bergen"
    erase_examinee(database, SYSTEM, dataset_id, ERASED_ID)
    assert find_tables_containing(database, "zenobia") == set()
    assert load_lowest_label() == "[erased], bergen"
