"""Renumber a rank's columns: its own states first, then its halo, the foreign states that its rows read."""

import numpy as np

from sparsemdp._kernels.columns import mark_columns, remap_columns
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Int32Array

_SAMPLE_COUNT = 1021  # A prime, so that the stride seldom aligns with the rows.
_MAX_STATES_PER_FOREIGN_ENTRY = 8  # Up to this, a table of all states takes less time and memory than sorting.
_CHUNK_LENGTH = 1 << 16


def localize_columns(csr: GroupedCSR, owned: range, threads: int) -> Int32Array:
    """Renumber the columns in place, and return the sorted global indices of the halo."""
    indices, csr.sorted_indices = csr.indices, None
    if len(owned) == csr.n_columns:
        return arrays.allocate_int32(0)
    sample = indices[:: len(indices) // _SAMPLE_COUNT + 1]
    foreign_entry_count = len(indices) * np.mean((sample < owned.start) | (sample >= owned.stop))
    if csr.n_columns <= _MAX_STATES_PER_FOREIGN_ENTRY * foreign_entry_count:
        halo_states = _localize_by_table(indices, owned, csr.n_columns, threads)
    else:
        halo_states = _localize_by_sorting(indices, owned)
    csr.n_columns = len(owned) + len(halo_states)
    return halo_states


def _localize_by_table(indices: Int32Array, owned: range, n_states: int, threads: int) -> Int32Array:
    table = arrays.allocate_int32(n_states)
    table.fill(0)
    mark_columns(indices, table)
    table[owned.start : owned.stop] = 0
    halo_states = np.flatnonzero(table).astype(np.int32)
    table[owned.start : owned.stop] = np.arange(len(owned), dtype=np.int32)
    table[halo_states] = np.arange(len(owned), len(owned) + len(halo_states), dtype=np.int32)
    remap_columns(indices, table, threads)
    return halo_states


def _localize_by_sorting(indices: Int32Array, owned: range) -> Int32Array:
    entries_by_chunk = []
    for start in range(0, len(indices), _CHUNK_LENGTH):
        chunk = indices[start : start + _CHUNK_LENGTH]
        chunk -= owned.start
        entries_by_chunk.append(start + np.flatnonzero(chunk.view(np.uint32) >= len(owned)))  # Negatives wrap.
    foreign_entries = np.concatenate(entries_by_chunk)
    halo_states, halo_indices = np.unique(indices[foreign_entries] + owned.start, return_inverse=True)
    indices[foreign_entries] = len(owned) + halo_indices
    return halo_states.astype(np.int32)
