"""Text scanners: PRISM's explicit files, whose syntax no CSV parser accepts, and the integer labels of a table."""

from cpython.conversion cimport PyOS_string_to_double
from csr cimport i32, i64
from libc.math cimport NAN, isnan
from libc.stdint cimport INT32_MAX
from libc.string cimport memcmp
from parallel cimport check_signals

# Every loop stops at the NUL byte that terminates the text.
ctypedef const char* Cursor

cdef enum:
    MAX_INT64_DIGITS = 18


cdef inline bint _is_line_end(char c) noexcept:
    return c == b"\n" or c == b"\r" or c == 0


cdef inline bint _is_digit(char c) noexcept:
    return b"0" <= c <= b"9"


cdef inline bint _is_field_end(char c) noexcept:
    return c == b" " or c == b"\t" or _is_line_end(c)


cdef inline void _skip_spaces(Cursor* cursor) noexcept:
    while cursor[0][0] == b" " or cursor[0][0] == b"\t":
        cursor[0] += 1


cdef inline bint _consume_char(Cursor* cursor, char expected) noexcept:
    _skip_spaces(cursor)
    if cursor[0][0] != expected:
        return False
    cursor[0] += 1
    return True


cdef inline bint _seek_data_line(Cursor* cursor, Cursor end) noexcept:
    """Advance to the next line that is neither blank nor a comment, and return whether there is one."""
    while cursor[0] < end:
        if cursor[0][0] == b"#":
            while not _is_line_end(cursor[0][0]):
                cursor[0] += 1
        elif cursor[0][0] == 0 or not _is_field_end(cursor[0][0]):
            return True
        else:
            cursor[0] += 1
    return False


cdef inline i32 _read_id(Cursor* cursor) noexcept:
    """Read a nonnegative integer below INT32_MAX, or return -1."""
    cdef i64 value = 0
    _skip_spaces(cursor)
    if not _is_digit(cursor[0][0]):
        return -1
    while _is_digit(cursor[0][0]) and value < INT32_MAX:
        value = 10 * value + cursor[0][0] - 48
        cursor[0] += 1
    return <i32>value if value < INT32_MAX and (_is_field_end(cursor[0][0]) or cursor[0][0] == b":") else -1


cdef double _read_decimal(Cursor* cursor) except? -1:
    cdef:
        char* end
        double value
        Cursor digits
    _skip_spaces(cursor)
    digits = cursor[0] + (cursor[0][0] == b"-")
    if not _is_digit(digits[digits[0] == b"."]):
        return NAN
    value = PyOS_string_to_double(cursor[0], &end, NULL)
    cursor[0] = end
    return value


cdef double _read_fraction(Cursor* cursor) except? -1:
    cdef double denominator, numerator = _read_decimal(cursor)
    if cursor[0][0] != b"/":
        return numerator
    cursor[0] += 1
    denominator = _read_decimal(cursor)
    return numerator / denominator if 0 < denominator < 1e308 else NAN


cdef double _read_number(Cursor* cursor) except? -1:
    """Read a decimal, a fraction or a degenerate interval, or return NaN."""
    cdef double value
    if not _consume_char(cursor, b"["):
        return _read_fraction(cursor)
    value = _read_fraction(cursor)
    if _consume_char(cursor, b",") and _read_fraction(cursor) == value and _consume_char(cursor, b"]"):
        return value
    return NAN


def scan_entries(
    bytes text,
    i64 start,
    i64 stop,
    bint is_row_form,
    i32[:, ::1] ids,
    double[::1] values,
    i32[::1] name_indices,
    dict index_by_name,
):
    cdef:
        Cursor origin = text
        Cursor cursor = origin + start, line, name, previous_name = origin
        i64 entry, line_first_entry, column, count = 0, work = 0, previous_name_length = -1
        i64 id_count = ids.shape[0], capacity = values.shape[0]
        i32 state, choice = 0, previous_state = -1, name_index = 0
    while _seek_data_line(&cursor, origin + stop):
        line = cursor
        line_first_entry = count
        if is_row_form:
            state = _read_id(&cursor)
            if state < 0:
                return count, line - origin
            choice = choice + 1 if state == previous_state else 0
            previous_state = state
            _skip_spaces(&cursor)
            while _is_digit(cursor[0]) or cursor[0] == b"." or cursor[0] == b"[" or cursor[0] == b"-":
                if count == capacity:
                    return count + 1, -1
                ids[0, count] = state
                ids[1, count] = choice  # In a Markov chain, the target overwrites it.
                values[count] = _read_number(&cursor)
                ids[id_count - 1, count] = _read_id(&cursor) if _consume_char(&cursor, b":") else -1
                if isnan(values[count]) or ids[id_count - 1, count] < 0:
                    return count, line - origin
                count += 1
                _skip_spaces(&cursor)
        else:
            if count == capacity:
                return count + 1, -1
            for column in range(id_count):
                ids[column, count] = _read_id(&cursor)
                if ids[column, count] < 0:
                    return count, line - origin
            values[count] = _read_number(&cursor)
            if isnan(values[count]) or not _is_field_end(cursor[0]):
                return count, line - origin
            count += 1
            _skip_spaces(&cursor)
        name = cursor
        while not _is_field_end(cursor[0]):
            cursor += 1
        if cursor - name != previous_name_length or memcmp(name, previous_name, previous_name_length):
            previous_name = name
            previous_name_length = cursor - name
            name_index = index_by_name.setdefault(name[:previous_name_length], len(index_by_name))
        _skip_spaces(&cursor)
        if not _is_line_end(cursor[0]) or _is_digit(name[0]) or (cursor[0] == 0 and cursor < origin + stop):
            return count, line - origin
        for entry in range(line_first_entry, count):
            name_indices[entry] = name_index
        check_signals(&work, 4 * (cursor - line))
    return count, -1


def scan_labels(bytes text, i64 start, i64 stop, i32[::1] states, i32[::1] label_ids):
    cdef:
        Cursor origin = text
        Cursor cursor = origin + start, line
        i64 count = 0, work = 0
        i32 state, label_id
    while _seek_data_line(&cursor, origin + stop):
        line = cursor
        state = _read_id(&cursor)
        if state < 0 or not _consume_char(&cursor, b":"):
            return count, line - origin
        _skip_spaces(&cursor)
        while not _is_line_end(cursor[0]):
            label_id = _read_id(&cursor)
            if label_id < 0 or count == states.shape[0]:
                return count, line - origin
            states[count] = state
            label_ids[count] = label_id
            count += 1
            _skip_spaces(&cursor)
        check_signals(&work, 4 * (cursor - line))
    return count, -1


def scan_integers(const unsigned char[:, ::1] cells, i64[::1] values):
    cdef:
        Cursor cursor, digits
        i64 row, value, work = 0
        bint is_negative
    for row in range(cells.shape[0]):
        if cells[row, cells.shape[1] - 1] != 0:
            return False
        cursor = <Cursor>&cells[row, 0]
        is_negative = cursor[0] == b"-"
        cursor += is_negative
        digits = cursor
        value = 0
        while _is_digit(cursor[0]) and cursor - digits < MAX_INT64_DIGITS:
            value = 10 * value + cursor[0] - 48
            cursor += 1
        if cursor == digits or (digits[0] == b"0" and cursor - digits > 1):
            return False
        if cursor[0] == b"." and cursor[1] == b"0":
            cursor += 2
        _skip_spaces(&cursor)
        if cursor[0] != 0:
            return False
        values[row] = -value if is_negative else value
        check_signals(&work, cells.shape[1])
    return True
