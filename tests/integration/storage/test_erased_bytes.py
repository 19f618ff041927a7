"""Deleted values in SQLite's files and in PostgreSQL's planner statistics."""

import sqlite3
import time
from contextlib import closing

import pytest
from alembic import command
from sqlalchemy import text

from examlens.api import examples
from examlens.core.principal import SYSTEM
from examlens.schemas.calibration import CalibrationDocument
from examlens.storage.database import Database
from examlens.storage.repositories.calibrations import delete_calibration, import_calibration
from examlens.storage.schema import build_alembic_config, migrate
from examlens.storage.tables import calibrations

MARKER = "zenobia-quill"


def import_marked_calibration(database):
    section = next(iter(examples.CALIBRATION["sections"].values()))
    return import_calibration(database, SYSTEM, CalibrationDocument(sections={MARKER: section})).id


def is_marker_on_disk(settings):
    return any(MARKER.encode() in file.read_bytes() for file in settings.data_dir.glob("*.db*"))


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_a_deleted_calibration_leaves_the_files(database, settings):
    calibration_id = import_marked_calibration(database)
    assert is_marker_on_disk(settings)
    delete_calibration(database, SYSTEM, calibration_id)
    assert not is_marker_on_disk(settings)


@pytest.mark.parametrize("settings", ["sqlite"], indirect=True)
def test_the_log_is_truncated_after_a_long_reader_ends(database, settings):
    import_marked_calibration(database)
    with closing(sqlite3.connect(settings.data_dir / "examlens.db")) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM calibrations").fetchall()
        with database.begin_transaction() as connection:
            connection.execute(calibrations.delete())
        database.erase_log(timeout=0)
        reader.rollback()
        deadline = time.monotonic() + 20
        while (settings.data_dir / "examlens.db-wal").stat().st_size:
            assert time.monotonic() < deadline
            time.sleep(0.1)
    assert not is_marker_on_disk(settings)


@pytest.mark.parametrize("settings", ["postgresql"], indirect=True)
def test_planner_statistics_hold_no_personal_values_after_the_upgrade(settings):
    database, config = Database(settings), build_alembic_config()
    samples = text(
        "SELECT attname FROM pg_stats WHERE schemaname = current_schema()"
        f" AND concat(most_common_vals, histogram_bounds) LIKE '%{MARKER}%'"
    )
    with database.begin_transaction() as connection:
        config.attributes["connection"] = connection
        command.upgrade(config, "0007")
        insertion = text(
            "INSERT INTO audit_entries (id, created_at, action, subject_id, reason, details)"
            " VALUES (:id, 0, 'job_deleted', 'job', :reason, '{}')"
        )
        connection.execute(insertion, [{"id": entry_id, "reason": MARKER} for entry_id in "ab"])
        connection.execute(text("ANALYZE audit_entries"))
    assert database.read(samples) == [("reason",)]
    migrate(database)
    assert database.read(samples) == []
    with database.begin_transaction() as connection:
        connection.execute(text("ANALYZE audit_entries"))
    assert database.read(samples) == []
    database.engine.dispose()
