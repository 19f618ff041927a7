"""With no settings, the service requires the key that it generates."""

import os
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from pydantic import SecretStr

from examlens.api import examples
from examlens.api.auth import tokens
from examlens.core import credentials
from examlens.core.errors import ConfigurationError
from examlens.core.settings import ApiKey
from tests.support.client import Api, expect_json
from tests.support.infrastructure.servers import EXAMLENS, Nginx, Server, build_environment

NAVIGATION_HEADERS = {"Accept": "text/html", "Upgrade-Insecure-Requests": "1"}
NGINX_DIRECTIVES = {"direct": None, "nginx": "", "nginx HTTP/1.1": "proxy_http_version 1.1;"}


@pytest.fixture(scope="module")
def default_server():
    with Server(generates_key=True) as server:
        yield server


@pytest.fixture(scope="module")
def owner(default_server):
    with Api(default_server.url, default_server.key) as api:
        yield api


@pytest.fixture(scope="module")
def anonymous(default_server):
    with Api(default_server.url) as api:
        yield api


def run_key_command(directory, **environment):
    env = build_environment(**environment)
    return subprocess.run([EXAMLENS, "key"], cwd=directory, env=env, capture_output=True, text=True)


def build_bearer_header(token):
    return {"Authorization": f"Bearer {token}"}


def fetch_link_header(api, path):
    cookie = expect_json(api.post("/browser-session/link-cookie", params={"path": path}))
    return {"Cookie": f"{cookie['name']}={cookie['value']}"}


@pytest.mark.parametrize("directives", NGINX_DIRECTIVES.values(), ids=NGINX_DIRECTIVES)
def test_every_data_endpoint_answers_401_without_the_key(default_server, owner, directives):
    dataset_id = expect_json(owner.post("/v1/datasets", json=examples.EXAM), 201)["id"]
    operations = [
        (method, re.sub(r"\{\w+\}", "1", path.replace("{dataset_id}", dataset_id)))
        for path, methods in expect_json(owner.get("/openapi.json"))["paths"].items()
        for method in methods
        if path not in ("/healthz", "/readyz")
    ]
    assert ("delete", f"/v1/datasets/{dataset_id}") in operations
    operations += [("get", "/metrics"), ("post", "/browser-session")]
    operations += [("delete", "/browser-session")]
    operations += [("post", "/browser-session/link-cookie?path=/v1/datasets")]
    with ExitStack() as stack:
        url = default_server.url
        if directives is not None:
            url = stack.enter_context(Nginx(url, directives)).url
        client = stack.enter_context(Api(url))
        for method, path in operations:
            for headers in ({}, build_bearer_header("wrong"), NAVIGATION_HEADERS):
                assert client.request(method, path, headers=headers).status_code == 401, path
        key_header = build_bearer_header(default_server.key)
        expect_json(client.get(f"/v1/datasets/{dataset_id}", headers=key_header))


def test_the_key_command_prints_the_private_key_file(default_server, anonymous):
    result = run_key_command(default_server.directory)
    assert (result.returncode, result.stderr) == (0, "")
    expect_json(anonymous.get("/v1/datasets", headers=build_bearer_header(result.stdout.strip())))
    assert (default_server.data_dir / "api-key").stat().st_mode & 0o077 == 0
    assert result.stdout.strip() not in default_server.output


def test_the_key_command_reports_a_new_key_and_rejects_configured_keys(tmp_path):
    rejected = run_key_command(tmp_path, EXAMLENS_API_KEYS="board:write:s3cret")
    assert (rejected.returncode, rejected.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert "EXAMLENS_DATA_DIR" in run_key_command(tmp_path).stderr


def test_concurrent_callers_generate_one_key(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        keys = set(pool.map(credentials.load_or_generate_key, [tmp_path / "data"] * 8))
    assert keys == {(tmp_path / "data/api-key").read_text().strip()}
    assert keys != {credentials.load_or_generate_key(tmp_path / "other")}


@pytest.mark.parametrize("content", [b"", b"\n", b"short", b"\xff" * 20])
def test_an_invalid_key_file_is_an_error(tmp_path, content):
    (tmp_path / "api-key").write_bytes(content)
    with pytest.raises(ConfigurationError, match="Delete the file"):
        credentials.load_or_generate_key(tmp_path)


def test_a_sign_in_token_expires(tmp_path):
    store = credentials.SignInTokenStore(tmp_path)
    token = store.issue_token()
    (token_path,) = tmp_path.glob("*/*")
    issued_at = time.time() - credentials.SIGN_IN_TOKEN_TTL_SECONDS - 1
    os.utime(token_path, (issued_at, issued_at))
    assert not store.redeem_token(token)


def test_api_processes_share_the_key_and_all_tokens(default_server, owner, anonymous):
    sign_in = build_bearer_header(re.search(r"#sign-in=(\w+)", default_server.output)[1])
    settings = {"EXAMLENS_DATA_DIR": default_server.data_dir, "EXAMLENS_CONCURRENCY": 1}
    with Server(generates_key=True, **settings) as replica, Api(replica.url) as client:
        expect_json(client.get("/v1/datasets", headers=build_bearer_header(default_server.key)))
        expect_json(client.get("/v1/datasets", headers=fetch_link_header(owner, "/v1/datasets")))
        expect_json(client.get("/v1/datasets", headers=sign_in), 401)
        session = expect_json(client.post("/browser-session", headers=sign_in))
    expect_json(anonymous.post("/browser-session", headers=sign_in), 401)
    expect_json(anonymous.get("/v1/datasets", headers=build_bearer_header(session["token"])))


def test_a_link_cookie_only_reads_its_path_and_is_deleted_by_any_response(owner, anonymous):
    cookie = fetch_link_header(owner, "/v1/jobs/none")
    response = anonymous.get("/v1/jobs/none", headers=cookie)
    assert (response.status_code, "Max-Age=0" in response.headers["set-cookie"]) == (404, True)
    expect_json(anonymous.delete("/v1/jobs/none", headers=cookie), 401)
    token = cookie["Cookie"].partition("=")[2]
    renamed_cookie = {"Cookie": f"{tokens.get_link_cookie_name('/v1/audit')}={token}"}
    for headers in (cookie, renamed_cookie, build_bearer_header(token)):
        expect_json(anonymous.get("/v1/audit", headers=headers), 401)


def test_a_session_token_needs_a_current_key_and_is_not_renewed(default_server, anonymous):
    def issue_session_token(secret, ttl_seconds):
        key = ApiKey(name="local", role="write", secret=SecretStr(secret))
        return tokens.issue_token(key, tokens.SESSION_PURPOSE, ttl_seconds)

    valid, expired = (issue_session_token(default_server.key, ttl) for ttl in (600, -2))
    session = expect_json(anonymous.post("/browser-session", headers=build_bearer_header(valid)))
    assert session["token"] == valid
    extended = f"{valid.partition('.')[0]}.{expired.partition('.')[2]}"
    for token in (expired, extended, issue_session_token("revoked", 600), "9" * 5000 + ".x"):
        expect_json(anonymous.get("/v1/datasets", headers=build_bearer_header(token)), 401)


@pytest.mark.parametrize(
    ("headers", "expected_schemes"),
    [
        ({}, ["Basic", "Bearer"]),
        (NAVIGATION_HEADERS, ["Bearer"]),
        ({"Sec-Fetch-Site": "same-origin"}, ["Bearer"]),
    ],
)
def test_a_browser_is_never_prompted_for_basic_credentials(anonymous, headers, expected_schemes):
    challenges = anonymous.get("/v1/datasets", headers=headers).headers.get_list("www-authenticate")
    assert [challenge.split()[0] for challenge in challenges] == expected_schemes


def test_the_pages_allow_only_their_own_script(anonymous):
    for path in ("/", "/?job=<b>", "/v1/jobs/<b>/report"):
        response = anonymous.get(path, headers=NAVIGATION_HEADERS)
        assert "script-src 'self';" in response.headers["content-security-policy"]
        assert "<b>" not in response.text
    expect_json(anonymous.get("/page-assets/pages.py"), 404)
