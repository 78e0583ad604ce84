"""The common interface of the solvers for a sequence of policies' systems on one model."""

import logging
from collections.abc import Callable
from typing import Literal, Protocol

import numpy as np

from sparsemdp.linalg.adaptive import AdaptiveLinearSolver
from sparsemdp.linalg.correction import DefectCorrection
from sparsemdp.linalg.direct import solve_superlu
from sparsemdp.linalg.elimination import UNLIMITED_BUDGET, create_factorization
from sparsemdp.linalg.richardson import UnpreconditionedSystem
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.transitions import Transitions
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import get_tuning

logger = logging.getLogger(__name__)

type LinearSolverName = Literal["direct", "iterative"]


class LinearSolver(Protocol):
    work: float  # Matrix entries that iterative methods have read so far, approximately.

    def solve(self, policy_pairs: Int64Array, rhs: Float64Array, rtol: float, /) -> Float64Array:
        """Return an x whose residual norm is at most about `rtol` times that of `rhs`, except on timeout.

        The next call may overwrite the result.
        """


class GTHSolver:
    """GTH elimination with no limit on fill. It returns zeros on timeout or if the matrix is singular."""

    work = 0.0

    def __init__(self, csr: GroupedCSR, discount: float, control: Control) -> None:
        self._csr = csr
        self._discount = discount
        self._factorization = create_factorization(csr.n_states, control)
        self._solution = np.zeros(csr.n_states)

    def solve(self, policy_pairs: Int64Array, rhs: Float64Array, rtol: float) -> Float64Array:
        if not self._factorization.factor(self._csr, policy_pairs, self._discount, UNLIMITED_BUDGET, UNLIMITED_BUDGET):
            return np.zeros(len(rhs))
        self._factorization.solve(rhs, self._solution)
        return self._solution


class SuperLUSolver:
    """SuperLU, replaced by `GTHSolver` from the first system that is too ill-conditioned for it."""

    work = 0.0

    def __init__(self, csr: GroupedCSR, discount: float, control: Control) -> None:
        self._csr = csr
        self._discount = discount
        self._control = control
        self._gth_solver: GTHSolver | None = None

    def solve(self, policy_pairs: Int64Array, rhs: Float64Array, rtol: float) -> Float64Array:
        if self._gth_solver is None:
            if (solution := self._solve_if_well_conditioned(policy_pairs, rhs)) is not None:
                return solution
            logger.info("The system at discount %r is ill-conditioned; using GTH elimination", self._discount)
            self._gth_solver = GTHSolver(self._csr, self._discount, self._control)
        return self._gth_solver.solve(policy_pairs, rhs, rtol)

    def _solve_if_well_conditioned(self, policy_pairs: Int64Array, rhs: Float64Array) -> Float64Array | None:
        """Estimate the norm of the inverse by 1 / (1 − γ) before the solve, and by |x| / |rhs| after it."""
        max_inverse_norm = get_tuning().max_superlu_inverse_norm
        if 0 < (1 - self._discount) * max_inverse_norm < 1:
            return None
        solution = solve_superlu(self._csr, policy_pairs, self._discount, rhs)
        if solution is not None and np.abs(solution).max() / max_inverse_norm <= np.abs(rhs).max():
            return solution
        return None


class MatrixFreeSolver:
    """Unpreconditioned BiCGSTAB, which needs only products with the transition matrix.

    If BiCGSTAB exhausts its budget, Richardson iteration gets the same budget, which then doubles. Richardson iteration
    is a contraction, so the loop terminates. At discount 1, each policy must reach the boundary with probability 1.
    """

    def __init__(self, transitions: Transitions, discount: float, control: Control) -> None:
        n_states, n_columns = transitions.n_states, transitions.n_columns
        self._transitions = transitions
        self._control = control
        self._system = UnpreconditionedSystem(n_states, n_columns, discount, control)
        self._correction = DefectCorrection(self._system, n_states, n_columns - n_states, control)
        self._budget_factor = 1  # Kept for the next policy.
        self.work = 0.0  # The number of entries is unknown, so a product counts as one per state.

    def solve(self, policy_pairs: Int64Array, rhs: Float64Array, rtol: float) -> Float64Array:
        if self._control.communicator.allreduce_max(not np.isfinite(rhs).all()):
            return np.full(len(rhs), np.nan)  # No iteration would converge.
        self._system.load(self._transitions.select_policy(policy_pairs, self._control.threads))
        self._correction.load(rhs, rtol)
        with np.errstate(over="ignore", invalid="ignore"):  # A correction that diverges is discarded.
            while not self._run_methods() and not self._control.is_timed_out():
                self._budget_factor *= 2
        return self._correction.extract_solution()

    def _run_methods(self) -> bool:
        """Run BiCGSTAB and then, if necessary, Richardson iteration. Return whether rtol is reached."""
        budget = self._correction.compute_matvec_budget(self._budget_factor)
        is_converged, matvec_count = self._correction.run_bicgstab(self._system, budget)
        self.work += matvec_count * self._transitions.n_states
        if is_converged:
            return True
        logger.info("BiCGSTAB did not converge in %d matvecs; running %d Richardson iterations", matvec_count, budget)
        self.work += budget * self._transitions.n_states
        return self._correction.run_stationary_iteration(budget)


def _create_direct_solver(csr: GroupedCSR, discount: float, control: Control) -> LinearSolver:
    """SuperLU cannot be interrupted, so it gets only small systems."""
    return (SuperLUSolver if csr.n_states <= get_tuning().max_superlu_states else GTHSolver)(csr, discount, control)


LINEAR_SOLVERS: dict[str, Callable[[GroupedCSR, float, Control], LinearSolver]] = {
    "direct": _create_direct_solver,
    "iterative": AdaptiveLinearSolver,
}


def choose_linear_solver(n_states: int) -> LinearSolverName:
    return "direct" if n_states <= get_tuning().max_superlu_states else "iterative"


def create_linear_solver(name: str, transitions: Transitions, discount: float, control: Control) -> LinearSolver:
    """Return the "direct", "iterative" or "gth" solver; or `MatrixFreeSolver` if there is no CSR storage."""
    solver: LinearSolver
    if transitions.csr is None:
        solver = MatrixFreeSolver(transitions, discount, control)
    else:
        solver = (GTHSolver if name == "gth" else LINEAR_SOLVERS[name])(transitions.csr, discount, control)
    logger.info("Policy evaluation on %d states uses %s", transitions.n_states, type(solver).__name__)
    return solver
