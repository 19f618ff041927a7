"""Parsing and normalization of marks (examinees' responses) and keys."""

import math
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

# Every exam's list of marks starts with these two.
NO_CELL, EMPTY = 0, 1
FIXED_MARKS = ("(no cell)", "")
# Boolean literals as spreadsheets write them, in common locales.
TRUE = ("TRUE", "WAHR", "VRAI", "VERDADERO", "VERDADEIRO", "VERO")
FALSE = ("FALSE", "FALSCH", "FAUX", "FALSO")
# On an item without a key.
CORRECT_MARKS, WRONG_MARKS = ("1", *TRUE), ("0", *FALSE)
SCORED_MARKS = (*CORRECT_MARKS, *WRONG_MARKS)

_NUMBER = re.compile(r"[+-]?[0-9]{1,18}([.,][0-9]*)?(E[+-][0-9]{2})?")
_LETTER_SET = re.compile(r"[A-J]{2,}")
_SEPARATORS = re.compile(r"[\s,;+]")
_DASHES = str.maketrans("−–—", "---", "\u200b\ufeff")
_FRACTION = re.compile(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*")
_KEY_SYNTAX_MESSAGE = "write a key as A, BD, A|C, A|C=0.5 or A|C=2/3, with credit from 0 to 1"
_MIN_DECIMALS = 4  # an exam's rules may really specify 0.33 or 0.333
_MAX_DECIMALS = 12  # further digits are floating-point rounding error


def normalize_mark(spelling: str) -> str:
    """Return a mark's canonical text: ` b`, `1.0` and `d,b` become `B`, `1` and `BD`."""
    mark = unicodedata.normalize("NFKC", spelling).translate(_DASHES).strip().upper()
    if _NUMBER.fullmatch(mark):
        number = Decimal(mark.replace(",", "."))
        return str(int(number)) if number == int(number) else f"{number.normalize():f}"
    letters = _SEPARATORS.sub("", mark)
    return "".join(sorted(letters)) if is_letter_set(letters) else mark


def is_letter_set(mark: str) -> bool:
    """Return whether `mark` selects several choices, as `BD` does, and is not a word."""
    return bool(_LETTER_SET.fullmatch(mark)) and len(set(mark)) == len(mark)


def split_symbols(mark: str) -> list[str]:
    return list(mark) if is_letter_set(mark) else [mark]


@lru_cache(maxsize=4096)
def infer_fraction(number: float) -> Fraction:
    """Return the decimal as written, or the simple fraction that it rounds or truncates.

    0.3333 and 0.666666667 are thirds, while 0.33 and 0.125 are themselves.
    """
    decimal = Decimal(str(number))
    literal, decimal_count = (
        Fraction(decimal),
        min(-int(decimal.as_tuple().exponent), _MAX_DECIMALS),
    )
    if decimal_count < _MIN_DECIMALS:
        return literal
    # More decimals justify a larger denominator. With these bounds, under 1% of all decimals of
    # a given length match a fraction by coincidence.
    simple = literal.limit_denominator(max(12, math.isqrt(10 ** (decimal_count - 2))))
    return simple if abs(simple - literal) * 10**decimal_count < 1 else literal


def parse_key(key: str) -> dict[str, Fraction]:
    """Return the credit of each accepted mark: `A|C=0.5` gives {A: 1, C: 1/2}."""
    return {mark: _infer_credit(credit) for mark, credit in _parse_literal_credits(key).items()}


def normalize_key(key: str) -> str:
    """Return a key's canonical text. Decimals stay decimals, so that a stored key round-trips."""
    return "|".join(
        mark if credit == 1 else f"{mark}={credit}"
        for mark, credit in _parse_literal_credits(key).items()
    )


def _parse_literal_credits(key: str) -> dict[str, float | Fraction]:
    credits: dict[str, float | Fraction] = {}
    for alternative in key.split("|"):
        spelling, has_credit, credit_text = alternative.partition("=")
        mark = normalize_mark(spelling)
        try:
            credit = _parse_literal_credit(credit_text) if has_credit else 1.0
        except ValueError, ZeroDivisionError:
            raise ValueError(_KEY_SYNTAX_MESSAGE) from None
        if not mark or mark in credits or not 0 <= credit <= 1:
            raise ValueError(_KEY_SYNTAX_MESSAGE)
        credits[mark] = credit
    if 1 not in credits.values():
        raise ValueError("a key must give some mark full credit")
    return credits


def parse_credit(credit_text: str) -> Fraction | None:
    """Parse the text after = in a key. Return None unless it is a number from 0 to 1."""
    try:
        credit = _parse_literal_credit(credit_text)
    except ValueError, ZeroDivisionError:
        return None
    return _infer_credit(credit) if 0 <= credit <= 1 else None


def _parse_literal_credit(credit_text: str) -> float | Fraction:
    if parts := _FRACTION.fullmatch(credit_text):
        # 0/3 would be shown as 0, which reads back as the decimal 0.0.
        return Fraction(int(parts[1]), int(parts[2])) or 0.0
    return float(credit_text.replace(",", "."))


def _infer_credit(credit: float | Fraction) -> Fraction:
    if isinstance(credit, Fraction):
        return credit
    # Partial credit must stay partial: rounding to 0 or 1 would change the outcome.
    inferred = infer_fraction(credit)
    return inferred if 0 < inferred < 1 else Fraction(str(credit))


def infer_choices(keys: Iterable[str], observed: Iterable[str]) -> list[str]:
    """Return the keys' symbols, and the `observed` symbols that are contiguous with them."""
    choices = {symbol for key in keys for mark in parse_key(key) for symbol in split_symbols(mark)}
    observed = {symbol for mark in observed for symbol in split_symbols(mark)}
    if len(choices & observed) > 1:
        # A key that no examinee marked, such as X or "A or C", is an annotation and not a choice.
        choices = {
            symbol
            for symbol in choices
            if symbol in observed or re.fullmatch("[A-J]|[0-9]+", symbol)
        }
    # 0 and 9 are the conventional codes for a missing answer, so only a key makes them choices.
    candidates = observed - {"0", "9"}
    while adjacent := {
        symbol for symbol in candidates - choices if _get_adjacent_symbols(symbol) & choices
    }:
        choices |= adjacent
    return sorted(choices, key=lambda choice: (len(choice), choice))


def _get_adjacent_symbols(symbol: str) -> set[str]:
    if re.fullmatch("[0-9]{1,18}", symbol):
        return {str(int(symbol) - 1), str(int(symbol) + 1)}
    if len(symbol) == 1 and symbol.isalpha():
        return {chr(ord(symbol) - 1), chr(ord(symbol) + 1)}
    return set()


def join_booklet_mark(booklet: str, mark: str) -> str:
    """Return the stored form of a choice on an item with booklet keys."""
    return f"{booklet}: {mark}"


def split_booklet_mark(mark: str) -> tuple[str, str]:
    """Return the booklet, which is empty for a shared mark, and the printed choice."""
    booklet, _, printed = mark.rpartition(": ")
    return booklet, printed
