"""`examlens serve`."""

import io
import socket
import sys
import threading
import time
from contextlib import ExitStack

from examlens import demo
from examlens.api.auth.middleware import AuthConfig
from examlens.api.state import AppState
from examlens.cli import api_processes
from examlens.core.credentials import SIGN_IN_TOKEN_TTL_SECONDS, SignInTokenStore
from examlens.core.errors import ConfigurationError
from examlens.core.principal import SYSTEM
from examlens.core.settings import Settings
from examlens.core.url_validation import is_loopback
from examlens.ingest.upload import read_files
from examlens.services.jobs import JobRequest, submit_job
from examlens.storage.database import Database
from examlens.storage.repositories.datasets import save_dataset
from examlens.storage.repositories.jobs import filter_unfinished, load_job
from examlens.storage.schema import migrate
from examlens.tasks.webhooks import run_delivery_thread
from examlens_workers.embedded import EmbeddedPool


def serve(
    settings: Settings, host: str, port: int, with_demo: bool, no_auth: bool, process_count: int = 1
) -> None:
    if no_auth:
        _validate_no_auth(settings, host)
    database = Database(settings)
    migrate(database)
    auth_config = AuthConfig(keys=[]) if no_auth else AuthConfig.from_settings(settings)
    api_processes.exit_on_signals()
    with _listen(host, port) as listener, ExitStack() as stack:
        stack.enter_context(run_delivery_thread(settings, database))
        pool = None if settings.broker_url else stack.enter_context(EmbeddedPool(settings))
        config = api_processes.ApiConfig(
            settings,
            auth_config,
            pool.notify_workers if pool else None,
            api_processes.create_metrics_directory(stack) if process_count > 1 else None,
        )
        server, service = api_processes.create_server(config, database, stack)
        if process_count > 1:
            stack.enter_context(
                api_processes.run_child_processes(config, listener, process_count - 1, server)
            )
        url = f"http://{_format_url_host(host)}:{listener.getsockname()[1]}{settings.root_path}"
        print(f"examlens is at {url}, and its API is described at {url}/docs", flush=True)
        # The output of a public server, such as a container, is usually collected as a log.
        prints_tokens = is_loopback(host) or sys.stdout.isatty()
        token_store = auth_config.sign_in_tokens if prints_tokens else None
        if token_store:
            link = _create_sign_in_link(f"{url}/", token_store)
            ttl_minutes = SIGN_IN_TOKEN_TTL_SECONDS // 60
            print(f"Sign in (works once, within {ttl_minutes} minutes): {link}", flush=True)
        if auth_config.sign_in_tokens:
            print("`examlens key` prints the API key.", flush=True)
        if with_demo:
            demo_arguments = (service, url, token_store)
            threading.Thread(target=_run_demo, args=demo_arguments, daemon=True).start()
        server.run([listener])


def _validate_no_auth(settings: Settings, host: str) -> None:
    if settings.api_keys:
        raise ConfigurationError("--no-auth conflicts with EXAMLENS_API_KEYS. Remove one of them.")
    if not is_loopback(host):
        raise ConfigurationError(
            f"--no-auth requires a loopback --host, such as 127.0.0.1; got {host!r}. "
            "Every client that reaches that address could read every score."
        )


def _create_sign_in_link(url: str, token_store: SignInTokenStore | None) -> str:
    """The token is in the fragment, which a browser sends in no request URL or `Referer`."""
    return f"{url}#sign-in={token_store.issue_token()}" if token_store else url


def _format_url_host(host: str) -> str:
    if host in ("0.0.0.0", "::"):  # the wildcard address includes loopback
        return "127.0.0.1"
    return f"[{host}]" if ":" in host else host


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise ConfigurationError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None


def _run_demo(service: AppState, url: str, token_store: SignInTokenStore | None) -> None:
    files, database = demo.simulate_demo(), service.database
    exam = read_files(
        io.BytesIO(files.responses), io.BytesIO(files.items), None, demo.OPTIONS, service.settings
    )
    # The keys make a restart find the same dataset and job.
    dataset_id = save_dataset(
        database, SYSTEM, exam, idempotency_key=f"demo {exam.contents.data_hash}"
    )
    job_id = submit_job(
        database,
        SYSTEM,
        service.notify_workers,
        JobRequest(dataset_id=dataset_id),
        f"demo {dataset_id}",
    )
    while filter_unfinished(database, [job_id]):
        time.sleep(0.1)
    job_url = f"{url}/v1/jobs/{job_id}"
    result_urls = {
        "page": f"{url}/?job={job_id}",
        "report": f"{job_url}/report",
        "items": f"{job_url}/items",
        "scores": f"{job_url}/examinees.csv",
    }
    lines = [f"The demo exam (simulated) has {load_job(database, SYSTEM, job_id).status}:"]
    for label, result_url in result_urls.items():
        lines.append(f"  {label:8}{_create_sign_in_link(result_url, token_store)}")
    print("\n".join(lines), flush=True)
