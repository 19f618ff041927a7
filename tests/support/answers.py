"""Builds a section's answers directly from marks, for tests of model-free statistics."""

import numpy as np

from examlens.analysis.data.answers import SectionAnswers
from examlens.exams.marking import Marking
from examlens.exams.marks import FIXED_MARKS
from examlens.exams.scheme import Item, Rules, Scheme
from examlens.psychometrics.data.code_matrix import DenseCodeMatrix, SparseCodeMatrix

NOT_ADMINISTERED = FIXED_MARKS[0]


def build_answers(rows, items, scored=None, sparse=False):
    """`rows` holds each item's marks as text, and `items` the fields of each item."""
    items = [Item(item_id=f"q{n}", **fields) for n, fields in enumerate(items)]
    shared_marks = list(dict.fromkeys([*FIXED_MARKS, "", *"01ABCD"]))
    item_marks = {
        index: list(dict.fromkeys([*FIXED_MARKS, *np.unique(rows[index]).tolist()]))
        for index, item in enumerate(items)
        if item.has_item_marks
    }
    marking = Marking.from_scheme(
        Scheme(items=items, rules=Rules(choices=list("ABCD"))), shared_marks, item_marks
    )
    codes = np.empty((len(rows), len(rows[0])), dtype=np.uint16)
    for index, row in enumerate(rows):
        code = {mark: number for number, mark in enumerate(marking.marks[index])}
        codes[index] = [code[mark] for mark in row]
    marks = (
        SparseCodeMatrix(DenseCodeMatrix(codes).to_sparse()) if sparse else DenseCodeMatrix(codes)
    )
    scored = len(items) if scored is None else scored
    return SectionAnswers(
        list(range(len(items))), marking, marks, marking.to_outcomes(marks), scored
    )
