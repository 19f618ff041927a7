import json

import numpy as np
import pytest
from pydantic_core import to_json

from examlens.analysis.scoring.column_tree import build_rows, encode_rows


@pytest.mark.parametrize("row_count", [0, 1, 3])
def test_encoded_rows_are_the_json_of_the_built_rows(row_count):
    rows = slice(row_count)
    tree = {
        "id": ['a,"b"\n', "100%b", "é"][rows],
        "score": np.array([1.0, np.nan, -1e-7])[rows],
        "rank": np.array([None, 2, 3])[rows],
        "unused": None,
        'per "cent" %s,': {"empty": {}, "flag": np.array([True, False, True])[rows]},
        "cuts": [[], [{"cut": 1.5, "reached": True}], []][rows],
    }
    built, encoded = build_rows(tree, row_count), encode_rows(tree)
    assert encoded == [to_json(row) for row in built]
    assert [json.loads(row)["score"] for row in encoded] == [1.0, None, -1e-7][rows]
