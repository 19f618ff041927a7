"""Celery behind Sentinel, with processes that are spawned as on macOS."""

import base64
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from examlens.core.errors import ConfigurationError
from examlens_workers.broker import create_celery_app
from tests.support.client import Api, expect_json
from tests.support.exams import CODES, draw_outcomes, to_wide_csv
from tests.support.infrastructure.deployments import FAULT_INJECTION_PATH
from tests.support.infrastructure.servers import (
    CeleryWorker,
    Postgres,
    Redis,
    Sentinel,
    Server,
    build_environment,
    wait_until,
)

IDS = [f"private-{n}" for n in range(300)]
RESPONSES = to_wide_csv(draw_outcomes("propensity", 300, 8), ids=IDS)
SPAWN = "import billiard; billiard.set_start_method('spawn')"
POLL_SECONDS = 0.5


@pytest.fixture(scope="module")
def stack():
    with ExitStack() as exit_stack:
        postgres, redis = (
            exit_stack.enter_context(Postgres()),
            exit_stack.enter_context(Redis("s3cret1")),
        )
        sentinel = exit_stack.enter_context(Sentinel(redis, "s3cret1", "s3cret2"))
        environment = {
            "EXAMLENS_DATABASE_URL": postgres.create_database(),
            "EXAMLENS_BROKER_URL": f"{sentinel.url};{sentinel.url}",
            "EXAMLENS_LEASE_SECONDS": 3 * POLL_SECONDS,
        }
        server = exit_stack.enter_context(Server(**environment))
        worker = CeleryWorker(1, before=SPAWN, PYTHONPATH=FAULT_INJECTION_PATH, **environment)
        yield SimpleNamespace(
            worker=exit_stack.enter_context(worker),
            api=exit_stack.enter_context(Api(server.url)),
            client=exit_stack.enter_context(redis.create_client()),
            redis=redis,
            environment=environment,
        )


def submit_exam(api, name="plain"):
    return expect_json(api.submit_job(api.create_dataset(RESPONSES, name=name, codes=CODES)), 202)[
        "id"
    ]


def wait_for_status(api, job_id):
    return api.get_job(job_id, wait=60)["status"]


def count_sent_messages(stack):
    return stack.client.info("commandstats").get("cmdstat_lpush", {}).get("calls", 0)


@contextmanager
def occupy_worker(stack, gate):
    """Keep the worker's one process busy, with another task of the same job in the queue."""
    job_id = submit_exam(stack.api, f"waits for {gate}")
    wait_until(lambda: stack.api.get_job(job_id)["progress"]["stage"] == "calibration")
    try:
        yield job_id
    finally:
        gate.touch()


def test_spawned_processes_run_a_job_and_then_nothing_is_sent(stack):
    assert wait_for_status(stack.api, submit_exam(stack.api)) == "succeeded"
    pid = stack.worker.process.pid
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    assert any("spawn_main" in Path(f"/proc/{child}/cmdline").read_text() for child in children)
    assert "unreachable" not in stack.worker.output  # so the tasks came through Redis
    before = count_sent_messages(stack)
    time.sleep(3 * POLL_SECONDS)
    assert count_sent_messages(stack) == before >= 3


def test_a_worker_answers_remote_control_and_shows_no_password(stack):
    ping = [sys.executable, "-m", "celery", "-A", "examlens_workers.app", "inspect", "ping", "-t3"]
    environment = build_environment(**stack.environment)
    assert "pong" in subprocess.check_output(ping, env=environment, text=True)
    inspect = create_celery_app(stack.environment["EXAMLENS_BROKER_URL"]).control.inspect(
        timeout=20, limit=1
    )
    for response in (inspect.conf(), inspect.stats(), inspect.report()):
        assert "sentinel" in str(response)
        assert "s3cret" not in str(response)


def test_the_length_of_a_queue_is_its_backlog_even_after_a_flush(stack, tmp_path):
    def get_backlog():
        return stack.client.llen("examlens.small")

    with occupy_worker(stack, tmp_path / "go"):
        jobs = [submit_exam(stack.api) for _ in range(2)]
        time.sleep(3 * POLL_SECONDS)
        assert get_backlog() == 5
        assert 'examlens_tasks{queue="small",status="queued"} 5.0' in stack.api.get("/metrics").text
        stack.client.delete("examlens.small")
        wait_until(get_backlog)
        time.sleep(3 * POLL_SECONDS)
        assert get_backlog() == 5
    assert [wait_for_status(stack.api, job_id) for job_id in jobs] == ["succeeded"] * 2


def test_a_small_job_overtakes_an_earlier_larger_one(stack, tmp_path):
    larger = stack.api.create_dataset(
        to_wide_csv(draw_outcomes("propensity", 50_000, 20)), codes=CODES
    )
    with occupy_worker(stack, tmp_path / "go"):
        medium, small = expect_json(stack.api.submit_job(larger), 202)["id"], submit_exam(stack.api)
        wait_until(lambda: stack.client.llen("examlens.medium") == 2)
        wait_until(lambda: stack.client.llen("examlens.small") == 3)
    assert wait_for_status(stack.api, small) == wait_for_status(stack.api, medium) == "succeeded"
    log = [json.loads(line) for line in stack.worker.output.splitlines() if "task done" in line]
    order = [line["job_id"] for line in log if line["job_id"] in (small, medium)]
    # The first job may have run long enough for the medium queue to count as starved.
    assert order[:4].count(small) == 3


def test_a_worker_consumes_only_its_configured_queues(stack):
    def get_worker_queues():
        inspect = create_celery_app(stack.environment["EXAMLENS_BROKER_URL"]).control.inspect(
            limit=2
        )
        responses = (inspect.active_queues() or {}).values()
        return len(responses) == 2 and sorted(
            sorted(q["name"] for q in queues) for queues in responses
        )

    with CeleryWorker(1, EXAMLENS_QUEUES="large", **stack.environment):
        configured, default = wait_until(get_worker_queues)
    assert configured == ["examlens.large"]
    assert default == ["examlens.large", "examlens.medium", "examlens.small"]


def test_celery_sees_a_failure_but_no_examinee(stack):
    with stack.client.pubsub(ignore_subscribe_messages=True) as events:
        events.psubscribe("*celeryev*")
        job_id = submit_exam(stack.api, "meets a bug")

        def find_failure_event():
            while event := events.get_message(timeout=0.1):
                body = base64.b64decode(json.loads(event["data"])["body"]).decode()
                if "task-failed" in body:
                    return body
            return None

        event = wait_until(find_failure_event)
    assert f"Task 0 of {job_id} failed" in event
    assert "private-" not in event + stack.worker.output


def test_a_worker_that_fails_does_not_exit_with_zero(stack):
    broken = "from celery.worker.consumer import Consumer; Consumer.start = lambda self: 1 / 0"
    with CeleryWorker(1, before=broken, **stack.environment) as worker:
        assert worker.process.wait(60) == 1
        assert "ZeroDivisionError" in worker.output


def test_a_worker_runs_tasks_and_stops_while_redis_hangs(stack, tmp_path):
    os.kill(stack.redis.process.pid, signal.SIGSTOP)
    try:
        assert wait_for_status(stack.api, submit_exam(stack.api)) == "succeeded"
        with occupy_worker(stack, tmp_path / "go") as job_id:
            stack.worker.process.terminate()
            exit_code = stack.worker.process.wait(30)
        assert exit_code == (1 if "did not stop in time" in stack.worker.output else 0)
        assert any(
            job_id in line and "task released" in line for line in stack.worker.output.splitlines()
        )
    finally:
        os.kill(stack.redis.process.pid, signal.SIGCONT)


@pytest.mark.parametrize("rest", ["", "?master_name=a&s3c=b", "?master_name=a;redis://127.0.0.1:2"])
def test_an_invalid_sentinel_url_is_rejected_at_startup(rest):
    with pytest.raises(ConfigurationError, match="master_name=name"):
        create_celery_app(f"sentinel://127.0.0.1:1/0{rest}")
