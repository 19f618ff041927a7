"""Stored exams: a named table for the marks, one for the ids, and one for each attribute."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa
from sqlalchemy import (
    ColumnElement,
    Connection,
    Select,
    Table,
    and_,
    bindparam,
    exists,
    func,
    select,
    union_all,
)

from examlens.core.errors import NotFoundError, truncate
from examlens.core.principal import Principal
from examlens.exams.exam import CHUNK_SIZE, Contents, Texts
from examlens.exams.ratings import RatingTable
from examlens.exams.uploads.options import Reading
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.storage.codecs.mark_chunks import encode_marks, iter_decoded_marks
from examlens.storage.codecs.rating_chunks import decode_ratings, encode_ratings
from examlens.storage.codecs.text_chunks import (
    IdIndex,
    decode_ids,
    decode_joined_texts,
    decode_texts,
    encode_index,
    encode_texts,
)
from examlens.storage.contents import load_contents
from examlens.storage.database import (
    Database,
    generate_id,
    insert_all,
    select_page,
)
from examlens.storage.publications.locks import check_unpublished
from examlens.storage.repositories import audit
from examlens.storage.repositories.idempotency import RequestIdentity
from examlens.storage.repositories.revisions import (
    Revision,
    build_revision_not_found,
    insert_revision,
)
from examlens.storage.scope import match_scope
from examlens.storage.tables import (
    datasets,
    index_chunks,
    jobs,
    response_chunks,
    revised_chunks,
    revisions,
)

if TYPE_CHECKING:
    from examlens.ingest.validation.loaded_exam import LoadedExam

MARKS, IDS, RATINGS = "marks", "ids", "ratings"
_CHUNKS_PER_READ = 16


def select_current_chunks(
    build_condition: Callable[[Table], ColumnElement[bool]],
) -> list[Select[*tuple[Any, ...]]]:
    """Return the parts of a union that selects each `dataset` chunk as of a `revision`."""
    later, parts = revised_chunks.alias("later"), []
    for table in (response_chunks, revised_chunks):
        replaced = exists().where(
            *(later.c[key] == table.c[key] for key in ("dataset_id", "number", "name")),
            later.c.revision <= bindparam("revision"),
        )
        part = select(table.c.number, table.c.name, table.c.data)
        if table is revised_chunks:
            replaced = replaced.where(later.c.revision > table.c.revision)
            part = part.where(table.c.revision <= bindparam("revision"))
        is_of_dataset = table.c.dataset_id == bindparam("dataset")
        parts.append(part.where(is_of_dataset, build_condition(table), ~replaced))
    return parts


_CHUNKS = union_all(
    *select_current_chunks(
        lambda table: and_(
            table.c.name == bindparam("name"),
            table.c.number.between(bindparam("first"), bindparam("last")),
        )
    )
)
_CHUNKS_BY_NUMBER = union_all(
    *select_current_chunks(lambda table: table.c.number == bindparam("number"))
)
_INDEX = (
    select(index_chunks.c.data)
    .where(
        index_chunks.c.dataset_id == bindparam("dataset"),
        index_chunks.c.first_id <= bindparam("id"),
    )
    .order_by(index_chunks.c.first_id.desc())
    .limit(1)
)


def get_attribute_table(attribute: str) -> str:
    return f"attribute:{attribute}"


def select_readable(principal: Principal) -> Select[*tuple[Any, ...]]:
    """Select the ids of the datasets that `principal` can read."""
    return select(datasets.c.id).where(match_scope(principal, datasets.c.project))


def build_dataset_not_found(dataset_id: str) -> NotFoundError:
    return NotFoundError(f"There is no dataset '{truncate(dataset_id)}'.")


@dataclass(frozen=True)
class StoredExam:
    """An `Exam` that is read from the database a few chunks at a time, as of one revision.

    An erased examinee's id is empty.
    """

    database: Database
    id: str
    name: str | None
    created_at: float
    reading: Reading
    contents: Contents
    revision: int = 1
    first_chunk: int = 0  # above 0 in a later shard
    project: str | None = None

    def select_shard(self, indices: range) -> StoredExam:
        """Select `indices`, which start at a chunk boundary. Mark counts stay the whole exam's."""
        contents = self.contents.model_copy(update={"examinee_count": len(indices)})
        return replace(self, contents=contents, first_chunk=indices.start // CHUNK_SIZE)

    def iter_marks(self, items: Sequence[int]) -> Iterator[CodeMatrix]:
        return iter_decoded_marks(self.iter_chunks(MARKS), items)

    def iter_examinee_ids(self) -> Iterator[list[str]]:
        return map(decode_ids, self.iter_chunks(IDS))

    def iter_ratings(self) -> Iterator[RatingTable]:
        return map(decode_ratings, self.iter_chunks(RATINGS))

    def iter_attribute(self, name: str) -> Iterator[Texts]:
        return map(decode_texts, self.iter_chunks(get_attribute_table(name)))

    def load_texts(self, table: str, start: int, stop: int) -> pa.StringArray:
        """Load the ids or attribute values from `start` to `stop`. An erased one is null."""
        chunks = self.iter_chunks(table, range(start // CHUNK_SIZE, (stop - 1) // CHUNK_SIZE + 1))
        texts = decode_joined_texts(chunks)
        return texts.slice(start % CHUNK_SIZE, stop - start)

    def load_id_index(self, examinee_id: str) -> IdIndex | None:
        """Load the chunk of the index that would contain `examinee_id`."""
        rows = self.database.read(_INDEX, dataset=self.id, id=examinee_id.encode())
        return IdIndex(rows[0].data) if rows else None

    def find_examinee_index(self, examinee_id: str) -> int | None:
        index = self.load_id_index(examinee_id)
        examinee_index = index.find_index(examinee_id.encode()) if index else None
        # The index also has the late sheets of later revisions.
        if examinee_index is not None and examinee_index < self.contents.examinee_count:
            return examinee_index
        return None

    def load_chunks_by_number(self, number: int) -> dict[str, bytes]:
        """Load the chunks with this `number`, keyed by table name."""
        rows = self.database.read(
            _CHUNKS_BY_NUMBER, dataset=self.id, revision=self.revision, number=number
        )
        if not rows:
            raise build_dataset_not_found(self.id)
        return {row.name: row.data for row in rows}

    def iter_chunks(self, name: str, numbers: range | None = None) -> Iterator[bytes]:
        count = math.ceil(self.contents.examinee_count / CHUNK_SIZE)
        numbers = numbers or range(self.first_chunk, self.first_chunk + count)
        for first in numbers[::_CHUNKS_PER_READ]:
            last = min(first + _CHUNKS_PER_READ, numbers.stop) - 1
            rows = self.database.read(
                _CHUNKS, dataset=self.id, revision=self.revision, name=name, first=first, last=last
            )
            if not rows:
                raise build_dataset_not_found(self.id)
            yield from (row.data for row in sorted(rows, key=lambda row: row.number))


def save_dataset(
    database: Database, principal: Principal, exam: LoadedExam, idempotency_key: str | None = None
) -> str:
    """Store `exam` in the principal's project, in one transaction, and return its id."""
    api_key = principal.key_name
    identity = RequestIdentity.from_request(
        idempotency_key, exam.scheme, exam.contents.data_hash, exam.name or ""
    )

    def insert_dataset() -> str:
        dataset_id = generate_id("ds")
        # Encoded first, to keep SQLite's write lock short.
        rows = [{"dataset_id": dataset_id, **row} for row in _build_chunk_rows(exam)]
        index = [{"dataset_id": dataset_id, **row} for row in _build_index_rows(exam)]
        with database.begin_transaction() as connection:
            connection.execute(
                datasets.insert().values(
                    id=dataset_id,
                    created_at=time.time(),
                    name=exam.name,
                    project=principal.project,
                    reading=exam.reading.model_dump_json(),
                    contents=exam.contents.model_dump_json(),
                    **asdict(identity),
                )
            )
            insert_revision(connection, dataset_id, Revision.create_initial(api_key), exam.scheme)
            insert_all(connection, response_chunks, rows)
            insert_all(connection, index_chunks, index)
            audit.record_entry(connection, api_key, "dataset_created", dataset_id, name=exam.name)
        return dataset_id

    return identity.find_or_create(database, datasets, insert_dataset)


def _build_chunk_rows(exam: LoadedExam) -> Iterator[dict[str, Any]]:
    texts = {IDS: exam.responses.ids}
    texts |= {
        get_attribute_table(name): values for name, values in exam.responses.attributes.items()
    }
    for number, marks in enumerate(exam.iter_marks(range(len(exam.contents.tally)))):
        yield {"number": number, "name": MARKS, "data": encode_marks(marks)}
        for name, column in texts.items():
            data = encode_texts(column.slice(number * CHUNK_SIZE, CHUNK_SIZE).to_arrow())
            yield {"number": number, "name": name, "data": data}
    for number, ratings in enumerate(exam.iter_ratings() if exam.ratings else ()):
        yield {"number": number, "name": RATINGS, "data": encode_ratings(ratings)}


def _build_index_rows(exam: LoadedExam) -> Iterator[dict[str, Any]]:
    for ids, indices in exam.iter_id_index():
        yield {"first_id": ids[0].encode(), "data": encode_index(ids.to_arrow(), indices)}


def _select_last_revision(dataset_id: str, revision: int | None) -> Select[int]:
    """Select the number of the last revision up to `revision`."""
    query = select(func.max(revisions.c.number)).where(revisions.c.dataset_id == dataset_id)
    return query if revision is None else query.where(revisions.c.number <= revision)


def load_dataset(
    database: Database, principal: Principal, dataset_id: str, revision: int | None = None
) -> StoredExam:
    """Load the dataset as of `revision`, by default the latest."""
    columns = datasets.c.name, datasets.c.project, datasets.c.created_at, datasets.c.reading
    last_revision = _select_last_revision(dataset_id, revision).label("revision")
    query = select_readable(principal).add_columns(last_revision, *columns)
    for row in database.read(query.where(datasets.c.id == dataset_id)):
        if revision not in (None, row.revision):
            raise build_revision_not_found(dataset_id, revision or 1)
        reading = Reading.model_validate_json(row.reading)
        with database.engine.connect() as connection:
            if not (contents := load_contents(connection, dataset_id, row.revision)):
                break
        return StoredExam(
            database,
            dataset_id,
            row.name,
            row.created_at,
            reading,
            contents,
            row.revision,
            project=row.project,
        )
    raise build_dataset_not_found(dataset_id)


def lock_if_unchanged(connection: Connection, exam: StoredExam) -> bool:
    """Lock the dataset, and return whether no revision or erasure has followed `exam`."""
    dataset = select(datasets.c.id).where(datasets.c.id == exam.id)
    if not connection.scalar(dataset.with_for_update(key_share=True)):
        raise build_dataset_not_found(exam.id)
    if connection.scalar(_select_last_revision(exam.id, None)) != exam.revision:
        return False
    contents = load_contents(connection, exam.id, exam.revision)
    return contents is not None and contents.erased_count == exam.contents.erased_count


def list_dataset_ids(
    database: Database,
    principal: Principal,
    filters: dict[str, str],
    before: str | None,
    limit: int,
) -> list[str]:
    query = select_page(select_readable(principal), datasets, filters, before, limit)
    return [row.id for row in database.read(query)]


def rename_dataset(database: Database, principal: Principal, dataset_id: str, name: str) -> None:
    """Set the dataset's name, and audit the change unless the name is unchanged."""
    query = select_readable(principal).with_only_columns(datasets.c.id)
    if not database.read(query.where(datasets.c.id == dataset_id)):
        raise build_dataset_not_found(dataset_id)
    update = datasets.update().where(
        datasets.c.id == dataset_id, datasets.c.name.is_distinct_from(name)
    )
    with database.begin_transaction() as connection:
        if connection.execute(update.values(name=name)).rowcount:
            audit.record_entry(
                connection, principal.key_name, "dataset_renamed", dataset_id, name=name
            )


def delete_dataset(
    database: Database, principal: Principal, dataset_id: str, reason: str | None = None
) -> None:
    """Delete the dataset with its jobs and scores. A running worker can no longer store any."""
    query = select_readable(principal).with_only_columns(datasets.c.project)
    if not (rows := database.read(query.where(datasets.c.id == dataset_id))):
        raise build_dataset_not_found(dataset_id)
    with database.begin_transaction() as connection:
        # Jobs first, in the order in which a finishing worker takes its locks.
        dataset_jobs = select(jobs.c.id).where(jobs.c.dataset_id == dataset_id).order_by(jobs.c.id)
        connection.execute(dataset_jobs.with_for_update()).all()
        check_unpublished(connection, "dataset", dataset_id)
        if not connection.execute(datasets.delete().where(datasets.c.id == dataset_id)).rowcount:
            raise build_dataset_not_found(dataset_id)
        audit.record_entry(
            connection,
            principal.key_name,
            "dataset_deleted",
            dataset_id,
            reason,
            project=rows[0].project,
        )
    database.erase_log()
