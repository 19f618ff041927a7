"""Normalization of numeric and text answers, and of their keys."""

import re
import unicodedata
from decimal import Context, Decimal, Inexact
from fractions import Fraction

from examlens.exams.marks import parse_credit

_DECIMAL = re.compile(r"[+-]?([0-9]{1,200}([.,][0-9]{0,200})?|[.,][0-9]{1,200})(e[+-]?[0-9]{1,2})?")
_FRACTION = re.compile(r"([+-]?[0-9]{1,18}) ?/ ?([0-9]{1,18})")
_SPACED_SIGN = re.compile(r"^([+-]) ")
_INVISIBLE_CHARACTERS = str.maketrans("", "", "\u200b\ufeff\0")
# Full NFKC normalization would convert 2² to 22.
_NUMERALS = str.maketrans("−–—０１２３４５６７８９．，／－＋", "---0123456789.,/-+")
_EXACT_CONTEXT = Context(prec=1000, traps=[Inexact])


def normalize_text(spelling: str) -> str:
    """Fold the case and collapse whitespace."""
    return " ".join(
        unicodedata.normalize("NFC", spelling.translate(_INVISIBLE_CHARACTERS).casefold()).split()
    )


def parse_decimal(mark: str) -> Fraction | None:
    return Fraction(mark.replace(",", ".")) if _DECIMAL.fullmatch(mark) else None


def parse_number(mark: str) -> Fraction | None:
    """Parse a decimal or a fraction, or return None."""
    if parts := _FRACTION.fullmatch(mark):
        return Fraction(int(parts[1]), int(parts[2])) if int(parts[2]) else None
    return parse_decimal(mark)


def normalize_number(spelling: str, fractions: bool = True) -> str:
    """Return a number's canonical text: `007`, `7,0` and `14/2` are `7`. Normalize other text."""
    text = normalize_text(spelling)
    parse = parse_number if fractions else parse_decimal
    if (number := parse(_SPACED_SIGN.sub(r"\1", text.translate(_NUMERALS)))) is None:
        return text
    try:
        return f"{_EXACT_CONTEXT.divide(Decimal(number.numerator), Decimal(number.denominator)):f}"
    except Inexact:
        return str(number)


def remove_spaces(mark: str) -> str:
    return mark.replace(" ", "")


def parse_response_key(key: str, numeric: bool) -> dict[str, Fraction]:
    """Return the credit of each accepted answer, by its normalized text."""
    credits: dict[str, Fraction] = {}
    for alternative in key.split("|"):
        spelling, credit = _split_credit(alternative, numeric)
        mark = normalize_number(spelling) if numeric else normalize_text(spelling)
        if numeric and parse_number(mark) is None:
            raise ValueError("write the key of a numeric item as 7, -0.5, 1/3, 7|8 or 7|8=0.5")
        if not mark or remove_spaces(mark) in map(remove_spaces, credits):
            raise ValueError("give each answer of a key once, with | between them")
        credits[mark] = credit
    if 1 not in credits.values():
        raise ValueError("a key must give some answer full credit; write the answer x=0 as x=0=1")
    return credits


def _split_credit(alternative: str, numeric: bool) -> tuple[str, Fraction]:
    spelling, has_credit, credit_text = alternative.rpartition("=")
    if not has_credit:
        return alternative, Fraction(1)
    credit = parse_credit(credit_text)
    # The text x=1 is far more likely an equation than x at full credit.
    if credit is None or (credit == 1 and not numeric and "=" not in spelling):
        raise ValueError("the last = starts a credit from 0 to 1; write the answer x=1 as x=1=1")
    return spelling, credit
