"""Validation of one transition matrix, dense or sparse."""

from typing import Any

import numpy as np

from sparsemdp.compat.mdptoolbox.error import NonNegativeError, SquareError, StochasticError
from sparsemdp.compat.row_sums import compute_rounding_tolerance, get_float_dtype
from sparsemdp.model.construction.rows import ROW_SUM_TOLERANCE
from sparsemdp.model.construction.source import convert_to_checked_csr, is_sparse


def isSquare(matrix: Any) -> bool:
    try:
        n_rows, n_columns = np.shape(matrix)
    except ValueError:
        return False
    return bool(n_rows == n_columns)


def isStochastic(matrix: Any) -> bool:
    """Return whether every row sums to 1, within 1e-6 or the rounding error of the matrix's dtype."""
    array = _convert_to_array(matrix)
    entry_counts = (array != 0).sum(axis=1)
    tolerance = np.maximum(ROW_SUM_TOLERANCE, compute_rounding_tolerance(get_float_dtype(matrix), entry_counts))
    return bool((np.abs(array.sum(axis=1, dtype=np.float64) - 1) <= tolerance).all())


def isNonNegative(matrix: Any) -> bool:
    return bool(_convert_to_array(matrix).min() >= 0)


def checkSquareStochastic(matrix: Any) -> None:
    """Raise SquareError, StochasticError or NonNegativeError unless the matrix is square and row-stochastic."""
    if not isSquare(matrix):
        raise SquareError
    if not isStochastic(matrix):
        raise StochasticError
    if not isNonNegative(matrix):
        raise NonNegativeError


def _convert_to_array(matrix: Any) -> Any:
    array = convert_to_checked_csr(matrix, "the matrix") if is_sparse(matrix) else np.asarray(matrix)
    if array.dtype.kind not in "biufO":
        raise TypeError(f"the matrix must have a real dtype, not {array.dtype}.")
    return array
