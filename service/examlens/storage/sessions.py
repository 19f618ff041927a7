"""The browser sessions that were revoked before their tokens expired."""

from contextlib import suppress

from sqlalchemy import bindparam, select
from sqlalchemy.exc import IntegrityError

from examlens.storage.database import Database
from examlens.storage.tables import revoked_sessions

# After a session's expiry. It covers its last link cookie, and clock skew between hosts.
_RETENTION_SECONDS = 24 * 3600
_REVOKED_QUERY = select(revoked_sessions.c.id).where(revoked_sessions.c.id == bindparam("id"))


def is_session_revoked(database: Database, session_id: str) -> bool:
    return bool(database.read(_REVOKED_QUERY, id=session_id))


def revoke_session(database: Database, session_id: str, expires_at: float) -> None:
    """Store the revocation, and delete those that are no longer needed. This is idempotent."""
    is_obsolete = revoked_sessions.c.expires_at < database.now - _RETENTION_SECONDS
    with suppress(IntegrityError), database.begin_transaction() as connection:
        connection.execute(revoked_sessions.delete().where(is_obsolete))
        connection.execute(revoked_sessions.insert().values(id=session_id, expires_at=expires_at))
