"""A chain restricted to a subset of its states, with all other states absorbing."""

import numpy as np

from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Int64Array


def extract_submatrix(chain: GroupedCSR, states: Int64Array, threads: int) -> GroupedCSR:
    """Return the rows of `states`, renumbered in that order, with all other columns merged into one boundary column."""
    column_map = np.full(chain.n_columns, len(states), np.int32)
    column_map[states] = np.arange(len(states), dtype=np.int32)
    return chain.select_rows(states, column_of=column_map, n_columns=len(states) + 1, threads=threads)
