"""Inexact policy evaluation for factored models: without a matrix, or on the policy's if mixing is slow."""

import logging

from sparsemdp._kernels.vectors import add_scalar, compute_linear_combination, compute_min_max
from sparsemdp.linalg.adaptive import AdaptiveLinearSolver
from sparsemdp.linalg.krylov import BiCGSTAB
from sparsemdp.model.transitions import Transitions
from sparsemdp.operators.factored.bellman import FactoredTransitions, PolicyTransitions
from sparsemdp.operators.factored.pair_matrix import build_pair_matrix
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.floats import MIN_SCALE
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.discounted.iterate import DiscountedIterate
from sparsemdp.solvers.factored.exogenous import ExogenousChain, choose_solver_discount
from sparsemdp.solvers.factored.expansion import estimate_row_nnz

logger = logging.getLogger(__name__)


def center_values(values: Float64Array, threads: int) -> float:
    """Subtract the midrange in place, and return half of the span."""
    low, high = compute_min_max(threads, values)
    add_scalar(values, threads, -(low / 2 + high / 2), values)
    return high / 2 - low / 2


class _DeflatedSystem:
    """A·y = y − γ·P·(y − its means over `exogenous`), in which the eigenvalues of that chain become 1.

    They include that of the constant, 1 − γ, so a unichain P needs no discount.
    """

    def __init__(self, chain: Transitions, exogenous: ExogenousChain, discount: float, threads: int) -> None:
        self._chain, self._exogenous, self._discount, self._threads = chain, exogenous, discount, threads

    def precondition_rhs(self, rhs: Float64Array, out: Float64Array) -> None:
        compute_linear_combination(out, self._threads, 1, rhs)

    def matvec(self, vector: Float64Array, direction: Float64Array, out: Float64Array) -> None:
        self._exogenous.add_function(vector, -self._exogenous.compute_means(vector), direction)
        self._chain.compute_q_values(vector, -self._discount, direction, out, self._threads)
        compute_linear_combination(direction, self._threads, 1, vector)


class PolicyEvaluator:
    """Uses unpreconditioned BiCGSTAB until an evaluation costs more than storing the policy's matrix would."""

    def __init__(self, iterate: DiscountedIterate, model: FactoredTransitions, exogenous: ExogenousChain) -> None:
        tuning, entry_count = get_tuning(), model.n_states * estimate_row_nnz(model.data)
        self._iterate, self._model, self._exogenous, self._previous_span = iterate, model, exogenous, 0.0
        self._can_store = entry_count <= tuning.factored_max_policy_entries
        self._max_matvec_count = tuning.factored_max_matvec_count
        if self._can_store:
            stored_cost = (entry_count + tuning.factored_stored_overhead_entries) * tuning.factored_stored_entry_cost
            break_even_count = max(int(stored_cost / model.policy_plan.cost), tuning.factored_min_matvec_count)
            self._max_matvec_count = min(break_even_count, self._max_matvec_count)
        self.is_stored = False

    def store_policies(self) -> None:
        """Evaluate all later policies on their matrices, if those fit."""
        self.is_stored = self._can_store
        logger.info("Evaluation on the policy's matrix: stored %s", self.is_stored)

    def evaluate_policy(self, rtol: float | None = None) -> bool:
        """Update the values up to a constant, or return False. This overwrites TV."""
        iterate, stats, threads = self._iterate, self._iterate.stats, self._iterate.operator.threads
        if rtol is None:
            tuning, rtol = get_tuning(), iterate.compute_forcing_term(stats.n_switched, self._previous_span)
            if not self.is_stored and stats.n_switched > tuning.factored_stable_switch_fraction * self._model.n_states:
                rtol *= tuning.factored_unstable_rtol_factor
            rtol = max(rtol, tuning.min_linear_solver_rtol)
        self._previous_span, scale, residual = stats.span, max(stats.span / 2, MIN_SCALE), iterate.extract_residual()
        # Any remaining mean would dominate the norm, and its removal would pass for convergence.
        add_scalar(residual, threads, -float(residual.mean()), residual)
        compute_linear_combination(residual, threads, 1 / scale, residual)
        chain = iterate.operator.transitions.select_policy(iterate.policy_pairs, threads)
        assert isinstance(chain, PolicyTransitions)
        logger.debug("Evaluation to rtol %.3g, from a span of %.3g and %d switches", rtol, stats.span, stats.n_switched)
        correction = None if self.is_stored else self._solve_matrix_free(chain, residual, rtol)
        if correction is None and self.is_stored:
            correction = self._solve_stored(chain, residual, rtol)
        if correction is not None:
            center_values(correction, threads)
            compute_linear_combination(iterate.values, threads, 1, iterate.values, scale, correction)
            center_values(iterate.values, threads)
        return correction is not None

    def _solve_matrix_free(self, chain: PolicyTransitions, rhs: Float64Array, rtol: float) -> Float64Array | None:
        operator, control = self._iterate.operator, self._iterate.control
        krylov = BiCGSTAB(len(rhs), operator.threads)
        system = _DeflatedSystem(chain, self._exogenous, operator.discount, operator.threads)
        result = krylov.solve(system, rhs, rtol, self._max_matvec_count, control.is_timed_out)
        logger.debug("BiCGSTAB: %s", result)
        if result.is_converged:
            self._exogenous.add_later_steps(krylov.x, self._exogenous.compute_means(krylov.x))
            return krylov.x
        if not control.is_timed_out():
            self.store_policies()
        return None

    def _solve_stored(self, chain: PolicyTransitions, rhs: Float64Array, rtol: float) -> Float64Array | None:
        operator = self._iterate.operator
        if (csr := build_pair_matrix(self._model.data, chain.list_pairs(), operator.threads)) is None:
            self.is_stored = self._can_store = False
            self._max_matvec_count = get_tuning().factored_max_matvec_count
            return None
        if (discount := choose_solver_discount(csr, operator.discount)) is None:
            return None
        return AdaptiveLinearSolver(csr, discount, self._iterate.control).solve(csr.state_indptr[:-1], rhs, rtol)
