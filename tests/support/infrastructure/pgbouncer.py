"""A temporary PgBouncer."""

import os
import shutil
import tempfile
from pathlib import Path

import psycopg

from tests.support.infrastructure.servers import Process, find_free_port, find_program


class PgBouncer(Process):
    """Transaction pooling over three round-robin sessions, so that clients share sessions."""

    def __init__(self, postgres):
        pgbouncer = find_program("pgbouncer")
        self.directory, self.port = Path(tempfile.mkdtemp()), find_free_port()
        as_user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it cannot run as root
        if as_user:
            shutil.chown(self.directory, "nobody")
        settings = [
            "[databases]",
            f"* = host=127.0.0.1 port={postgres.port} user=examlens",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            "default_pool_size = 3",
            "server_round_robin = 1",
        ]
        (self.directory / "pgbouncer.ini").write_text("\n".join(settings) + "\n")
        super().__init__([pgbouncer, "pgbouncer.ini"], **as_user)

    def get_url(self, database):
        return f"postgresql://examlens@127.0.0.1:{self.port}/{database}"

    def is_ready(self):
        psycopg.connect(self.get_url("postgres")).close()
        return True
