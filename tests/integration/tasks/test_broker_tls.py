"""A `rediss://` broker receives the password only after its certificate is verified."""

from contextlib import suppress

import pytest
from kombu import pools
from structlog.testing import capture_logs

from examlens.core.errors import ConfigurationError
from examlens.core.settings import Settings
from examlens.storage.database import Database
from examlens.storage.queue.messages import Message
from examlens.storage.schema import migrate
from examlens_workers.broker import create_celery_app
from examlens_workers.publisher import BrokerUnavailableError, Publisher
from tests.support.infrastructure.servers import CeleryWorker, Redis, wait_until


@pytest.fixture(scope="module")
def brokers():
    with (
        Redis("s3cret", tls_for="IP:127.0.0.1") as named,
        Redis("s3cret", tls_for="DNS:other.invalid") as misnamed,
    ):
        yield {"named": named, "misnamed": misnamed}


def count_logins(client):
    stats = client.info("commandstats")
    return sum(stats.get(f"cmdstat_{name}", {}).get("calls", 0) for name in ("auth", "hello"))


def publish(broker, url):
    """Return the number of messages received, whether a login occurred, and the log."""
    pools.reset()  # Kombu would reuse an earlier test's connection, whatever its TLS options
    with broker.create_client() as client, capture_logs() as log:
        client.flushall()
        before = count_logins(client)
        with suppress(BrokerUnavailableError):
            Publisher(url, database=None, grace=1).send([Message("job", 0, "section", "small")])
        return client.llen("examlens.small"), count_logins(client) > before, log


@pytest.mark.parametrize(
    ("name", "url", "reason"),
    [
        ("named", "{url}", "issuer"),
        ("named", "{url}?ssl_cert_reqs=#note", "issuer"),
        ("named", "{url}?ssl_check_hostname=false", "issuer"),
        ("named", "{url};{url}", "issuer"),
        ("misnamed", "{url}?ssl_ca_certs={ca}", "mismatch"),
    ],
)
def test_the_publisher_keeps_its_password_from_an_unverified_broker(brokers, name, url, reason):
    broker = brokers[name]
    messages, logged_in, (event,) = publish(broker, url.format(url=broker.url, ca=broker.ca))
    assert (messages, logged_in) == (0, False)
    assert event["event"] == "the broker's certificate is refused"
    assert reason in event["reason"]


@pytest.mark.parametrize(
    ("name", "query"),
    [
        ("named", "ssl_ca_certs={ca}"),
        ("misnamed", "ssl_ca_certs={ca}&ssl_check_hostname=false"),
        ("misnamed", "ssl_cert_reqs=none"),
    ],
)
def test_the_url_can_name_a_private_ca_or_opt_out(brokers, name, query):
    broker = brokers[name]
    assert publish(broker, f"{broker.url}?{query.format(ca=broker.ca)}") == (1, True, [])


def test_a_missing_ca_file_is_rejected_at_startup(brokers, tmp_path):
    with pytest.raises(ConfigurationError, match="ssl_ca_certs must name a readable file"):
        create_celery_app(f"{brokers['named'].url}?ssl_ca_certs={tmp_path}/ca.pem")


def test_a_worker_keeps_its_password_from_an_unverified_broker(brokers, tmp_path):
    broker = brokers["named"]
    migrate(Database(Settings(data_dir=tmp_path)))
    # Celery's own variable must not bypass the check.
    urls = {"EXAMLENS_BROKER_URL": broker.url, "CELERY_BROKER_READ_URL": broker.url}
    with broker.create_client() as client:
        before = count_logins(client)
        with CeleryWorker(1, EXAMLENS_DATA_DIR=tmp_path, **urls) as worker:
            wait_until(lambda: "verify failed" in worker.output or count_logins(client) > before)
            assert count_logins(client) == before
            assert "s3cret" not in worker.output
