"""Temporary servers: PostgreSQL, Redis, nginx and examlens."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import httpx2
import psycopg
import pytest
import redis

EXAMLENS = str(Path(sys.executable).with_name("examlens"))
# In seconds. Pool processes have a low priority, so under load one can take a minute to start.
TIMEOUT_SECONDS = 180


def report_missing_program(name):
    reason = f"{name} is not installed"
    (pytest.fail if os.environ.get("REQUIRE_PROGRAMS") else pytest.skip)(reason)


def find_program(name):
    debian = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    path = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])  # Debian installs nginx there
    return (
        str(debian[-1]) if debian else shutil.which(name, path=path) or report_missing_program(name)
    )


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def wait_until(condition, seconds=TIMEOUT_SECONDS, ignoring=()):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(*ignoring):
            if result := condition():
                return result
        time.sleep(0.03)
    raise TimeoutError(f"still waiting after {seconds} s")


def build_environment(**settings):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("EXAMLENS_")}
    return inherited | {name: str(value) for name, value in settings.items()}


def issue_certificate(directory, name):
    """The files of a new private CA, of its certificate for `name`, and of the key to that."""

    def issue(subject, *options):
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        files = ["-keyout", f"{subject}.key", "-out", f"{subject}.pem"]
        command = [find_program("openssl"), "req", "-x509", "-subj", f"/CN={subject}", *key, *files]
        subprocess.run([*command, *options], cwd=directory, check=True, capture_output=True)

    issue("ca", "-addext", "keyUsage=keyCertSign")
    extensions = ["-addext", f"subjectAltName={name}", "-addext", "basicConstraints=CA:FALSE"]
    issue("server", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
    return directory / "ca.pem", directory / "server.pem", directory / "server.key"


class Process:
    """A program in a process group of its own, with its output in a file."""

    stop_signal = signal.SIGTERM

    def __init__(self, command, **popen):
        self.command, self.popen = command, popen
        self.directory = self.directory if hasattr(self, "directory") else Path(tempfile.mkdtemp())
        self.start()

    def start(self):
        with (self.directory / "output").open("ab") as output:
            self.process = subprocess.Popen(
                self.command,
                stdout=output,
                stderr=output,
                cwd=self.directory,
                start_new_session=True,
                **self.popen,
            )
        try:
            wait_until(
                self._check_ready, ignoring=(httpx2.TransportError, psycopg.Error, redis.RedisError)
            )
        except BaseException:
            self.kill()
            raise

    def _check_ready(self):
        assert self.process.poll() is None, self.output
        return self.is_ready()

    def is_ready(self):
        return True

    @property
    def output(self):
        return (self.directory / "output").read_text()

    def stop(self):
        self.process.send_signal(self.stop_signal)
        try:
            return self.process.wait(40)
        finally:
            self.kill()

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *_error):
        self.stop()
        shutil.rmtree(self.directory)


class Postgres(Process):
    stop_signal = signal.SIGINT  # a fast shutdown, which drops its clients

    def __init__(self, password=None):
        initdb, postgres = find_program("initdb"), find_program("postgres")
        self.directory, self.port = Path(tempfile.mkdtemp()), find_free_port()
        as_user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it cannot run as root
        if as_user:
            shutil.chown(self.directory, "nobody")
        self.user, access = "examlens", ["-A", "trust"]
        if password:
            (self.directory / "password").write_text(password)
            self.user += f":{quote(password, safe='')}"
            access = ["-A", "scram-sha-256", "--pwfile", "password"]
        create = [initdb, "-D", "data", "-U", "examlens", *access, "-E", "UTF8", "--no-sync"]
        subprocess.run(create, cwd=self.directory, check=True, capture_output=True, **as_user)
        listen = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        no_fsync = "-F"  # only a crash of the whole machine would show the difference
        super().__init__([postgres, "-D", "data", no_fsync, *listen], **as_user)

    def get_url(self, database):
        return f"postgresql://{self.user}@127.0.0.1:{self.port}/{database}"

    def is_ready(self):
        psycopg.connect(self.get_url("postgres")).close()
        return True

    def create_database(self, name=None):
        name = name or f"test_{uuid.uuid4().hex}"
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)


class Redis(Process):
    """With `tls_for`, such as `IP:127.0.0.1`, it has a certificate for that name from `self.ca`."""

    def __init__(self, password=None, tls_for=None):
        server = find_program("redis-server")
        self.directory, self.port = Path(tempfile.mkdtemp()), find_free_port()
        user = f":{quote(password, safe='')}@" if password else ""
        self.url = f"{'rediss' if tls_for else 'redis'}://{user}127.0.0.1:{self.port}/0"
        self.trust = {"ssl_cert_reqs": "none"} if tls_for else {}
        options = ["--port", "0" if tls_for else str(self.port), "--requirepass", password or ""]
        if tls_for:
            self.ca, certificate, key = issue_certificate(self.directory, tls_for)
            options += ["--tls-port", str(self.port), "--tls-auth-clients", "no"]
            options += ["--tls-cert-file", certificate, "--tls-key-file", key]
        super().__init__([server, "--bind", "127.0.0.1", *options, "--save", ""])

    def create_client(self, **options):
        return redis.Redis.from_url(self.url, **self.trust, **options)

    def is_ready(self):
        with self.create_client(retry=None) as client:
            return client.ping()

    def flush(self):
        with self.create_client() as client:
            client.flushall()


class Sentinel(Process):
    """A Sentinel that monitors `master`. Both require a password."""

    def __init__(self, master, master_password, password):
        self.directory, self.port = Path(tempfile.mkdtemp()), find_free_port()
        self.password = password
        address = f"sentinel://:{master_password}@127.0.0.1:{self.port}/0"
        self.url = f"{address}?master_name=board&sentinel_password={password}"
        (self.directory / "sentinel.conf").write_text(f"""
            bind 127.0.0.1
            port {self.port}
            requirepass {password}
            sentinel monitor board 127.0.0.1 {master.port} 1
            sentinel auth-pass board {master_password}
        """)
        super().__init__([find_program("redis-server"), "sentinel.conf", "--sentinel"])

    def is_ready(self):
        with redis.Redis("127.0.0.1", self.port, password=self.password, retry=None) as client:
            return client.ping()


class Nginx(Process):
    """A proxy to `upstream`, with nginx's defaults plus `directives`.

    Alternatively, `server_block` takes the port and returns the whole block.
    """

    def __init__(self, upstream=None, directives="", server_block=None):
        nginx = find_program("nginx")
        self.directory, self.port = Path(tempfile.mkdtemp()), find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        location = f"location / {{ proxy_pass {upstream}; {directives} }}"
        plain = f"server {{ listen 127.0.0.1:{self.port}; {location} }}"
        kinds = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
        (self.directory / "nginx.conf").write_text(f"""
            daemon off; master_process off; pid nginx.pid; error_log stderr;
            events {{}}
            http {{
                access_log off;
                {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
                {server_block(self.port) if server_block else plain}
            }}
        """)
        super().__init__([nginx, "-p", self.directory, "-c", "nginx.conf", "-e", "stderr"])

    def is_ready(self):
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", self.port))


class Server(Process):
    """`examlens serve`. By default, on SQLite in its own directory.

    Without `EXAMLENS_API_KEYS` it runs with `--no-auth`, unless `generates_key` is true or
    `examlens` is the executable of another release.
    """

    def __init__(self, *arguments, examlens=EXAMLENS, generates_key=False, **environment):
        if examlens == EXAMLENS and not (generates_key or environment.get("EXAMLENS_API_KEYS")):
            arguments = (*arguments, "--no-auth")
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        command = [examlens, "serve", *arguments, "--port", str(self.port)]
        super().__init__(command, env=build_environment(**environment))

    def is_ready(self):
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", self.port)):
                return False
        return httpx2.get(f"{self.url}/readyz", timeout=60).is_success

    @property
    def data_dir(self):
        return self.directory / "examlens-data"

    @property
    def key(self):
        """The secret of the generated key."""
        return (self.data_dir / "api-key").read_text().strip()


class CeleryWorker(Process):
    def __init__(self, concurrency=2, prefix=(), *, before="", **environment):
        """`before` is Python code that the worker's main process runs first."""
        script = f"{before}\nfrom examlens.cli.main import app\napp()"
        examlens = [sys.executable, "-c", script] if before else [EXAMLENS]
        command = [*prefix, *examlens, "worker", "--concurrency", str(concurrency)]
        super().__init__(command, env=build_environment(**environment))
