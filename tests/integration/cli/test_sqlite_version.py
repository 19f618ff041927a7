"""Commands that open the database reject a SQLite version that cannot run its queries."""

import sqlite3

import pytest
from typer.testing import CliRunner

from examlens.cli.main import app


@pytest.mark.parametrize(("version", "exit_code"), [((3, 34, 1), 2), ((3, 35, 0), 0)])
def test_sqlite_must_be_3_35_or_later(monkeypatch, tmp_path, version, exit_code):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    monkeypatch.setattr(sqlite3, "sqlite_version", ".".join(map(str, version)))
    monkeypatch.setattr("examlens.cli.main.configure_logs", lambda *_: None)

    result = CliRunner().invoke(app, ["migrate"], env={"EXAMLENS_DATA_DIR": str(tmp_path)})

    assert result.exit_code == exit_code
    assert ("needs SQLite 3.35" in result.output) == bool(exit_code)
