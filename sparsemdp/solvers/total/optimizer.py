"""Policy iteration on one SCC: by GTH elimination if its fill is affordable, and otherwise by Krylov steps."""

import logging
import math
from collections.abc import Callable

import numpy as np

from sparsemdp._kernels.elimination import GTHFactorization
from sparsemdp._kernels.scc_elimination import EliminationSolver
from sparsemdp.graph.sampling import has_high_expansion
from sparsemdp.linalg.elimination import MAX_FACTOR_ENTRIES, UNLIMITED_BUDGET
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.subproblem import SCCSubproblem
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.total.component_iteration import (
    DampedSolver,
    SCCIterate,
    make_policy_proper,
    run_inexact_policy_iteration,
)

logger = logging.getLogger(__name__)

IMPROVEMENT_RTOL = 2.0**-44  # A smaller relative improvement may be rounding error.
IMPROVEMENT_ATOL = 2.0**-1000  # A smaller one may be due to elimination, which flushes subnormal numbers to 0.


class SCCOptimizer:
    """Solves a sequence of problems on one matrix, and remembers which method is affordable."""

    def __init__(self, scc: SCCSubproblem, control: Control, *, has_unlimited_fill: bool = False) -> None:
        self.control = control
        self.is_direct = False  # Whether elimination produced the last result.
        self._csr = scc.csr
        self._tuning = tuning = get_tuning()
        self._solver = EliminationSolver(scc, tuning, lambda: bool(control.get_stop_reason()), control.threads)
        self._max_entries = int(min(MAX_FACTOR_ENTRIES, tuning.max_scc_factor_entries))
        self._max_work = self._compute_budget(tuning.initial_elimination_work)
        self._min_work = 0.0  # A smaller budget would fail, as an earlier one did.
        self._krylov_solver = DampedSolver(scc.csr, control)
        if has_unlimited_fill:
            self._max_work = self._max_entries = UNLIMITED_BUDGET
        elif scc.policy_pairs.min() >= 0 and has_high_expansion(scc.csr, scc.policy_pairs):
            self._max_work = tuning.initial_elimination_work[0]
        elif scc.csr.n_pairs > scc.csr.n_states and 2 * np.count_nonzero(scc.rewards < 0) < scc.csr.n_pairs:
            # Without a cost per step, policies with long hitting times are competitive, and Krylov steps stall on them.
            self._max_work = max(self._max_work, tuning.zero_reward_elimination_work_per_state * scc.csr.n_states)

    @property
    def is_singular(self) -> bool:
        return self._solver.is_singular

    @property
    def is_iterative(self) -> bool:
        """Whether Krylov steps produced the last result."""
        return self._krylov_solver.work > 0 and not self.is_direct

    def create_similar(self, scc: SCCSubproblem) -> SCCOptimizer:
        """Return an optimizer for a matrix derived from this one, with what is known of its fill and hitting times."""
        optimizer = SCCOptimizer(scc, self.control)
        optimizer._max_work = max(optimizer._max_work, self._max_work)
        if 2 * scc.csr.n_states > self._csr.n_states:
            optimizer._min_work = self._min_work
        optimizer._krylov_solver.max_hitting_time = self._krylov_solver.max_hitting_time
        return optimizer

    def should_continue(self) -> bool:
        return self.control.get_stop_reason() is None

    def create_iterate(
        self,
        rewards: Float64Array,
        values: Float64Array,
        policy_pairs: Int64Array,
        compute_target_residuals: Callable[[SCCIterate], Float64Array],
    ) -> SCCIterate:
        operator = BellmanOperator(self._csr, rewards, 1.0, self.control.threads)
        return SCCIterate(operator, values, policy_pairs, compute_target_residuals, self._krylov_solver, self.control)

    def optimize_policy(
        self,
        rewards: Float64Array,
        values: Float64Array,
        policy_pairs: Int64Array,
        tolerances: Float64Array,
        *,
        krylov_tolerances: Float64Array | None = None,
        improvement_rtol: float = IMPROVEMENT_RTOL,
        max_value: float = math.inf,
    ) -> bool:
        """Solve an auxiliary problem to residuals within `tolerances`. Fail once a value exceeds `max_value`."""
        targets = tolerances if krylov_tolerances is None else krylov_tolerances
        iterate = self.create_iterate(rewards, values, policy_pairs, lambda _: targets.copy())
        return self.run_policy_iteration(
            iterate,
            tolerances,
            self._tuning.max_stalled_bound_iterations,
            lambda: self.should_continue() and float(values.max()) <= max_value,
            improvement_rtol=improvement_rtol,
            max_value=max_value,
        )

    def run_policy_iteration(
        self,
        iterate: SCCIterate,
        improvement_tolerances: Float64Array,
        max_stalled_iterations: int,
        should_continue: Callable[[], bool],
        *,
        improvement_rtol: float = IMPROVEMENT_RTOL,
        max_value: float = math.inf,
    ) -> bool:
        """Return whether `iterate` converged. `should_continue` is called once per Krylov iteration."""
        tuning = self._tuning
        outcome: bool | None = None

        def try_elimination(work: float) -> None:
            nonlocal outcome
            if work > self._min_work and self.should_continue():
                outcome = self._run_elimination(iterate, improvement_rtol, improvement_tolerances, max_value, work)

        def should_continue_krylov() -> bool:
            if not should_continue():
                return False
            work = tuning.fallback_work_ratio * iterate.solver.work
            if iterate.solver.hitting_time >= tuning.max_krylov_hitting_time:
                work = max(work, self._compute_budget(tuning.long_hitting_time_fallback_work))
            try_elimination(work)
            return outcome is None

        try_elimination(self._max_work)
        if outcome is None:
            iterate.select_linear_solver("iterative")
            is_converged = iterate.run_method(
                run_inexact_policy_iteration, max_stalled_iterations, should_continue_krylov
            )
            logger.info(
                "Inexact policy iteration on %d states: converged %s, hitting time %.3g",
                *(iterate.n_states, is_converged, iterate.solver.hitting_time),
            )
            if outcome is None and not is_converged and iterate.values.max() <= max_value:
                try_elimination(self._compute_budget(tuning.final_fallback_work))
        self.is_direct = outcome is not None
        return iterate.is_converged if outcome is None else outcome

    def try_cheap_elimination(self, iterate: SCCIterate) -> None:
        """Make converged values exact for their policy, which simplifies the certificate, if that costs little."""
        work = min(self._max_work, self._compute_budget(self._tuning.initial_elimination_work))
        tolerances = np.full(iterate.n_states, IMPROVEMENT_ATOL)
        self.is_direct = bool(self._run_elimination(iterate, IMPROVEMENT_RTOL, tolerances, math.inf, work))

    def factor_chain(self, chain: GroupedCSR) -> GTHFactorization | None:
        """Factor a matrix with one row per state of the SCC within the largest budget, or return None."""
        factorization = GTHFactorization(chain.n_states, self.control.is_timed_out, self.control.threads)
        work = int(max(self._max_work, self._compute_budget(self._tuning.final_fallback_work)))
        is_factored = factorization.factor(chain, chain.state_indptr[:-1], 1, work, self._max_entries)
        return factorization if is_factored else None

    def _compute_budget(self, coefficients: tuple[int, int]) -> float:
        fixed_work, work_per_policy_entry = coefficients
        csr = self._csr
        return fixed_work + work_per_policy_entry * csr.n_entries * csr.n_states / csr.n_pairs

    def _run_elimination(
        self, iterate: SCCIterate, rtol: float, tolerances: Float64Array, max_value: float, work: float
    ) -> bool | None:
        """Return whether policy iteration converged, or None, with the iterate restored, if it exceeded `work`."""
        solver, values, policy_pairs = self._solver, iterate.values, iterate.policy_pairs
        initial_values, initial_policy, initial_count = values.copy(), policy_pairs.copy(), solver.evaluation_count
        # On a long chain, an iteration may switch only a few states, but it is then cheap.
        max_iterations = self._tuning.max_scc_policy_iterations + min(iterate.n_states, work // self._csr.n_entries)
        limits = max_value, int(max_iterations), int(work), self._max_entries
        is_converged = solver.optimize_policy(iterate.rewards, values, policy_pairs, rtol, tolerances, *limits)
        if solver.is_singular and solver.evaluation_count == initial_count + 1:
            make_policy_proper(self._csr, policy_pairs)
            is_converged = solver.optimize_policy(iterate.rewards, values, policy_pairs, rtol, tolerances, *limits)
        logger.info(
            "Elimination of %d policies of %d states within work %.3g each: converged %s, singular %s",
            *(solver.evaluation_count - initial_count, iterate.n_states, work, is_converged, solver.is_singular),
        )
        if is_converged or solver.is_singular or not self.should_continue():
            self._max_work = max(self._max_work, work)
            return is_converged
        self._min_work = solver.required_work if solver.required_work > work else 4 * work
        values[:], policy_pairs[:] = initial_values, initial_policy
        return None
