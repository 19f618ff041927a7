"""Delivers the outbox's events, by the Standard Webhooks specification (standardwebhooks.com).

The receiver's URL may hold a token, so neither it nor an error's message is ever logged.
"""

import asyncio
import base64
import json
import random
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import httpx2
from pydantic import SecretStr
from standardwebhooks import Webhook

from examlens import __version__
from examlens.core.errors import ConfigurationError
from examlens.core.logging import log
from examlens.core.settings import Settings
from examlens.core.url_validation import check_url
from examlens.storage.database import Database
from examlens.storage.queue import outbox

TIMEOUT_SECONDS = 15.0  # for a whole attempt; the specification recommends 15 to 30
MAX_DELAY_SECONDS = 3600
_POLL_SECONDS = 0.5
_RENEWAL_SECONDS = 3600
_GRACE_SECONDS = 1  # for in-flight attempts at shutdown
_MAX_IN_FLIGHT = 8
_MIN_KEY_BYTES, _MAX_KEY_BYTES = 24, 64  # from the specification


@contextmanager
def run_delivery_thread(settings: Settings, database: Database) -> Iterator[None]:
    """Deliver events in a background thread, if a webhook URL is configured."""
    if not settings.webhook_url:
        yield
        return
    sender = _Sender(
        database, _parse_url(settings.webhook_url), _create_signer(settings.webhook_secret)
    )
    sender.renew_subscription()  # before this process can end a job
    thread = threading.Thread(target=lambda: asyncio.run(sender.run()), daemon=True)
    thread.start()
    try:
        yield
    finally:
        sender.stopping.set()
        thread.join(_POLL_SECONDS + 2 * _GRACE_SECONDS)


def compute_retry_delay(attempt: int, retry_after: str = "") -> float:
    """Return the delay in seconds: exponential backoff, or `retry_after` if that is longer.

    The jitter spreads the retries of events that failed together.
    """
    backoff = min(2 ** (attempt - 1), MAX_DELAY_SECONDS) * random.uniform(0.5, 1)
    requested_delay = float(retry_after) if retry_after.isdecimal() else 0
    return float(max(backoff, min(requested_delay, MAX_DELAY_SECONDS)))


class _Sender:
    def __init__(self, database: Database, url: httpx2.URL, signer: Webhook) -> None:
        self.database, self.url, self.signer = database, url, signer
        self.stopping = threading.Event()
        self.next_renewal = 0.0
        self.client = _create_client()

    def renew_subscription(self) -> None:
        outbox.register_subscription(self.database)
        for subject_id in outbox.drop_expired(self.database):
            log.error("webhook expired", subject_id=subject_id)
        self.next_renewal = time.monotonic() + _RENEWAL_SECONDS

    async def run(self) -> None:
        in_flight: set[asyncio.Task[None]] = set()
        async with self.client:
            while not self.stopping.is_set():
                for event in self._claim(_MAX_IN_FLIGHT - len(in_flight)):
                    in_flight.add(asyncio.create_task(self._deliver(event)))
                if in_flight:
                    _, in_flight = await asyncio.wait(
                        in_flight, timeout=_POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED
                    )
                else:
                    self.stopping.wait(_POLL_SECONDS)
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.gather(*in_flight), _GRACE_SECONDS)

    def _claim(self, limit: int) -> list[outbox.Event]:
        try:
            if time.monotonic() > self.next_renewal:
                self.renew_subscription()
            return (
                outbox.claim_events(self.database, limit, lease=2 * TIMEOUT_SECONDS)
                if limit
                else []
            )
        except Exception:  # delivery must survive any database error
            log.warning("cannot read the webhook outbox", exc_info=True)
            self.stopping.wait(4 * _POLL_SECONDS)
            return []

    async def _deliver(self, event: outbox.Event) -> None:
        attempt_log = log.bind(webhook_id=event.id, attempt=event.attempt, **_get_subject(event))
        delivered, retry_after = False, ""
        try:
            response = await self._post(event)
        except Exception as error:  # a timeout, or a network, TLS or HTTP error
            attempt_log.warning("webhook not delivered", exception=type(error).__name__)
        else:
            delivered, retry_after = response.is_success, response.headers.get("retry-after", "")
            if not delivered:
                attempt_log.warning("webhook not delivered", status=response.status_code)
        try:
            if delivered:
                attempt_log.info("webhook delivered")
                outbox.mark_delivered(self.database, event)
            else:
                outbox.reschedule_event(
                    self.database, event, compute_retry_delay(event.attempt, retry_after)
                )
        except Exception:  # the event is retried when its lease expires
            attempt_log.warning("cannot update the webhook outbox", exc_info=True)

    async def _post(self, event: outbox.Event) -> httpx2.Response:
        body, now = _build_payload(event), datetime.now(UTC)
        headers = {
            "webhook-id": event.id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": self.signer.sign(event.id, now, body),
        }
        # Streamed, so that the response body, which may be of any size, is never read.
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            self.client.stream("POST", self.url, content=body, headers=headers) as response,
        ):
            return response


def _create_client() -> httpx2.AsyncClient:
    try:
        return httpx2.AsyncClient(
            headers={"content-type": "application/json", "user-agent": f"examlens/{__version__}"},
            follow_redirects=False,
            timeout=None,  # this would limit each read; `_post` limits the whole attempt
        )
    except OSError, ValueError, ImportError, httpx2.InvalidURL:  # they may quote a proxy's URL
        raise ConfigurationError(
            "Webhooks cannot be sent with these SSL_CERT_FILE, HTTP_PROXY, HTTPS_PROXY and "
            "ALL_PROXY settings. The file must hold certificates, and a proxy must be an HTTP one."
        ) from None


def _get_subject(event: outbox.Event) -> dict[str, str]:
    return {f"{event.subject_type}_id": event.subject_id}


def _build_payload(event: outbox.Event) -> str:
    ended_at = datetime.fromtimestamp(event.created_at, UTC)
    dataset = {"dataset_id": event.dataset_id} if event.dataset_id else {}
    payload = {
        "type": f"{event.subject_type}.{event.status}",
        "timestamp": ended_at.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
        "data": _get_subject(event) | dataset | {"status": event.status},
    }
    return json.dumps(payload, separators=(",", ":"))


def _parse_url(setting: SecretStr) -> httpx2.URL:
    text, example = setting.get_secret_value().strip(), "https://host/path"
    check_url(text, "EXAMLENS_WEBHOOK_URL", example)
    with suppress(httpx2.InvalidURL, ValueError):
        url = httpx2.URL(text)
        if url.scheme in ("http", "https") and url.host and " " not in text:
            return url
    raise ConfigurationError(f"EXAMLENS_WEBHOOK_URL must look like {example}.")


def _create_signer(setting: SecretStr | None) -> Webhook:
    secret = setting.get_secret_value().strip() if setting else ""
    # The library would skip characters that are not base64, and sign with the rest.
    with suppress(ValueError):
        key = base64.b64decode(secret.removeprefix("whsec_"), validate=True)
        if secret.startswith("whsec_") and _MIN_KEY_BYTES <= len(key) <= _MAX_KEY_BYTES:
            return Webhook(key)
    raise ConfigurationError(
        "Webhooks need EXAMLENS_WEBHOOK_SECRET: whsec_ and then the base64 of "
        f"{_MIN_KEY_BYTES} to {_MAX_KEY_BYTES} random bytes. "
        'To make one: echo "whsec_$(openssl rand -base64 32)"'
    )
