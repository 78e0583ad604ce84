# The C view of the arrays of one SCC; sparsemdp/reductions/subproblem.py describes them.
from csr cimport GroupedCSRView, i32, i64


cdef struct SCCView:
    GroupedCSRView matrix
    i64 n_columns
    i32* states
    i64* pairs
    double* rewards
    double* reward_errors
    double* values
    double* error_bounds
    i64* policy_pairs
    double* improvement_tolerances
    double* residual_bounds
    double* inflated_residuals
    i64* worst_case_pairs


cdef inline double* _view_float64(double[::1] vector) except NULL:
    return &vector[0]


cdef inline i64* _view_int64(i64[::1] vector) except NULL:
    return &vector[0]


cdef inline SCCView view_subproblem(subproblem) except *:
    """Borrow the arrays of `subproblem`, which must outlive the view. Its matrix may be uninitialised."""
    csr = subproblem.csr
    cdef:
        i32[::1] states = subproblem.states, indices = csr.indices
        i64 n_pairs = len(subproblem.pairs)
        SCCView scc
    scc.matrix = GroupedCSRView(
        states.shape[0], n_pairs, n_pairs, indices.shape[0], _view_int64(csr.state_indptr), NULL,
        _view_int64(csr.indptr), &indices[0], _view_float64(csr.data),
    )
    scc.n_columns = csr.n_columns
    scc.states = &states[0]
    scc.pairs = _view_int64(subproblem.pairs)
    scc.rewards = _view_float64(subproblem.rewards)
    scc.reward_errors = _view_float64(subproblem.reward_errors)
    scc.values = _view_float64(subproblem.values)
    scc.error_bounds = _view_float64(subproblem.error_bounds)
    scc.policy_pairs = _view_int64(subproblem.policy_pairs)
    scc.improvement_tolerances = _view_float64(subproblem.improvement_tolerances)
    scc.residual_bounds = _view_float64(subproblem.residual_bounds)
    scc.inflated_residuals = _view_float64(subproblem.inflated_residuals)
    scc.worst_case_pairs = _view_int64(subproblem.worst_case_pairs)
    return scc
