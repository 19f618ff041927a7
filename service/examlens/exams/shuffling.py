"""Choices that a booklet prints in another order. `CADB` means that the printed A is C."""

import re
from collections.abc import Mapping

from examlens.exams.marks import normalize_mark, split_booklet_mark, split_symbols

_CHOICE_ALPHABETS = ("ABCDEFGHIJ", "123456789", "0123456789")


def normalize_booklet_name(spelling: str) -> str:
    spelling = spelling.strip()
    return normalize_mark(spelling) if spelling[:1].isdigit() else spelling.upper()


def normalize_order(spelling: str) -> str:
    order = re.sub(r"[\s,;|]", "", spelling).upper()
    if len(order) < 2 or not any(
        alphabet.startswith("".join(sorted(order))) for alphabet in _CHOICE_ALPHABETS
    ):
        raise ValueError("list each of the item's choices once, such as CADB or 3142")
    return order


def to_item_choice(order: str, printed: str) -> str:
    """Convert a printed mark to the item's canonical choices. Other marks are unchanged."""
    return _replace_symbols(printed, dict(zip(sorted(order), order, strict=True)))


def to_printed_choice(order: str, mark: str) -> str:
    return _replace_symbols(mark, dict(zip(order, sorted(order), strict=True)))


def to_printed_mark(mark: str, order: str | None, has_booklet_keys: bool) -> str:
    """Convert a stored mark to what was filled in, in a booklet with the choice `order`."""
    if has_booklet_keys:
        return split_booklet_mark(mark)[1]
    return to_printed_choice(order, mark) if order else mark


def _replace_symbols(mark: str, replacements: Mapping[str, str]) -> str:
    symbols = split_symbols(mark)
    return (
        "".join(sorted(replacements[choice] for choice in symbols))
        if replacements.keys() >= set(symbols)
        else mark
    )
