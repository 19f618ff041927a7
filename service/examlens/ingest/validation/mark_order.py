"""Sorts the marks, so that their codes do not depend on the order of occurrence in the file."""

import numpy as np

from examlens.exams.absence import sort_for_coding
from examlens.exams.scheme import Codes
from examlens.ingest.parsed.mark_dictionary import MarkDictionary
from examlens.psychometrics.data.code_matrix import CodeMatrix, DenseCodeMatrix, translate


def sort_marks(
    cells: CodeMatrix, mark_dictionary: MarkDictionary, codes: Codes
) -> tuple[list[str], dict[int, list[str]]]:
    """Return the shared and the item-specific marks, sorted. `cells` is recoded in place."""
    marks, item_marks = (
        sort_for_coding(mark_dictionary.codes, codes),
        mark_dictionary.encoder.get_item_marks(),
    )
    if marks == list(mark_dictionary.codes) and not item_marks:
        return marks, {}
    stored_codes = (
        cells.to_dense() if isinstance(cells, DenseCodeMatrix) else cells.to_sparse().data
    )
    code_maps = np.zeros(
        (cells.shape[0], max(map(len, [marks, *item_marks.values()]))), stored_codes.dtype
    )
    code_maps[:, : len(marks)] = [marks.index(mark) for mark in mark_dictionary.codes]
    for item_index, mark_list in item_marks.items():
        order = mark_dictionary.encoder.sort_codes(item_index)
        code_maps[item_index, order] = np.arange(len(order))
        item_marks[item_index] = [mark_list[code] for code in order]
    if isinstance(cells, DenseCodeMatrix):
        for row, code_map in zip(stored_codes, code_maps, strict=True):
            row[:] = translate(row, code_map) if row.dtype == np.uint8 else code_map[row]
    else:
        stored_codes[:] = code_maps[cells.to_sparse().indices, stored_codes]
    return marks, item_marks
