import json
import socket
import subprocess

import pytest

from examlens.api import examples
from tests.support.client import Api, expect_json
from tests.support.infrastructure.servers import EXAMLENS, Server, build_environment, wait_until

READ, WRITE = "reader-s3cret", "writer:s3cret"


@pytest.fixture(scope="module")
def keyed_server():
    with Server(
        EXAMLENS_API_KEYS=f"checks:read:{READ},board:write:{WRITE}", EXAMLENS_CONCURRENCY=1
    ) as server:
        yield server


@pytest.fixture(scope="module")
def clients(keyed_server):
    with (
        Api(keyed_server.url) as anonymous,
        Api(keyed_server.url, READ) as reader,
        Api(keyed_server.url, WRITE) as writer,
    ):
        yield anonymous, reader, writer


@pytest.fixture(scope="module")
def results(clients):
    writer = clients[2]
    return writer.run_job(
        writer.create_dataset(b"id,q1,q2,q3\nprivate-1,1,0,1\nprivate-2,0,1,1\nprivate-3,0,0,0\n")
    )


def test_every_route_but_health_needs_a_key_and_every_change_a_write_key(clients):
    anonymous, reader, _ = clients
    for path, operations in expect_json(anonymous.get("/openapi.json"))["paths"].items():
        for method in operations:
            url = path.replace("{", "").replace("}", "")
            if path in ("/healthz", "/readyz"):
                expect_json(anonymous.request(method, url))
                continue
            for header in ("", "Bearer", "Bearer wrong", "Basic !!!", f"Token {WRITE}"):
                expect_json(anonymous.request(method, url, headers={"Authorization": header}), 401)
            changes = method != "get" and not path.endswith("/scores")
            assert (reader.request(method, url).status_code == 403) == changes


def test_a_request_is_rejected_before_its_body_is_read(keyed_server):
    with socket.create_connection(("127.0.0.1", keyed_server.port), timeout=10) as connection:
        connection.sendall(
            b"POST /v1/datasets HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: 1000000000\r\n"
            b"Content-Type: multipart/form-data; boundary=b\r\n\r\n"
        )
        assert connection.recv(12) == b"HTTP/1.1 401"


def test_another_site_cannot_use_a_browsers_password(clients):
    request_options = {"json": examples.EXAM, "auth": ("anyone", WRITE)}
    expect_json(
        clients[0].post(
            "/v1/datasets", headers={"Origin": "https://example.org"}, **request_options
        ),
        403,
    )
    expect_json(clients[0].post("/v1/datasets", **request_options), 201)


def test_a_browsers_user_name_need_not_be_ascii(clients):
    expect_json(clients[0].get("/v1/datasets", auth=("Zoë", READ)))


def test_a_revision_records_the_key_that_made_it(clients, results):
    path = f"/v1/datasets/{results.job['dataset_id']}/revisions"
    revision = expect_json(
        clients[2].post(
            path, json={"reason": "x", "changes": [{"item_id": "q1", "annulled": True}]}
        ),
        201,
    )
    assert (revision["author"], revision["api_key"]) == ("board", "board")


def test_logs_are_json_with_ids_and_hold_no_data_or_secret(clients, keyed_server, results):
    _, reader, writer = clients
    expect_json(writer.upload(b"id,q1\nprivate-1,private-mark\n"), 422)
    response = reader.get(
        f"{results.path}/examinees/private-2", headers={"X-Request-ID": "trace-1"}
    )
    assert response.headers["x-request-id"] == "trace-1"
    wait_until(lambda: "trace-1" in keyed_server.output)
    events = [
        json.loads(line)
        for line in keyed_server.output.splitlines()
        if not line.startswith("examlens is at")
    ]
    (request,) = (event for event in events if event.get("request_id") == "trace-1")
    assert (request["job_id"], request["api_key"], request["status"]) == (
        results.job["id"],
        "checks",
        200,
    )
    assert any(
        event["event"] == "task done" and event["job_id"] == results.job["id"] for event in events
    )
    metrics = reader.get("/metrics").text
    assert 'examlens_jobs{status="succeeded"} 1.0' in metrics
    assert 'route="/v1/datasets",status="422"' in metrics
    assert not [
        secret for secret in ("private-", "s3cret") if secret in keyed_server.output + metrics
    ]


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.org"},
        {"Host": "127.0.0.1.example.org"},
        {"Host": "["},
        {"Origin": "https://example.org"},
        {"Origin": "null"},
        {"Origin": "http://localhost:1"},
    ],
)
def test_with_no_auth_foreign_hosts_and_origins_are_rejected(api, headers):
    expect_json(api.get("/v1/datasets", headers=headers), 403)


def test_with_no_auth_its_own_pages_are_served(api, server):
    expect_json(api.get("/v1/datasets", headers={"Origin": server.url}))
    expect_json(api.get("/v1/datasets", headers={"Host": f"localhost:{server.port}"}))
    expect_json(api.post("/browser-session"), 404)
    assert server.data_dir.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("arguments", "environment", "cause"),
    [
        (["--no-auth", "--host", "0.0.0.0"], {}, "loopback"),
        (["--no-auth", "--host", ""], {"EXAMLENS_API_KEYS": ""}, "loopback"),
        (["--no-auth"], {"EXAMLENS_API_KEYS": "board:write:s3cret"}, "conflicts"),
        ([], {"EXAMLENS_API_KEYS": "board:s3cret"}, "name:role@project:secret"),
        ([], {"EXAMLENS_API_KEYS": "board:admin:s3cret"}, "'read' or 'write'"),
        ([], {"EXAMLENS_DATABASE_URL": "s3cret"}, "must look like"),
        ([], {"EXAMLENS_DATABASE_URL": "postgresql://u:a@s3cret@127.0.0.1/d"}, "%40"),
    ],
)
def test_an_unsafe_or_invalid_setup_does_not_start(tmp_path, arguments, environment, cause):
    command, env = [EXAMLENS, "serve", "--port", "0", *arguments], build_environment(**environment)
    run = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (run.returncode, cause in run.stderr, "s3cret" in run.stderr) == (2, True, False)
