"""Migrates the database, and rejects one that this version cannot use."""

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, inspect, select
from sqlalchemy.exc import DBAPIError, OperationalError

from examlens import __version__
from examlens.core.errors import ConfigurationError, DatabaseFullError
from examlens.storage import bank_tables, standard_tables  # noqa: F401 (they extend `metadata`)
from examlens.storage.database import Database, is_full
from examlens.storage.tables import metadata

_MIGRATION_LOCK = 0x6578616D  # an arbitrary advisory lock key
_VERSION_TABLE = "alembic_version"
# Any Alembic application has that table, and may use the same revision numbers. These columns of
# `datasets` identify an examlens database, so every version must keep them.
_SIGNATURE_COLUMNS = {"request_hash", "reading", "contents"}
_ENCODINGS = ("UTF8", "SQL_ASCII")  # SQL_ASCII stores UTF-8 bytes unchanged
# PostgreSQL's insufficient_privilege, and invalid_schema_name for a role that may use no schema.
_PRIVILEGE_ERRORS = ("42501", "3F000")


def build_alembic_config() -> Config:
    config = Config()
    config.set_main_option("script_location", "examlens_migrations:")
    return config


def migrate(database: Database) -> None:
    with database.begin_transaction() as connection:
        if not database.is_sqlite:
            connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        is_current = _is_current(connection)
        if not is_current:
            if not database.is_sqlite:
                _check_encoding(connection)
            config = build_alembic_config()
            config.attributes["connection"] = connection
            command.upgrade(config, "head")
    if is_current:
        database.erase_log(timeout=0)  # the previous process may have exited before it could
    else:
        database.erase_log()  # a migration may have passed every answer through it


def require_current(database: Database) -> None:
    with database.engine.connect() as connection:
        if not _is_current(connection):
            raise ConfigurationError(
                "The database is not up to date. Run `examlens migrate` first."
            )


def explain_failure(error: DBAPIError) -> str:
    """Describe, for the operator, why the database could not be opened or migrated."""
    if is_full(error):
        return DatabaseFullError().detail
    if isinstance(error, OperationalError):
        message = f"Cannot reach the database: {error.orig}"
        if "certificate" in message or "SSL was required" in message:
            message += (
                ". Add `sslrootcert=/path/ca.pem` to EXAMLENS_DATABASE_URL to trust a private CA, "
                "or `sslmode=disable` if the network is private."
            )
        return message
    cause = str(error.orig).partition("\n")[0]  # later lines may quote a row
    if getattr(error.orig, "sqlstate", None) in _PRIVILEGE_ERRORS:
        return (
            f"The database role lacks a right: {cause}. Run `examlens migrate` as a role that may "
            "create tables and owns those of examlens, and let this role read and write them."
        )
    return f"Cannot use the database: {cause}"


def _check_encoding(connection: Connection) -> None:
    """Reject an unsupported encoding, unless the database already holds results."""
    encoding = connection.scalar(select(func.current_setting("server_encoding")))
    if encoding not in _ENCODINGS and not inspect(connection).has_table(_VERSION_TABLE):
        raise ConfigurationError(
            f"The database's encoding, {encoding}, cannot hold every name and answer. "
            "Create it with ENCODING 'UTF8'."
        )


def _reject_foreign_tables(connection: Connection) -> None:
    inspector = inspect(connection)
    conflicts = set(inspector.get_table_names()) & {_VERSION_TABLE, *metadata.tables}
    if not conflicts:
        return
    if {_VERSION_TABLE, "datasets"} <= conflicts:
        columns = {column["name"] for column in inspector.get_columns("datasets")}
        if columns >= _SIGNATURE_COLUMNS:
            return
    raise ConfigurationError(
        f"The database holds another application's tables ({', '.join(sorted(conflicts))}). "
        "Nothing was changed. Give examlens a database or a schema of its own."
    )


def _is_current(connection: Connection) -> bool:
    _reject_foreign_tables(connection)
    scripts = ScriptDirectory.from_config(build_alembic_config())
    stored_revision = MigrationContext.configure(connection).get_current_revision()
    if stored_revision and stored_revision not in {
        script.revision for script in scripts.walk_revisions()
    }:
        raise ConfigurationError(
            f"The database (schema {stored_revision}) is newer than examlens {__version__}. "
            "Upgrade examlens, or restore a backup from before the migration."
        )
    return stored_revision == scripts.get_current_head()
