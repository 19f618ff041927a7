"""PostgreSQL setups: pooled, shared, with restricted privileges, or with other defaults."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy import inspect, text
from typer.testing import CliRunner

from examlens.cli import main
from examlens.core.errors import ConfigurationError
from examlens.core.settings import Settings
from examlens.storage.database import Database
from examlens.storage.schema import migrate, require_current
from tests.support.client import Api, expect_json
from tests.support.infrastructure.pgbouncer import PgBouncer
from tests.support.infrastructure.servers import Server, find_free_port, wait_until

EXAM = "id,q1,q2,q3\nZoë,1,0,1\n李明,0,1,1\nc,0,0,0\n".encode()


def run_sql(url, *statements):
    with psycopg.connect(url, autocommit=True) as connection:
        for statement in statements:
            connection.execute(statement)


def generate_name():
    return f"test_{uuid.uuid4().hex}"


def create_encoded_database(postgres, encoding):
    name = generate_name()
    options = f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"
    run_sql(postgres.get_url("postgres"), f"CREATE DATABASE {name} {options}")
    return name


@pytest.fixture
def open_database():
    opened = []

    def open_database(url):
        opened.append(Database(Settings(database_url=url)))
        return opened[-1]

    yield open_database
    for database in opened:
        database.engine.dispose()


@pytest.fixture
def get_startup_error(monkeypatch):
    """The one-line error with which `migrate` and `serve` both reject a URL."""
    monkeypatch.setattr("examlens.cli.main.configure_logs", lambda: None)  # they are pytest's
    monkeypatch.setattr(main, "tune_runtime", lambda: None)

    def get_startup_error(url):
        environment = {"EXAMLENS_DATABASE_URL": url}
        lines = set()
        for command in (["migrate"], ["serve", "--port", "0"]):
            run = CliRunner().invoke(main.app, command, env=environment)
            assert run.exit_code == 2, run.exception
            lines.update(run.stderr.splitlines())
        (line,) = lines
        return line

    return get_startup_error


def test_the_main_job_behind_pgbouncer_on_a_serializable_sql_ascii_database(postgres):
    name = create_encoded_database(postgres, "SQL_ASCII")
    setting = "default_transaction_isolation = serializable"
    run_sql(postgres.get_url(name), f"ALTER DATABASE {name} SET {setting}")
    with (
        PgBouncer(postgres) as pooler,
        Server(EXAMLENS_DATABASE_URL=pooler.get_url(name), EXAMLENS_CONCURRENCY=2) as server,
        Api(server.url) as api,
        ThreadPoolExecutor(4) as clients,
    ):
        dataset = api.create_dataset(EXAM)
        for results in clients.map(lambda _: api.run_job(dataset), range(8)):
            assert results.get_table()["examinee_id"].to_list() == ["Zoë", "李明", "c"]
            assert expect_json(results.get("examinees/李明"))["score"] == 2
        assert api.delete(f"/v1/datasets/{dataset['id']}").status_code == 204
        assert "the database is" not in server.output  # as every outage is logged


def test_nothing_is_left_in_a_poolers_sessions(postgres, open_database):
    postgres.create_database(name := generate_name())
    with PgBouncer(postgres) as pooler:
        database = open_database(pooler.get_url(name))
        migrate(database)
        leftovers = text("""
            SELECT name FROM pg_prepared_statements
            UNION SELECT name FROM pg_settings WHERE source = 'session' AND name LIKE '%timeout'
            UNION SELECT locktype FROM pg_locks JOIN pg_database ON database = oid
                WHERE locktype = 'advisory' AND datname = current_database()
        """)
        for _ in range(12):  # psycopg would prepare a statement at its sixth use
            assert database.read(leftovers) == []


@pytest.mark.parametrize("level", ["serializable", "repeatable read"])
def test_a_write_that_waited_for_another_goes_through(postgres, open_database, level):
    url = postgres.create_database(name := generate_name())
    run_sql(
        url,
        f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'",
        "CREATE TABLE counter AS SELECT 0 AS n",
    )
    database, add_one = open_database(url), text("UPDATE counter SET n = n + 1")

    def add():
        with database.begin_transaction() as connection:
            connection.execute(add_one)

    with ThreadPoolExecutor(1) as pool:
        with database.begin_transaction() as connection:
            connection.execute(add_one)
            second = pool.submit(add)
            wait_until(lambda: database.read(text("SELECT 1 FROM pg_locks WHERE NOT granted")))
        second.result()
    assert database.read(text("SELECT n FROM counter")) == [(2,)]


def test_the_operators_options_override_the_defaults(postgres, open_database, monkeypatch):
    def get_connection_options(query):
        with open_database(postgres.get_url("postgres") + query).engine.connect() as connection:
            return connection.connection.driver_connection.info.get_parameters()

    defaults = {"connect_timeout": "5", "keepalives_idle": "20"}
    defaults |= {"keepalives_interval": "5", "tcp_user_timeout": "60000"}
    assert defaults.items() <= get_connection_options("").items()
    for name in defaults:
        assert (defaults | {name: "7777"}).items() <= get_connection_options(
            f"?{name}=7777"
        ).items()
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "9")
    assert get_connection_options("")["connect_timeout"] == "9"


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://examlens@127.0.0.1:{down},127.0.0.1:{up}/{name}",
        "postgres://127.0.0.1:{up},[::1]:{down}/{name}?user=examlens",
        "postgresql://examlens@127.0.0.1,127.0.0.1/{name}?port={up},{down}",
        "postgresql://examlens@/{name}?host=127.0.0.1,127.0.0.1&port={down},{up}",
    ],
)
def test_of_several_hosts_the_one_that_answers_is_used(postgres, open_database, form):
    url = postgres.create_database(name := generate_name())
    database = open_database(form.format(down=find_free_port(), up=postgres.port, name=name))
    migrate(database)
    require_current(open_database(url))
    with database.engine.connect() as connection:
        assert (
            connection.connection.driver_connection.info.get_parameters()["target_session_attrs"]
            == "read-write"
        )


@pytest.mark.parametrize("rest", ["", "%40127.0.0.1/d", "/s3c@127.0.0.1/d"])
def test_a_password_is_not_parsed_as_a_host_list(open_database, rest):
    with pytest.raises(ConfigurationError, match="percent-encode"):
        open_database(f"postgresql://u:1234,s3c{rest}")


def test_a_role_that_may_not_create_tables(postgres, open_database, get_startup_error):
    url, role = postgres.create_database(), generate_name()
    run_sql(url, f"CREATE ROLE {role} LOGIN", "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    restricted_url = url.replace("examlens@", f"{role}@")
    assert "lacks a right: permission denied for schema public" in get_startup_error(restricted_url)
    migrate(open_database(url))
    assert "lacks a right: permission denied for table" in get_startup_error(restricted_url)
    run_sql(url, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role}")
    migrate(open_database(restricted_url))


def test_other_errors_are_reported_in_one_line(postgres, get_startup_error, tmp_path):
    assert "encoding, LATIN1," in get_startup_error(
        postgres.get_url(create_encoded_database(postgres, "LATIN1"))
    )
    assert "connect_timeout" in get_startup_error(
        postgres.get_url("postgres") + "?connect_timeout=soon"
    )
    assert "must look like" in get_startup_error("mysql://examlens@127.0.0.1/d")
    (tmp_path / "notes").write_text("These are no tables. " * 20)
    assert "not a database" in get_startup_error(f"sqlite:///{tmp_path}/notes")


@pytest.mark.parametrize("revision", ["ae1027a6acf", "0001", None])
def test_another_applications_tables_are_left_alone(settings, revision):
    database = Database(settings)
    with database.begin_transaction() as connection:
        connection.exec_driver_sql("CREATE TABLE datasets (id TEXT)")
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num TEXT)")
        if revision:
            connection.exec_driver_sql(f"INSERT INTO alembic_version VALUES ('{revision}')")
    for start in (migrate, require_current):
        with pytest.raises(ConfigurationError, match="another application's tables"):
            start(database)
    assert sorted(inspect(database.engine).get_table_names()) == ["alembic_version", "datasets"]
    stored = database.read(text("SELECT * FROM alembic_version"))
    assert stored == ([(revision,)] if revision else [])
    database.engine.dispose()


def test_a_schema_of_its_own_beside_another_application(postgres, open_database):
    url, role = postgres.create_database(), generate_name()
    run_sql(
        url,
        "CREATE TABLE alembic_version AS SELECT 'theirs' AS version_num",
        f"CREATE ROLE {role} LOGIN",
        f"CREATE SCHEMA {role} AUTHORIZATION {role}",
        f"ALTER ROLE {role} SET search_path = {role}",
    )
    database = open_database(url.replace("examlens@", f"{role}@"))
    migrate(database)
    require_current(database)
    assert open_database(url).read(text("SELECT * FROM alembic_version")) == [("theirs",)]
