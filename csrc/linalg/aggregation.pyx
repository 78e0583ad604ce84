"""Aggregation of strongly connected neighbours, which defines the coarse levels of the multilevel preconditioner."""

from csr cimport GroupedCSRView, compute_range_dot, get_row_index, i32, i64, view_grouped_csr
from libc.math cimport log2
from parallel cimport check_signals, count_blocks, parallel_for

cdef enum:
    AGGREGATE_SIZE = 4
    CLUSTER_DEPTH_FACTOR = 2  # A search of a rapidly mixing cluster has at most this times log₂ of its size as depth.


cdef inline i64 _find_max_off_diagonal(const GroupedCSRView* matrix, i64 state, i64 row) noexcept nogil:
    """Return the index of the largest entry that leads to another state, or -1 if there is none."""
    cdef i64 k, max_entry = -1
    for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
        if matrix.indices[k] != state and matrix.indices[k] < matrix.n_states:
            if max_entry < 0 or matrix.data[k] > matrix.data[max_entry]:
                max_entry = k
    return max_entry


cdef inline bint _is_strong(const GroupedCSRView* matrix, i64 entry, i64 max_entry, double threshold) noexcept nogil:
    return matrix.indices[entry] < matrix.n_states and matrix.data[entry] >= threshold * matrix.data[max_entry]


def aggregate_states(csr, const i64[::1] policy_pairs, double strength_threshold, i32[::1] state_aggregates):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        i32[AGGREGATE_SIZE] members  # Also the queue of a breadth-first search.
        i64 root, row, k, max_entry, n_members, n_expanded, work = 0
        i32 n_aggregates = 0, successor
    with nogil:
        state_aggregates[:] = -1
        for root in range(matrix.n_states):
            if state_aggregates[root] >= 0:
                continue
            state_aggregates[root] = n_aggregates
            members[0] = <i32>root
            n_members, n_expanded = 1, 0
            while n_expanded < n_members < AGGREGATE_SIZE:
                row = get_row_index(&matrix, policy_pairs[members[n_expanded]])
                max_entry = _find_max_off_diagonal(&matrix, members[n_expanded], row)
                n_expanded += 1
                for k in range(matrix.indptr[row], matrix.indptr[row + 1] if max_entry >= 0 else 0):
                    successor = matrix.indices[k]
                    if _is_strong(&matrix, k, max_entry, strength_threshold) and state_aggregates[successor] < 0:
                        state_aggregates[successor] = n_aggregates
                        members[n_members] = successor
                        n_members += 1
                        if n_members == AGGREGATE_SIZE:
                            break
                check_signals(&work, matrix.indptr[row + 1] - matrix.indptr[row])
            # A singleton joins the aggregate of its strongest successor, which has none if its entry is NaN.
            if n_members == 1 and max_entry >= 0 and state_aggregates[matrix.indices[max_entry]] >= 0:
                state_aggregates[root] = state_aggregates[matrix.indices[max_entry]]
            else:
                n_aggregates += 1
    return n_aggregates


def aggregate_clusters(csr, const i64[::1] policy_pairs, double strength_threshold, i32[::1] state_aggregates, queue):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        i32[::1] members = queue
        i64 root, row, k, max_entry, n_members, n_expanded, level_stop, depth, work = 0
        i32 n_aggregates = 0, successor, reached_aggregate
    with nogil:
        state_aggregates[:] = -1
        for root in range(matrix.n_states):
            if state_aggregates[root] >= 0:
                continue
            state_aggregates[root], members[0], reached_aggregate = n_aggregates, <i32>root, -1
            n_members, n_expanded, level_stop, depth = 1, 0, 1, 0
            while n_expanded < n_members:
                if n_expanded == level_stop:
                    level_stop, depth = n_members, depth + 1
                    if depth > CLUSTER_DEPTH_FACTOR * log2(<double>n_members):
                        with gil:
                            return None
                row = get_row_index(&matrix, policy_pairs[members[n_expanded]])
                max_entry = _find_max_off_diagonal(&matrix, members[n_expanded], row)
                n_expanded += 1
                for k in range(matrix.indptr[row], matrix.indptr[row + 1] if max_entry >= 0 else 0):
                    successor = matrix.indices[k]
                    if not _is_strong(&matrix, k, max_entry, strength_threshold):
                        continue
                    if state_aggregates[successor] < 0:
                        state_aggregates[successor], members[n_members] = n_aggregates, successor
                        n_members += 1
                    elif state_aggregates[successor] != n_aggregates:
                        if reached_aggregate not in (-1, state_aggregates[successor]):
                            with gil:
                                return None
                        reached_aggregate = state_aggregates[successor]
                check_signals(&work, matrix.indptr[row + 1] - matrix.indptr[row])
            if reached_aggregate < 0:
                n_aggregates += 1
            elif n_members > AGGREGATE_SIZE * AGGREGATE_SIZE:  # The chain may stay in these states for a long time.
                with gil:
                    return None
            else:
                for k in range(n_members):
                    state_aggregates[members[k]] = reached_aggregate
    return n_aggregates


def list_members(const i32[::1] state_aggregates, i64[::1] aggregate_indptr, i32[::1] members):
    cdef i64 state, aggregate
    with nogil:
        aggregate_indptr[:] = 0
        for state in range(state_aggregates.shape[0]):
            aggregate_indptr[state_aggregates[state]] += 1
        for aggregate in range(1, aggregate_indptr.shape[0]):
            aggregate_indptr[aggregate] += aggregate_indptr[aggregate - 1]
        for state in range(state_aggregates.shape[0] - 1, -1, -1):
            aggregate_indptr[state_aggregates[state]] -= 1
            members[aggregate_indptr[state_aggregates[state]]] = <i32>state


cdef inline double _compute_diagonal(const GroupedCSRView* matrix, i64 state, i64 row, double discount) noexcept nogil:
    """Return the diagonal entry of I − γP, without cancellation, and increased so that its reciprocal is finite."""
    cdef:
        double off_diagonal_sum = 0
        i64 k
    for k in range(matrix.indptr[row], matrix.indptr[row + 1]):
        if matrix.indices[k] != state:
            off_diagonal_sum += matrix.data[k]
    return 1 - discount + discount * off_diagonal_sum + 1e-300


def compute_restriction_weights(
    csr, const i64[::1] policy_pairs, double discount, const i64[::1] aggregate_indptr, const i32[::1] members,
    double[::1] weights,
):
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        i64 aggregate, k, row, work = 0
        double total
    with nogil:
        for aggregate in range(aggregate_indptr.shape[0] - 1):
            total = 0
            for k in range(aggregate_indptr[aggregate], aggregate_indptr[aggregate + 1]):
                row = get_row_index(&matrix, policy_pairs[members[k]])
                weights[k] = 1 / _compute_diagonal(&matrix, members[k], row, discount)
                total += weights[k]
                check_signals(&work, matrix.indptr[row + 1] - matrix.indptr[row])
            for k in range(aggregate_indptr[aggregate], aggregate_indptr[aggregate + 1]):
                weights[k] /= total


cdef struct RestrictionJob:
    const i64* indptr
    const i32* members
    const double* weights
    const double* x
    double* out


cdef void _restrict_block(void* raw_job, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        RestrictionJob job = (<RestrictionJob*>raw_job)[0]
        i64 row
    for row in range(start, stop):
        job.out[row] = compute_range_dot(job.weights, job.members, job.indptr[row], job.indptr[row + 1], job.x)


def restrict_vector(
    const i64[::1] aggregate_indptr, const i32[::1] members, const double[::1] weights, const double[::1] x,
    double[::1] out, int threads,
):
    cdef:
        RestrictionJob job = RestrictionJob(&aggregate_indptr[0], &members[0], &weights[0], &x[0], &out[0])
        i64 n_aggregates = out.shape[0]
    parallel_for(_restrict_block, &job, n_aggregates, count_blocks(n_aggregates, x.shape[0] + n_aggregates), threads)
