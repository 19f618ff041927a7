"""The Celery app, and its queues in Redis."""

import os
from collections.abc import Iterable

from celery import Celery

from examlens.storage.queue.scheduling import QUEUES, QueueScheduler
from examlens_workers.broker_url import parse_broker_url

TASK = "examlens.run_task"
_PREFIX = "examlens."


def get_queue_name(queue: str) -> str:
    """Return the queue's name in Celery, which is also that of its list in Redis."""
    return _PREFIX + queue


def create_celery_app(broker_url: str) -> Celery:
    url, sentinel_options = parse_broker_url(broker_url)
    # Celery would prefer these, unchecked, to the URL that it is given.
    for variable in ("CELERY_BROKER_URL", "CELERY_BROKER_READ_URL", "CELERY_BROKER_WRITE_URL"):
        os.environ.pop(variable, None)
    app = Celery("examlens", set_as_current=False)
    app.conf.update(
        broker_url=url,  # the only URL setting whose password Celery hides from monitors
        broker_connection_max_retries=None,
        broker_transport_options={
            "socket_connect_timeout": 2,
            "socket_timeout": 2,
            "socket_keepalive": True,
            "queue_order_strategy": f"{__name__}:{QueueOrder.__name__}",
            **sentinel_options,
        },
        task_queues={
            get_queue_name(queue): {"routing_key": get_queue_name(queue)} for queue in QUEUES
        },
        task_default_queue=get_queue_name(QUEUES[0]),
        task_ignore_result=True,
        task_send_sent_event=True,
        worker_send_task_events=True,
        # A busy worker must not prefetch a message that an idle one could process.
        worker_disable_prefetch=True,
        worker_prefetch_multiplier=1,
        worker_proc_alive_timeout=60,  # a spawned process has NumPy and SciPy to import
    )
    return app


class QueueOrder:
    """`QueueScheduler`, behind the interface of `kombu.utils.scheduling.round_robin_cycle`.

    Kombu's own strategies would either starve large jobs or make small ones wait for them.
    """

    def __init__(self) -> None:
        self.update([])

    def update(self, names: Iterable[str]) -> None:
        self._names = list(names)
        # Kombu also orders the queues of replies to remote control with this class.
        self._control_queues = [
            name for name in self._names if name not in map(get_queue_name, QUEUES)
        ]
        self._scheduler = QueueScheduler(
            queue for queue in QUEUES if get_queue_name(queue) in self._names
        )

    def consume(self, count: int) -> list[str]:
        return [*map(get_queue_name, self._scheduler.get_order()), *self._control_queues][:count]

    def rotate(self, last_used: str) -> None:
        if last_used in self._names and last_used not in self._control_queues:
            self._scheduler.record_claim(last_used.removeprefix(_PREFIX))
