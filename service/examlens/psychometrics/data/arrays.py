"""Array type aliases and shared array arithmetic."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]
Bytes = NDArray[np.uint8]
Precision = type[np.floating[Any]]


def safe_divide(numerator: ArrayLike, denominator: ArrayLike, otherwise: float = np.nan) -> Floats:
    """Divide, giving `otherwise` where the denominator is not positive."""
    dividend, divisor = np.asarray(numerator), np.asarray(denominator)
    quotient = np.full(np.broadcast(dividend, divisor).shape, float(otherwise))
    np.divide(dividend, divisor, out=quotient, where=divisor > 0)
    return quotient


def select_rows(columns: Iterable[NDArray[Any]], mask: Bools) -> list[NDArray[Any]]:
    """Index each of `columns` by `mask`, without a copy if `mask` is all true."""
    return list(columns) if mask.all() else [column[mask] for column in columns]


def count_true(flags: Bools, axis: int) -> Integers:
    """Count true cells along an axis; summing bytes into a narrow type is several times faster."""
    sum_dtype = np.min_scalar_type(flags.shape[axis])
    total: Integers = np.add.reduce(flags.view(np.uint8), axis=axis, dtype=sum_dtype)
    return total.astype(np.int64)
