"""The webhook events that are still to be delivered.

The delivering processes renew a subscription in the database. So any process that finishes a job
records the event, whatever its settings, and a deployment without webhooks records nothing.
"""

from dataclasses import dataclass

from sqlalchemy import Connection, Table, func, literal, select

from examlens.storage.database import Database, generate_id
from examlens.storage.tables import jobs
from examlens.storage.tables import webhook_events as events
from examlens.storage.tables import webhook_subscription as subscription

RETENTION_SECONDS = 7 * 24 * 3600  # for an event, and for a subscription that is not renewed


@dataclass(frozen=True)
class Event:
    """The end of a job or an operation, or a change of a publication."""

    id: str
    created_at: float
    subject_type: str  # "job", "publication", or an operation's kind
    subject_id: str
    dataset_id: str | None
    status: str
    attempt: int


def register_subscription(database: Database) -> None:
    """Start or renew the recording of events."""
    with database.begin_transaction() as connection:
        connection.execute(
            subscription.update().values(expires_at=database.now + RETENTION_SECONDS)
        )


def record_event(connection: Connection, owner: Table, owner_id: str) -> None:
    """Record that a job or operation finished in this transaction, if there is a subscription."""
    is_subscribed = select(subscription).where(subscription.c.expires_at > owner.c.finished_at)
    subject_type = literal("job") if owner is jobs else owner.c.kind
    query = select(
        subject_type.label("subject_type"),
        owner.c.dataset_id,
        owner.c.status,
        owner.c.finished_at.label("created_at"),
    ).where(owner.c.id == owner_id, is_subscribed.exists())
    if owner is not jobs:
        query = query.where(owner.c.sends_webhook)
    if row := connection.execute(query).first():
        event = {"id": generate_id("msg"), "subject_id": owner_id, **row._asdict()}
        connection.execute(events.insert().values(attempt=0, due_at=row.created_at, **event))


def schedule_event(
    connection: Connection,
    publication_id: str,
    dataset_id: str,
    status: str,
    now: float,
    *,
    occurs_at: float | None = None,
) -> None:
    """Record a publication's event, if there is a subscription. `occurs_at` defaults to `now`."""
    if connection.execute(select(subscription).where(subscription.c.expires_at > now)).first():
        connection.execute(
            events.insert().values(
                id=generate_id("msg"),
                created_at=occurs_at or now,
                subject_type="publication",
                subject_id=publication_id,
                dataset_id=dataset_id,
                status=status,
                attempt=0,
                due_at=occurs_at or now,
            )
        )


def cancel_future_events(connection: Connection, subject_id: str, now: float) -> None:
    is_future = events.c.subject_id == subject_id, events.c.created_at > now
    connection.execute(events.delete().where(*is_future))


def claim_events(database: Database, limit: int, lease: float) -> list[Event]:
    """Claim due events. They are due again after `lease` seconds, in case this process dies."""
    due = select(events.c.id).where(events.c.due_at <= database.now).order_by(events.c.due_at)
    if not database.read(due.limit(1)):
        return []  # without the write lock, which an idle system should not take
    with database.begin_transaction() as connection:
        ids = connection.scalars(due.limit(limit).with_for_update(skip_locked=True)).all()
        claimed = connection.execute(
            events.update()
            .where(events.c.id.in_(ids))
            .values(attempt=events.c.attempt + 1, due_at=database.now + lease)
            .returning(*(column for column in events.c if column.name != "due_at"))
        )
        return [Event(**row) for row in claimed.mappings()]


def mark_delivered(database: Database, event: Event) -> None:
    with database.begin_transaction() as connection:
        connection.execute(events.delete().where(events.c.id == event.id))


def reschedule_event(database: Database, event: Event, seconds: float) -> None:
    """The attempt's number fences out a process whose lease has passed to another."""
    update = events.update().where(events.c.id == event.id, events.c.attempt == event.attempt)
    with database.begin_transaction() as connection:
        connection.execute(update.values(due_at=database.now + seconds))


def drop_expired(database: Database) -> list[str]:
    """Delete the events older than `RETENTION_SECONDS`, and return their subjects' ids."""
    expired = events.delete().where(events.c.created_at < database.now - RETENTION_SECONDS)
    with database.begin_transaction() as connection:
        return list(connection.scalars(expired.returning(events.c.subject_id)))


def get_backlog(database: Database) -> tuple[int, float]:
    """Return the number of undelivered events, and the age of the oldest in seconds."""
    age = func.coalesce(database.now - func.min(events.c.created_at), 0)
    count, seconds = database.read(
        select(func.count(), age).where(events.c.created_at <= database.now)
    )[0]
    return count, seconds
