"""Makes a release write its databases, and records its responses. All data are simulated.

    .venv/bin/python -m tests.released.writer PATH/TO/RELEASED/examlens tests/released/COMMIT
    git archive COMMIT README.md docs/walkthrough.md docs/three-exams.md 'examples/*.csv' |
        tar -x -C tests/released/COMMIT

The scenario targets the latest release. The tests discover each release's directory. Never rewrite
one to make a test pass: it represents the databases that users have.
"""

import json
import lzma
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

from tests.released.recording import API_KEYS, API_SECRET, RECORDING_FILE
from tests.released.writer import scenario
from tests.released.writer.recorder import Recorder
from tests.support.client import Api
from tests.support.infrastructure.servers import Postgres, Server, find_program
from tests.support.infrastructure.webhooks import Receiver


@contextmanager
def run_scenario(executable, **environment):
    """Yield the release's server, with its workers still blocked, and the recording."""
    with tempfile.TemporaryDirectory() as hook_directory, Receiver() as receiver:
        Path(hook_directory, "sitecustomize.py").write_text(scenario.SITECUSTOMIZE)
        environment |= scenario.SETTINGS | receiver.environment
        environment |= {"EXAMLENS_API_KEYS": API_KEYS, "PYTHONPATH": hook_directory}
        with (
            Server(examlens=executable, **environment) as server,
            Api(server.url, API_SECRET) as api,
        ):
            recorder = Recorder(api)
            scenario.populate_database(recorder, server.directory, receiver)
            recorder.record_all_endpoints()
            attempt = receiver.attempts[-1]
            webhook = {"id": attempt.headers["webhook-id"], "event": attempt.event}
            yield server, recorder.to_dict() | {"pending_webhook": webhook}
            (server.directory / "pause").unlink()


def write_fixtures(executable, output_directory):
    """Back up each database as the docs describe: while the service is running."""
    files, recordings = {}, {}
    with run_scenario(executable) as (server, recordings["sqlite"]):
        backup_path = server.directory / "backup.db"
        with (
            closing(sqlite3.connect(server.data_dir / "examlens.db")) as source,
            closing(sqlite3.connect(backup_path)) as target,
        ):
            source.backup(target)
        files["sqlite.db.xz"] = backup_path.read_bytes()
    with Postgres() as postgres:
        url = postgres.create_database("examlens")
        with run_scenario(executable, EXAMLENS_DATABASE_URL=url) as (_, recordings["postgresql"]):
            command = [find_program("pg_dump"), "--format=custom", "--compress=0", url]
            files["postgresql.dump.xz"] = subprocess.check_output(command)
    files[RECORDING_FILE] = json.dumps(recordings, separators=(",", ":")).encode()
    output_directory.mkdir(exist_ok=True)
    for name, data in files.items():
        (output_directory / name).write_bytes(lzma.compress(data, preset=8))


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    write_fixtures(str(Path(sys.argv[1]).absolute()), Path(sys.argv[2]))
