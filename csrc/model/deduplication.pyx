"""Row deduplication: find identical input rows, so that each is stored and backed up once."""

from buffers cimport borrow_output
from csr cimport GOLDEN_RATIO_64, i32, i64, prefetch, u64
from libc.stdint cimport uint32_t
from libc.string cimport memcmp, memset
from parallel cimport BLOCK_WORK, get_block_start, count_blocks, check_signals, parallel_for
from primitives cimport load_u64
from source cimport RawCSRView, RawRow, RowSourceView, get_raw_row, view_row_source

cdef enum:
    PREFETCH_BATCH_ROWS = 32  # Sampled rows whose cache misses overlap.
    MIN_SLOTS = 256
    CHUNK_ROWS = 16  # Rows per comparison in a periodic sequence.


cdef struct DistinctRow:
    RawRow raw_row
    u64 hash
    i64 first_index
    i64 last_index
    i32 next_id  # Id of the row after its last occurrence. Rows recur in runs, so this usually avoids hashing.
    i32 merged_id  # Its id in the table of partition 0.


cdef struct RowHashTable:
    DistinctRow* rows  # By id.
    i32* slots  # Open addressing, at most half full; holds id + 1.
    i64 capacity  # In rows. Memory for all is reserved, but touched only as the table grows.
    i64 n_distinct
    i64 n_slots
    i64 n_entries
    i64 next_row
    bint has_failed  # Invalid indptr, or too few duplicates.


cdef struct Job:
    RowSourceView source
    RowHashTable* tables
    i64 n_partitions
    i64 max_distinct_entries
    i64 insertion_cost  # In entries, per distinct row.
    i32* row_ids


cdef u64 _hash_row(RawRow raw_row, i64 index_itemsize) noexcept nogil:
    cdef:
        u64 column, entry, total = 0
        i64 k
    for k in range(raw_row.length):
        column = (<const uint32_t*>(raw_row.indices + k * index_itemsize))[0] if index_itemsize else k
        entry = load_u64(raw_row.data + k) + GOLDEN_RATIO_64 * column
        entry = (entry ^ (entry >> 29)) * GOLDEN_RATIO_64
        total += entry ^ (entry >> 32)
    return total


cdef inline bint _are_bytes_equal(const char* a, const char* b, i64 size) noexcept nogil:
    """Inline equivalent of `memcmp(a, b, size) == 0` that prefetches ahead in `a`."""
    cdef:
        u64 differences
        i64 k = 0
    if size < 8:
        return size == 0 or memcmp(a, b, size) == 0
    prefetch(a + size + 2048)
    differences = load_u64(a + size - 8) ^ load_u64(b + size - 8)
    while k + 32 <= size:
        prefetch(a + k + 2048)
        differences |= (load_u64(a + k) ^ load_u64(b + k)) | (load_u64(a + k + 8) ^ load_u64(b + k + 8))
        differences |= (load_u64(a + k + 16) ^ load_u64(b + k + 16)) | (load_u64(a + k + 24) ^ load_u64(b + k + 24))
        k += 32
    while k + 8 < size:
        differences |= load_u64(a + k) ^ load_u64(b + k)
        k += 8
    return differences == 0


cdef inline bint _are_rows_equal(RawRow a, RawRow b, i64 index_itemsize) noexcept nogil:
    return (
        a.length == b.length
        and _are_bytes_equal(a.indices, b.indices, a.length * index_itemsize)
        and _are_bytes_equal(<const char*>a.data, <const char*>b.data, a.length * sizeof(double))
    )


cdef object _init_table(RowHashTable* table, i64 capacity, allocate):
    """Return the table's memory, which must outlive it."""
    capacity = min(max(capacity, MIN_SLOTS), 1 << 29)
    memory = allocate(capacity * (sizeof(DistinctRow) + 4 * sizeof(i32)) // sizeof(i64))
    memset(table, 0, sizeof(RowHashTable))
    table.rows, table.capacity = <DistinctRow*>borrow_output(memory, sizeof(i64)), capacity
    table.slots = <i32*>(table.rows + capacity)
    return memory


cdef void _grow_table(RowHashTable* table) noexcept nogil:
    cdef:
        i64 row_id, slot, n_slots = max(<i64>MIN_SLOTS, 2 * table.n_slots)
        const DistinctRow* rows = table.rows
    memset(table.slots, 0, n_slots * sizeof(i32))
    table.n_slots = n_slots
    for row_id in range(table.n_distinct):
        slot = rows[row_id].hash & (n_slots - 1)
        while table.slots[slot]:
            slot = (slot + 1) & (n_slots - 1)
        table.slots[slot] = <i32>row_id + 1


cdef i32 _find_or_insert_row(RowHashTable* table, RawRow raw_row, i64 row, i64 index_itemsize) noexcept nogil:
    """Return the row's id, or -1 on failure."""
    cdef:
        u64 row_hash = _hash_row(raw_row, index_itemsize)
        i64 slot
        i32 row_id
    if raw_row.length < 0 or table.n_distinct == table.capacity:
        return -1
    if 2 * table.n_distinct == table.n_slots:
        _grow_table(table)
    slot = row_hash & (table.n_slots - 1)
    while table.slots[slot]:
        row_id = table.slots[slot] - 1
        if table.rows[row_id].hash == row_hash:
            if _are_rows_equal(raw_row, table.rows[row_id].raw_row, index_itemsize):
                return row_id
        slot = (slot + 1) & (table.n_slots - 1)
    row_id = <i32>table.n_distinct
    table.rows[row_id] = DistinctRow(raw_row, row_hash, row, row, row_id, row_id)
    table.slots[slot] = row_id + 1
    table.n_distinct += 1
    table.n_entries += raw_row.length
    return row_id


cdef inline i64 _match_periodic_chunk(const RawCSRView* matrix, i64 row, i64 period) noexcept nogil:
    """Return the entry count of the chunk at `row` if it equals the validated one `period` rows earlier, else 0."""
    cdef:
        const i32* indptr = <const i32*>matrix.indptr + row
        const char* indices = <const char*>matrix.indices
        const char* data = <const char*>matrix.data
        i64 k, start = indptr[0], previous_start = indptr[-period]
        i64 size = indptr[CHUNK_ROWS] - start, mismatch = 0
    for k in range(1, CHUNK_ROWS + 1):
        mismatch |= (indptr[k] - start) ^ (indptr[k - period] - previous_start)
    if mismatch or not 0 < size <= min(16 * CHUNK_ROWS, matrix.n_entries - start):  # Longer rows gain nothing.
        return 0
    if not _are_bytes_equal(indices + 4 * start, indices + 4 * previous_start, 4 * size):
        return 0
    return size if _are_bytes_equal(data + 8 * start, data + 8 * previous_start, 8 * size) else 0


cdef void _deduplicate_partition(void* job_pointer, i64 partition, i64 _start, i64 _stop) noexcept nogil:
    """Advance one partition, which has a separate table, by bounded work so that the caller can check signals."""
    cdef:
        Job job = (<Job*>job_pointer)[0]
        RowHashTable table = job.tables[partition]
        i64 stop = get_block_start(partition + 1, job.source.n_rows, job.n_partitions)
        i64 row = table.next_row, work = 0
        i32 row_id, previous_id = -1
        RawRow raw_row
        i64 k, size, period = 0, next_chunk_row = row
        bint is_contiguous = (
            job.source.selection == NULL and job.source.index_itemsize == 4 and stop <= job.source.rows_per_matrix
        )
    while row < stop and work < 256 * BLOCK_WORK:
        if is_contiguous and period and next_chunk_row <= row <= stop - CHUNK_ROWS:
            size = _match_periodic_chunk(job.source.matrices, row, period)
            if size:
                for k in range(row, row + CHUNK_ROWS):
                    job.row_ids[k] = job.row_ids[k - period]
                row += CHUNK_ROWS
                work += size
                previous_id = job.row_ids[row - 1]
                continue
            next_chunk_row = row + CHUNK_ROWS + 1
        raw_row = get_raw_row(&job.source, row)
        row_id = table.rows[previous_id].next_id if previous_id >= 0 else -1
        if row_id < 0 or not _are_rows_equal(raw_row, table.rows[row_id].raw_row, job.source.index_itemsize):
            row_id = _find_or_insert_row(&table, raw_row, row, job.source.index_itemsize)
            if row_id < 0 or table.n_entries + job.insertion_cost * table.n_distinct > job.max_distinct_entries:
                table.has_failed = True
                break
            if previous_id >= 0:
                table.rows[previous_id].next_id = row_id
            work += 16
        if not period or job.row_ids[row - period] != row_id:
            period = row - table.rows[row_id].last_index
        table.rows[row_id].last_index = row
        job.row_ids[row] = previous_id = row_id
        work += raw_row.length + 1
        row += 1
    table.next_row = row
    job.tables[partition] = table


cdef void _apply_merged_ids(void* job_pointer, i64 _block, i64 start, i64 stop) noexcept nogil:
    cdef:
        Job job = (<Job*>job_pointer)[0]
        i64 partition, row
        const DistinctRow* rows
    for partition in range(1, job.n_partitions):
        rows = job.tables[partition].rows
        for row in range(max(start, job.tables[partition - 1].next_row), min(stop, job.tables[partition].next_row)):
            job.row_ids[row] = rows[job.row_ids[row]].merged_id


cdef int _merge_tables(Job* job) except -1 nogil:
    """Insert all rows in table 0, so that ids are in order of first occurrence. Return False on failure."""
    cdef:
        i64 partition, k, work = 0
        DistinctRow* row
    for partition in range(1, job.n_partitions):
        for k in range(job.tables[partition].n_distinct):
            row = job.tables[partition].rows + k
            row.merged_id = _find_or_insert_row(job.tables, row.raw_row, row.first_index, job.source.index_itemsize)
            if row.merged_id < 0 or job.tables.n_entries > 2 * job.max_distinct_entries:
                return False
            check_signals(&work, row.raw_row.length + 16)
    return True


cdef inline i64 _choose_sample_row(u64 sample, i64 n_rows, i64 n_samples) noexcept nogil:
    """Stratified sampling: a pseudorandom row of each stratum, so that no period in the model hides duplicates."""
    cdef u64 offset = ((sample * sample * GOLDEN_RATIO_64) >> 24) % (n_rows // n_samples)
    return get_block_start(sample, n_rows, n_samples) + offset


def has_sampled_duplicates(source, i64 n_samples, i64 min_duplicate_count, double max_distinct_fraction, allocate):
    cdef:
        RowSourceView view = view_row_source(source)
        RowHashTable table
        RawRow[PREFETCH_BATCH_ROWS] batch
        i64 sample, k, previous_distinct_count, duplicate_count = 0, sampled_entry_count = 0
        i32 row_id
    _memory = _init_table(&table, n_samples, allocate)
    with nogil:
        for sample in range(n_samples):
            if sample % PREFETCH_BATCH_ROWS == 0:
                for k in range(min(PREFETCH_BATCH_ROWS, n_samples - sample)):
                    batch[k] = get_raw_row(&view, _choose_sample_row(sample + k, view.n_rows, n_samples))
                    prefetch(batch[k].indices)
                    prefetch(batch[k].data)
                    prefetch(batch[k].data + 8)
            previous_distinct_count = table.n_distinct
            row_id = _find_or_insert_row(&table, batch[sample % PREFETCH_BATCH_ROWS], 0, view.index_itemsize)
            if row_id < 0:
                break
            sampled_entry_count += batch[sample % PREFETCH_BATCH_ROWS].length
            if row_id < previous_distinct_count and table.rows[row_id].merged_id >= 0:
                table.rows[row_id].merged_id = -1  # Count each distinct row once, however often it recurs.
                duplicate_count += 1
                if duplicate_count == min_duplicate_count:
                    break
    return duplicate_count == min_duplicate_count or table.n_entries < max_distinct_fraction * sampled_entry_count


def deduplicate_rows(source, i64 max_distinct_entries, i64 insertion_cost, i32[::1] row_ids, allocate, int threads):
    cdef:
        Job job
        i64 partition, k, stop, capacity, n_rows = source.n_rows
        i64 max_row_count = max_distinct_entries // (insertion_cost + 1) + 1
        i64 n_partitions = min(threads, count_blocks(n_rows, source.work))
        bytearray tables = bytearray(n_partitions * sizeof(RowHashTable))
        i64[::1] first_indices
        bint has_remaining_rows = True, is_merged
    job = Job(
        view_row_source(source), <RowHashTable*><char*>tables, n_partitions, max_distinct_entries, insertion_cost,
        &row_ids[0],
    )
    memories = []
    for partition in range(n_partitions):
        # Table 0 also receives the rows of the others.
        capacity = min(max_row_count, n_rows // n_partitions + 1) if partition else min(2 * max_row_count, n_rows)
        memories.append(_init_table(job.tables + partition, capacity + 1, allocate))
        job.tables[partition].next_row = get_block_start(partition, n_rows, n_partitions)
    while has_remaining_rows:
        parallel_for(_deduplicate_partition, &job, n_partitions, n_partitions, threads)
        has_remaining_rows = False
        for partition in range(n_partitions):
            if job.tables[partition].has_failed:
                return None
            stop = get_block_start(partition + 1, n_rows, n_partitions)
            has_remaining_rows |= job.tables[partition].next_row < stop
    with nogil:
        is_merged = _merge_tables(&job)
    if not is_merged:
        return None
    parallel_for(_apply_merged_ids, &job, n_rows, count_blocks(n_rows, n_rows // 4), threads)
    result = allocate(job.tables.n_distinct)
    first_indices = result
    for k in range(job.tables.n_distinct):
        first_indices[k] = job.tables.rows[k].first_index
    return result
