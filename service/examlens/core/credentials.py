"""The credentials that `serve` generates when `EXAMLENS_API_KEYS` is unset.

They are files in the data directory, so all API processes that use the directory share them.
"""

import hashlib
import os
import re
import secrets
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from examlens.core.errors import ConfigurationError

KEY_FILE_NAME = "api-key"
SIGN_IN_TOKEN_TTL_SECONDS = 15 * 60


def load_or_generate_key(data_directory: Path) -> str:
    """Return the generated key's secret, creating its file if that does not exist."""
    key_path = data_directory / KEY_FILE_NAME
    try:
        if not key_path.exists():
            _generate_key(key_path)
        secret = key_path.read_bytes().strip()
    except OSError as error:
        raise ConfigurationError(
            f"Cannot access the API key file {key_path.absolute()}: {error.strerror}. "
            "Set EXAMLENS_DATA_DIR to a writable directory, or set EXAMLENS_API_KEYS."
        ) from None
    if not re.fullmatch(rb"[!-~]{16,}", secret):
        raise ConfigurationError(
            f"{key_path.absolute()} must contain a key of at least 16 printable ASCII characters. "
            "Delete the file to generate a new key."
        )
    return secret.decode()


def _generate_key(key_path: Path) -> None:
    """Link a complete file to `key_path`, so that concurrent callers all read the same key."""
    key_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=key_path.parent) as key_file:  # mode 0600
        print(secrets.token_hex(24), file=key_file, flush=True)
        os.fsync(key_file.fileno())
        with suppress(FileExistsError):
            key_path.hardlink_to(key_file.name)


class SignInTokenStore:
    """Single-use tokens for sign-in links, which may be captured in a log with standard output.

    An unused token is an empty file named by its SHA-256 digest.
    """

    def __init__(self, data_directory: Path) -> None:
        self._directory = data_directory / "sign-in-tokens"

    def issue_token(self) -> str:
        self._directory.mkdir(mode=0o700, exist_ok=True)
        for token_path in self._directory.iterdir():
            with suppress(FileNotFoundError):  # another process has deleted it
                if _is_expired(token_path):
                    token_path.unlink()
        token = secrets.token_hex(16)
        self._get_path(token).touch(mode=0o600)
        return token

    def redeem_token(self, token: str) -> bool:
        """Invalidate `token`, and return whether it was valid. Only one caller can unlink it."""
        token_path = self._get_path(token)
        try:
            is_valid = not _is_expired(token_path)
            token_path.unlink()
        except FileNotFoundError:
            return False
        return is_valid

    def _get_path(self, token: str) -> Path:
        return self._directory / hashlib.sha256(token.encode()).hexdigest()


def _is_expired(token_path: Path) -> bool:
    return time.time() - token_path.stat().st_mtime > SIGN_IN_TOKEN_TTL_SECONDS
