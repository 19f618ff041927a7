"""Revoking browser sessions."""

from examlens.storage.sessions import is_session_revoked, revoke_session

__all__ = ["is_session_revoked", "revoke_session"]
