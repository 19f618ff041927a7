"""Expiring tokens that replace an API key in a browser.

A token is `expiry.session_id.signature`, where the signature is an HMAC of the other two and the
token's purpose under the key's secret. Removing the key revokes it, and so does revoking its
session.
"""

import hashlib
import hmac
import re
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass

from examlens.core.settings import ApiKey

SESSION_PURPOSE = "session"
SESSION_TTL_SECONDS = 12 * 3600
LINK_TTL_SECONDS = 60  # includes a margin for clock skew between API hosts
_TOKEN_PATTERN = re.compile(r"([0-9]{1,12})\.([0-9a-f]{32})\.[0-9a-f]{64}")


@dataclass(frozen=True)
class Token:
    key: ApiKey
    purpose: str
    expiry: int
    session_id: str  # a link cookie has that of the session that requested it

    def encode(self) -> str:
        secret, payload = self.key.secret.get_secret_value(), f"{self.expiry}.{self.session_id}"
        signature = hmac.new(secret.encode(), f"{self.purpose} {payload}".encode(), "sha256")
        return f"{payload}.{signature.hexdigest()}"


def get_link_cookie_name(path: str) -> str:
    """Return the name of the cookie that authorizes reading `path`: also its token's purpose."""
    return f"examlens_link_{hashlib.sha256(path.encode()).hexdigest()[:32]}"


def issue_token(key: ApiKey, purpose: str, ttl_seconds: int, session_id: str | None = None) -> str:
    """Return an encoded token. Without `session_id`, it starts a new session."""
    expiry = int(time.time()) + ttl_seconds
    return Token(key, purpose, expiry, session_id or secrets.token_hex(16)).encode()


def verify_token(text: str, purpose: str, keys: Iterable[ApiKey]) -> Token | None:
    """Decode `text`, or return None if it has expired or none of `keys` signed it for `purpose`."""
    match = _TOKEN_PATTERN.fullmatch(text)
    if not match or (expiry := int(match[1])) < time.time():
        return None
    candidates = (Token(key, purpose, expiry, match[2]) for key in keys)
    return next((token for token in candidates if hmac.compare_digest(text, token.encode())), None)
