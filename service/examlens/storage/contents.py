"""The `Contents` of each revision of a dataset.

The upload stores a snapshot, and a revision that changes sheets stores a delta. It stores a
snapshot instead once the deltas since the last snapshot would be larger than one. So storage is at
most about twice that of the deltas alone, and a read parses at most twice a snapshot's size.
"""

from collections.abc import Callable

from sqlalchemy import Connection, bindparam, func, literal_column, select, union_all

from examlens.exams.exam import Contents
from examlens.storage.codecs.contents_deltas import DELTA_PREFIX, apply_deltas, encode_delta
from examlens.storage.tables import datasets, revisions

_IN_HISTORY = (
    revisions.c.dataset_id == bindparam("dataset"),
    revisions.c.number <= bindparam("revision"),
    revisions.c.contents.is_not(None),
)
_LAST_SNAPSHOT = (
    select(revisions.c.number)
    .where(*_IN_HISTORY, func.substr(revisions.c.contents, 1, 1) != DELTA_PREFIX)
    .order_by(revisions.c.number.desc())
    .limit(1)
    .correlate(None)
    .scalar_subquery()
)
# One statement, so that it sees all or none of a concurrent erasure's changes.
_DOCUMENTS = union_all(
    select(literal_column("1").label("number"), datasets.c.contents).where(
        datasets.c.id == bindparam("dataset"), _LAST_SNAPSHOT.is_(None)
    ),
    select(revisions.c.number, revisions.c.contents).where(
        *_IN_HISTORY, revisions.c.number >= func.coalesce(_LAST_SNAPSHOT, 1)
    ),
)


def _load_documents(connection: Connection, dataset_id: str, revision: int) -> list[str]:
    """Load the last snapshot up to `revision`, followed by the deltas since."""
    rows = connection.execute(_DOCUMENTS, {"dataset": dataset_id, "revision": revision})
    return [row.contents for row in sorted(rows, key=lambda row: row.number)]


def load_contents(connection: Connection, dataset_id: str, revision: int) -> Contents | None:
    """Return None if the dataset has been deleted."""
    if not (documents := _load_documents(connection, dataset_id, revision)):
        return None
    return apply_deltas(Contents.model_validate_json(documents[0]), documents[1:])


def encode_contents(
    connection: Connection, dataset_id: str, revision: int, contents: Contents
) -> str:
    """Return the document to store with the new `revision`. The caller holds the dataset's lock."""
    snapshot, *deltas = _load_documents(connection, dataset_id, revision - 1)
    delta = encode_delta(apply_deltas(Contents.model_validate_json(snapshot), deltas), contents)
    if len(delta) + sum(map(len, deltas)) > len(snapshot):
        return contents.model_dump_json()
    return delta


def rewrite_contents(
    connection: Connection, dataset_id: str, transform: Callable[[int, Contents], Contents]
) -> Contents:
    """Replace the contents that each revision stored, in order, and return the latest ones.

    `transform` takes the revision's number and its contents, which it must not mutate.
    """
    is_dataset, is_of_dataset = datasets.c.id == dataset_id, revisions.c.dataset_id == dataset_id
    uploaded = connection.execute(select(datasets.c.contents).where(is_dataset)).scalar_one()
    original = Contents.model_validate_json(uploaded)
    rewritten = transform(1, original)
    connection.execute(
        datasets.update().where(is_dataset).values(contents=rewritten.model_dump_json())
    )
    query = select(revisions.c.number, revisions.c.contents).where(
        is_of_dataset, revisions.c.contents.is_not(None)
    )
    for number, stored in connection.execute(query.order_by(revisions.c.number)).all():
        is_delta = stored.startswith(DELTA_PREFIX)
        original = (
            apply_deltas(original, [stored]) if is_delta else Contents.model_validate_json(stored)
        )
        previous, rewritten = rewritten, transform(number, original)
        document = encode_delta(previous, rewritten) if is_delta else rewritten.model_dump_json()
        if document != stored:
            revision = revisions.update().where(is_of_dataset, revisions.c.number == number)
            connection.execute(revision.values(contents=document))
    return rewritten
