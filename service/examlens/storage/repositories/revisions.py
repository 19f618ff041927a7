"""The revisions of a dataset's key and sheets. Only an erasure changes a row."""

from dataclasses import asdict
from datetime import UTC, datetime

from pydantic import TypeAdapter
from sqlalchemy import Connection, select

from examlens.analysis.revisions.impact import Change, Impact
from examlens.core.documents import Document
from examlens.core.errors import NotFoundError, truncate
from examlens.exams.exam import Contents
from examlens.exams.revisions.points import PointChange
from examlens.exams.scheme import Scheme
from examlens.storage.contents import encode_contents
from examlens.storage.database import Database
from examlens.storage.repositories import audit
from examlens.storage.repositories.calibrations import mark_superseded
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.storage.tables import revisions


class ChangedSheet(Document):
    """What a revision changed on one sheet."""

    examinee_id: str
    """The id of the examinee whose sheet changed."""
    late: bool
    """Whether this is a late sheet, which the revision added."""
    item_ids: list[str]
    """The ids of the items whose marks changed."""
    attributes: list[str]
    """The names of the attributes that changed."""


_CHANGES, _SHEETS = TypeAdapter(list[Change]), TypeAdapter(list[ChangedSheet])


class Revision(Document):
    """One immutable state of a dataset's key and sheets."""

    revision: int
    """The revision's number. The upload is revision 1."""
    reason: str
    """Why the revision was made."""
    author: str | None
    """Who made the revision, as the request stated it, or else the name of the API key."""
    api_key: str | None
    """The name of the API key that was used."""
    created_at: datetime
    """When the revision was made."""
    changes: list[Change]
    """How the key differs from that of the previous revision."""
    points: PointChange | None = None
    """The points that the revision changed, if any."""
    sheets: list[ChangedSheet] = []
    """The answer sheets that the revision corrected or added."""
    examinees_changed: int
    """The number of examinees whose rule-based score the revision changed."""

    @classmethod
    def create_initial(cls, api_key: str | None) -> Revision:
        return cls(
            revision=1,
            reason="The key as uploaded.",
            author=api_key,
            api_key=api_key,
            created_at=datetime.now(UTC),
            changes=[],
            examinees_changed=0,
        )


def insert_revision(
    connection: Connection,
    dataset_id: str,
    revision: Revision,
    scheme: Scheme,
    contents: Contents | None = None,
) -> None:
    """Insert a revision. Pass `contents` only if it changes sheets."""
    connection.execute(
        revisions.insert().values(
            dataset_id=dataset_id,
            number=revision.revision,
            created_at=revision.created_at.timestamp(),
            changes=_CHANGES.dump_json(revision.changes).decode(),
            points=revision.points and revision.points.model_dump_json(),
            scheme=scheme.model_dump_json(),
            sheets=_SHEETS.dump_json(revision.sheets).decode(),
            contents=contents
            and encode_contents(connection, dataset_id, revision.revision, contents),
            **revision.model_dump(include={"reason", "author", "api_key", "examinees_changed"}),
        )
    )
    mark_superseded(connection, dataset_id)
    if revision.revision > 1:  # the first is the upload, which has its own entry
        audit.record_entry(
            connection,
            revision.api_key,
            "dataset_revised",
            dataset_id,
            revision.reason,
            item_ids=[change.item_id for change in revision.changes],
            **revision.model_dump(include={"points"}, exclude_none=True),
            **revision.model_dump(include={"revision", "author", "examinees_changed"}),
        )


def store_idempotent_reply(
    connection: Connection, dataset_id: str, number: int, identity: RequestIdentity, impact: Impact
) -> None:
    """Store with revision `number` what `find_idempotent_reply` needs to answer a retry."""
    is_revision = revisions.c.dataset_id == dataset_id, revisions.c.number == number
    values = asdict(identity) | {"impact": impact.model_dump_json()}
    connection.execute(revisions.update().where(*is_revision).values(values))


def find_idempotent_reply(
    database: Database, dataset_id: str, identity: RequestIdentity
) -> tuple[Revision, Impact] | None:
    """Return the dataset's revision that was stored under the same idempotency key, if any."""
    if identity.idempotency_key is None:
        return None
    query = select(revisions.c.number, revisions.c.request_hash, revisions.c.impact).where(
        revisions.c.dataset_id == dataset_id,
        revisions.c.idempotency_key == identity.idempotency_key,
    )
    for row in database.read(query):
        identity.check_request_hash(row.request_hash)
        for revision in list_revisions(database, dataset_id, row.number, 1):
            return revision, Impact.model_validate_json(row.impact)
    return None


def load_scheme(
    database: Database, dataset_id: str, number: int | None = None
) -> tuple[int, Scheme]:
    """Load the number and scheme of revision `number`, by default the latest."""
    query = select(revisions.c.number, revisions.c.scheme).where(
        revisions.c.dataset_id == dataset_id
    )
    if number is not None:
        query = query.where(revisions.c.number == number)
    for row in database.read(query.order_by(revisions.c.number.desc()).limit(1)):
        return row.number, Scheme.model_validate_json(row.scheme)
    raise build_revision_not_found(dataset_id, number or 1)


def build_revision_not_found(dataset_id: str, number: int) -> NotFoundError:
    return NotFoundError(f"There is no revision {number} of dataset '{truncate(dataset_id)}'.")


def list_revisions(database: Database, dataset_id: str, first: int, limit: int) -> list[Revision]:
    large_columns = ("scheme", "contents", "impact")
    query = (
        select(*(column for column in revisions.c if column.name not in large_columns))
        .where(revisions.c.dataset_id == dataset_id, revisions.c.number >= first)
        .order_by(revisions.c.number)
    )
    return [
        Revision(
            revision=row.number,
            reason=row.reason,
            author=row.author,
            api_key=row.api_key,
            created_at=row.created_at,
            changes=_CHANGES.validate_json(row.changes),
            points=row.points and PointChange.model_validate_json(row.points),
            sheets=_SHEETS.validate_json(row.sheets or "[]"),
            examinees_changed=row.examinees_changed,
        )
        for row in database.read(query.limit(limit))
    ]
