"""Encodes marks as the response codes of the models."""

from collections.abc import Sequence

import numpy as np

from examlens.exams.categories import Categories
from examlens.exams.marking import Marking
from examlens.psychometrics.data.arrays import Bytes
from examlens.psychometrics.data.code_matrix import CodeMatrix
from examlens.psychometrics.models.definitions import NOT_PRESENTED, WRONG


def build_response_table(marking: Marking, categories: Sequence[Categories | None]) -> Bytes:
    """Return response codes of shape (items, marks). A dichotomous item's code is its outcome."""
    table = marking.outcome.copy()
    for row, item_categories in enumerate(categories[: len(table)]):
        if item_categories:
            response = WRONG + item_categories.categorize(marking.credit[row])
            table[row] = np.where(table[row] == NOT_PRESENTED, NOT_PRESENTED, response)
    return table


def encode_responses(
    marking: Marking,
    marks: CodeMatrix,
    outcomes: CodeMatrix,
    categories: Sequence[Categories | None],
) -> CodeMatrix:
    has_polytomous_items = any(categories[: len(marking.items)])
    return (
        marks.recode(build_response_table(marking, categories))
        if has_polytomous_items
        else outcomes
    )
