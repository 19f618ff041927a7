import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from examlens.core.errors import ConfigurationError
from examlens.storage.all_tables import metadata
from examlens.storage.database import Database
from examlens.storage.schema import require_current
from tests.support.infrastructure.servers import EXAMLENS, build_environment


def run_examlens(settings, *arguments):
    url = settings.database_url.get_secret_value() if settings.database_url else ""
    env = build_environment(
        EXAMLENS_DATA_DIR=settings.data_dir,
        EXAMLENS_DATABASE_URL=url,
        EXAMLENS_BROKER_URL="redis://127.0.0.1:1",
    )
    return subprocess.run(
        [EXAMLENS, *arguments], env=env, capture_output=True, text=True, timeout=60
    )


def test_the_migrations_build_the_tables_that_the_code_expects(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_several_processes_may_migrate_at_once(settings):
    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(lambda _: run_examlens(settings, "migrate"), range(3)))
    assert [(run.returncode, run.stderr) for run in runs] == [(0, "")] * 3
    require_current(Database(settings))


def test_a_worker_requires_a_migrated_database(settings):
    with pytest.raises(ConfigurationError, match="examlens migrate"):
        require_current(Database(settings))


def test_a_newer_database_is_rejected(database, settings):
    with database.begin_transaction() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    for command in ("serve", "worker", "migrate"):
        run = run_examlens(settings, command)
        assert (run.returncode, "newer than examlens" in run.stderr, "Traceback" in run.stderr) == (
            2,
            True,
            False,
        )
