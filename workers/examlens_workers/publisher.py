"""Sends one message for each ready task."""

import ssl
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from kombu import Connection

from examlens.core.logging import log
from examlens.core.settings import Settings
from examlens.storage.database import OUTAGES, Database
from examlens.storage.queue import messages, tasks
from examlens.storage.queue.messages import Message
from examlens_workers.broker import TASK, create_celery_app, get_queue_name


class BrokerUnavailableError(Exception):
    """The broker is unreachable or rejected the request. The reason is in the log."""


class Publisher:
    def __init__(self, broker_url: str, database: Database, grace: float) -> None:
        """A message counts as lost no earlier than `grace` seconds after it was sent."""
        self._database, self._grace = database, grace
        self._app = create_celery_app(broker_url)
        # Celery's defaults would retry for half a minute or more.
        self._app.conf.broker_transport_options |= {"max_retries": 0}
        self._connection: Connection | None = None
        self._lock = threading.Lock()  # a connection serves one thread at a time

    def send_ready(self) -> None:
        self.send(messages.take_unsent(self._database))

    def recover_lost_messages(self) -> None:
        """Recover stalled tasks and lost messages. This replaces Celery's redelivery."""
        tasks.recover_stalled_tasks(self._database)
        self.send_ready()
        self.send(messages.take_lost(self._database, self._get_queue_length, self._grace))

    def send(self, batch: list[Message]) -> None:
        def publish(connection: Connection) -> None:
            for message in batch:
                self._app.send_task(
                    TASK,
                    [message.owner_id, message.number],
                    queue=get_queue_name(message.queue),
                    shadow=f"examlens.{message.kind}",  # the name that monitors show
                    connection=connection,
                    retry=False,
                )

        if batch:
            self._call_broker(publish)

    def _get_queue_length(self, queue: str) -> int:
        def query_length(connection: Connection) -> int:
            with connection.default_channel.conn_or_acquire() as redis:  # type: ignore[attr-defined]
                return int(redis.llen(get_queue_name(queue)))

        return self._call_broker(query_length)

    def _call_broker[T](self, action: Callable[[Connection], T]) -> T:
        with self._lock:
            try:
                self._connection = self._connection or self._app.connection_for_write()
                return action(self._connection)
            except Exception as error:
                self._connection = None  # the next connection queries Sentinel for the master again
                if reason := _find_certificate_error(error):
                    log.error("the broker's certificate is refused", reason=reason)
                else:
                    log.warning("the broker is unreachable", exception=type(error).__name__)
                raise BrokerUnavailableError from None


class BackgroundPublisher:
    """The API's publisher. It runs in a thread, so an unresponsive broker blocks no request.

    It also repairs the queues, since workers that are scaled to zero cannot.
    """

    def __init__(self, settings: Settings, broker_url: str) -> None:
        self._poll_seconds = settings.poll_seconds
        self._publisher = Publisher(broker_url, Database(settings), settings.poll_seconds)
        self._wakeup_event, self._closed = threading.Event(), False

    def __enter__(self) -> Self:
        threading.Thread(target=self._run, daemon=True).start()
        return self

    def __exit__(self, *_error: object) -> None:
        self._closed = True

    def notify_workers(self, _owner_id: str, _task_count: int) -> None:
        """Send whatever is ready and unsent, of this job or any other."""
        self._wakeup_event.set()

    def _run(self) -> None:
        while not self._closed:
            self._wakeup_event.clear()
            with suppress_and_log_errors():
                self._publisher.recover_lost_messages()
            self._wakeup_event.wait(self._poll_seconds)


@contextmanager
def suppress_and_log_errors() -> Iterator[None]:
    """For periodic work, so that no error ends the loop."""
    try:
        yield
    except BrokerUnavailableError:
        pass
    except OUTAGES:
        log.warning("the database is unreachable")
    except Exception:
        log.exception("the queues could not be served")


def _find_certificate_error(error: BaseException | None) -> str | None:
    """Redis and Kombu each wrap the failure in an error type that they also use for outages."""
    while error:
        if isinstance(error, ssl.SSLCertVerificationError):
            return error.verify_message
        error = error.__cause__ or error.__context__
    return None
