"""Removes references to an erased examinee from reasons and names."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from examlens.core.documents import MAX_NAME_LENGTH, MAX_REASON_LENGTH

ERASED = "[erased]"

_MIN_DISTINCTIVE_LENGTH = 5
# Unlike in `\b`, an underscore separates words, as it does in a file name.
_WORD_START, _WORD_END = r"(?<![^\W_])", r"(?![^\W_])"
_NUMBER_SIGN = r"s?[\W_]+(?:(?:no|nr|number|id)[\W_]+)?(?:\d+(?:\s*,\s*|\s+and\s+))*$"
_EXAMINEE_PREFIX = re.compile(
    _WORD_START
    + r"(?:examinee|candidate|student|pupil|applicant|person|sheet|script|id|appeal (?:of|by))"
    + _NUMBER_SIGN,
    re.IGNORECASE,
)
_OTHER_PREFIX = re.compile(
    _WORD_START
    + r"(?:item|question|key|choice|option|booklet|form|section|revision|page|room|rule|article)"
    + _NUMBER_SIGN,
    re.IGNORECASE,
)
_EXAMINEE_SUFFIX = re.compile(r"\s+(?:appealed|asked|requested|withdrew)\b", re.IGNORECASE)
_NUMBER_SEPARATOR = re.compile(r"\d[-./:_]\d")  # inside a decimal, a date or a fraction


@dataclass(frozen=True)
class Redactor:
    """Replaces whole words, in any letter case, that refer to one examinee."""

    examinee_id: str
    identifiers: Collection[str] = ()  # refer to the examinee in any reason
    attribute_values: Collection[str] = ()  # refer to them only in a reason about them alone
    item_ids: Collection[str] = ()
    redacts_ambiguous_id: bool = True  # False where the id may be of another dataset's examinee

    def redact(self, text: str, *, is_subject: bool = False, is_sole_subject: bool = False) -> str:
        """`is_subject` means that `text` explains a change to this examinee's sheet, and
        `is_sole_subject` that the change affects nothing else.

        The result is truncated to the limit of a reason, since `ERASED` can be longer than a term.
        """
        max_length = max(len(text), MAX_REASON_LENGTH)
        terms = {*self.identifiers, *(self.attribute_values if is_sole_subject else ())}
        is_item_id = self.examinee_id.casefold() in map(str.casefold, self.item_ids)
        if is_distinctive(self.examinee_id) and not is_item_id:
            terms.add(self.examinee_id)
        if terms:
            text = _compile_terms(terms).sub(ERASED, text)

        def replace_id(match: re.Match[str]) -> str:
            return ERASED if _refers_to_examinee(match, default=is_subject) else match[0]

        if self.redacts_ambiguous_id:
            text = _compile_terms([self.examinee_id]).sub(replace_id, text)
        return text[:max_length]

    def redact_name(self, name: str) -> str:
        """Redact as in a reason, and truncate to the limit of a name."""
        return self.redact(name)[: max(len(name), MAX_NAME_LENGTH)]


def is_distinctive(term: str) -> bool:
    """False for a term that may equally be a count, a year, an item number or a choice."""
    has_letter = any(map(str.isalpha, term))
    is_short_word = term.isalpha() and len(term) < 3
    return len(term) >= _MIN_DISTINCTIVE_LENGTH or (has_letter and not is_short_word)


def _compile_terms(terms: Iterable[str]) -> re.Pattern[str]:
    # `re.IGNORECASE` maps single characters only, so it would not match ß with SS.
    spellings = {spelling for term in terms for spelling in (term, term.casefold())}
    alternatives = "|".join(
        r"\s+".join(map(re.escape, spelling.split()))
        for spelling in sorted(spellings, key=len, reverse=True)
    )
    # An earlier erasure's placeholder matches first, in case a term is a substring of it.
    return re.compile(
        rf"{re.escape(ERASED)}|{_WORD_START}(?:{alternatives}){_WORD_END}", re.IGNORECASE
    )


def _refers_to_examinee(match: re.Match[str], *, default: bool) -> bool:
    """Classify an ambiguous id by the adjacent words, or return `default` if inconclusive."""
    text, (start, end) = match.string, match.span()
    if _NUMBER_SEPARATOR.match(text, end - 1) or (
        start >= 2 and _NUMBER_SEPARATOR.match(text, start - 2)
    ):
        return False
    if _EXAMINEE_PREFIX.search(text[:start]):
        return True
    if _OTHER_PREFIX.search(text[:start]):
        return False
    return default or bool(_EXAMINEE_SUFFIX.match(text, end))
