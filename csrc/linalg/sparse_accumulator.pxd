# The work row of a sparse elimination: a dense vector whose occupied columns can be visited in order while it fills in.
from csr cimport i32, i64, u64
from triangular_factor cimport ColumnRun, TriangularFactor, append_entry


cdef extern from "intrinsics.h" nogil:
    int count_trailing_zeros(u64 word)


cdef struct SparseAccumulator:
    double* weights  # Zero in unoccupied columns.
    u64* bitmap  # One bit per column.
    i32* word_heap  # A binary min-heap of the indices of the bitmap's nonzero words.
    i64 heap_size


cdef inline void _mark_occupied(SparseAccumulator* row, i64 word, u64 bits) noexcept nogil:
    cdef i64 node
    if not row.bitmap[word]:
        node = row.heap_size
        row.heap_size += 1
        while node and row.word_heap[(node - 1) >> 1] > word:
            row.word_heap[node] = row.word_heap[(node - 1) >> 1]
            node = (node - 1) >> 1
        row.word_heap[node] = <i32>word
    row.bitmap[word] |= bits


cdef inline void add_entry(SparseAccumulator* row, i32 column, double weight) noexcept nogil:
    row.weights[column] += weight
    _mark_occupied(row, column >> 6, <u64>1 << (column & 63))


cdef inline void add_scaled_row(
    SparseAccumulator* row, const TriangularFactor* factor, i64 source_row, double multiplier
) noexcept nogil:
    cdef:
        const double* data = factor.data + factor.row_starts[source_row].entry
        double* weights
        i64 run_index, k, word, length
        u64 bits
        ColumnRun run
    for run_index in range(factor.row_starts[source_row].run, factor.row_starts[source_row + 1].run):
        run = factor.runs[run_index]
        weights = row.weights + run.start
        length = run.stop - run.start
        bits = ~<u64>0 << (run.start & 63)
        for k in range(length):
            weights[k] += multiplier * data[k]
        data += length
        for word in range(run.start >> 6, (run.stop - 1) >> 6):
            _mark_occupied(row, word, bits)
            bits = ~<u64>0
        _mark_occupied(row, (run.stop - 1) >> 6, bits & (~<u64>0 >> (-run.stop & 63)))


cdef inline i32 get_min_column(const SparseAccumulator* row) noexcept nogil:
    return 64 * row.word_heap[0] + count_trailing_zeros(row.bitmap[row.word_heap[0]])


cdef inline void remove_min_column(SparseAccumulator* row, i32 min_column) noexcept nogil:
    row.weights[min_column] = 0
    row.bitmap[min_column >> 6] &= row.bitmap[min_column >> 6] - 1
    if not row.bitmap[min_column >> 6]:
        _pop_word(row)


cdef inline double flush_row(SparseAccumulator* row, TriangularFactor* factor) except -1 nogil:
    """Move all entries to the factor's last row, and return their sum."""
    cdef:
        i32 word, column
        u64 bits
        double total = 0
    while row.heap_size:
        word = row.word_heap[0]
        bits = row.bitmap[word]
        row.bitmap[word] = 0
        _pop_word(row)
        while bits:
            column = 64 * word + count_trailing_zeros(bits)
            bits &= bits - 1
            if row.weights[column]:
                append_entry(factor, column, row.weights[column])
                total += row.weights[column]
                row.weights[column] = 0
    return total


cdef inline void _pop_word(SparseAccumulator* row) noexcept nogil:
    cdef:
        i32 last_word = row.word_heap[row.heap_size - 1]
        i64 node = 0, child = 1
    row.heap_size -= 1
    while child < row.heap_size:
        child += child + 1 < row.heap_size and row.word_heap[child + 1] < row.word_heap[child]
        if last_word <= row.word_heap[child]:
            break
        row.word_heap[node] = row.word_heap[child]
        node, child = child, 2 * child + 1
    row.word_heap[node] = last_word
