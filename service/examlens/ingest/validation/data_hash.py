"""A hash of the ids, marks and attributes that is independent of the file format."""

import hashlib
import json

import numpy as np

from examlens.ingest.parsed.raw_responses import RawResponses
from examlens.psychometrics.data.code_matrix import SparseCodeMatrix


def compute_data_hash(
    responses: RawResponses, marks: list[str], item_marks: dict[int, list[str]]
) -> str:
    names = [responses.item_ids, marks, [*responses.attributes], *item_marks.items()]
    digest = hashlib.sha256(json.dumps(names).encode())
    for column in (responses.ids, *responses.attributes.values()):
        digest.update(column.fill_null("").str.join("\0").item().encode() + b"\0")
    code_dtype = "<u2" if max(map(len, [marks, *item_marks.values()])) > 256 else "u1"
    if isinstance(responses.cells, SparseCodeMatrix):
        matrix = responses.cells.matrix
        parts = [(matrix.indptr, "<u8"), (matrix.indices, "<u4"), (matrix.data, code_dtype)]
    else:
        parts = [(responses.marks, code_dtype)]
    for values, dtype in parts:
        digest.update(np.ascontiguousarray(values, dtype=dtype).data)
    return f"sha256:{digest.hexdigest()}"
