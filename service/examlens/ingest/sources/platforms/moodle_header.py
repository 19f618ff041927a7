"""The structure of a Moodle quiz report's header, in any language and with any question labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from examlens.ingest.sources.export import NUMBER, deduplicate_ids

_GRADE = re.compile(rf"[^/0-9]+/ ?({NUMBER})")  # Grade/10.00
_OUT_OF = re.compile(rf"(.+)/ ?({NUMBER})", re.DOTALL)  # also a grade item: Listening/2.00
_MARK = re.compile(rf"(.+) /({NUMBER})", re.DOTALL)  # Q. 2a /1.00
_NUMBERED = re.compile(r"[^/0-9]+ [0-9]+")  # Response 1
_MIN_DETAIL_COLUMNS = 3  # before the grade: two names, and the attempt's state
_MAX_SLOT_COLUMNS = 3  # the question's text, the response and the right answer
_MAX_EXTRA_COLUMNS = 2  # between the grades and the questions: regrade status and feedback


@dataclass(frozen=True)
class Slot:
    """A position in the quiz."""

    item_id: str
    columns: list[int]
    maximum: str | None = None  # as displayed; a responses report has none


@dataclass(frozen=True)
class Header:
    grade_column: int
    max_grade: str  # as displayed
    slots: list[Slot]
    question_like_columns: list[int]


def parse_header(names: Sequence[str]) -> Header | None:
    """Parse the header of a grades or responses report. Return None for any other `names`."""
    grades = (
        (index, match[1])
        for index, name in enumerate(names)
        if index >= _MIN_DETAIL_COLUMNS and (match := _GRADE.fullmatch(name))
    )
    if (grade := next(grades, None)) is None:
        return None
    # Grade items are subtotals, and are not needed.
    candidates = [
        index
        for index in range(grade[0] + 1, len(names))
        if _MARK.fullmatch(names[index]) or not _OUT_OF.fullmatch(names[index])
    ]
    for start in candidates[: _MAX_EXTRA_COLUMNS + 1]:
        # In `Essay /10, Oral /5`, the first column is a question and not the grade.
        if _MARK.fullmatch(names[grade[0]]) and not re.match(r"[^/]*[0-9]", names[start]):
            continue
        if parsed := _parse_marks(names, start) or _parse_responses(names, start):
            return Header(*grade, *parsed)
    return None


def _parse_marks(names: Sequence[str], start: int) -> tuple[list[Slot], list[int]] | None:
    if not _MARK.fullmatch(names[start]):
        return None
    columns = range(start, len(names))
    matches = {index: match for index in columns if (match := _MARK.fullmatch(names[index]))}
    prefix, item_ids = _parse_labels([match[1] for match in matches.values()])
    slots = [
        Slot(item_id, [index], match[2])
        for item_id, (index, match) in zip(item_ids, matches.items(), strict=True)
    ]
    pattern = re.compile(rf"{re.escape(prefix)}{'' if prefix.endswith(' ') else '[0-9]'}")
    return slots, [
        column
        for column in columns
        if _OUT_OF.fullmatch(names[column]) or pattern.match(names[column])
    ]


def _parse_responses(names: Sequence[str], start: int) -> tuple[list[Slot], list[int]] | None:
    """Parse slots that each have the same one to three columns, differing only in the label."""
    if not re.search("[0-9]", names[start]):
        return None
    stems = [_get_stem(name) for name in names[start : start + _MAX_SLOT_COLUMNS]]
    width = next(
        (column for column in range(1, len(stems)) if stems[column] == stems[0]), len(stems)
    )
    stems = stems[:width]
    if not all(stems):
        return None
    groups, index = [], start
    while index + width <= len(names):
        if all(stem in names[index + offset] for offset, stem in enumerate(stems)):
            groups.append(list(range(index, index + width)))
            index += width
        else:
            index += 1
    if not (_NUMBERED.fullmatch(names[start]) or min(width, len(groups)) > 1):
        return None
    _, item_ids = _parse_labels([names[group[0]] for group in groups])
    question_like = [
        column for column in range(start, len(names)) if _get_stem(names[column]) in stems
    ]
    return list(map(Slot, item_ids, groups, strict=True)), question_like


def _get_stem(name: str) -> str:
    """Return `name` without its label: `Response` for `Response 2a`."""
    return max(re.split("[0-9]+", name), key=len).strip()


def _parse_labels(names: list[str]) -> tuple[str, list[str]]:
    """Return the common prefix of `names`, such as `Q. `, and an item id for each name."""
    prefix = re.split("[0-9]", names[0])[0]
    while not all(name.startswith(prefix) for name in names):
        prefix = prefix[: prefix.rstrip().rfind(" ") + 1]
    if " " in prefix:
        prefix = prefix[: prefix.rindex(" ") + 1]
    return prefix, deduplicate_ids(f"q{name.removeprefix(prefix)}" for name in names)
