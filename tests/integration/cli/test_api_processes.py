"""`examlens serve --workers 2`."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

from examlens.api import examples
from tests.support.client import Api, expect_json
from tests.support.infrastructure.servers import Server, wait_until


def list_child_pids(server, pattern):
    command = ["pgrep", "-P", str(server.process.pid), "-f", pattern]
    return set(map(int, subprocess.run(command, capture_output=True).stdout.split()))


def find_api_child(server):
    """Return the spawned child that shares a socket, the listener, with the main process."""

    def list_sockets(pid):
        targets = (str(path.readlink()) for path in Path(f"/proc/{pid}/fd").iterdir())
        return {target for target in targets if target.startswith("socket:")}

    sockets = list_sockets(server.process.pid)
    pids = list_child_pids(server, "spawn_main")
    return next((pid for pid in pids if sockets & list_sockets(pid)), None)


@contextmanager
def suspend_process(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def is_listening(server):
    try:
        return httpx2.get(f"{server.url}/healthz", timeout=60).is_success
    except httpx2.TransportError:
        return False


@pytest.fixture
def server():
    with Server("--workers", "2", generates_key=True, EXAMLENS_CONCURRENCY=1) as server:
        yield server


def test_processes_share_the_key_the_pool_and_the_metrics(server):
    child_pid = wait_until(lambda: find_api_child(server), ignoring=[OSError])
    with suspend_process(child_pid), Api(server.url, server.key) as api:
        dataset = expect_json(api.post("/v1/datasets", json=examples.EXAM), 201)
        api.get("/healthz")  # the upload is counted only after its response
    with suspend_process(server.process.pid), Api(server.url, server.key) as api:
        expect_json(api.post("/v1/datasets", json=examples.EXAM), 201)
        api.run_job(dataset)
        metrics = api.get("/metrics").text
    assert re.findall(r'seconds_count\{.*route="/v1/datasets".*\} (.*)', metrics) == ["2.0"]
    assert len(list_child_pids(server, "spawn_main")) == 2  # one API process and one worker

    server.process.terminate()
    assert server.process.wait(60) == 0
    assert not is_listening(server)
    assert "Traceback" not in server.output
    assert "died" not in server.output


def test_a_dead_child_is_replaced_and_an_orphan_exits(server):
    child_pid = wait_until(lambda: find_api_child(server), ignoring=[OSError])
    os.kill(child_pid, signal.SIGKILL)
    wait_until(lambda: find_api_child(server) not in (None, child_pid), ignoring=[OSError])
    with suspend_process(server.process.pid):
        assert is_listening(server)
    server.process.kill()
    wait_until(lambda: not is_listening(server))
