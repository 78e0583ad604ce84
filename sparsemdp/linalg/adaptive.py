"""A solver for a sequence of policies' systems that selects its method by observed convergence.

The methods run in round-robin order, each within a budget that doubles after all have failed. The method that succeeds
is tried first for the next policy. The last method is a contraction, so the loop terminates.

In a distributed call each rank orders its local states, and all ranks change method together.
"""

import logging

import numpy as np

from sparsemdp.graph.orders import StateOrder, compute_dfs_postorder, find_triangular_order
from sparsemdp.graph.sampling import has_high_expansion, sample_structure
from sparsemdp.linalg.chain import PolicyChain
from sparsemdp.linalg.elimination import factor_gth
from sparsemdp.linalg.portfolio import LinearMethod, MethodPortfolio
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import get_tuning

logger = logging.getLogger(__name__)


class AdaptiveLinearSolver:
    """A `LinearSolver`. At discount 1, each policy must reach the boundary with probability 1."""

    def __init__(self, csr: GroupedCSR, discount: float, control: Control, *, is_transposed: bool = False) -> None:
        self._csr = csr
        self._discount = discount
        self._control = control
        self._communicator = control.communicator
        self._tuning = get_tuning()
        self._is_transposed = is_transposed
        self._state_weights = np.ones(csr.n_states) if is_transposed else None
        self._is_small = (
            csr.n_states <= self._tuning.max_small_elimination_states and not self._communicator.is_distributed
        )
        self._is_order_external = False
        self._back_edge_fraction: float | None = None  # Of the last order computed here, at that time.
        self._method = LinearMethod.DILU_BICGSTAB
        self._budget_factor = 1
        self._portfolio: MethodPortfolio | None = None
        self.order: StateOrder | None = None  # The current state order, which Gauss-Seidel sweeps may reuse.
        self.work = 0.0  # Matrix entries read so far, approximately.
        self.min_matvec_count = 0  # Matvecs whose cost is negligible next to the caller's work between solves.

    @property
    def is_nearly_direct(self) -> bool:
        """Whether the last solve suggests that an exact solve would cost little more."""
        return (
            self._is_small
            or self._method is LinearMethod.GTH_ELIMINATION
            or (
                self._back_edge_fraction is not None
                and self._back_edge_fraction < self._tuning.max_dilu_back_edge_fraction
            )
        )

    def use_order(self, order: StateOrder | None, budget_factor: int = 1) -> None:
        """Adopt an order, or that of the indices, in which the caller expects the matrices to be nearly triangular.

        The methods restart from DILU, with `budget_factor` times their initial budgets.
        """
        self.order = order
        self._is_order_external = True
        self._method = LinearMethod.DILU_BICGSTAB
        self._budget_factor = budget_factor

    def set_matrix(self, csr: GroupedCSR, discount: float) -> None:
        """Change to a similar matrix with the same states, pairs and columns, and keep the method and the order."""
        self._csr, self._discount = csr, discount

    def solve(self, policy_pairs: Int64Array, rhs: Float64Array, rtol: float) -> Float64Array:
        if self._is_small and (solution := self._solve_small_system(policy_pairs, rhs)) is not None:
            return solution
        if self._is_order_stale(policy_pairs):
            order = compute_dfs_postorder(self._csr, policy_pairs)
            self._set_order(order, sample_structure(self._csr, policy_pairs, order).back_edge_fraction)
        if self._portfolio is None:
            self._portfolio = MethodPortfolio(self._csr, self._control)
        portfolio = self._portfolio
        initial_work = portfolio.work
        self._load_system(portfolio, policy_pairs, rhs, rtol)

        initial_budget_factor = self._budget_factor
        can_reorder = self._method is LinearMethod.DILU_BICGSTAB and self._tuning.is_policy_reordering_enabled
        while not portfolio.run_method(self._method, self._budget_factor):
            if self._control.is_timed_out() or self._is_budget_exhausted(initial_budget_factor):
                break
            if can_reorder and self._communicator.allreduce_max(self._try_triangular_order(policy_pairs)):
                self._load_system(portfolio, policy_pairs, rhs, rtol)
            else:
                self._select_next_method()
            can_reorder = False
        self.work += portfolio.work - initial_work
        return portfolio.correction.extract_solution()

    def _solve_small_system(self, policy_pairs: Int64Array, rhs: Float64Array) -> Float64Array | None:
        """Solve by elimination. After the first policy that exceeds the work limit, this is not tried again."""
        max_work = self._tuning.small_elimination_work
        factorization = factor_gth(self._csr, policy_pairs, self._discount, self._control, max_work)
        if factorization is None:
            logger.info("GTH elimination of %d states failed within work %d; iterating", len(rhs), max_work)
            self._is_small = False
            return None
        logger.debug("GTH elimination of %d states: work %d", len(rhs), factorization.work)
        solution = np.empty(len(rhs))
        factorization.solve(rhs, solution)
        self.work += factorization.work
        return solution

    def _load_system(
        self, portfolio: MethodPortfolio, policy_pairs: Int64Array, rhs: Float64Array, rtol: float
    ) -> None:
        chain = PolicyChain(self._csr, policy_pairs, self._discount, state_weights=self._state_weights)
        relaxation = self._tuning.milu_relaxation if self._is_order_external else 0
        portfolio.load(chain, self.order, relaxation)
        portfolio.correction.load(rhs, rtol, self.order, self.min_matvec_count)

    def _select_next_method(self) -> None:
        next_method = LinearMethod((self._method + 1) % len(LinearMethod))
        logger.info(
            "%s did not converge at budget factor %d; trying %s",
            self._method.name,
            self._budget_factor,
            next_method.name,
        )
        self._method = next_method
        if next_method is LinearMethod.DILU_BICGSTAB:
            self._budget_factor *= 2

    def _is_budget_exhausted(self, initial_budget_factor: int) -> bool:
        """Return whether to stop without convergence. In both cases the caller checks the residual."""
        if self._communicator.is_distributed:
            # No method is exact across ranks, and the next policy may be easier. It inherits the larger budget.
            return self._budget_factor > 2 * initial_budget_factor
        return self._is_transposed and self._budget_factor > self._tuning.max_transposed_budget_factor

    def _is_order_stale(self, policy_pairs: Int64Array) -> bool:
        tuning = self._tuning
        if self._is_order_external or not tuning.is_policy_reordering_enabled:
            return False
        if self._back_edge_fraction is not None:
            max_fraction = tuning.stale_order_ratio * self._back_edge_fraction + tuning.stale_order_margin
            return sample_structure(self._csr, policy_pairs, self.order).back_edge_fraction > max_fraction
        is_first_solve = self._portfolio is None
        return (
            is_first_solve
            and sample_structure(self._csr, policy_pairs).has_poor_locality
            and not has_high_expansion(self._csr, policy_pairs)
        )

    def _try_triangular_order(self, policy_pairs: Int64Array) -> bool:
        """Adopt an order that makes the matrix nearly triangular, and return whether one was found."""
        order = find_triangular_order(self._csr, policy_pairs)
        if order is None:
            return False
        back_edge_fraction = sample_structure(self._csr, policy_pairs, order).back_edge_fraction
        if back_edge_fraction > self._tuning.max_dilu_back_edge_fraction:
            return False
        self._set_order(order, back_edge_fraction)
        return True

    def _set_order(self, order: StateOrder, back_edge_fraction: float) -> None:
        logger.info("Reordered the states for the linear solver: back-edge fraction %.3g", back_edge_fraction)
        self.order = order
        self._back_edge_fraction = back_edge_fraction
        self._is_order_external = False
