"""Clients that wait, disconnect, stall or use the wrong method."""

import asyncio
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from examlens.api import examples
from examlens.api.polling import JobPoller
from tests.support.client import Api, expect_json
from tests.support.infrastructure.servers import Redis, Server, wait_until


@pytest.fixture(scope="module")
def workerless_server(postgres, tmp_path_factory):
    """A service with a broker and no worker, so that no job ever ends."""
    with (
        Redis() as broker,
        Server(
            EXAMLENS_DATABASE_URL=postgres.create_database(),
            EXAMLENS_BROKER_URL=broker.url,
            EXAMLENS_BODY_TIMEOUT_SECONDS=1,
            TMPDIR=(temporary := tmp_path_factory.mktemp("bodies")),
        ) as server,
        Api(server.url) as server.api,
    ):
        server.temporary = temporary
        yield server


@pytest.fixture
def job_id(workerless_server):
    dataset = expect_json(workerless_server.api.post("/v1/datasets", json=examples.EXAM), 201)
    return expect_json(workerless_server.api.submit_job(dataset), 202)["id"]


def send_request_head(server, line, *headers):
    connection = socket.create_connection(("127.0.0.1", server.port), timeout=30)
    connection.sendall(
        "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "\r\n"]).encode()
    )
    return connection


def test_an_abandoned_wait_ends(workerless_server, job_id):
    with send_request_head(
        workerless_server, f"GET /v1/jobs/{job_id}", "Prefer: wait=600", "X-Request-ID: leaver"
    ):
        assert (
            workerless_server.api.get_job(job_id, wait=2)["status"] == "queued"
        )  # past the body's timeout
        assert "leaver" not in workerless_server.output
    wait_until(lambda: "leaver" in workerless_server.output, seconds=20)


def test_every_waiter_returns_when_the_job_ends(workerless_server, job_id):
    waiters = [
        send_request_head(workerless_server, f"GET /v1/jobs/{job_id}", "Prefer: wait=600")
        for _ in range(60)
    ]
    expect_json(workerless_server.api.post(f"/v1/jobs/{job_id}/cancel"))
    for waiter in waiters:
        with waiter:
            response = b""
            while not response.endswith(b"}"):
                response += waiter.recv(1 << 16)
            assert b'"status":"cancelled"' in response


def test_waiters_share_each_poll_and_its_failure():
    polls = []

    def filter_pending(job_ids):
        polls.append(len(job_ids))
        if len(polls) == 3:
            raise OSError
        return set(job_ids) - {"0"}

    async def wait_concurrently():
        poller = JobPoller(filter_pending, stopping=lambda: False)
        request = SimpleNamespace(receive=asyncio.Event().wait)
        waits = (poller.wait(request, str(number), 30) for number in range(500))
        return await asyncio.gather(*waits, return_exceptions=True)

    with ThreadPoolExecutor(1) as thread:  # Playwright may have a loop running in this one
        first, *others = thread.submit(asyncio.run, wait_concurrently()).result()
    assert polls == [500, 499, 499]
    assert first is True
    assert all(isinstance(result, OSError) for result in others)


FILE_START = b'--b\r\nContent-Disposition: form-data; name="responses"; filename="r"\r\n\r\n'


@pytest.mark.parametrize(
    ("path", "kind", "start"),
    [
        ("/v1/datasets", "multipart/form-data; boundary=b", FILE_START + b"1,0\n" * 600_000),
        ("/v1/jobs", "application/json", b"{"),
    ],
    ids=["file", "json"],
)
def test_a_stalled_body_times_out_and_leaves_nothing(workerless_server, path, kind, start):
    before = workerless_server.api.list_all("/v1/datasets")
    with send_request_head(
        workerless_server, f"POST {path}", f"Content-Type: {kind}", "Content-Length: 9000000"
    ) as connection:
        connection.sendall(start)
        response = connection.makefile("rb").read()  # until the server closes the connection
    assert response.startswith(b"HTTP/1.1 408")
    assert b"No more of the body came for 1 s" in response
    assert workerless_server.api.list_all("/v1/datasets") == before
    open_files = [
        descriptor.resolve()
        for descriptor in Path(f"/proc/{workerless_server.process.pid}/fd").glob("*")
    ]
    assert not [
        descriptor
        for descriptor in open_files
        if descriptor.is_relative_to(workerless_server.temporary)
    ]
    assert not list(workerless_server.temporary.iterdir())


def test_a_slow_but_steady_body_arrives(workerless_server):
    def generate_slow_body():
        for _ in range(8):
            yield b" "
            time.sleep(0.2)
        yield json.dumps(examples.EXAM).encode()

    headers = {"Content-Type": "application/json"}
    expect_json(
        workerless_server.api.post("/v1/datasets", content=generate_slow_body(), headers=headers),
        201,
    )


def test_allow_lists_every_method_of_a_path(workerless_server):
    paths = expect_json(workerless_server.api.get("/openapi.json"))["paths"]
    for path, operations in (paths | {"/docs-assets/favicon.png": ["get"]}).items():
        response = workerless_server.api.put(path.replace("{", "").replace("}", ""))
        expect_json(response, 405)
        methods = [*operations, "head"] if "get" in operations else operations
        assert response.headers["allow"] == ", ".join(sorted(methods)).upper()
