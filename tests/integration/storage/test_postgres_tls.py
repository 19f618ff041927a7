"""A remote PostgreSQL server's certificate is verified by default."""

import os
import shutil
from contextlib import closing

import psycopg
import pytest
from sqlalchemy import text
from sqlalchemy.exc import OperationalError

from examlens.core.settings import Settings
from examlens.storage.database import Database
from examlens.storage.database_url import get_database_url, get_postgres_options
from examlens.storage.schema import explain_failure
from tests.support.infrastructure.servers import Postgres, issue_certificate


@pytest.fixture(autouse=True)
def clear_libpq_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in [name for name in os.environ if name.startswith("PG")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def tls_postgres():
    with Postgres() as server:
        server.ca, certificate, key = issue_certificate(server.directory, "DNS:db.test")
        shutil.chown(key, server.directory.owner())
        with closing(psycopg.connect(server.get_url("postgres"), autocommit=True)) as connection:
            for name, value in {
                "ssl": "on",
                "ssl_cert_file": certificate,
                "ssl_key_file": key,
            }.items():
                connection.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        server.restart()
        yield server


def query_is_encrypted(server, host="db.test", options=""):
    """Connect under a remote host name. With `hostaddr`, libpq does not resolve the name."""
    url = f"postgresql://examlens@{host}:{server.port}/postgres?hostaddr=127.0.0.1{options}"
    database = Database(Settings(database_url=url))
    try:
        return database.read(text("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"))[0][0]
    finally:
        database.engine.dispose()


def test_an_untrusted_misnamed_or_missing_certificate_is_rejected(tls_postgres, postgres):
    for arguments, cause in (
        ((tls_postgres,), "certificate verify failed"),
        ((tls_postgres, "other.test", f"&sslrootcert={tls_postgres.ca}"), "does not match"),
        ((postgres,), "does not support SSL"),
    ):
        with pytest.raises(OperationalError, match=cause) as error:
            query_is_encrypted(*arguments)
        assert "sslrootcert=" in explain_failure(error.value)


def test_the_ca_may_come_from_the_url_the_system_or_libpq(tls_postgres, monkeypatch, tmp_path):
    assert query_is_encrypted(tls_postgres, options=f"&sslrootcert={tls_postgres.ca}")
    for variable in ("SSL_CERT_FILE", "PGSSLROOTCERT"):
        with monkeypatch.context() as patch:
            patch.setenv(variable, str(tls_postgres.ca))
            assert query_is_encrypted(tls_postgres)
    (tmp_path / ".postgresql").mkdir()
    shutil.copy(tls_postgres.ca, tmp_path / ".postgresql/root.crt")
    assert query_is_encrypted(tls_postgres)


def test_an_explicit_sslmode_overrides_the_default(tls_postgres, monkeypatch):
    assert query_is_encrypted(tls_postgres, options="&sslmode=require")
    assert not query_is_encrypted(tls_postgres, options="&sslmode=disable")
    monkeypatch.setenv("PGSSLMODE", "disable")
    assert not query_is_encrypted(tls_postgres)


@pytest.mark.parametrize(
    ("location", "environment", "is_verified"),
    [
        ("localhost/d", {}, False),
        ("[::1]:5432/d", {}, False),
        ("/d", {}, False),
        ("/d?host=/run/postgresql", {}, False),
        ("/d?host=127.0.0.1:1&host=localhost:2", {}, False),
        ("127.0.0.1/d", {"PGHOST": "db.test"}, False),
        ("db.test/d", {}, True),
        ("localhost:1,db.test:2/d", {}, True),
        ("localhost/d?host=db.test", {}, True),
        ("localhost/d?hostaddr=192.0.2.1", {}, True),
        ("/d", {"PGHOST": "db.test"}, True),
        ("/d?service=exams", {}, True),
    ],
)
def test_only_local_hosts_are_exempt(monkeypatch, location, environment, is_verified):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    url = get_database_url(Settings(database_url=f"postgresql://user@{location}"))
    assert get_postgres_options(url).get("sslmode") == ("verify-full" if is_verified else None)
