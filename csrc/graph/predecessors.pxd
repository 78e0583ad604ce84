# The C view of a sparsemdp.graph.predecessors.Predecessors. The pairs that enter a column are those of
# visit_pair_list(k), for k in range(get_first_list(column), get_first_list(column + 1)).
from buffers cimport borrow_input, borrow_output
from csr cimport i32, i64, u8


cdef struct PredecessorsView:
    const i64* indptr
    const i32* pairs
    const i32* state_of_pair
    const i64* row_indptr  # NULL, like the next, unless rows are deduplicated.
    const i32* rows
    u8* is_row_visited  # May be NULL.


cdef struct PairList:
    const i32* pairs
    i64 length


cdef inline PredecessorsView view_predecessors(predecessors, visited_rows) except *:
    """Borrow the arrays, which must outlive the result. `visited_rows` is from `create_row_mask`, or None."""
    return PredecessorsView(
        <const i64*>borrow_input(predecessors.indptr, sizeof(i64)),
        <const i32*>borrow_input(predecessors.pairs, sizeof(i32)),
        <const i32*>borrow_input(predecessors.state_of_pair, sizeof(i32)),
        <const i64*>borrow_input(predecessors.row_indptr, sizeof(i64)),
        <const i32*>borrow_input(predecessors.rows, sizeof(i32)),
        <u8*>borrow_output(visited_rows, sizeof(u8)),
    )


cdef inline i64 get_first_list(const PredecessorsView* reverse, i64 column) noexcept nogil:
    return column if reverse.rows == NULL else reverse.row_indptr[column]


cdef inline PairList visit_pair_list(const PredecessorsView* reverse, i64 k) noexcept nogil:
    """The list of a row that was visited before is empty."""
    if reverse.rows != NULL:
        k = reverse.rows[k]
        if reverse.is_row_visited != NULL:
            if reverse.is_row_visited[k]:
                return PairList(NULL, 0)
            reverse.is_row_visited[k] = True
    return PairList(reverse.pairs + reverse.indptr[k], reverse.indptr[k + 1] - reverse.indptr[k])
