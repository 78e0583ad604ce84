"""The Python interface of GTH elimination."""

from buffers cimport borrow_input
from csr cimport GroupedCSRView, i32, i64, view_grouped_csr
from gth cimport (
    LU, EliminationBudget, count_factor_entries, factor_submatrix, free_lu, reserve_vectors, solve_lu,
    solve_lu_transposed,
)
from submatrix cimport Submatrix


cdef class GTHFactorization:
    cdef LU lu
    cdef object is_timed_out  # Holds the reference that `lu` borrows.

    def __cinit__(self, i64 n_states, is_timed_out=None, int threads=1):
        self.lu.threads = threads
        if is_timed_out is not None:
            self.is_timed_out = is_timed_out
            self.lu.is_timed_out = <void*>is_timed_out
        reserve_vectors(&self.lu, n_states)

    def __dealloc__(self):
        free_lu(&self.lu)

    @property
    def work(self):
        return self.lu.work

    @property
    def required_work(self):
        return self.lu.required_work

    @property
    def n_operations(self):
        return self.lu.n_operations

    @property
    def is_singular(self):
        return self.lu.is_singular

    @property
    def n_entries(self):
        return count_factor_entries(&self.lu)

    def factor(self, csr, policy_pairs, double discount, i64 max_work, i64 max_entries, order=None):
        cdef:
            GroupedCSRView matrix = view_grouped_csr(csr)
            Submatrix submatrix = Submatrix(
                &matrix, <const i64*>borrow_input(policy_pairs, sizeof(i64)), matrix.n_states, NULL, NULL
            )
            EliminationBudget budget = EliminationBudget(max_work, 0, max_entries)
            bint is_factored
        if order is not None:
            submatrix.states = <const i32*>borrow_input(order.states, sizeof(i32))
            submatrix.local_indices = <const i32*>borrow_input(order.rank, sizeof(i32))
        with nogil:
            is_factored = factor_submatrix(&self.lu, submatrix, discount, &budget)
        return is_factored

    def solve(self, const double[::1] rhs, double[::1] out):
        with nogil:
            solve_lu(&self.lu, &rhs[0], &out[0])

    def solve_transposed(self, double[::1] x):
        with nogil:
            solve_lu_transposed(&self.lu, &x[0])
