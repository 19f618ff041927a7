"""Distinguishes a section with several forms from one with a few incomplete sheets."""

from collections.abc import Iterable

# An item that fewer examinees lack indicates single cases, such as partial late sheets.
MIN_FORM_EXAMINEES, MIN_FORM_PROPORTION = 5, 0.1


def has_several_forms(presented_counts: Iterable[int], examinee_count: int) -> bool:
    """`presented_counts` has each item's examinees, out of the section's `examinee_count`."""
    min_count = min(MIN_FORM_EXAMINEES, MIN_FORM_PROPORTION * examinee_count)
    return any(count and examinee_count - count >= min_count for count in presented_counts)
