"""A full disk is reported as the cause, leaves no partial write, and is recovered from."""

import gzip
import resource
import shutil
import uuid
from contextlib import ExitStack

import numpy as np
import psycopg
import pytest

from examlens.core.principal import SYSTEM
from examlens.core.settings import Settings
from examlens.services.jobs import JobRequest, submit_job
from examlens.storage.repositories.jobs import load_job
from examlens.tasks.worker import Worker
from tests.support.client import Api, expect_json
from tests.support.infrastructure.disks import mount_small_disk
from tests.support.infrastructure.servers import Server, wait_until

SMALL = b"id,q1,q2,q3\na,1,0,1\nb,0,1,1\nc,0,0,0\n"


def build_exam(examinees):
    """Return an exam with long random ids, which are incompressible."""
    random = np.random.default_rng(examinees)
    ability = random.normal(size=(examinees, 1))
    marks = (random.logistic(size=(examinees, 6)) < ability).astype(int).astype(str)
    rows = [f"S{int.from_bytes(random.bytes(40))},{','.join(row)}\n" for row in marks]
    return "".join(["id,q1,q2,q3,q4,q5,q6\n", *rows]).encode()


LARGE = build_exam(30_000)


def assert_disk_full(response, location, status=507):
    detail = expect_json(response, status)["detail"]
    assert location in detail
    assert "is out of disk space" in detail


@pytest.fixture(params=["sqlite", "postgresql"])
def on_small_disk(request):
    """The disk, and the settings of a database on it."""
    with mount_small_disk(32) as disk:
        if request.param == "sqlite":
            yield disk, {"data_dir": disk.path}
            return
        postgres, name = request.getfixturevalue("postgres"), f"test_{uuid.uuid4().hex}"
        (directory := disk.path / "tables").mkdir()
        shutil.chown(directory, postgres.directory.owner())
        with psycopg.connect(postgres.get_url("postgres"), autocommit=True) as admin:
            admin.execute(f"CREATE TABLESPACE {name} LOCATION '{directory}'")
            admin.execute(f"CREATE DATABASE {name} TABLESPACE {name}")
            yield disk, {"database_url": postgres.get_url(name)}
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")
            admin.execute(f"DROP TABLESPACE {name}")


def test_a_full_database(on_small_disk):
    disk, settings = on_small_disk
    environment = {f"EXAMLENS_{name.upper()}": value for name, value in settings.items()}
    # No worker of the server's own, so that the test decides when a task runs.
    environment["EXAMLENS_BROKER_URL"] = f"redis+socket://{disk.path}/no-broker"
    worker = Worker(Settings(**settings, lease_seconds=2), stopping=lambda: False)
    database = worker.database

    def submit_new_job(dataset):
        request = JobRequest(dataset_id=dataset["id"], model="1pl")
        return submit_job(database, SYSTEM, lambda *_: None, request)

    with Server(**environment) as server, Api(server.url) as api, ExitStack() as stack:
        stack.callback(database.engine.dispose)
        small, large = api.create_dataset(SMALL), api.create_dataset(LARGE)
        job_id = submit_new_job(large)
        database.erase_log()

        # There is space for a few rows, but not for answers or scores.
        disk.fill(free_bytes=600_000 if database.is_sqlite else 40_000)
        worker.drain()
        job = api.get_job(job_id)
        assert (job["status"], "database is out of disk space" in job["error"]) == ("failed", True)
        assert_disk_full(api.upload(build_exam(30_001)), "database")
        assert_disk_full(api.get("/readyz"), "database", 503)
        assert {dataset_entry["id"] for dataset_entry in api.list_all("/v1/datasets")} == {
            small["id"],
            large["id"],
        }
        disk.free_space()
        expect_json(api.get("/readyz"))

        disk.fill(free_bytes=900_000 if database.is_sqlite else 0)
        assert_disk_full(api.upload(build_exam(30_001)), "database")
        assert api.delete(f"/v1/datasets/{small['id']}").status_code == 204
        disk.free_space()

        # The disk fills to its last byte under a running task.
        job_id = submit_new_job(large)

        def fill_disk_during_task():
            if load_job(database, SYSTEM, job_id).status == "running":
                disk.fill()
            return False

        database.erase_log()
        worker.stopping = fill_disk_during_task
        worker.drain()
        worker.stopping = lambda: False
        if database.is_sqlite:  # which cannot even record the failure
            assert api.get_job(job_id)["status"] == "running"
            assert_disk_full(api.get("/readyz"), "database", 503)
            disk.free_space()
            wait_until(lambda: worker.drain() or api.get_job(job_id)["status"] == "succeeded")
        else:
            assert "database is out of disk space" in api.get_job(job_id)["error"]
            disk.free_space()
            job_id = submit_new_job(large)
            worker.drain()
            assert api.get_job(job_id)["status"] == "succeeded"


def test_a_full_temporary_directory():
    with ExitStack() as stack:
        disk = stack.enter_context(mount_small_disk(16))
        server = stack.enter_context(Server(TMPDIR=disk.path, EXAMLENS_CONCURRENCY=1))
        api = stack.enter_context(Api(server.url))
        results = api.run_job(api.create_dataset(build_exam(2000)), model="1pl")
        for free_bytes in (20_000, 0):
            disk.fill(free_bytes)
            assert_disk_full(api.upload(LARGE), "TMPDIR")
            assert_disk_full(api.upload(gzip.compress(build_exam(2000))), "TMPDIR")
            assert_disk_full(api.upload(build_exam(2000), key_row=2), "TMPDIR")
            assert_disk_full(results.get("examinees.parquet"), "TMPDIR")
            assert_disk_full(api.get("/readyz"), "TMPDIR", 503)
            disk.free_space()
        expect_json(api.get("/readyz"))
        assert (len(api.list_all("/v1/datasets")), len(results.get_table())) == (1, 2000)


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux has prlimit")
def test_a_limit_on_the_size_of_files():
    """Any user may set one. It stops the database, temporary files and the log alike."""
    with Server(EXAMLENS_CONCURRENCY=1) as server, Api(server.url) as api:
        before = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, before[1]))
        assert_disk_full(api.upload(SMALL), "database")
        assert_disk_full(api.upload(LARGE), "TMPDIR")
        assert_disk_full(api.get("/readyz"), "database", 503)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, before)
        expect_json(api.get("/readyz"))
        assert api.list_all("/v1/datasets") == []
        api.create_dataset(SMALL)
