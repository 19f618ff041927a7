"""Finds the ready tasks that need a broker message.

A task is marked as sent before its message is published, so that only one publisher sends it.
A message that then fails is recovered in the same way as one that the broker has lost.
"""

from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import ColumnElement, select, tuple_

from examlens.storage.database import Database
from examlens.storage.queue.scheduling import QUEUES
from examlens.storage.tables import tasks

_READY = tasks.c.status == "queued"
_KEYS = select(tasks.c.owner_id, tasks.c.number)
_KEY = tuple_(tasks.c.owner_id, tasks.c.number)
_MAX_RESENT = 1000  # in one round, which keeps the statement small


class Message(NamedTuple):
    owner_id: str
    number: int
    kind: str
    queue: str


def take_unsent(database: Database) -> list[Message]:
    return _mark_sent(database, tasks.c.sent_at.is_(None))


def take_lost(
    database: Database, get_length: Callable[[str], int], grace_seconds: float
) -> list[Message]:
    """Return the messages to publish again. `get_length` returns a broker queue's length.

    Age does not imply loss in a long backlog. But a queue with fewer messages than tasks has
    lost some, and since it is FIFO, the missing ones are the oldest. Only the difference is
    published again, so duplicates cannot accumulate.
    """
    overdue = tasks.c.sent_at < database.now - grace_seconds
    lost: list[Message] = []
    for queue in QUEUES:
        sent = _KEYS.where(_READY, tasks.c.queue == queue, tasks.c.sent_at.is_not(None))
        waiting = database.read(sent.order_by(tasks.c.sent_at, tasks.c.owner_id, tasks.c.number))
        if waiting and (missing := len(waiting) - get_length(queue)) > 0:
            oldest = [tuple(key) for key in waiting[: min(missing, _MAX_RESENT)]]
            lost += _mark_sent(database, overdue & _KEY.in_(oldest))
    return lost


def _mark_sent(database: Database, condition: ColumnElement[bool]) -> list[Message]:
    keys = _KEYS.where(_READY, condition)
    if not database.read(keys.limit(1)):
        return []  # without taking SQLite's one write lock
    # No owner is locked here, so waiting for a task's lock could deadlock.
    unlocked = keys.with_for_update(skip_locked=True).correlate(None)
    update = tasks.update().where(_KEY.in_(unlocked))
    with database.begin_transaction() as connection:
        # One timestamp for all, so that `take_lost` sorts them in publication order.
        now = connection.scalar(select(database.now))
        marked = connection.execute(update.values(sent_at=now).returning(*tasks.c[Message._fields]))
        return sorted(Message(*row) for row in marked)
