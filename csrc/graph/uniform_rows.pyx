"""Pairs whose successors all have the same label as their state."""

from libc.math cimport NAN

from csr cimport GroupedCSRView, i64, u8, view_grouped_csr


cdef inline double _find_common_label(const GroupedCSRView* matrix, i64 row, const double* labels) noexcept nogil:
    """Return the label of all successors, or NaN if they differ."""
    cdef:
        i64 k
        double label = labels[matrix.indices[matrix.indptr[row]]]
    for k in range(matrix.indptr[row] + 1, matrix.indptr[row + 1]):
        if labels[matrix.indices[k]] != label:
            return NAN
    return label


def clear_nonuniform_pairs(csr, const double[::1] labels, double[::1] row_labels, u8[::1] pair_mask):
    """`row_labels` is scratch space, with one entry per row if rows are deduplicated."""
    cdef:
        GroupedCSRView matrix = view_grouped_csr(csr)
        i64 state, pair, row
    with nogil:
        if matrix.row_of_pair != NULL:
            for row in range(matrix.n_rows):
                row_labels[row] = _find_common_label(&matrix, row, &labels[0])
        for state in range(matrix.n_states):
            for pair in range(matrix.state_indptr[state], matrix.state_indptr[state + 1]):
                if matrix.row_of_pair != NULL:
                    pair_mask[pair] &= row_labels[matrix.row_of_pair[pair]] == labels[state]
                elif pair_mask[pair]:
                    pair_mask[pair] = _find_common_label(&matrix, pair, &labels[0]) == labels[state]
