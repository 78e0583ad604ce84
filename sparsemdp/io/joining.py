"""A sorted key lookup, which matches the rewards that a file lists to their transitions or pairs."""

from typing import NamedTuple

import numpy as np

from sparsemdp.runtime.arrays import Int64Array, Mask


class JoinResult(NamedTuple):
    indices: Int64Array  # Per query, the index of the first equal key; arbitrary where `is_matched` is False.
    is_matched: Mask
    first_unused_index: int | None  # The first key that no query matches, or that duplicates an earlier key.


def join_keys(keys: Int64Array, queries: Int64Array) -> JoinResult:
    """Look up each of `queries` in `keys`, which must not be empty."""
    order = np.argsort(keys, kind="stable")
    indices = order[np.searchsorted(keys[order], queries).clip(max=len(keys) - 1)]
    is_matched = keys[indices] == queries
    is_used = np.zeros(len(keys), np.bool_)
    is_used[indices[is_matched]] = True
    return JoinResult(indices, is_matched, None if is_used.all() else int(is_used.argmin()))
