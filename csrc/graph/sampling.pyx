"""Constant-time estimates of graph structure, for strategy selection."""

from csr cimport GOLDEN_RATIO_64, GroupedCSRView, get_row_index, i32, i64, view_grouped_csr
from libc.stdlib cimport llabs

cdef enum:
    MAX_SAMPLED_PER_STATE = 32  # Entries of a row, or pairs of a state.
    MAX_BFS_STATES = 512
    HASH_TABLE_SIZE = 4 * MAX_BFS_STATES


cdef inline i64 _hash_to_range(i64 k, i64 n) noexcept nogil:
    return ((k + 1) * GOLDEN_RATIO_64 >> 20) % n


cdef inline i64 _get_sampling_stride(const GroupedCSRView* matrix, i64 row) noexcept nogil:
    return 1 + (matrix.indptr[row + 1] - matrix.indptr[row]) // MAX_SAMPLED_PER_STATE


cdef inline i64 _sample_row(
    const GroupedCSRView* matrix, const i64* policy_pairs, i64 state, i64 sample
) noexcept nogil:
    if policy_pairs != NULL:
        return get_row_index(matrix, policy_pairs[state])
    cdef i64 start = matrix.state_indptr[state], stop = matrix.state_indptr[state + 1]
    return get_row_index(matrix, start + _hash_to_range(sample, stop - start))


def sample_triangularity(csr, const i64[::1] policy_pairs, const i32[::1] rank, i64 n_samples):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        const i64* policy_pointer = NULL
        i64 sample, state, row, next_row, k, offset, n_distant = 0
        double lower_mass = 0, upper_mass = 0, weight
    if policy_pairs is not None:
        policy_pointer = &policy_pairs[0]
    for sample in range(n_samples):
        state = _hash_to_range(sample, matrix.n_states)
        row = _sample_row(&matrix, policy_pointer, state, sample)
        k = matrix.indptr[row]
        while k < matrix.indptr[row + 1]:
            if matrix.indices[k] < matrix.n_states:
                offset = matrix.indices[k] - state if rank is None else rank[matrix.indices[k]] - rank[state]
                weight = matrix.data[k] * _get_sampling_stride(&matrix, row)
                lower_mass += weight * (offset < 0)
                upper_mass += weight * (offset > 0)
            k += _get_sampling_stride(&matrix, row)
        next_row = _sample_row(&matrix, policy_pointer, (state + 1) % matrix.n_states, sample)
        offset = max(  # The first or last column may be a hub common to all rows.
            llabs(matrix.indices[matrix.indptr[next_row]] - matrix.indices[matrix.indptr[row]]),
            llabs(matrix.indices[matrix.indptr[next_row + 1] - 1] - matrix.indices[matrix.indptr[row + 1] - 1]),
        )
        n_distant += 64 * offset > matrix.n_states + 1024
    cdef double total_mass = lower_mass + upper_mass + 1e-300
    return lower_mass / total_mass, upper_mass / total_mass, <double>n_distant / n_samples


def probe_bfs_growth(csr, const i64[::1] policy_pairs, i64 seed, i64 max_depth, i64 max_edges_per_state):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        i32[HASH_TABLE_SIZE] hash_table
        i32[MAX_BFS_STATES] queue
        i64 k, pair, row, slot, start, stop
        i64 max_pairs = MAX_SAMPLED_PER_STATE if policy_pairs is None else 1
        i64 n_visited = 1, n_expanded = 0, layer_end = 0, depth = 0, n_edges = 0
        i64 target_count = max(2, min(MAX_BFS_STATES, matrix.n_states // 2))
        i32 state
    for slot in range(HASH_TABLE_SIZE):
        hash_table[slot] = -1
    queue[0] = <i32>_hash_to_range(seed, matrix.n_states)
    while n_expanded < n_visited and depth <= max_depth and n_edges < max_edges_per_state * target_count:
        if n_expanded == layer_end:
            layer_end, depth = n_visited, depth + 1
        state = queue[n_expanded]
        n_expanded += 1
        start = matrix.state_indptr[state] if policy_pairs is None else policy_pairs[state]
        stop = min(matrix.state_indptr[state + 1], start + max_pairs)
        for pair in range(start, stop):
            row = get_row_index(&matrix, pair)
            for k in range(matrix.indptr[row], min(matrix.indptr[row + 1], matrix.indptr[row] + MAX_BFS_STATES)):
                n_edges += matrix.indices[k] != state
                slot = _hash_to_range(matrix.indices[k], HASH_TABLE_SIZE)
                while hash_table[slot] >= 0 and hash_table[slot] != matrix.indices[k]:
                    slot = (slot + 1) % HASH_TABLE_SIZE
                if hash_table[slot] < 0 and matrix.indices[k] < matrix.n_states:
                    hash_table[slot] = queue[n_visited] = matrix.indices[k]
                    n_visited += 1
                    if n_visited == target_count:
                        return True
    return False
