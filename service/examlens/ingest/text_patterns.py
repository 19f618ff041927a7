"""Language-independent patterns of text: its runs of letters and of digits."""

import re
from collections import Counter
from collections.abc import Iterable

import polars as pl

KEY_LABELS = {"key", "answer_key", "answers", "correct_answers", "solution", "gabarito"}
MAX_OUTLIER_IDS = 200  # with more outliers, the exam simply has ids of many formats
_RUNS = re.compile(r"([^\W\d_]+)|([0-9]+)|(.)", re.DOTALL)
_SAMPLE_SIZE = 1000
_LETTERS = r"\p{L}+"
# Ids with more runs, such as hashes, have no common pattern, and Polars could not compile one.
_MAX_LETTER_RUNS = 100
_TIME = r"[0-9]{1,2}:[0-9]{2}|^[0-9]{4}-[0-9]{2}-[0-9]{2}$|^[0-9]{1,2}[./][0-9]{1,2}[./][0-9]{4}$"
_DECIMAL = r"^-?[0-9]+[.,][0-9]*[1-9]$"


def to_pattern(text: str) -> str:
    """Convert `text` to a Polars regular expression: `AB-17` and `x-0` give the same pattern."""
    return "".join(
        _LETTERS if letters else "[0-9]+" if digits else f"\\x{{{ord(other):x}}}"
        for letters, digits, other in _RUNS.findall(text)
    )


def get_stem(name: str) -> str | None:
    """Return the prefix before the number in `name` (`q` for `Q12b`), or None without a number."""
    match = re.match(r"([^0-9]*)[0-9]", name)
    return match[1].casefold() if match else None


class IdPatterns:
    """The patterns that nearly all of an exam's ids match."""

    def __init__(self, ids: pl.Series) -> None:
        sample = ids.drop_nulls().gather_every(len(ids) // _SAMPLE_SIZE + 1)
        pattern_counts = Counter(map(to_pattern, sample))
        # A few rows with one pattern, such as a key row for each booklet, do not make it common.
        common_patterns = [
            candidate
            for candidate, count in pattern_counts.items()
            if count > max(min(len(sample) / 5, 8), 2)
        ]
        covered_count = sum(pattern_counts[candidate] for candidate in common_patterns)
        pattern = f"^(?:{'|'.join(common_patterns)})$"
        is_regular = covered_count > len(sample) / 2 and pattern.count(_LETTERS) <= _MAX_LETTER_RUNS
        self._pattern = pattern if is_regular else None

    def find_outliers(self, ids: pl.Series) -> list[int]:
        """Return the indices of the `ids` that match no common pattern."""
        indices = (~ids.str.contains(self._pattern)).arg_true() if self._pattern else pl.Series([])
        return indices.to_list() if len(indices) <= MAX_OUTLIER_IDS else []


def is_measurement_column(cells: pl.Series) -> bool:
    """Return whether `cells` hold times or decimals, which are unique but are not identifiers."""
    return bool(2 * cells.str.contains(f"{_TIME}|{_DECIMAL}").sum() > cells.count())


def is_counter(cells: Iterable[str | None]) -> bool:
    """Return whether `cells` are consecutive integers from 0 or from 1."""
    values = list(cells)
    return any(values == [str(n) for n in range(first, first + len(values))] for first in (0, 1))
