"""Applies the booklets file's `choices` and `key` columns to the items."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from pydantic import ValidationError

from examlens.exams.constructed_responses import parse_response_key
from examlens.exams.marks import normalize_key, parse_key
from examlens.exams.scheme import Item
from examlens.exams.shuffling import normalize_order, to_item_choice
from examlens.ingest.formats.table import Table

_normalize_key_cached = lru_cache(maxsize=1024)(normalize_key)


@dataclass(frozen=True)
class BookletItem:
    """One row of the booklets file: an item in one booklet."""

    row: int
    choices: str | None
    key: str | None


BookletItems = Mapping[str, BookletItem]  # of one item, by booklet


class _BookletItemError(Exception):
    def __init__(self, entry: BookletItem, column: str, message: str) -> None:
        self.entry, self.column, self.message = entry, column, message


def apply_booklet_items(
    items: Sequence[Item],
    entries_by_item: Sequence[BookletItems],
    table: Table,
    columns: Mapping[str, int],
) -> list[Item]:
    # If some keys differ, the choices were shuffled. An item with the same key letter in every
    # booklet is then a coincidence, and its other letters may still denote different choices.
    is_reordered = any(map(_has_differing_keys, items, entries_by_item, strict=True))
    merged = []
    for item, entries in zip(items, entries_by_item, strict=True):
        try:
            merged.append(_merge_entries(item, entries, is_reordered))
        except _BookletItemError as error:
            row, value = error.entry.row, getattr(error.entry, error.column)
            message = f"item '{item.item_id}': {error.message}"
            table.part.faults.add(table.build_fault(message, row, columns.get(error.column), value))
    return merged


def _has_differing_keys(item: Item, entries: BookletItems) -> bool:
    if item.annulled or item.has_item_marks or any(entry.choices for entry in entries.values()):
        return False
    try:
        keys = {_normalize_key_cached(entry.key) for entry in entries.values() if entry.key}
    except ValueError:
        return False  # `_merge_entries` reports the invalid key
    accepted = {frozenset(parse_key(key)) for key in keys}
    return len(accepted) > 1 and not all(_is_consistent_key(item.key, key) for key in keys)


def _merge_entries(item: Item, entries: BookletItems, is_reordered: bool) -> Item:
    first_entry = next((entry for entry in entries.values() if entry.choices or entry.key), None)
    if first_entry is None:
        return item
    if item.has_item_marks:
        _check_unshuffled(item, entries)
        return item
    is_shuffled = any(entry.choices for entry in entries.values())
    update = (
        _merge_choice_orders(item, entries)
        if is_shuffled
        else _merge_keys(item, entries, is_reordered)
    )
    try:
        return Item.model_validate(item.model_dump() | update)
    except ValidationError as error:
        message = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise _BookletItemError(first_entry, "choices" if is_shuffled else "key", message) from None


def _check_unshuffled(item: Item, entries: BookletItems) -> None:
    def parse_accepted(key: str) -> set[str]:
        return set(parse_response_key(key, numeric=item.kind == "numeric"))

    for entry in entries.values():
        if entry.choices or (entry.key and not item.is_constructed_response):
            column = "choices" if entry.choices else "key"
            raise _BookletItemError(
                entry, column, f"a {item.kind} item has no {column}; clear the cell"
            )
        if (
            entry.key
            and not item.annulled
            and _parse_cell(parse_accepted, entry, "key") - set(item.get_credits())
        ):
            message = "the items file has another key; use a separate id for a different question"
            raise _BookletItemError(entry, "key", message)


def _merge_choice_orders(item: Item, entries: BookletItems) -> dict[str, object]:
    orders = {
        name: _parse_cell(normalize_order, entry, "choices")
        for name, entry in entries.items()
        if entry.choices
    }
    unshuffled, key = "".join(sorted(next(iter(orders.values())))), item.key
    for name, entry in entries.items():
        order = orders.setdefault(name, unshuffled)
        if set(order) != set(unshuffled):
            message = f"another booklet has the choices {unshuffled}; list the same ones in each"
            raise _BookletItemError(entry, "choices", message)
        if entry.key and not item.annulled:
            item_key = _to_item_key(order, _parse_cell(_normalize_key_cached, entry, "key"))
            if not _is_consistent_key(key := key or item_key, item_key):
                message = (
                    f"with the choices {order} this key is the item's {item_key}, but its key is "
                    f"{key}; make them agree"
                )
                raise _BookletItemError(entry, "key", message)
    return {"key": key, "booklet_choices": orders}


def _merge_keys(item: Item, entries: BookletItems, is_reordered: bool) -> dict[str, object]:
    if item.annulled and not is_reordered:
        return {}
    try:
        keys = {
            name: _parse_cell(_normalize_key_cached, entry, "key") if entry.key else item.key
            for name, entry in entries.items()
        }
    except _BookletItemError:
        if item.annulled:  # its key may be a note, such as a dash
            return {}
        raise
    key = item.key or next(filter(None, keys.values()))
    if not is_reordered:
        for name, booklet_key in keys.items():
            if booklet_key and not _is_consistent_key(key, booklet_key):
                message = (
                    f"the item's key is {key} elsewhere; make them agree, or if this booklet "
                    "prints the choices in another order, give that order in `choices`"
                )
                raise _BookletItemError(entries[name], "key", message)
        return {"key": key}
    for name, booklet_key in keys.items():
        if not booklet_key and item.annulled:
            return {}
        if not booklet_key:
            raise _BookletItemError(
                entries[name], "key", "other booklets give its key; give it here too"
            )
        if item.key and sorted(parse_key(booklet_key).values()) != sorted(
            item.get_credits().values()
        ):
            message = f"its key {item.key} gives other credits; write this one in the same way"
            raise _BookletItemError(entries[name], "key", message)
    return {"key": key, "booklet_keys": keys}


def _parse_cell[T](parse: Callable[[str], T], entry: BookletItem, column: str) -> T:
    try:
        return parse(getattr(entry, column))
    except ValueError as error:
        raise _BookletItemError(entry, column, str(error)) from None


def _to_item_key(order: str, booklet_key: str) -> str:
    parts = (alternative.partition("=") for alternative in booklet_key.split("|"))
    return "|".join(to_item_choice(order, mark) + sign + credit for mark, sign, credit in parts)


@lru_cache(maxsize=1024)
def _is_consistent_key(key: str | None, booklet_key: str) -> bool:
    """Return whether every credit of `booklet_key` equals that of the item's `key`."""
    credits = parse_key(key) if key else {}
    return all(credits.get(mark) == credit for mark, credit in parse_key(booklet_key).items())
