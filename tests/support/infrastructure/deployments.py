"""The embedded and Celery deployments, with fault injection."""

import os
import signal
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import text

from examlens.core.settings import Settings
from examlens.storage.database import Database
from tests.support.client import Api
from tests.support.infrastructure.servers import CeleryWorker, Postgres, Redis, Server

FAULT_INJECTION_PATH = Path(__file__).parents[1] / "fault_injection"


class NoPollingSettings(Settings):
    @property
    def poll_seconds(self):
        return 3600


@dataclass
class Deployment:
    api: Api
    server: Server
    database: Database
    worker: CeleryWorker | None = None
    postgres: Postgres | None = None
    redis: Redis | None = None

    @property
    def worker_host(self):
        return self.worker or self.server

    def query(self, sql, **parameters):
        return self.database.read(text(sql), **parameters)

    def kill_busy_worker(self, losses=0):
        """Kill a worker whose task has `losses` lost attempts. Return whether there was one."""
        busy = "SELECT worker FROM tasks WHERE status = 'running' AND lost_attempts = :losses"
        for (name,) in self.query(busy, losses=losses):
            pid = int(name.rpartition(":")[2])
            with suppress(ProcessLookupError):
                if os.getpgid(pid) == self.worker_host.process.pid:
                    os.kill(pid, signal.SIGKILL)
                    return True
        return False


@contextmanager
def deploy(kind, *, inject_faults=False, **settings):
    environment = {f"EXAMLENS_{name.upper()}": value for name, value in settings.items()}
    environment |= {"EXAMLENS_CONCURRENCY": 2}
    injection_environment = {"PYTHONPATH": FAULT_INJECTION_PATH} if inject_faults else {}
    with ExitStack() as stack:
        if kind == "embedded":
            server, others = stack.enter_context(Server(**environment, **injection_environment)), ()
            database = Database(Settings(data_dir=server.data_dir))
        else:
            postgres, redis = stack.enter_context(Postgres()), stack.enter_context(Redis())
            url = postgres.create_database()
            environment |= {"EXAMLENS_DATABASE_URL": url, "EXAMLENS_BROKER_URL": redis.url}
            server = stack.enter_context(Server(**environment))
            others = (
                stack.enter_context(CeleryWorker(**environment, **injection_environment)),
                postgres,
                redis,
            )
            database = Database(Settings(database_url=url))
        stack.callback(database.engine.dispose)
        yield Deployment(stack.enter_context(Api(server.url)), server, database, *others)
