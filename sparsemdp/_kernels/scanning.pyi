import numpy as np
from numpy.typing import NDArray

from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

def scan_entries(
    text: bytes,
    start: int,
    stop: int,
    is_row_form: bool,
    ids: Int32Array,
    values: Float64Array,
    name_indices: Int32Array,
    index_by_name: dict[bytes, int],
) -> tuple[int, int]:
    """Read lines `id ... value [name]`, or in row form `id value:id ... [name]`, from text[start:stop].

    `ids` has one row per id of an entry (at least two in row form) and one column per element of `values` and
    `name_indices`. New names are added to `index_by_name`. Return the entry count, which is the capacity plus one on
    overflow, and the offset of the first malformed line or -1.
    """

def scan_labels(text: bytes, start: int, stop: int, states: Int32Array, label_ids: Int32Array) -> tuple[int, int]:
    """Read lines `state: label_id ...` into vectors of equal length. Return the count and the error offset or -1."""

def scan_integers(cells: NDArray[np.uint8], values: Int64Array) -> bool:
    """Parse each NUL-terminated row of `cells` into `values`. Return False unless all have the form 7, -7 or 7.0."""
