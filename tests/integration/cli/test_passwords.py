"""No part of a password in a URL reaches any output."""

import subprocess

import pytest

from examlens.core.errors import ConfigurationError
from examlens.core.settings import Settings
from examlens.storage.database import Database
from examlens.storage.schema import migrate
from examlens_workers.broker import create_celery_app
from tests.support.client import Api
from tests.support.infrastructure.servers import (
    EXAMLENS,
    CeleryWorker,
    Postgres,
    Redis,
    Server,
    build_environment,
)


def open_database(url):
    return Database(Settings(database_url=url))


def assert_rejected(connect, url):
    with pytest.raises(ConfigurationError, match="percent-encode") as error:
        connect(url)
    assert "s3c" not in str(error.value)


@pytest.mark.parametrize("delimiter", [*"/@#?;[] \n\N{ACCOUNT OF}", "@s3c:", "@s3c/", "://"])
@pytest.mark.parametrize("prefix", ["s3c", "1234", ""])  # digits can be parsed as a port
def test_an_unencoded_password_is_rejected(prefix, delimiter):
    assert_rejected(open_database, f"postgresql://u:{prefix}{delimiter}s3c@127.0.0.1:1/d")
    assert_rejected(create_celery_app, f"redis://:{prefix}{delimiter}s3c@127.0.0.1:1/0")


@pytest.mark.parametrize(
    ("connect", "url"),
    [
        (open_database, "postgresql://u:s3c"),
        (open_database, "postgresql://u:1234#s3c"),
        (open_database, "postgresql://u:s3c%40127.0.0.1/d"),
        (open_database, "postgresql:///u:s3c@127.0.0.1/d"),
        (open_database, "postgresql://127.0.0.1:1/d?password=a@s3c"),
        (open_database, "postgresql://127.0.0.1:1/d?password=a&s3c=b"),
        (create_celery_app, "redis://:s3c"),
        (create_celery_app, ":s3c@127.0.0.1:1"),
        (create_celery_app, "redis://s3c@127.0.0.1:1"),
        (create_celery_app, "amqps://u:s3c@127.0.0.1:1"),
        (create_celery_app, "rediss://127.0.0.1:1?ssl_password=a&s3c=b"),
        (create_celery_app, "redis://127.0.0.1:1;redis://:s3c/s3c@127.0.0.1:2"),
    ],
)
def test_a_misplaced_password_is_rejected(connect, url):
    assert_rejected(connect, url)


def test_unambiguous_urls_are_accepted(tmp_path):
    url = open_database("postgresql://me@corp:a:b!$&+=^@[::1]:1/d?sslmode=require").engine.url
    assert (url.username, url.password, url.host) == ("me@corp", "a:b!$&+=^", "::1")
    assert open_database(f"sqlite:///{tmp_path}/a@b.db").is_sqlite
    for broker in (f"redis+socket://{tmp_path}/s", "redis://:a@127.0.0.1:1;redis://:b@127.0.0.1:2"):
        assert create_celery_app(broker).conf.broker_write_url == broker


@pytest.mark.parametrize(
    ("command", "variable", "url"),
    [
        (["migrate"], "EXAMLENS_DATABASE_URL", "postgresql://u:a@127.0.0.1:s3c@127.0.0.1:1/d"),
        (["serve", "--port", "0"], "EXAMLENS_BROKER_URL", "redis://:s3c/s3c@127.0.0.1:1/0"),
        (["worker"], "EXAMLENS_BROKER_URL", "redis://:s3c#s3c@127.0.0.1:1/0"),
    ],
)
def test_a_command_reports_the_error_in_one_line(tmp_path, command, variable, url):
    migrate(Database(Settings(data_dir=tmp_path)))
    env = build_environment(EXAMLENS_DATA_DIR=tmp_path, **{variable: url})
    process = subprocess.run(
        [EXAMLENS, *command], env=env, capture_output=True, text=True, timeout=60
    )
    (line,) = process.stderr.splitlines()
    assert (process.returncode, process.stdout, "s3c" in line) == (2, "", False)
    assert f"In {variable}, percent-encode" in line


def test_a_job_runs_with_encoded_passwords_and_a_private_ca():
    password = "s3c/@#?;[]:&+ %41é's3c"
    with Postgres(password) as postgres, Redis(password, tls_for="IP:127.0.0.1") as broker:
        environment = {
            "EXAMLENS_DATABASE_URL": postgres.get_url("postgres"),
            "EXAMLENS_BROKER_URL": f"{broker.url}?ssl_ca_certs={broker.ca}",
        }
        with (
            Server(**environment) as server,
            CeleryWorker(1, **environment) as worker,
            Api(server.url) as api,
        ):
            results = api.run_job(api.create_dataset(b"id,q1,q2,q3\na,1,0,1\nb,0,1,1\nc,0,0,0\n"))
            output = server.output + worker.output
    assert results.job["status"] == "succeeded"
    # The worker polls, so the job would also run if the API could not publish.
    assert [substring for substring in ("s3c", "the broker") if substring in output] == []
