"""Validates and normalizes the broker URL for Celery."""

import re
import ssl
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from kombu import Connection

from examlens.core.errors import ConfigurationError
from examlens.core.url_validation import build_malformed_url_error, check_url

_VARIABLE, _EXAMPLE = "EXAMLENS_BROKER_URL", "redis://:password@host:6379/0"
_SENTINEL_EXAMPLE = "sentinel://:password@host:26379/0?master_name=name"
# Celery supports other brokers, but would not verify their certificates.
_SCHEMES = ("redis", "rediss", "redis+socket", "sentinel")


def parse_broker_url(url: str) -> tuple[str, dict[str, Any]]:
    """Return the URL for Kombu, and the transport options that Sentinel needs."""
    # Kombu takes a list of URLs to fail over to, with `;` between them.
    urls = re.split(r";(?=[\w+]+://)", url)
    if not any(one_url.startswith("sentinel:") for one_url in urls):
        return ";".join(map(_validate_url, urls)), {}
    addresses = []
    options: dict[str, str] = {}
    for one_url in urls:
        check_url(one_url, _VARIABLE, _SENTINEL_EXAMPLE)
        address, _, query = one_url.partition("?")
        addresses.append(_validate_url(address))
        options |= dict(parse_qsl(query))
    master_name, password = options.pop("master_name", None), options.pop("sentinel_password", None)
    if options or not master_name or not all(one_url.startswith("sentinel:") for one_url in urls):
        raise build_malformed_url_error(_VARIABLE, _SENTINEL_EXAMPLE)
    sentinel_options = {"password": password, "socket_timeout": 2, "socket_connect_timeout": 2}
    return ";".join(addresses), {"master_name": master_name, "sentinel_kwargs": sentinel_options}


def _validate_url(url: str) -> str:
    check_url(url, _VARIABLE, _EXAMPLE)
    parts = urlsplit(url)
    # In redis://secret@host, Celery parses the secret as a user name, and logs it.
    if parts.scheme not in _SCHEMES or (parts.username and parts.password is None) or ";" in url:
        raise build_malformed_url_error(_VARIABLE, _EXAMPLE)
    if parts.scheme == "rediss":
        url = f"rediss://{parts.netloc}{parts.path}?{_require_tls_verification(parts.query)}"
    try:
        Connection(url)  # only parses; a traceback would otherwise quote an invalid option
    except KeyError, TypeError, ValueError:
        raise build_malformed_url_error(_VARIABLE, _EXAMPLE) from None
    return url


def _require_tls_verification(query: str) -> str:
    """Enable TLS verification in the URL: any `ssl_` option there overrides `broker_use_ssl`."""
    options = dict(parse_qsl(query))
    if options.setdefault("ssl_cert_reqs", "required") not in ("none", "CERT_NONE"):
        options.setdefault("ssl_check_hostname", "true")
    if ca_file := options.get("ssl_ca_certs"):
        try:
            ssl.create_default_context(cafile=ca_file)
        except OSError:  # at connection time, this would look like a broker outage
            raise ConfigurationError(
                f"In {_VARIABLE}, ssl_ca_certs must name a readable file of PEM certificates."
            ) from None
    return urlencode(options)
