"""The database's URL, from the settings, and the options to connect with."""

import os
import re
import ssl
from pathlib import Path
from typing import Any

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError
lazy from psycopg.pq import Conninfo

from examlens.core.settings import Settings
from examlens.core.url_validation import build_malformed_url_error, check_url, is_loopback

_VARIABLE, _EXAMPLE = "EXAMLENS_DATABASE_URL", "postgresql://user:password@host/database"
_HOST = r"(?:[\w.-]+|\[[\w:.]+\])(?::\d{1,5})?"
# Without an @ before it or a / after it, such a list may be truncated credentials.
_HOST_LIST = re.compile(
    rf"postgres[\w+]*://(?P<credentials>[^/?]*@)?(?P<hosts>{_HOST}(?:,{_HOST})+)"
    r"(?(credentials)(?=[/?]|$)|(?=/))"
)
# Without these, a connection to an unreachable host would hang for hours.
_POSTGRES_DEFAULTS = {
    "connect_timeout": "5",
    "keepalives_idle": "20",
    "keepalives_interval": "5",
    "tcp_user_timeout": "60000",
}
_LIBPQ_VARIABLES = {
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "target_session_attrs": "PGTARGETSESSIONATTRS",
    "host": "PGHOST",
    "hostaddr": "PGHOSTADDR",
    "service": "PGSERVICE",
    "sslmode": "PGSSLMODE",
    "sslrootcert": "PGSSLROOTCERT",
}


def get_database_url(settings: Settings) -> URL:
    if settings.database_url:
        return _parse_url(settings.database_url.get_secret_value())
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    path = settings.data_dir.resolve() / "examlens.db"
    if not path.exists():
        os.close(os.open(path, os.O_CREAT, mode=0o600))
    return URL.create("sqlite", database=str(path))


def get_postgres_options(url: URL) -> dict[str, Any]:
    """Return defaults for the options that are unset, and two required options."""
    defaults = _POSTGRES_DEFAULTS | _get_tls_defaults(url)
    hosts = url.normalized_query.get("host", ())
    if "," in ",".join(hosts):
        defaults["target_session_attrs"] = "read-write"  # skip a standby
    configured_names = {
        name for name, variable in _LIBPQ_VARIABLES.items() if os.environ.get(variable)
    }
    configured_names.update(url.query)
    return {name: value for name, value in defaults.items() if name not in configured_names} | {
        # From a SQL_ASCII database, text would otherwise come as bytes.
        "client_encoding": "utf8",
        # A pooler gives each transaction any session, which may lack a prepared statement.
        "prepare_threshold": None,
    }


def _get_tls_defaults(url: URL) -> dict[str, str]:
    """Verify a remote server's certificate and host name. libpq's default verifies neither."""
    sslmode = _get_libpq_option(url, "sslmode") or ("prefer" if _is_local(url) else "verify-full")
    if sslmode != "verify-full":
        return {}
    # libpq's default CA file. `Path.expanduser` raises for a user without a home directory.
    if Path(os.path.expanduser("~/.postgresql/root.crt")).exists():  # noqa: PTH111
        return {"sslmode": sslmode}
    # For the OpenSSL bundled with psycopg, `system` is not the operating system's CA store.
    return {"sslmode": sslmode, "sslrootcert": ssl.get_default_verify_paths().cafile or "system"}


def _is_local(url: URL) -> bool:
    """Whether every host that libpq may connect to is a loopback address or a Unix socket."""
    host_list = ",".join(url.normalized_query.get("host", ())) or url.host
    if not host_list and _get_libpq_option(url, "service"):  # the service file names the host
        return False
    hosts = (host_list or _get_libpq_option(url, "host")).split(",")
    hosts += _get_libpq_option(url, "hostaddr").split(",")
    hosts = [re.sub(r"^([^:]+):\d+$", r"\1", host) for host in hosts if host]  # without ports
    return all(host.startswith(("/", "@")) or is_loopback(host) for host in hosts)


def _get_libpq_option(url: URL, name: str) -> str:
    values = url.normalized_query.get(name)
    return ",".join(values) if values else os.environ.get(_LIBPQ_VARIABLES[name], "")


def _parse_url(text: str) -> URL:
    text, host_options = _split_host_list(text)
    if not text.startswith("sqlite:///"):  # a path, in which an @ implies no password
        check_url(text, _VARIABLE, _EXAMPLE)
    try:
        url = make_url(text)
    except ArgumentError, ValueError:  # their messages quote the presumed port
        raise build_malformed_url_error(_VARIABLE, _EXAMPLE) from None
    if url.get_backend_name() == "sqlite":
        return url
    if url.get_backend_name() not in ("postgres", "postgresql"):
        raise build_malformed_url_error(_VARIABLE, _EXAMPLE)
    # After an & in `?password=`, the rest reads as an option, which libpq's error would name.
    if set(url.query) - {option.keyword.decode() for option in Conninfo.get_defaults()}:
        raise build_malformed_url_error(_VARIABLE, _EXAMPLE)
    return url.set(drivername="postgresql+psycopg").update_query_dict(host_options)


def _split_host_list(text: str) -> tuple[str, dict[str, str]]:
    """Split off libpq's `host:port,host:port`, which SQLAlchemy accepts only as options."""
    host_list = _HOST_LIST.match(text)
    if not host_list or "@" in text[host_list.end() :]:  # before an @, it may be part of a password
        return text, {}
    servers = [make_url(f"postgresql://{server}") for server in host_list["hosts"].split(",")]
    options = {"host": ",".join(str(server.host) for server in servers)}
    if any(server.port for server in servers):
        options["port"] = ",".join(str(server.port or "") for server in servers)
    return text[: host_list.start("hosts")] + text[host_list.end("hosts") :], options
