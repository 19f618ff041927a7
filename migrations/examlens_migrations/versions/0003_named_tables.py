"""Store responses and results as named Arrow tables, and give each task its kind.

The layouts are written out here as they are at version 1, so that later ones cannot change this.
Each old chunk is deleted as it is moved, so that SQLite can reuse its pages.
"""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"

_CHUNK = 2048  # examinees
_UNFINISHED = ("queued", "running")
_SUMMARY_NEEDS = json.dumps(["section", "totals"])


def upgrade() -> None:
    _create_tables()
    for dataset in _rows("datasets"):
        _move_responses(dataset.id, json.loads(dataset.contents))
        _move_index(dataset.id)
    for job in _rows("jobs"):
        _name_tasks(job)
        if job.status == "succeeded":
            _move_results(job.id)
        elif job.status in _UNFINISHED:
            _restart(job.id)
    for table in ("dataset_chunks", "examinee_index", "score_chunks"):
        op.drop_table(table)
    with op.batch_alter_table("tasks") as tasks:
        for column in ("score_format", "calibration", "summary"):
            tasks.drop_column(column)
        for column in ("kind", "needs"):
            tasks.alter_column(column, existing_type=sa.Text(), nullable=False)


def _create_tables() -> None:
    def create(table: str, owner: str, keys: dict[str, Any], value: sa.Column[Any]) -> None:
        keys = {f"{owner}_id": sa.Text()} | keys
        op.create_table(
            table,
            *(
                sa.Column(name, kind, autoincrement=False, nullable=False)
                for name, kind in keys.items()
            ),
            value,
            sa.ForeignKeyConstraint(
                [f"{owner}_id"],
                [f"{owner}s.id"],
                name=op.f(f"fk_{table}_{owner}_id"),
                ondelete="CASCADE",
            ),
            sa.PrimaryKeyConstraint(*keys, name=op.f(f"pk_{table}")),
        )

    def create_chunks(table: str, owner: str, keys: dict[str, Any]) -> None:
        create(table, owner, keys, sa.Column("data", sa.LargeBinary(), nullable=False))
        if op.get_context().dialect.name == "postgresql":
            # Uncompressed, a chunk is quick to write and to read.
            op.execute(f"ALTER TABLE {table} ALTER COLUMN data SET STORAGE EXTERNAL")

    create_chunks("response_chunks", "dataset", {"number": sa.Integer(), "name": sa.Text()})
    create_chunks("index_chunks", "dataset", {"first_id": sa.LargeBinary()})
    create_chunks("result_chunks", "job", {"number": sa.Integer(), "name": sa.Text()})
    document = sa.Column("document", sa.Text(), nullable=False)
    create("result_documents", "job", {"name": sa.Text(), "kind": sa.Text()}, document)
    for column in ("kind", "section", "needs"):
        op.add_column("tasks", sa.Column(column, sa.Text(), nullable=True))


def _run(sql: str, **values: object) -> sa.CursorResult[*tuple[Any, ...]]:
    return op.get_bind().execute(sa.text(sql), values)


def _insert(table: str, **row: object) -> None:
    op.get_bind().execute(sa.table(table, *map(sa.column, row)).insert(), row)


def _rows(table: str) -> Iterator[Any]:
    """One at a time, since each may hold large documents."""
    for (row_id,) in _run(f"SELECT id FROM {table}").all():
        yield _run(f"SELECT * FROM {table} WHERE id = :id", id=row_id).one()


def _take_chunks(table: str, owner: str, owner_id: str, *keys: str) -> Iterator[Any]:
    """Delete the owner's rows one at a time, and give each."""
    columns, own = ", ".join(keys), f"FROM {table} WHERE {owner} = :owner"
    one = " AND ".join([own, *(f"{key} = :{key}" for key in keys)])
    for row in _run(f"SELECT {columns} {own} ORDER BY {columns}", owner=owner_id).all():
        yield _run(f"DELETE {one} RETURNING *", owner=owner_id, **row._asdict()).one()


def _move_responses(dataset_id: str, contents: dict[str, Any]) -> None:
    names = ["marks", "ids", *(f"attribute:{name}" for name in contents["attributes"])]
    for old in _take_chunks("dataset_chunks", "dataset_id", dataset_id, "number", "part"):
        name = names[old.part]
        if name == "marks":
            examinees = min(_CHUNK, contents["examinee_count"] - old.number * _CHUNK)
            data = _marks(old.data, len(contents["tally"]), examinees)
        else:
            data = _stream({"text": _texts(old.data)})
        _insert("response_chunks", dataset_id=dataset_id, number=old.number, name=name, data=data)


def _move_index(dataset_id: str) -> None:
    for old in _take_chunks("examinee_index", "dataset_id", dataset_id, "first_id"):
        data = _stream({"id": _texts(old.ids), "place": np.frombuffer(old.places, "<u4")})
        _insert("index_chunks", dataset_id=dataset_id, first_id=old.first_id, data=data)


def _name_tasks(job: Any) -> None:
    """They were numbered: the sections in order, then the totals, then the summary."""
    count = _run("SELECT count(*) FROM tasks WHERE job_id = :id", id=job.id).scalar_one()
    sections: list[str | None] = [None] * (count - 2)  # a job that ended badly never runs again
    if job.status == "succeeded":
        names = "SELECT section FROM item_reports WHERE job_id = :id GROUP BY section"
        sections = list(_run(f"{names} ORDER BY min(place)", id=job.id).scalars())
    elif job.status in _UNFINISHED:
        sections = list(_planned_sections(job))
    tasks = [("section", section) for section in sections] + [("totals", None), ("summary", None)]
    for number, (kind, section) in zip(range(count), tasks, strict=True):
        _run(
            "UPDATE tasks SET kind = :kind, section = :section, needs = :needs "
            "WHERE job_id = :id AND number = :number",
            kind=kind,
            section=section,
            needs=_SUMMARY_NEEDS if kind == "summary" else "[]",
            id=job.id,
            number=number,
        )


def _planned_sections(job: Any) -> list[str]:
    """Items go by a frozen calibration's sections. One that it lacks stays with its neighbours."""
    scheme = "SELECT scheme FROM revisions WHERE dataset_id = :id AND number = :number"
    items = json.loads(_run(scheme, id=job.dataset_id, number=job.revision).scalar_one())["items"]
    home = {}
    if frozen_id := json.loads(job.settings).get("calibration_id"):
        frozen = _run("SELECT document FROM calibrations WHERE id = :id", id=frozen_id).scalar_one()
        home = {
            item["item_id"]: name
            for name, section in json.loads(frozen)["sections"].items()
            for item in section["items"]
            if not item["annulled"]
        }
    neighbours = {it["section"]: home[it["item_id"]] for it in items if it["item_id"] in home}
    names = (
        home.get(it["item_id"]) or neighbours.get(it["section"], it["section"]) for it in items
    )
    return list(dict.fromkeys(names))


def _move_results(job_id: str) -> None:
    names, formats = {}, {}
    for task in _run("SELECT * FROM tasks WHERE job_id = :id", id=job_id).all():
        if task.kind == "section":
            name = f"section:{task.section}"
            documents = {"summary": task.summary, "calibration": task.calibration}
        elif task.kind == "totals":
            name, documents = "totals", {"mixups": task.summary}
        else:
            name, documents = "exam", {"summary": task.summary}
        for kind, document in documents.items():
            if document:
                _insert("result_documents", job_id=job_id, name=name, kind=kind, document=document)
        names[task.number], formats[task.number] = name, task.score_format
    for old in _take_chunks("score_chunks", "job_id", job_id, "number", "task"):
        data = _scores(old.data, formats[old.task])
        _insert("result_chunks", job_id=job_id, number=old.number, name=names[old.task], data=data)


def _restart(job_id: str) -> None:
    """Or else two versions of examlens would share one job's sections."""
    _run("DELETE FROM item_reports WHERE job_id = :id", id=job_id)
    status = "CASE WHEN kind = 'summary' THEN 'waiting' ELSE 'queued' END"
    _run(f"UPDATE tasks SET status = {status}, fraction = 0 WHERE job_id = :id", id=job_id)


def _marks(old: bytes, items: int, examinees: int) -> bytes:
    """From (bits, items, examinees) packed into bytes, to the smaller of the two layouts."""
    planes = np.frombuffer(old, np.uint8).reshape(-1, items, -(-examinees // 8))
    item_type, notes = np.min_scalar_type(items), {"shape": [items, examinees], "dtype": "uint8"}
    filled = np.unpackbits(np.bitwise_or.reduce(planes), axis=1, count=examinees)
    if np.count_nonzero(filled) * (item_type.itemsize + 1) > planes.size:
        bit, item = np.nonzero(planes.any(axis=2))
        columns = {
            "item": item.astype(item_type),
            "bit": bit.astype(np.uint8),
            "plane": pa.FixedSizeListArray.from_arrays(planes[bit, item].ravel(), planes.shape[2]),
        }
        return _stream(columns, layout="planes", **notes)
    examinee, item = np.nonzero(filled.T)
    bits = planes[:, item, examinee // 8] & (128 >> examinee % 8)
    codes = np.packbits(bits, axis=0, bitorder="little")[0]
    offsets = np.searchsorted(examinee, np.arange(examinees + 1)).astype(np.int32)
    columns = {
        "items": pa.ListArray.from_arrays(offsets, item.astype(item_type)),
        "codes": pa.ListArray.from_arrays(offsets, codes),
    }
    return _stream(columns, layout="lists", **notes)


def _texts(old: bytes) -> pa.Array:
    """From UTF-8 with a NUL before and after each text."""
    return pa.array([text or None for text in old[1:-1].decode().split("\0")], pa.string())


def _scores(old: bytes, score_format: str) -> bytes:
    """From fixed-width rows, whose single-precision columns were rounded when they were read."""
    rows = np.frombuffer(old, [tuple(field) for field in json.loads(score_format)])
    columns = {name: rows[name].copy() for name in rows.dtype.names or ()}
    return _stream(
        columns,
        dtypes=["float64" if column.dtype.kind == "f" else "int64" for column in columns.values()],
        decimals={
            name: 4 if name in ("percentile", "person_fit") else 6
            for name, column in columns.items()
            if column.dtype == np.float32
        },
    )


def _stream(columns: dict[str, Any], **notes: object) -> bytes:
    batch = pa.record_batch(columns, metadata={"examlens": json.dumps({"version": 1, **notes})})
    file = pa.BufferOutputStream()
    with pa.ipc.new_stream(file, batch.schema) as writer:
        writer.write_batch(batch)
    data: bytes = file.getvalue().to_pybytes()
    return data
