"""Items that an examinee did not reach before time ran out."""

from collections.abc import Iterable, Iterator

import numpy as np

from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix, SparseCodeMatrix
from examlens.psychometrics.models.definitions import BLANK, WRONG

_BATCH_SIZE = 50_000


def find_not_reached(
    outcomes: CodeMatrix, orders: Iterable[tuple[Integers, Integers]]
) -> tuple[Integers, Integers]:
    """Find the blanks after each examinee's last answer, except the first, as in TIMSS.

    `orders` gives each booklet's items in the order of its positions, and its examinees.
    Returns the item and the examinee of each such cell.
    """
    cell_batches: list[Integers] = [np.zeros((2, 0), dtype=np.intp)]
    for items, examinees in orders:
        if not len(items):
            continue
        if isinstance(outcomes, DenseCodeMatrix):
            cell_batches += _iter_dense_cells(outcomes.codes, items, examinees)
            continue
        for start in range(0, len(examinees), _BATCH_SIZE):
            batch = examinees[start : start + _BATCH_SIZE]
            position, examinee = _find_trailing_blanks(
                SparseCodeMatrix(outcomes.take(batch).select(items).to_sparse())
            )
            cell_batches.append(np.array([items[position], batch[examinee]]))
    item, examinee = np.hstack(cell_batches)
    return item, examinee


def _iter_dense_cells(codes: Integers, items: Integers, examinees: Integers) -> Iterator[Integers]:
    """Scan from the last position, dropping each examinee at their last answer."""
    later_blank = np.full(len(examinees), -1)  # the item of each one's nearest later blank
    for item in items[::-1].tolist():
        responses = codes[item].take(examinees)
        remaining = np.flatnonzero(responses < WRONG)
        if not len(remaining):
            return
        examinees, later_blank = examinees[remaining], later_blank[remaining]
        is_blank = responses[remaining] == BLANK
        follows_blank = is_blank & (later_blank >= 0)
        yield np.array([later_blank[follows_blank], examinees[follows_blank]])
        later_blank[is_blank] = item


def _find_trailing_blanks(cells: SparseCodeMatrix) -> tuple[Integers, Integers]:
    """Return the rows and examinees of not-reached `cells`, whose rows are in booklet order."""
    matrix, examinee, indices = cells.matrix, cells.examinee_indices, np.arange(cells.nonzero_count)
    last_answer = matrix.indptr[:-1] - 1
    answered = matrix.data != BLANK
    np.maximum.at(last_answer, examinee[answered], indices[answered].astype(last_answer.dtype))
    not_reached_mask = indices > last_answer[examinee] + 1
    return matrix.indices[not_reached_mask], examinee[not_reached_mask]
