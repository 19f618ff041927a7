"""A revision's `Contents` as the difference from the previous revision's.

A delta is a JSON array, whereas a snapshot is an object. It holds the changed fields, and the
changed entries of each item's row in `tally` and in `own_marks`.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter

from examlens.exams.exam import Contents

DELTA_PREFIX = "["
_ROW_FIELDS = "tally", "own_marks"

# By item index: the row's new length, and its new values by code.
type RowChanges[T] = dict[int, tuple[int, dict[int, T]]]
_DELTA = TypeAdapter(tuple[dict[str, Any], RowChanges[int], RowChanges[str]])


def encode_delta(previous: Contents, contents: Contents) -> str:
    """`contents` must have every row that `previous` has."""
    changed_names = {
        name
        for name in Contents.model_fields
        if name not in _ROW_FIELDS and getattr(contents, name) != getattr(previous, name)
    }
    delta = (
        contents.model_dump(mode="json", include=changed_names),
        _diff_rows(dict(enumerate(previous.tally)), dict(enumerate(contents.tally))),
        _diff_rows(previous.own_marks, contents.own_marks),
    )
    return _DELTA.dump_json(delta).decode()


def _diff_rows[T](previous: Mapping[int, list[T]], rows: Mapping[int, list[T]]) -> RowChanges[T]:
    changes: RowChanges[T] = {}
    for item_index, row in rows.items():
        if row != (old_row := previous.get(item_index, [])):
            values = {
                code: value
                for code, value in enumerate(row)
                if code >= len(old_row) or value != old_row[code]
            }
            changes[item_index] = len(row), values
    return changes


def apply_deltas(base: Contents, documents: Sequence[str]) -> Contents:
    """Apply `documents` in order. Rows that they do not change are shared with `base`."""
    if not documents:
        return base
    field_changes, count_changes, mark_changes = zip(
        *map(_DELTA.validate_json, documents), strict=True
    )
    fields = base.model_dump(exclude=set(_ROW_FIELDS))
    for changes in field_changes:
        fields |= changes
    rows = {
        "tally": list(_patch_rows(dict(enumerate(base.tally)), count_changes).values()),
        "own_marks": _patch_rows(base.own_marks, mark_changes),
    }
    return Contents.model_validate(fields | {"tally": []}).model_copy(update=rows)


def _patch_rows[T](
    rows: Mapping[int, list[T]], history: Iterable[RowChanges[T]]
) -> dict[int, list[T]]:
    patched: dict[int, list[T]] = {}
    for changes in history:
        for item_index, (length, values) in changes.items():
            if item_index not in patched:
                patched[item_index] = list(rows.get(item_index, ()))
            row = patched[item_index]
            del row[length:]
            for code, value in values.items():  # ascending, so a new code appends
                row[code : code + 1] = [value]
    return {**rows, **patched}
