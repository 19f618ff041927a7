"""The number of examinees among whom each examinee is ranked."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from examlens.exams.exam import Texts
from examlens.psychometrics.data.arrays import Integers


def count_ranked_examinees(
    ranks: Integers, groups: Iterable[Texts] | None = None
) -> dict[str | None, int]:
    """Return the size of each ranking, by group name, or under None if `groups` is None.

    `ranks` has shape (examinees,), with 0 for no rank. `groups` yields the values of
    `ranking.within` in chunks. A size is derived from the last rank and its ties, not counted,
    because an erasure removes a row and leaves the other ranks unchanged.
    """
    indices_by_name: dict[str | None, int] = {None: 0}
    group_indices = np.zeros(len(ranks), dtype=np.intp)
    if groups is not None:
        group_indices[:] = [
            indices_by_name.setdefault(name, len(indices_by_name))
            for name in chain.from_iterable(groups)
        ]
    last_ranks = np.zeros(len(indices_by_name), dtype=np.int64)
    np.maximum.at(last_ranks, group_indices, ranks.astype(np.int64))
    tie_counts = np.bincount(
        group_indices[ranks == last_ranks[group_indices]], minlength=len(last_ranks)
    )
    return {
        name: int(last_ranks[index] - 1 + tie_counts[index])
        for name, index in indices_by_name.items()
        if last_ranks[index]
    }
