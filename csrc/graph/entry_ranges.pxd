# Iteration over the successors of a state. Adjacent rows form one range, which avoids a mispredicted loop per row.
from csr cimport GroupedCSRView, get_row_index, i64, u8


cdef struct EntryRange:
    i64 start
    i64 stop
    i64 next_pair  # The first pair of the state's next range, or -1 if this is its last.


cdef inline void load_entry_range(
    const GroupedCSRView* matrix, const u8* enabled_pairs, i64 stop_pair, EntryRange* entries
) noexcept nogil:
    """Advance to the next range of enabled pairs before `stop_pair`. It may be empty. NULL enables all pairs."""
    cdef i64 first_pair = entries.next_pair, pair = stop_pair
    if enabled_pairs != NULL:
        while first_pair < stop_pair and not enabled_pairs[first_pair]:
            first_pair += 1
        if first_pair == stop_pair:
            entries[0] = EntryRange(0, 0, -1)
            return
    if matrix.row_of_pair != NULL:
        pair = first_pair + 1
    elif enabled_pairs != NULL:
        pair = first_pair + 1
        while pair < stop_pair and enabled_pairs[pair]:
            pair += 1
    entries.start = matrix.indptr[get_row_index(matrix, first_pair)]
    entries.stop = matrix.indptr[get_row_index(matrix, pair - 1) + 1]
    entries.next_pair = pair if pair < stop_pair else -1
