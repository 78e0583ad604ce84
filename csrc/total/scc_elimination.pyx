"""The Python interface of policy iteration with GTH elimination on one SCC."""

from component_solver cimport SCCSolver, convert_tuning, prepare_evaluator, run_policy_iteration
from csr cimport i64
from gth cimport EliminationBudget, free_lu
from policy_iteration cimport Iterate
from subproblem cimport view_subproblem
from tarjan cimport view_tarjan_workspace


cdef class EliminationSolver:
    cdef SCCSolver solver
    cdef object subproblem, is_timed_out  # Hold the references that `solver` borrows.

    def __init__(self, subproblem, tuning, is_timed_out, int threads):
        self.subproblem, self.is_timed_out = subproblem, is_timed_out
        self.solver.scc = view_subproblem(subproblem)
        self.solver.tuning = convert_tuning(tuning)
        self.solver.evaluator.search = view_tarjan_workspace(subproblem.tarjan_workspace)
        self.solver.evaluator.lu.is_timed_out = <void*>is_timed_out
        self.solver.evaluator.lu.threads = threads

    def __dealloc__(self):
        free_lu(&self.solver.evaluator.lu)

    @property
    def is_singular(self):
        return self.solver.evaluator.lu.is_singular

    @property
    def required_work(self):
        return self.solver.evaluator.lu.required_work

    @property
    def evaluation_count(self):
        return self.solver.evaluator.n_evaluations

    def optimize_policy(
        self, const double[::1] rewards, double[::1] values, i64[::1] policy_pairs, double improvement_rtol,
        const double[::1] improvement_tolerances, double max_value, i64 max_iterations, i64 max_work,
        i64 max_entries,
    ):
        cdef:
            Iterate iterate = Iterate(
                &rewards[0], &values[0], &policy_pairs[0], improvement_rtol, &improvement_tolerances[0]
            )
            bint is_converged
        self.solver.max_policy_iterations = max_iterations
        with nogil:
            prepare_evaluator(&self.solver)
            is_converged = run_policy_iteration(
                &self.solver, iterate, EliminationBudget(max_work, 0, max_entries), max_value
            )
        return is_converged
