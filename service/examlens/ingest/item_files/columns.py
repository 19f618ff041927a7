"""The columns of the items file and the booklets file."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from itertools import chain

from examlens.exams.marks import FALSE, TRUE, is_letter_set, normalize_mark
from examlens.ingest.formats.table import Table, normalize_name
from examlens.ingest.text_patterns import is_counter

# Unambiguous alternative names, used if the file lacks the standard name.
SYNONYMS = {
    "item_id": ("item", "question", "question_id", "id"),
    "key": ("answer", "correct_answer", "answer_key", "solution"),
    "points_wrong": ("points_incorrect",),
}
# Names that resemble a known column, but may follow another rule or sign convention.
AMBIGUOUS_NAMES = {
    **dict.fromkeys(["points", "max_points", "marks", "weight"], "points_correct"),
    "penalty": "points_wrong",
    "cancelled": "annulled",
}
_QUANTITY = re.compile(
    r"[+-]?[0-9]*[.,]?[0-9]+(/[0-9]+)?( ?[^\W\d]{1,6}\.?)?"
)  # the unit is optional
_MAX_DISTINCT_POINTS = 5
_MAX_CATEGORIES = 12
_MAX_FLAG_LENGTH = 5  # letters in a word for yes or no


def find_columns(
    table: Table, known_columns: Sequence[str], required: Sequence[str], ignored: Collection[str]
) -> dict[str, int]:
    """Return the index of each known column. Skip any other, unless it may affect scores."""
    row, faults = table.reading.header_row, table.part.faults
    ignored_names = {normalize_name(name) for name in ignored}
    names = [
        None if normalize_name(name) in ignored_names else normalize_name(name)
        for name in table.columns
    ]
    # `ItemID` is `item_id`.
    spellings = {
        name.replace("_", ""): name for name in (*known_columns, *chain(*SYNONYMS.values()))
    }
    names = [spellings.get(name or "", name) for name in names]
    for name in known_columns:
        synonyms = [candidate for candidate in SYNONYMS.get(name, ()) if candidate in names]
        if name not in names and len(synonyms) == 1:
            names = [name if candidate == synonyms[0] else candidate for candidate in names]
        if names.count(name) > 1:
            faults.add(table.build_fault(f"there are two columns called {name}", row))
        elif name in required and name not in names:
            message = (
                f"there is no column called {name}; the file needs a header row, whose known "
                f"names are {', '.join(known_columns)}"
            )
            faults.add(table.build_fault(message, row))
    for column_index, column_name in enumerate(names):
        if column_name is None:
            table.skip("`ignore_columns` lists it.", column=column_index)
        elif column_name not in known_columns and (
            column_name or table.sample(column_index).count()
        ):
            cells = table.sample(column_index).to_list()
            hint = _suggest_meaning(
                column_name,
                cells,
                [candidate for candidate in known_columns if candidate not in names],
            )
            if not hint and table.part.name == "items" and _is_categorical(cells):
                hint = (
                    "it divides the items into groups. If it decides which items count, use "
                    "`pretest` or `annulled`; if it names content, call it `section` or `topics`"
                )
            if hint:
                fix = "list it in `ignore_columns`" if column_name else "clear it"
                message = (
                    f"this column is not known; {hint}, and if it does not affect scores, {fix}"
                )
                options = [{"ignore_columns": [table.columns[column_index]]}] if column_name else []
                faults.add(table.build_fault(message, row, column_index, options=options))
            table.skip("It is not one of the known columns.", column=column_index)
    faults.raise_if_any()
    return {name: names.index(name) for name in known_columns if name in names}


def _suggest_meaning(name: str, cells: list[str | None], missing: list[str]) -> str | None:
    """Return a hint if the column resembles one that affects scores, or None."""
    synonyms = {
        synonym: matches for matches, alternatives in SYNONYMS.items() for synonym in alternatives
    }
    standard_name = (AMBIGUOUS_NAMES | synonyms).get(name, name.replace("incorrect", "wrong"))
    if matches := get_close_matches(standard_name, missing, n=1, cutoff=0.85):
        sign_hint = ", with a penalty as a negative number" * (matches[0] == "points_wrong")
        return f"if it is `{matches[0]}`, call it that{sign_hint}"
    values = Counter(normalize_mark(cell) for cell in cells if cell)
    if not values or ((len(cells) > _MAX_DISTINCT_POINTS or not name) and is_counter(cells)):
        return None
    if _is_flag_column(values, len(cells)):
        return "if it says which items do not count, call it `annulled`, with true or false"
    if all(_QUANTITY.fullmatch(value) for value in values):
        # Many distinct values are statistics or numbers of items, unless they look like weights.
        are_weights = all(re.fullmatch(r"[1-9](\.[0-9]{1,2})?", value) for value in values)
        if are_weights or len(values) <= max(_MAX_DISTINCT_POINTS, len(cells) / 2):
            return (
                "if it holds points, call it `points_correct`, `points_wrong` or `points_blank` in "
                "the items file"
            )
    elif all(re.fullmatch("[A-J]", value) or is_letter_set(value) for value in values):
        return "if it holds keys, put them in `key`, as A|C where two answers count"
    return None


def _is_categorical(cells: list[str | None]) -> bool:
    """Return whether `cells` have few distinct values, some repeated. Empty counts as a value."""
    return 2 <= len(set(cells)) <= min(_MAX_CATEGORIES, len(cells) - 1)


def _is_flag_column(values: Counter[str], row_count: int) -> bool:
    """Return whether `values` are booleans, or two distinct values that are short or unbalanced."""
    if set(values) <= {*TRUE, *FALSE}:
        return True
    distinct_count = len(values) + (values.total() < row_count)
    are_short = all(len(value) <= _MAX_FLAG_LENGTH for value in values)
    is_unbalanced = min(values.values()) <= row_count / 4
    is_non_numeric = set(values) <= {"0", "1"} or not any(map(_QUANTITY.fullmatch, values))
    return distinct_count == 2 and is_non_numeric and (are_short or is_unbalanced)
