"""Encode columns as indices into their unique values, without creating a Python object per row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp._kernels.scanning import scan_integers
from sparsemdp.errors import import_extra
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Int64Array

_CHUNK_ROWS = 1 << 15  # Keeps temporaries in the cache.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def import_pandas() -> Any:
    return import_extra("pandas", "cli", "reading a table")


def factorize_cells(cells: NDArray[Any]) -> tuple[Int64Array, list[Any]]:
    """Return the code of each cell (-1 if missing) and the unique cells, in order of appearance.

    Fixed-width bytes, whose width must be a multiple of 8, are returned as strings.
    """
    factorize = import_pandas().factorize
    if cells.dtype.kind != "S":
        codes, uniques = factorize(cells)
        return codes, list(uniques) if uniques.dtype.kind in "mM" else uniques.tolist()
    # pandas would convert each cell to an object, so it factorizes their hashes instead.
    words = cells[:, None].view(np.uint64)
    chunks = [slice(start, start + _CHUNK_ROWS) for start in range(0, len(cells), _CHUNK_ROWS)]
    hashes = arrays.allocate(len(cells), np.uint64)
    for chunk in chunks:
        hashes[chunk] = _hash_rows(words[chunk])
    codes, unique_hashes = factorize(hashes, size_hint=_CHUNK_ROWS)
    representative_rows = np.empty(len(unique_hashes), np.int64)
    for chunk in chunks:
        representative_rows[codes[chunk]] = np.arange(*chunk.indices(len(cells)))
    unique_words = words.take(representative_rows, axis=0)
    if all(np.array_equal(unique_words.take(codes[chunk], axis=0), words[chunk]) for chunk in chunks):
        uniques = cells[representative_rows]
    else:  # A hash collision.
        codes, uniques = factorize(cells.astype(object))
    return codes, list(map(bytes.decode, uniques.tolist()))


def parse_integer_cells(cells: NDArray[Any]) -> NDArray[Any]:
    """Return fixed-width bytes as int64 if all are plain integers, unlike 007 or +7, and otherwise `cells`."""
    values = arrays.allocate_int64(len(cells))
    return values if cells.dtype.kind == "S" and scan_integers(cells[:, None].view(np.uint8), values) else cells


def factorize_integers(columns: list[Int64Array]) -> tuple[list[Int64Array], Int64Array]:
    """Return the codes of each column, and the sorted unique values of all columns."""
    min_value = min(int(column.min()) for column in columns)
    max_value = max(int(column.max()) for column in columns)
    if max_value - min_value > 4 * len(columns[0]):
        codes, uniques = import_pandas().factorize(np.concatenate(columns), sort=True)
        return np.split(codes, len(columns)), uniques
    # A dense range needs no hash table, and ids from 0 to n - 1 are their own codes.
    if min_value:
        columns = [np.subtract(column, min_value, out=arrays.allocate_int64(len(column))) for column in columns]
    is_present = np.zeros(max_value - min_value + 1, np.bool_)
    for column in columns:
        if not is_present.all():
            is_present[column] = True
    if not is_present.all():
        ranks = np.cumsum(is_present) - 1
        columns = [ranks[column] for column in columns]
    return columns, np.flatnonzero(is_present) + min_value


def _hash_rows(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    hashes = np.zeros(len(words), np.uint64)
    for word in words.T:
        hashes ^= word
        hashes *= _HASH_MULTIPLIER
        hashes ^= hashes >> np.uint64(32)
    return hashes
