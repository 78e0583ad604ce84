"""The Python interface of single Jacobi backups."""

from buffers cimport borrow_input, borrow_output
from csr cimport i64
from jacobi cimport (
    BackupContext, add_value_increase, init_context, run_backup, run_policy_backup, run_zero_value_backup,
    write_q_values,
)
from residual_stats cimport ResidualStats, merge_residual_stats


cdef int _set_vectors(BackupContext* context, values, row_values, out) except -1:
    context.values = <const double*>borrow_input(values, sizeof(double))
    context.row_values = <double*>borrow_output(row_values, sizeof(double))
    context.out = <double*>borrow_output(out, sizeof(double))
    return 0


def backup(
    rows, rewards, double discount, values, row_values, out, policy_pairs, int threads, action_gaps=None,
    double cumulative_span=0,
):
    cdef:
        BackupContext context
        ResidualStats stats
    init_context(&context, rows, rewards, discount, threads)
    _set_vectors(&context, values, row_values, out)
    context.policy_pairs = <i64*>borrow_output(policy_pairs, sizeof(i64))
    context.action_gaps, context.cumulative_span = <double*>borrow_output(action_gaps, sizeof(double)), cumulative_span
    if context.has_long_rows and row_values is None and action_gaps is None:
        add_value_increase(&context, NULL, len(values))
    stats = run_backup(&context)
    return merge_residual_stats(&stats, 1)


def backup_policy(rows, rewards, double discount, values, out, policy_pairs, int threads):
    cdef BackupContext context
    init_context(&context, rows, rewards, discount, threads)
    _set_vectors(&context, values, None, out)
    context.policy_pairs = <i64*>borrow_input(policy_pairs, sizeof(i64))
    run_policy_backup(&context)


def reduce_max_by_state(rows, pair_values, out, policy_pairs, int threads):
    cdef:
        BackupContext context
        ResidualStats stats
    init_context(&context, rows, pair_values, 0, threads)
    _set_vectors(&context, None, None, out)
    context.policy_pairs = <i64*>borrow_output(policy_pairs, sizeof(i64))
    stats = run_zero_value_backup(&context)
    return merge_residual_stats(&stats, 1)


def compute_q_values(rows, rewards, double discount, values, row_values, out, int threads):
    cdef BackupContext context
    init_context(&context, rows, rewards, discount, threads)
    _set_vectors(&context, values, row_values, out)
    write_q_values(&context)
