"""The input matrices as CSR arrays, before they are validated and copied."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsemdp._kernels.copying import pack_array_addresses
from sparsemdp.errors import ModelError
from sparsemdp.model.construction.vectors import INT32, MAX_ID_COUNT, convert_to_float64, convert_to_int64
from sparsemdp.runtime.arrays import Float64Array, Int64Array

_CSR_TYPES = sp.csr_array, sp.csr_matrix


class RawCSR(NamedTuple):
    """CSR arrays with consistent lengths and dtypes. The kernels validate their contents while reading them."""

    indptr: NDArray[Any]
    indices: NDArray[Any]
    data: Float64Array
    shape: tuple[int, int]


class DenseMatrix(NamedTuple):
    """A contiguous matrix, which the kernels compress while reading it."""

    data: Float64Array
    shape: tuple[int, int]


type RawMatrix = RawCSR | DenseMatrix


def is_sparse(value: Any) -> bool:
    kind = type(value)  # `issparse` consults an abstract base class, which is slow.
    return kind is not np.ndarray and (kind in _CSR_TYPES or sp.issparse(value))


def convert_to_raw_matrix(matrix_like: Any, name: str) -> RawMatrix:
    if is_sparse(matrix_like):
        return convert_to_raw_csr(matrix_like, name)
    matrix = convert_to_float64(matrix_like, name)
    _check_matrix_shape(matrix.shape, name)
    return DenseMatrix(matrix, matrix.shape)


def convert_to_raw_csr(matrix_like: Any, name: str) -> RawCSR:
    matrix = matrix_like if is_sparse(matrix_like) else convert_to_float64(matrix_like, name)
    _check_matrix_shape(matrix.shape, name)
    if isinstance(matrix, np.ndarray):
        matrix = sp.csr_array(matrix)
    elif matrix.format != "csr":
        matrix = convert_to_checked_csr(matrix, name)
    indptr = _convert_index_array(matrix.indptr, f"{name}.indptr")
    indices = _convert_index_array(matrix.indices, f"{name}.indices")
    data = convert_to_float64(matrix.data, f"{name}.data")
    if indptr.shape != (matrix.shape[0] + 1,) or indices.shape != data.shape:
        raise ModelError(f"{name} is malformed: the lengths of indptr, indices and data do not match its shape.")
    return RawCSR(indptr, indices, data, matrix.shape)


def convert_to_checked_csr(matrix: Any, name: str) -> sp.csr_array:
    """Convert from any scipy format. scipy's converters do not check indices, so validate a copy first."""
    try:
        if matrix.format in ("csr", "csc", "bsr"):
            index_arrays = (
                _convert_index_array(matrix.indices, "indices"),
                _convert_index_array(matrix.indptr, "indptr"),
            )
            matrix = type(matrix)((matrix.data, *index_arrays), shape=matrix.shape, copy=True)
            matrix.check_format(full_check=True)
            if (matrix.indptr[1:] < matrix.indptr[:-1]).any():  # A difference could overflow.
                raise ValueError("indptr decreases")
        elif matrix.format == "dia":
            matrix = sp.dia_array((matrix.data, _convert_index_array(matrix.offsets, "offsets")), shape=matrix.shape)
        elif matrix.format == "lil":
            lengths = [len(row) for row in matrix.rows]
            if len(lengths) != matrix.shape[0] or lengths != [len(row) for row in matrix.data]:
                raise ValueError("rows and data differ in length")
            return convert_to_checked_csr(matrix.tocsr(), name)
        else:
            entries = matrix.tocoo()
            index_arrays = _convert_index_array(entries.row, "row"), _convert_index_array(entries.col, "col")
            matrix = sp.coo_array((entries.data, index_arrays), shape=matrix.shape)
        # scipy sums duplicate entries in the matrix's dtype, where they could round or overflow.
        return sp.csr_array(matrix if matrix.dtype.kind == "c" else matrix.astype(np.float64, copy=False))
    except (TypeError, ValueError, OverflowError) as cause:
        raise ModelError(f"{name} is a malformed {matrix.format} matrix: {cause}") from cause


class RowSource:
    """The rows `selection` (None for all) of a vertical stack of matrices with equal shapes: all CSR or all dense."""

    def __init__(self, matrices: Sequence[RawMatrix], selection: Int64Array | None = None) -> None:
        sparse_matrices = _unify_index_dtypes([matrix for matrix in matrices if isinstance(matrix, RawCSR)])
        self.matrices = sparse_matrices or matrices  # Keeps the arrays in `addresses` alive.
        self.selection = selection
        self.rows_per_matrix, self.n_columns = matrices[0].shape
        self.index_itemsize = sparse_matrices[0].indices.itemsize if sparse_matrices else 0
        self.addresses = pack_array_addresses(self.matrices, self.index_itemsize)
        stacked_row_count = self.rows_per_matrix * len(matrices)
        self.n_rows = stacked_row_count if selection is None else len(selection)
        self.work = self.n_rows + sum([matrix.data.size for matrix in matrices]) * self.n_rows // stacked_row_count

    def select_rows(self, rows: Int64Array) -> RowSource:
        return RowSource(self.matrices, rows if self.selection is None else self.selection[rows])

    def get_row(self, row: int) -> tuple[NDArray[Any], Float64Array] | None:
        """Return a row's columns and probabilities, or None if its indptr entries are invalid."""
        matrix_index, row = divmod(row if self.selection is None else int(self.selection[row]), self.rows_per_matrix)
        if isinstance(matrix := self.matrices[matrix_index], DenseMatrix):
            return np.arange(self.n_columns), matrix.data[row]
        indptr, indices, data, _ = matrix
        start, stop = indptr[row : row + 2]
        return (indices[start:stop], data[start:stop]) if 0 <= start <= stop <= len(data) else None


def _check_matrix_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or 0 in shape:
        raise ModelError(f"{name} must be a matrix with at least one row and column, but has shape {shape}.")
    if shape[1] > MAX_ID_COUNT:
        raise ModelError(f"{name} has {shape[1]} columns; the limit is {MAX_ID_COUNT} states.")


def _convert_index_array(array: Any, name: str) -> NDArray[Any]:
    """Return a contiguous vector: int32 if `array` is, and otherwise int64."""
    if isinstance(array, np.ndarray) and array.dtype == INT32 and array.ndim == 1:
        return array if (flags := array.flags).c_contiguous and flags.aligned else array.copy()
    return convert_to_int64(array, name)


def _fits_int32(matrix: RawCSR) -> bool:
    return matrix.indices.itemsize == 4 and bool(0 <= matrix.indptr.min() <= matrix.indptr.max() < 2**31)


def _unify_index_dtypes(matrices: Sequence[RawCSR]) -> Sequence[RawCSR]:
    if len({array.itemsize for matrix in matrices for array in (matrix.indptr, matrix.indices)}) <= 1:
        return matrices
    dtype = np.int32 if all(_fits_int32(matrix) for matrix in matrices) else np.int64
    return [
        RawCSR(indptr.astype(dtype, copy=False), indices.astype(dtype, copy=False), data, shape)
        for indptr, indices, data, shape in matrices
    ]
