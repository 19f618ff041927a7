import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from examlens.core.principal import SYSTEM
from examlens.schemas.job_settings import AnalysisSettings
from examlens.storage.database import OUTAGES, Database
from examlens.storage.queue import messages, tasks
from examlens.storage.queue.tasks import NewTask
from examlens.storage.repositories.datasets import delete_dataset, save_dataset
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.storage.repositories.jobs import get_max_wait_seconds, load_job
from examlens.storage.tables import jobs, result_chunks
from tests.support.exams import read_exam
from tests.support.infrastructure.servers import wait_until


def enqueue(database, parts=1, seconds=0, new_tasks=None, size="small"):
    default_tasks = [*[NewTask("part")] * parts, NewTask("last", dependencies=("part",))]
    dataset_id = save_dataset(database, SYSTEM, read_exam("id,q1\na,1\n"))
    return tasks.enqueue_job(
        database,
        dataset_id,
        1,
        AnalysisSettings(),
        new_tasks=new_tasks or default_tasks,
        seconds=seconds,
        queue=size,
        identity=RequestIdentity.from_request(None, AnalysisSettings()),
    )


def claim(database, lease=60):
    return tasks.claim_next_task(database, "test", lease, 600)


def finish(database, task, then=lambda: None):
    with tasks.complete_task(database, task) as connection:
        chunk = {
            "job_id": task.job_id,
            "name": str(task.number),
            "number": 0,
            "data": b"%d" % task.attempt,
        }
        connection.execute(result_chunks.insert().values(chunk))
        then()


def load_chunks(database):
    return [row.data for row in database.read(select(result_chunks))]


def test_each_task_is_claimed_once_and_the_last_waits_for_the_others(database):
    job_id = enqueue(database, parts=12)
    with ThreadPoolExecutor(8) as pool:
        tasks = [task for task in pool.map(lambda _: claim(database), range(30)) if task]
        assert sorted(task.number for task in tasks) == list(range(12))
        list(pool.map(lambda task: finish(database, task), tasks))
    assert load_job(database, SYSTEM, job_id).status == "running"
    finish(database, claim(database))
    assert (load_job(database, SYSTEM, job_id).status, claim(database)) == ("succeeded", None)


def test_a_task_waits_for_the_kinds_that_it_needs_and_for_no_others(database):
    new_tasks = [
        NewTask("last", dependencies=("middle", "aside")),
        NewTask("middle", dependencies=("first",)),
        NewTask("first", "Reading"),
        NewTask("first", "Writing"),
        NewTask("aside"),
    ]
    job_id = enqueue(database, new_tasks=new_tasks)
    reading, writing, independent = (claim(database) for _ in range(3))
    assert (reading.section, writing.section, independent.kind) == ("Reading", "Writing", "aside")
    finish(database, reading)
    assert claim(database) is None
    finish(database, writing)
    middle = claim(database)
    assert middle.kind == "middle"
    finish(database, middle)
    assert claim(database) is None
    finish(database, independent)
    finish(database, claim(database))
    assert load_job(database, SYSTEM, job_id).status == "succeeded"


def test_a_worker_that_lost_its_lease_cannot_write(database):
    job_id = enqueue(database)
    zombie = claim(database, lease=-1)
    tasks.recover_stalled_tasks(database)
    successor = claim(database)
    assert not tasks.renew_lease(database, zombie, 60, "scoring", 0.5)
    with pytest.raises(tasks.LeaseLostError):
        finish(database, zombie)
    tasks.fail_task(database, zombie, "too late")
    tasks.release_task(database, zombie)
    finish(database, successor)
    assert (load_job(database, SYSTEM, job_id).status, load_chunks(database)) == (
        "running",
        [b"2"],
    )


def test_results_are_stored_whole_or_not_at_all(database):
    enqueue(database)
    task = claim(database)
    with pytest.raises(ZeroDivisionError):
        finish(database, task, then=lambda: 1 / 0)
    assert load_chunks(database) == []
    assert tasks.renew_lease(database, task, 60, "scoring", 0.5)


def test_an_unsuccessful_job_leaves_no_chunks(database):
    job_id = enqueue(database, parts=2)
    finish(database, claim(database))
    assert load_chunks(database)
    tasks.cancel_job(database, job_id)
    assert (load_chunks(database), claim(database)) == ([], None)


def test_a_small_job_passes_the_waiting_sections_of_a_huge_one(database):
    huge = enqueue(database, parts=4, seconds=100)
    assert claim(database).job_id == huge
    small = enqueue(database)
    assert [claim(database).job_id for _ in range(2)] == [small, huge]


def test_a_worker_takes_from_its_own_queues_in_their_order(database):
    large, medium, small = (enqueue(database, size=size) for size in ("large", "medium", "small"))
    assert tasks.claim_next_task(database, "test", 60, 600, ["medium"]).job_id == medium
    assert tasks.claim_next_task(database, "test", 60, 600, ["medium"]) is None
    assert [claim(database).job_id for _ in range(2)] == [small, large]


def test_a_task_gets_one_message_each_time_that_it_becomes_ready(database):
    def list_sent():
        return [message.number for message in messages.take_unsent(database)]

    job_id = enqueue(database)
    assert (list_sent(), list_sent()) == ([0], [])
    tasks.release_task(database, claim(database))
    assert list_sent() == [0]
    claim(database, lease=-1)
    tasks.recover_stalled_tasks(database)
    assert list_sent() == [0]
    for _ in range(2):
        finish(database, claim(database))
        assert list_sent() == [1]
        with database.begin_transaction() as connection:
            tasks.restart_job(connection, job_id)
        assert (list_sent(), list_sent()) == ([0], [])


def test_senders_at_the_same_time_share_the_messages(database):
    enqueue(database, parts=20)
    with ThreadPoolExecutor(4) as pool:
        batches = pool.map(lambda _: messages.take_unsent(database), range(4))
    assert sorted(message.number for batch in batches for message in batch) == list(range(20))


def test_only_messages_that_the_broker_lacks_are_sent_again(database):
    def list_resent(length, grace=-1):
        return [message.number for message in messages.take_lost(database, lambda _: length, grace)]

    enqueue(database, parts=5)
    messages.take_unsent(database)
    assert list_resent(length=5) == []  # a backlog, however old
    assert list_resent(length=0, grace=60) == []  # they may be in transit
    assert list_resent(length=3) == [0, 1]


def test_a_stale_message_claims_nothing_and_starts_no_job(database):
    job_id = enqueue(database)
    assert tasks.claim_task(database, job_id, 1, worker="test", lease=60, deadline=600) is None
    assert load_job(database, SYSTEM, job_id).status == "queued"


def test_a_requeued_job_counts_as_waiting(database):
    enqueue(database)
    task = claim(database)
    assert get_max_wait_seconds(database, SYSTEM) == 0
    tasks.release_task(database, task)
    time.sleep(0.01)
    assert get_max_wait_seconds(database, SYSTEM) > 0


def test_deleting_waits_for_a_worker_that_is_finishing_the_job(database):
    job_id = enqueue(database)
    finish(database, claim(database))
    with ThreadPoolExecutor(1) as pool:
        with tasks.complete_task(database, claim(database)) as connection:
            connection.execute(jobs.update().values(calibration_id="made"))
            deletion = pool.submit(
                delete_dataset, database, SYSTEM, load_job(database, SYSTEM, job_id).dataset_id
            )
            time.sleep(0.3)
        deletion.result()
    assert load_chunks(database) == []


@pytest.mark.parametrize("settings", ["postgresql"], indirect=True)
def test_a_worker_that_freezes_with_a_lock_stalls_no_other(settings, database):
    frozen_job = enqueue(database)
    frozen = Database(settings.model_copy(update={"lease_seconds": 1}))
    with pytest.raises(OUTAGES), tasks.complete_task(frozen, claim(database, lease=-1)):
        tasks.recover_stalled_tasks(database)
        assert claim(database) is None
        assert enqueue(database) == claim(database).job_id
        assert (
            wait_until(lambda: tasks.recover_stalled_tasks(database) or claim(database)).job_id
            == frozen_job
        )
    frozen.engine.dispose()
