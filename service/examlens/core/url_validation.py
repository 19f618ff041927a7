"""Checks of URLs and hosts. A library must not mistake part of a password for text to display."""

import ipaddress
import re
from urllib.parse import urlsplit

from examlens.core.errors import ConfigurationError

# Each ends the password for some parser, or makes it fail and quote it. Kombu splits at `;`.
_NEEDS_ENCODING = re.compile(r"[/?#\[\];]|[^!-~]")


def check_url(url: str, variable: str, example: str) -> None:
    """No message quotes the URL, because any part of a malformed URL may be secret."""
    start = re.match(r"[A-Za-z][\w+]*://", url, re.ASCII)
    if not start:
        raise build_malformed_url_error(variable, example)
    # Whatever comes before the last @ may have been meant as the user and the password.
    credentials = url[start.end() :].rpartition("@")[0]
    if _NEEDS_ENCODING.search(credentials) or "@" in credentials.partition(":")[2]:
        raise ConfigurationError(
            f"In {variable}, percent-encode the user, the password and any @ after them: "
            "write @ as %40, / as %2F, # as %23, ? as %3F, and so on."
        )
    try:
        # A truncated URL has the start of its password where the port should be.
        _ = urlsplit(f"//{url[start.end() :]}").port
    except ValueError:
        raise build_malformed_url_error(variable, example) from None


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


def build_malformed_url_error(variable: str, example: str) -> ConfigurationError:
    return ConfigurationError(
        f"{variable} must look like {example}, with only known options. "
        "If it holds a password, percent-encode that."
    )
