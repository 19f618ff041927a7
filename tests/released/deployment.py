"""Runs the current examlens on a copy of a release's database."""

import lzma
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import NullPool, create_engine, make_url, text

from tests.released.recording import (
    API_KEYS,
    API_SECRET,
    RELEASE_DIRECTORIES,
    load_recording,
    parse_response,
    send_request,
)
from tests.support.client import Api
from tests.support.infrastructure.servers import Server, find_program
from tests.support.infrastructure.webhooks import Receiver


@dataclass
class UpgradedDeployment:
    release: str
    api: Api
    receiver: Receiver
    datasets: dict  # ids by name
    jobs: dict  # ids by name
    creations: list  # the requests that had an Idempotency-Key
    unfinished: dict  # by unfinished job's id, the id of a finished job with the same settings
    exchanges: list  # each has a `request`, the release's `reply` and the `actual` response
    pending_webhook: dict | None = None

    @property
    def succeeded_job_ids(self):
        return sorted(set(self.jobs.values()) - {*self.unfinished, self.jobs["cancelled"]})

    def get_exchange(self, url):
        return next(exchange for exchange in self.exchanges if exchange["request"]["url"] == url)

    def get_recorded_body(self, url):
        return self.get_exchange(url)["reply"]["body"]

    def get_recorded_scores(self, job_id):
        prefix = f"/v1/jobs/{job_id}/examinees?"
        return [
            row
            for exchange in self.exchanges
            if exchange["request"]["url"].startswith(prefix)
            for row in exchange["reply"]["body"]["data"]
        ]


@contextmanager
def start_upgraded_deployment(release, data_directory, postgres=None):
    """Restore the release's PostgreSQL dump into `postgres`, or else its SQLite file."""
    recording = load_recording(release)["postgresql" if postgres else "sqlite"]
    settings = {"EXAMLENS_API_KEYS": API_KEYS, "EXAMLENS_CONCURRENCY": 1}
    if postgres:
        settings["EXAMLENS_DATABASE_URL"] = url = postgres.create_database()
        command = [find_program("pg_restore"), "--single-transaction", "--dbname", url]
        subprocess.run(command, input=_read_backup(release, "postgresql.dump.xz"), check=True)
        engine_url = make_url(url).set(drivername="postgresql+psycopg")
    else:
        settings["EXAMLENS_DATA_DIR"] = data_directory
        (data_directory / "examlens.db").write_bytes(_read_backup(release, "sqlite.db.xz"))
        engine_url = f"sqlite:///{data_directory}/examlens.db"
    if webhook := recording.get("pending_webhook"):
        _shift_webhook_times(engine_url, webhook)
    with (
        Receiver() as receiver,
        Server(**settings, **receiver.environment) as server,
        Api(server.url, API_SECRET) as api,
    ):
        # Replayed before any test writes to the database, so that test order cannot matter.
        for exchange in recording["exchanges"]:
            exchange["actual"] = parse_response(send_request(api, _pin_grading_job(exchange)))
        yield UpgradedDeployment(release, api, receiver, **recording)


def _pin_grading_job(exchange):
    """Return the request, naming the job that the release chose for a preview.

    The default is the latest succeeded job, which changes as the workers finish the queued ones.
    """
    request = exchange["request"]
    if request["url"].endswith("/revisions?dry_run=true") and (
        results := exchange["reply"]["body"].get("impact", {}).get("results")
    ):
        return request | {"json": request["json"] | {"job_id": results["job_id"]}}
    return request


def _read_backup(release, file_name):
    return lzma.decompress((RELEASE_DIRECTORIES[release] / file_name).read_bytes())


def _shift_webhook_times(engine_url, webhook):
    """Make the pending event an hour old, since events expire after 7 days."""
    created_at = datetime.fromisoformat(webhook["event"].pop("timestamp")).timestamp()
    statement = text(
        "UPDATE webhook_events SET created_at = created_at + :offset, due_at = due_at + :offset"
    )
    with create_engine(engine_url, poolclass=NullPool).begin() as connection:
        connection.execute(statement, {"offset": time.time() - 3600 - created_at})
