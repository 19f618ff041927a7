"""Under a path prefix, behind the nginx that the docs describe."""

import re
import ssl

import httpx2
import pytest
from pydantic import ValidationError

from examlens.api import examples
from examlens.core.settings import Settings
from tests.support.client import expect_json
from tests.support.exams import ROOT
from tests.support.infrastructure.servers import Nginx, Server, issue_certificate

PREFIX = "/examlens"
DOCS = ROOT / "docs/access.md"
READER, WRITER = ({"Authorization": f"Bearer {secret}"} for secret in ("r3ad", "wr1te"))


@pytest.fixture(scope="module")
def prefixed_server():
    keys = "checks:read:r3ad,board:write:wr1te"
    with Server(
        EXAMLENS_ROOT_PATH=PREFIX, EXAMLENS_API_KEYS=keys, EXAMLENS_CONCURRENCY=1
    ) as server:
        yield server


@pytest.fixture(scope="module", params=["", "/"], ids=["passed on", "stripped"])
def client(request, prefixed_server, tmp_path_factory):
    ca, certificate, key = issue_certificate(tmp_path_factory.mktemp("tls"), "IP:127.0.0.1")

    def load_documented_config(port):
        block = re.search(r"```nginx\n(.*?)```", DOCS.read_text(), re.DOTALL)[1]
        for documented_text, replacement in {
            "listen 443": f"listen 127.0.0.1:{port}",
            "/etc/ssl/examlens.pem": certificate,
            "/etc/ssl/examlens.key": key,
            "http://127.0.0.1:8000": prefixed_server.url + request.param,
        }.items():
            assert documented_text in block
            block = block.replace(documented_text, str(replacement))
        return block

    trust = ssl.create_default_context(cafile=ca)
    with Nginx(server_block=load_documented_config) as proxy:
        url = f"https://127.0.0.1:{proxy.port}"
        with httpx2.Client(base_url=url, verify=trust, trust_env=False, timeout=120) as client:
            yield client


def test_each_location_resolves_to_the_created_resource(client):
    def create(path, body):
        response = client.post(path, json=body, headers=WRITER | {"Prefer": "wait=100"})
        assert response.headers["location"].startswith(f"{path}/"), response.text
        return response.headers["location"], expect_json(
            client.get(response.headers["location"], headers=READER)
        )

    path, dataset = create(f"{PREFIX}/v1/datasets", examples.EXAM)
    _, job = create(f"{PREFIX}/v1/jobs", {"dataset_id": dataset["id"]})
    assert job["status"] == "succeeded"
    change = {"item_id": dataset["items"][0]["item_id"], "annulled": True}
    _, revision = create(f"{path}/revisions", {"reason": "Misprint", "changes": [change]})
    assert revision["revision"] == 2


@pytest.mark.parametrize(
    ("path", "target"), [("/docs/", "/docs"), ("/v1/jobs/?limit=1", "/v1/jobs?limit=1")]
)
def test_redirects_keep_the_prefix(client, path, target):
    assert client.get(PREFIX + path, headers=READER).headers["location"] == PREFIX + target


def test_keys_are_required_as_without_a_prefix(client):
    document = expect_json(client.get(f"{PREFIX}/openapi.json"))
    assert document["servers"] == [{"url": PREFIX}]
    for path, operations in document["paths"].items():
        url = PREFIX + path.replace("{", "").replace("}", "")
        for method in operations:
            is_open = path in ("/healthz", "/readyz")
            assert client.request(method, url).status_code == (200 if is_open else 401)
            changes = method != "get" and path != "/v1/calibrations/{calibration_id}/scores"
            assert (client.request(method, url, headers=READER).status_code == 403) == changes
    expect_json(client.delete(f"{PREFIX}/v1/calibrations/scores", headers=READER), 403)
    expect_json(client.get(f"{PREFIX}{PREFIX}/v1/jobs"), 401)


def test_a_body_over_nginxs_default_limit_arrives(client):
    files = {"responses": b"id,q1,q2\n" + b"".join(b"%060d,1,0\n" % n for n in range(20_000))}
    response = client.post(f"{PREFIX}/v1/datasets?dry_run=true", files=files, headers=WRITER)
    assert expect_json(response)["examinee_count"] == 20_000


def test_the_printed_url_works_without_a_proxy(prefixed_server):
    url = prefixed_server.url + PREFIX
    assert f"examlens is at {url}, and its API is described at {url}/docs" in prefixed_server.output
    assert f'<base href="{PREFIX}/">' in httpx2.get(url, trust_env=False).text


@pytest.mark.parametrize("path", ["exams", "//host", "/a b", "/a/../b", '/"', "/v1", "/docs/x"])
def test_an_unusable_prefix_is_rejected(path):
    with pytest.raises(ValidationError, match="root_path"):
        Settings(root_path=path)


def test_a_trailing_slash_is_stripped_from_the_prefix():
    assert [Settings(root_path=path).root_path for path in ("/", "/a/b/")] == ["", "/a/b"]
