"""An items file that is only a list of keys, such as the line `B,D,A,C`."""

import io
import re
from contextlib import ExitStack
from dataclasses import dataclass

from examlens.core.errors import ExamlensError, FaultCollector, InputError
from examlens.core.json_parsing import validate_document
from examlens.core.limits import Limits
from examlens.exams.scheme import Item, find_duplicates
from examlens.exams.uploads.options import FileReading, Options
from examlens.ingest.formats.files import open_table, unpack
from examlens.ingest.formats.table import Part, normalize_name
from examlens.ingest.text_patterns import KEY_LABELS, is_counter

MAX_KEY_LIST_BYTES = 1 << 16
_CHOICE = re.compile(r"[A-Ja-j0-9]")
_KEY_STRING = re.compile(r"[A-J]{2,}|[1-9]{2,}")


@dataclass(frozen=True)
class KeyList:
    keys: list[str]
    item_ids: list[str] | None  # from a row above the keys
    reading: FileReading

    def create_items(self, item_ids: list[str]) -> list[Item]:
        return [
            validate_document(Item, {"item_id": item_id, "key": key}, "items")
            for item_id, key in zip(item_ids, self.keys, strict=True)
        ]

    def match_columns(self, names: list[str], part: Part) -> list[Item]:
        """Create the items for the answer columns `names`, in file order."""
        if len(names) != len(self.keys):
            raise _build_mismatch_error(
                part, f"the responses have {len(names)} answer columns", self
            )
        matches = [re.fullmatch(r"(\D*)([0-9]{1,9})", name) for name in names]
        numbered = [(match[1], int(match[2])) for match in matches if match]
        if len({stem for stem, _ in numbered}) == 1 and numbered != sorted(numbered):
            raise _build_mismatch_error(part, "the answer columns are not in numerical order", self)
        return self.create_items(names)


def _build_mismatch_error(part: Part, cause: str, key_list: KeyList) -> InputError:
    return part.build_error(
        f"the items file lists {len(key_list.keys)} keys without item ids, and {cause}; send an "
        "items file with the columns item_id and key"
    )


def read_key_list(content: bytes, options: Options, limits: Limits) -> KeyList | None:
    """Return the key list in `content`, or None if it is not one.

    Accepts one row, column or string of keys, or a row of item ids above a row of keys. A label
    such as `key` may come first.
    """
    if len(content) > MAX_KEY_LIST_BYTES:
        return None
    part = Part("items", FaultCollector(), header=False, encoding=options.encoding)
    try:
        with ExitStack() as stack:
            file = unpack(io.BytesIO(content), part, limits, stack)
            table = open_table(file, part, limits, gzipped=False)
            columns = [
                table.get_text_column(table.head, index) for index in range(len(table.columns))
            ]
            if next(table.rest, None) is not None:
                return None
            part.faults.raise_if_any()
    except ExamlensError:
        return None
    cells = [[cell or "" for cell in column] for column in columns if column.count()]
    rows = cells if len(cells) == 1 else [list(row) for row in zip(*cells, strict=True)]
    if not rows or len(rows) > 2:
        return None
    if normalize_name(rows[-1][0]) in KEY_LABELS:
        rows = [row[1:] for row in rows]
    keys, item_ids = rows[-1], rows[0] if len(rows) == 2 else None
    if len(keys) == 1 and not item_ids and _KEY_STRING.fullmatch(keys[0]):
        keys = list(keys[0])
    if not 1 < len(keys) <= limits.max_items or is_counter(keys):
        return None
    if not all(map(_CHOICE.fullmatch, keys)):
        return None
    # Two rows of keys belong to two booklets: the first is not a row of item ids.
    if item_ids and (
        find_duplicates(item_ids) or any(len(name) < 2 and not name.isdigit() for name in item_ids)
    ):
        return None
    return KeyList(keys, item_ids, table.describe_reading())
