"""The responses that every layout reader produces, before their marks are validated."""

from dataclasses import dataclass

import polars as pl

from examlens.core.errors import Fault, InputError
from examlens.core.limits import Limits
from examlens.psychometrics.data.arrays import Integers
from examlens.psychometrics.data.code_matrix import CodeMatrix


@dataclass(frozen=True)
class RawResponses:
    item_ids: list[str]
    cells: CodeMatrix
    ids: pl.Series
    rows: pl.Series  # the first row number of each examinee
    attributes: dict[str, pl.Series]
    booklet_attribute: str | None = None

    @property
    def marks(self) -> Integers:
        """Codes of shape (items, examinees). For sparse data this builds the dense matrix."""
        return self.cells.to_dense()


def check_size(examinee_count: int, item_count: int, answer_count: int, limits: Limits) -> None:
    for dimension, size, limit in (
        ("examinees", examinee_count, limits.max_examinees),
        ("items", item_count, limits.max_items),
        ("answers", answer_count, limits.max_answers),
    ):
        if size > limit:
            message = f"there are more {dimension} than the limit of {limit:,}"
            raise InputError(Fault(message=message, file="responses"))
