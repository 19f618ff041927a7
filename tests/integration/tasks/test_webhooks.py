"""Webhooks, from a real server to a receiver on loopback."""

import subprocess
from contextlib import ExitStack
from datetime import datetime
from itertools import chain, repeat

import pytest

from examlens.core.errors import ConfigurationError
from examlens.core.settings import Settings
from examlens.storage.database import Database
from examlens.storage.queue import outbox, tasks
from examlens.storage.schema import migrate
from examlens.tasks import webhooks
from tests.integration.storage.test_queue import enqueue
from tests.integration.tasks.test_lifecycle import submit_exam
from tests.support.client import Api, expect_json
from tests.support.infrastructure.deployments import FAULT_INJECTION_PATH
from tests.support.infrastructure.servers import (
    EXAMLENS,
    CeleryWorker,
    Redis,
    Server,
    build_environment,
    wait_until,
)
from tests.support.infrastructure.webhooks import Receiver

URL, SECRET = "http://127.0.0.1:1/hush", "whsec_" + "hush" * 8


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def database(tmp_path):
    database = Database(Settings(data_dir=tmp_path))
    migrate(database)
    yield database
    database.engine.dispose()


@pytest.mark.parametrize("kind", ["embedded", "celery"])
def test_every_final_status_is_delivered_after_a_receiver_outage(kind, receiver, request, tmp_path):
    shared = {"PYTHONPATH": FAULT_INJECTION_PATH, "EXAMLENS_CONCURRENCY": 1}
    with ExitStack() as stack:
        if kind == "celery":
            shared["EXAMLENS_DATABASE_URL"] = request.getfixturevalue("postgres").create_database()
            shared["EXAMLENS_BROKER_URL"] = stack.enter_context(Redis()).url
        server = stack.enter_context(Server(**shared, **receiver.environment))
        if kind == "celery":
            stack.enter_context(CeleryWorker(1, **shared))  # which has no webhook settings
        api = stack.enter_context(Api(server.url))

        with receiver.simulate_outage():
            jobs = [
                api.get_job(submit_exam(api, name)["id"], wait=60)
                for name in ("plain", "meets a bug")
            ]
            waiting = submit_exam(api, f"waits for {tmp_path / 'never'}")
            jobs.append(expect_json(api.post(f"/v1/jobs/{waiting['id']}/cancel")))
            wait_until(lambda: len({attempt.body for attempt in receiver.attempts}) == 3)
            assert "examlens_webhooks_undelivered 3.0" in api.get("/metrics").text
        wait_until(lambda: "examlens_webhooks_undelivered 0.0" in api.get("/metrics").text)

        assert [job["status"] for job in jobs] == ["succeeded", "failed", "cancelled"]
        events = sorted(receiver.events, key=lambda event: event["data"]["job_id"])
        for job, event in zip(jobs, events, strict=True):
            ended_at = datetime.fromisoformat(event.pop("timestamp"))
            assert ended_at == datetime.fromisoformat(job["finished_at"])
            data = {"job_id": job["id"], "dataset_id": job["dataset_id"], "status": job["status"]}
            assert event == {"type": f"job.{job['status']}", "data": data}
        sent = {(attempt.headers["webhook-id"], attempt.body) for attempt in receiver.attempts}
        assert len(sent) == len(dict(sent)) == 3

        # A receiver that never finishes its response blocks neither jobs nor shutdown.
        with receiver.simulate_outage("trickle"):
            submit_exam(api)
            wait_until(lambda: receiver.attempts[-1].answer == "trickle")
            assert api.get_job(submit_exam(api)["id"], wait=60)["status"] == "succeeded"
            assert server.stop() == 0
        assert "webhook not delivered" in server.output
        for forbidden in ("TimeoutError", "Traceback", receiver.token, receiver.secret[6:]):
            assert forbidden not in server.output


def test_only_a_timely_2xx_counts_and_no_redirect_is_followed(database, receiver, monkeypatch):
    monkeypatch.setattr(webhooks, "TIMEOUT_SECONDS", 1)
    monkeypatch.setattr(webhooks, "compute_retry_delay", lambda *_: 0)
    failures = [307, 404, 410, 500, "drop", "trickle"]
    receiver.answer = chain(failures, repeat(204)).__next__
    with webhooks.run_delivery_thread(Settings(**receiver.settings), database):
        tasks.cancel_job(database, enqueue(database))
        wait_until(lambda: outbox.get_backlog(database) == (0, 0))
    assert [attempt.answer for attempt in receiver.attempts] == [*failures, 204]
    assert {attempt.path for attempt in receiver.attempts} == {f"/hook?token={receiver.token}"}


def test_only_jobs_that_finish_during_a_subscription_are_reported(database, receiver):
    settings = Settings(**receiver.settings)
    with webhooks.run_delivery_thread(Settings(), database):
        tasks.cancel_job(database, enqueue(database))
    with webhooks.run_delivery_thread(settings, database):
        job_ids = [enqueue(database) for _ in range(20)]
    for job_id in job_ids:
        tasks.cancel_job(database, job_id)
    with (
        webhooks.run_delivery_thread(settings, database),
        webhooks.run_delivery_thread(settings, database),
    ):
        wait_until(lambda: outbox.get_backlog(database) == (0, 0))
    assert sorted(event["data"]["job_id"] for event in receiver.events) == job_ids


def test_delivery_survives_a_database_error(database, receiver):
    with webhooks.run_delivery_thread(Settings(**receiver.settings), database):
        with pytest.MonkeyPatch.context() as patch:
            faults = []
            patch.setattr(outbox, "claim_events", lambda *_, **__: faults.append(1) or 1 / 0)
            wait_until(lambda: faults)
        tasks.cancel_job(database, enqueue(database))
        wait_until(lambda: receiver.events)


def test_delays_double_up_to_an_hour_with_jitter():
    for attempt, max_delay in (1, 1), (2, 2), (8, 128), (13, 3600), (5000, 3600):
        delays = {webhooks.compute_retry_delay(attempt) for _ in range(20)}
        assert len(delays) > 1
        assert max_delay / 2 <= min(delays) <= max(delays) <= max_delay
    assert webhooks.compute_retry_delay(1, "120") == 120
    assert webhooks.compute_retry_delay(1, "9" * 5000) == 3600
    assert all(
        webhooks.compute_retry_delay(1, invalid) <= 1 for invalid in ("nan", "-5", "²", "soon")
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("url", "127.0.0.1/hush"),
        ("url", "ftp://127.0.0.1/hush"),
        ("url", "http:///hush"),
        ("url", "http://127.0.0.1:hush/"),
        ("url", "http://[hush/"),
        ("url", "http://127.0.0.1:1/hu\nsh"),
        ("url", "http://user:1/hush@127.0.0.1/"),
        ("secret", None),
        ("secret", "hush" * 8),
        ("secret", "whsec_hush"),
        ("secret", "whsec_" + "hush" * 30),
        ("secret", SECRET + "!"),
        ("secret", SECRET + "é"),
    ],
)
def test_an_invalid_setting_is_named_but_not_quoted(name, value):
    settings = {"webhook_url": URL, "webhook_secret": SECRET, f"webhook_{name}": value}
    with (
        pytest.raises(ConfigurationError, match=f"EXAMLENS_WEBHOOK_{name.upper()}") as error,
        webhooks.run_delivery_thread(Settings(**settings), database=None),
    ):
        pass
    assert "hush" not in str(error.value)


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "HTTPS_PROXY"])
def test_an_invalid_ca_or_proxy_is_rejected_at_startup(variable, monkeypatch):
    monkeypatch.setenv(variable, "hush://127.0.0.1:1")
    with (
        pytest.raises(ConfigurationError, match=variable),
        webhooks.run_delivery_thread(
            Settings(webhook_url=URL, webhook_secret=SECRET), database=None
        ),
    ):
        pass


def test_the_server_does_not_start_without_a_secret(tmp_path):
    env = build_environment(EXAMLENS_DATA_DIR=tmp_path, EXAMLENS_WEBHOOK_URL=URL)
    command = [EXAMLENS, "serve", "--port", "0"]
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    assert (run.returncode, run.stdout) == (2, "")
    assert run.stderr.startswith("examlens: Webhooks need EXAMLENS_WEBHOOK_SECRET")
    assert "hush" not in run.stderr
