"""Rewrites the text columns of stored rows."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, and_, select

from examlens.storage.repositories.results import EXAM
from examlens.storage.tables import result_documents

type JsonObject = dict[str, Any]
type TextEdit = Callable[[str], str | None]


def rewrite_rows(
    connection: Connection, table: Table, condition: ColumnElement[bool], **edits: TextEdit
) -> bool:
    """Apply each of `edits` to the non-empty values of its column, in the matching rows.

    Returns whether a row changed. Such a row loses its `request_hash`, which would confirm a guess
    of the earlier text.
    """
    query = select(*table.primary_key, *(table.c[name] for name in edits)).where(condition)
    # Locked, or the second of two concurrent erasures would restore the first one's text.
    query = query.order_by(*table.primary_key).with_for_update(key_share=True)
    is_changed = False
    for row in connection.execute(query).mappings().all():
        values = {
            name: text
            for name, edit in edits.items()
            if row[name] and (text := edit(row[name])) != row[name]
        }
        if values:
            is_changed = True
            cleared: Mapping[str, str] = {"request_hash": ""} if "request_hash" in table.c else {}
            key = (column == row[column.name] for column in table.primary_key)
            connection.execute(table.update().where(*key).values(**values, **cleared))
    return is_changed


def rewrite_summary(
    connection: Connection, job_id: str, edit: Callable[[JsonObject], None]
) -> bool:
    """Apply `edit` to the job's summary, if it has one, and return whether that changed."""
    columns = result_documents.c
    is_summary = and_(columns.job_id == job_id, columns.name == EXAM, columns.kind == "summary")
    return rewrite_rows(connection, result_documents, is_summary, document=wrap_json_edit(edit))


def wrap_json_edit(edit: Callable[[JsonObject], None]) -> TextEdit:
    """Convert `edit`, which modifies a parsed document in place, to an edit of its text.

    The raw JSON is edited, so that a document from an earlier version is otherwise unchanged.
    """

    def edit_text(text: str) -> str:
        document = json.loads(text)
        edit(document)
        return text if document == json.loads(text) else json.dumps(document)

    return edit_text
