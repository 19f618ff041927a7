"""Connections and transactions."""

import secrets
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import batched
from pathlib import Path
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    Executable,
    Row,
    Select,
    Table,
    create_engine,
    event,
    literal_column,
)
from sqlalchemy.engine import ExceptionContext, ExecutionContext
from sqlalchemy.exc import InterfaceError, InternalError, OperationalError, ProgrammingError
from sqlalchemy.exc import TimeoutError as PoolTimeout
lazy from psycopg.pq import Format

from examlens.core.disk_space import PROBE_BYTES, has_disk_space
from examlens.core.errors import ConfigurationError
from examlens.core.logging import log
from examlens.core.settings import Settings
from examlens.storage.database_url import get_database_url, get_postgres_options

# Retryable: the database is down, busy or full, or has closed the connection.
OUTAGES = (OperationalError, InterfaceError, InternalError, PoolTimeout)
_MIN_SQLITE_VERSION = (3, 35)  # for RETURNING
_SQLITE_BUSY_TIMEOUT_SECONDS = 120
_SQLITE_PRAGMAS = (
    "page_size = 32768",  # most of the file is blobs
    "journal_mode = WAL",
    "synchronous = FULL",
    "foreign_keys = ON",
    "secure_delete = ON",
    "journal_size_limit = 67108864",
)
# SQLite reports an exceeded quota as IOERR_WRITE, a log whose index cannot grow as IOERR_SHMSIZE.
_SQLITE_FULL = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_IOERR_SHMSIZE)
_POSTGRES_FULL = "53100"  # disk_full
# Rows this short are not compressed.
_POSTGRES_PROBE = (
    "CREATE TEMPORARY TABLE disk_space_probe ON COMMIT DROP AS "
    f"SELECT repeat('x', 1024) FROM generate_series(1, {PROBE_BYTES // 1024})"
)
_ERASE_TIMEOUT_SECONDS = 10
_ERASE_RETRY_SECONDS = 1
_CLOCKS = {
    "sqlite": "((julianday('now') - 2440587.5) * 86400)",
    "postgresql": "CAST(extract(epoch FROM clock_timestamp()) AS double precision)",
}


class Database:
    def __init__(self, settings: Settings) -> None:
        url = get_database_url(settings)
        self.settings = settings
        self._idle_timeout_ms = int(1000 * min(max(settings.lease_seconds, 5), 3600))
        self.is_sqlite = url.get_backend_name() == "sqlite"
        if self.is_sqlite:
            _check_sqlite_version()
        self._was_full = False
        self._log_retry_lock = threading.Lock()
        options = (
            {"timeout": _SQLITE_BUSY_TIMEOUT_SECONDS}
            if self.is_sqlite
            else get_postgres_options(url)
        )
        self.engine = create_engine(
            url,
            connect_args=options,
            pool_size=10,
            max_overflow=40 if self.is_sqlite else 10,
            pool_pre_ping=not self.is_sqlite,
            pool_use_lifo=True,
            hide_parameters=True,
            isolation_level="AUTOCOMMIT",
        )
        if self.is_sqlite:
            event.listen(self.engine, "connect", _configure_sqlite)
        else:
            event.listen(self.engine, "before_cursor_execute", _fetch_in_binary, named=True)
            event.listen(self.engine, "handle_error", self._record_disk_full)
        # Leases use the database's clock, as the workers' clocks may be skewed.
        self.now: ColumnElement[float] = literal_column(_CLOCKS[url.get_backend_name()], Double())

    def read(self, query: Executable, **parameters: Any) -> list[Row[*tuple[Any, ...]]]:
        with self.engine.connect() as connection:
            return list(connection.execute(query, parameters, execution_options={"binary": True}))

    @contextmanager
    def begin_transaction(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            if self.is_sqlite:
                # SQLite waits for the write lock only if it is requested at BEGIN.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                # Overrides the server's default: after waiting for a lock, a statement must see the
                # holder's writes. Both settings are transaction-local, as a pooler requires.
                connection.exec_driver_sql("BEGIN ISOLATION LEVEL READ COMMITTED")
                # A stalled process must not hold its locks for longer than its lease.
                connection.exec_driver_sql(
                    f"SET LOCAL idle_in_transaction_session_timeout = {self._idle_timeout_ms}"
                )
            yield connection
            connection.commit()

    def erase_log(self, timeout: float = _ERASE_TIMEOUT_SECONDS) -> None:
        """Truncate SQLite's write-ahead log, in which deleted rows would otherwise remain.

        If that fails for `timeout` seconds, a background thread retries until it succeeds.
        """
        if self.is_sqlite and not self._truncate_log(timeout):
            log.warning("a long reader or a full disk keeps deleted rows in the write-ahead log")
            threading.Thread(target=self._retry_erase_log, daemon=True).start()

    def _retry_erase_log(self) -> None:
        with self._log_retry_lock:  # each attempt blocks writers briefly, so one thread at a time
            while not self._truncate_log(timeout=0):
                time.sleep(_ERASE_RETRY_SECONDS)

    def has_disk_space(self) -> bool:
        """Return whether there is disk space for a small write."""
        return self._has_sqlite_disk_space() if self.is_sqlite else self._has_postgres_disk_space()

    def _has_sqlite_disk_space(self) -> bool:
        directory = Path(self.engine.url.database or "").parent
        # A write that failed leaves the log as large as the disk allowed.
        return has_disk_space(directory) or (
            self._truncate_log(timeout=0) and has_disk_space(directory)
        )

    def _has_postgres_disk_space(self) -> bool:
        """Probe for disk space with a write, but only after another write has failed."""
        if not self._was_full:
            return True
        try:
            with self.begin_transaction() as connection:
                connection.exec_driver_sql(_POSTGRES_PROBE)
        except ProgrammingError:
            log.warning("the role may not create the temporary table that probes for disk space")
        except OperationalError as error:
            if is_full(error):
                return False
            raise
        self._was_full = False
        return True

    def _record_disk_full(self, context: ExceptionContext) -> None:
        if is_full(context.sqlalchemy_exception):
            self._was_full = True

    def _truncate_log(self, timeout: float) -> bool:
        """Checkpoint and truncate the WAL. Return False if a reader or a full disk prevents it."""
        deadline = time.monotonic() + timeout
        with self.engine.connect() as connection:
            # A checkpoint blocks writers while it waits for readers, so each attempt is short.
            connection.exec_driver_sql("PRAGMA busy_timeout = 100")
            try:
                while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
                    if time.monotonic() > deadline:
                        return False
                    time.sleep(0.15)
            except OperationalError as error:
                if is_full(error):
                    return False
                raise
            finally:
                connection.exec_driver_sql(
                    f"PRAGMA busy_timeout = {_SQLITE_BUSY_TIMEOUT_SECONDS * 1000}"
                )
        return True


def is_full(error: BaseException | None) -> bool:
    """Return whether `error` means that the database is out of disk space."""
    if not isinstance(error, OperationalError):
        return False
    if isinstance(error.orig, sqlite3.Error):
        return getattr(error.orig, "sqlite_errorcode", None) in _SQLITE_FULL
    return getattr(error.orig, "sqlstate", None) == _POSTGRES_FULL


def insert_all(connection: Connection, table: Table, rows: Iterable[Mapping[str, Any]]) -> None:
    """Insert `rows` in batches, so that large blobs need not all be in memory."""
    for batch in batched(rows, 64, strict=False):
        connection.execute(table.insert(), batch)


def select_page(
    query: Select[*tuple[Any, ...]],
    table: Table,
    filters: Mapping[str, object],
    before: str | None,
    limit: int,
) -> Executable:
    """Select, newest first, `limit` rows with ids below `before` whose columns equal `filters`."""
    query = query.where(*(table.c[name] == value for name, value in filters.items()))
    page = query.where(table.c.id < before) if before else query
    return page.order_by(table.c.id.desc()).limit(limit)


def generate_id(kind: str) -> str:
    """Return a new id. Ids sort by time, so that they serve as cursors."""
    return f"{kind}_{time.time_ns() // 1000:014x}{secrets.token_hex(5)}"


def _fetch_in_binary(cursor: Any, context: ExecutionContext, **_: object) -> None:
    """Fetch blobs in binary instead of hexadecimal text. Reflection needs the text format."""
    if context.execution_options.get("binary"):
        cursor.format = Format.BINARY


def _check_sqlite_version() -> None:
    if sqlite3.sqlite_version_info < _MIN_SQLITE_VERSION:
        raise ConfigurationError(
            f"examlens needs SQLite {'.'.join(map(str, _MIN_SQLITE_VERSION))} or later, and this "
            f"Python uses {sqlite3.sqlite_version}. Upgrade SQLite, or set EXAMLENS_DATABASE_URL "
            "to a PostgreSQL database."
        )


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
