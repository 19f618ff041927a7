"""A process that is killed inside a version's transaction leaves no part of that version."""

from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from examlens.core.settings import Settings
from examlens.storage.database import Database
from tests.support.client import Api, expect_json
from tests.support.infrastructure.deployments import FAULT_INJECTION_PATH, Deployment
from tests.support.infrastructure.servers import Server, wait_until
from tests.support.publications import Exam


@pytest.fixture(scope="module")
def pause_path(tmp_path_factory):
    return tmp_path_factory.mktemp("faults") / "pause"


@pytest.fixture(scope="module")
def deployment(pause_path):
    environment = {"PYTHONPATH": FAULT_INJECTION_PATH, "PAUSE_PUBLISHING": pause_path}
    with (
        Server(EXAMLENS_CONCURRENCY=1, EXAMLENS_LEASE_SECONDS=2, **environment) as server,
        Api(server.url) as api,
    ):
        database = Database(Settings(data_dir=server.data_dir))
        yield Deployment(api, server, database)
        database.engine.dispose()


def count_rows(deployment):
    tables = "publication_versions", "lookup_blocks", "overlay_chunks", "amendment_lists"
    counts = [deployment.query(f"SELECT count(*) FROM {table}")[0][0] for table in tables]
    return [*counts, deployment.query("SELECT sum(version) FROM publications")[0][0] or 0]


@pytest.mark.parametrize("killed_process", ["worker", "api"])
def test_a_killed_process_leaves_the_old_or_the_new_version(deployment, pause_path, killed_process):
    api, exam = deployment.api, Exam(deployment.api)

    def post_with_crash(path, job):
        def post():
            body = {"job_id": job.job["id"], "reason": "Approved"}
            return api.post(path, json=body, headers={"Idempotency-Key": job.job["id"]})

        counts_before = count_rows(deployment)
        pause_path.touch()
        with ThreadPoolExecutor(1) as pool:
            request = pool.submit(post)
            wait_until(lambda: not pause_path.exists())
            if killed_process == "worker":
                assert count_rows(deployment) == counts_before
                assert deployment.kill_busy_worker()
                expect_json(request.result(), 201)
            else:
                deployment.server.kill()
                assert isinstance(request.exception(), httpx2.TransportError)
                assert count_rows(deployment) == counts_before
                deployment.server.start()
        response = expect_json(post(), 201)
        assert count_rows(deployment)[0] == counts_before[0] + 1
        return response

    publication = post_with_crash("/v1/publications", job := exam.run_job())
    exam.path = f"/v1/publications/{publication['id']}"
    published = exam.get_results()
    assert published == {
        key: row | {"version": 1, "protected": []} for key, row in job.get_examinees().items()
    }
    exam.revise(changes=[{"item_id": "q0", "key": "B"}])
    post_with_crash(f"{exam.path}/amendments", job := exam.run_job())
    assert exam.get_results(version=1) == published
    for key, row in job.get_examinees().items():
        result = exam.get_result(key)
        assert (result["version"], result["score"]) == (
            2,
            max(row["score"], published[key]["score"]),
        )
    entries = api.list_all("/v1/audit", subject_id=publication["id"])
    assert [entry["action"] for entry in entries] == ["publication_amended", "publication_created"]
