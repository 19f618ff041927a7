"""The container files. Their commands run as plain processes; `.ci/check-image` builds them."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import ExitStack

import httpx2
import pytest
import yaml

from examlens.core.settings import Settings
from tests.support.client import Api, expect_json
from tests.support.exams import CODES, ROOT, draw_outcomes, to_wide_csv
from tests.support.infrastructure.servers import (
    EXAMLENS,
    Process,
    Redis,
    build_environment,
    find_free_port,
    report_missing_program,
    wait_until,
)

SECRETS = {"POSTGRES_PASSWORD": "f00d", "EXAMLENS_API_KEYS": "board:write:cafe"}


def run_compose_config(**environment):
    plugin = shutil.which("docker") and not subprocess.call(
        ["docker", "compose", "version"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    compose = ["docker", "compose"] if plugin else [shutil.which("docker-compose")]
    if not compose[0]:
        report_missing_program("docker compose")
    env = {k: v for k, v in build_environment().items() if k not in SECRETS} | environment
    with tempfile.NamedTemporaryFile() as empty:  # in place of a developer's own .env
        command = [*compose, "--env-file", empty.name, "config"]
        return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("left_out", SECRETS)
def test_compose_has_no_default_secret(left_out):
    result = run_compose_config(
        **{name: value for name, value in SECRETS.items() if name != left_out}
    )
    assert result.returncode != 0
    assert left_out in result.stderr


def test_compose_passes_every_setting_on():
    names = {f"EXAMLENS_{field.upper()}" for field in Settings.model_fields}
    names -= {"EXAMLENS_DATA_DIR", "EXAMLENS_DATABASE_URL", "EXAMLENS_BROKER_URL", *SECRETS}
    settings = {name: f"value of {name}" for name in names}

    result = run_compose_config(**SECRETS, **settings)

    assert result.returncode == 0, result.stderr
    services = yaml.safe_load(result.stdout)["services"]
    # Only the API delivers webhooks, so a worker gets neither their URL nor their secret.
    withheld = dict.fromkeys(["EXAMLENS_WEBHOOK_URL", "EXAMLENS_WEBHOOK_SECRET"])
    for service, expected in (("api", settings), ("worker", settings | withheld)):
        assert {name: services[service]["environment"].get(name) for name in names} == expected


def test_compose_passes_queues_proxy_and_certificates():
    webhook_settings = {"HTTPS_PROXY": "http://proxy:3128", "SSL_CERT_FILE": "/etc/board/ca.pem"}

    result = run_compose_config(**SECRETS, **webhook_settings, EXAMLENS_QUEUES="small")

    services = yaml.safe_load(result.stdout)["services"]
    assert services["worker"]["environment"]["EXAMLENS_QUEUES"] == "small"
    assert services["api"]["environment"].items() >= webhook_settings.items()
    assert str(services["api"]["volumes"]).count("/etc/board/ca.pem") == 2  # source and target


@pytest.mark.parametrize(("address", "expected"), [("", "127.0.0.1"), ("192.0.2.7", "192.0.2.7")])
def test_compose_publishes_on_loopback_by_default(address, expected):
    result = run_compose_config(**SECRETS, EXAMLENS_BIND_ADDRESS=address)

    (port,) = yaml.safe_load(result.stdout)["services"]["api"]["ports"]
    assert expected in str(port)


def test_the_composed_commands_do_the_job_as_plain_processes(postgres):
    result = run_compose_config(**SECRETS)
    assert result.returncode == 0, result.stderr
    services = yaml.safe_load(result.stdout)["services"]
    assert [name for name, service in services.items() if "ports" in service] == ["api"]
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert re.search(r"^USER [1-9]\d*$", dockerfile, re.MULTILINE)
    postgres.create_database("examlens")
    port = find_free_port()

    with Redis() as redis, ExitStack() as stack:
        replacements = {
            "postgres:5432": f"127.0.0.1:{postgres.port}",
            "redis:6379": f"127.0.0.1:{redis.port}",
            "0.0.0.0": "127.0.0.1",
            "8000": str(port),
        }

        def localize(text):
            return re.sub(
                "|".join(map(re.escape, replacements)), lambda match: replacements[match[0]], text
            )

        def build_command(name):
            program, *arguments = services[name]["command"]
            assert program == "examlens"
            environment = {
                key: localize(value)
                for key, value in services[name]["environment"].items()
                if value is not None
            }
            return [EXAMLENS, *map(localize, arguments)], build_environment(**environment)

        command, env = build_command("migrate")
        subprocess.run(command, env=env, check=True)
        for name in ("api", "worker"):
            command, env = build_command(name)
            stack.enter_context(Process(command, env=env))
        api = stack.enter_context(Api(f"http://127.0.0.1:{port}", "cafe"))
        wait_until(lambda: api.get("/readyz").is_success, ignoring=[httpx2.TransportError])

        _, *check = json.loads(
            re.search(r"HEALTHCHECK.*?CMD (\[.*?\])\n", dockerfile, re.DOTALL)[1]
        )
        subprocess.run([sys.executable, *map(localize, check)], check=True)
        dataset = api.create_dataset(to_wide_csv(draw_outcomes("2pl", 300, 10)), codes=CODES)
        assert len(api.run_job(dataset).get_examinees()) == 300
        expect_json(api.get("/v1/datasets", headers={"Authorization": ""}), 401)
