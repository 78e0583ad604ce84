"""Multiprecision bounds for a shortest-path subproblem whose events are too rare for float64."""

from functools import partial

import numpy as np

from sparsemdp.bounds.multiprecision import BoundingProblem, PairData, round_interval
from sparsemdp.bounds.shortest_path import Tolerance
from sparsemdp.iteration.multiprecision import (
    WorkBudget,
    WorkLimitError,
    read_entries,
    run_policy_iteration,
    solve_with_doubling_precision,
)
from sparsemdp.linalg.multiprecision import ImproperPolicyError, Number
from sparsemdp.reductions.rewards import UNDECIDED_GAIN_MESSAGE, UndefinedValueError
from sparsemdp.reductions.shortest_path import SSPProblem, ValueEstimates
from sparsemdp.reductions.subproblem import SCCSubproblem
from sparsemdp.runtime.arrays import Float64Array, Int32Array
from sparsemdp.runtime.control import Control

type _Bounds = tuple[list[Number], list[Number]]  # Lower and upper values.

_INITIAL_DIGITS = 64


class MultiprecisionSolver:
    """Solves a subproblem from the rows and rewards of the original problem, because its own are rounded."""

    def __init__(self, problem: SSPProblem, tolerance: Tolerance, control: Control) -> None:
        self._problem, self._tolerance, self._budget = problem, tolerance, WorkBudget(control)

    def solve(
        self, subproblem: SCCSubproblem, local_index: Int32Array, estimates: ValueEstimates, origin: Float64Array | None
    ) -> bool:
        """Start from the subproblem's policy, which must be proper. Return False if the work limit is exceeded."""
        first_pairs, n_states = subproblem.csr.state_indptr[:-1], subproblem.csr.n_states
        try:
            pairs_by_state = self._read_pairs(subproblem, local_index, estimates, origin)
            policy = (subproblem.policy_pairs - first_pairs).tolist()
            lower, upper = self._bound_values(pairs_by_state, policy)
        except WorkLimitError:
            return False
        except ImproperPolicyError as error:
            raise UndefinedValueError(UNDECIDED_GAIN_MESSAGE, int(subproblem.states[error.args[0]])) from None
        offsets = [0.0] * n_states if origin is None else origin[subproblem.states].tolist()
        intervals = np.array(list(map(round_interval, lower, upper, offsets, strict=True)))
        subproblem.values[:n_states], subproblem.error_bounds[:n_states] = intervals.T
        subproblem.policy_pairs[:] = first_pairs + policy
        return True

    def _read_pairs(
        self, subproblem: SCCSubproblem, local_index: Int32Array, estimates: ValueEstimates, origin: Float64Array | None
    ) -> list[list[PairData]]:
        problem = self._problem
        rewards, remainders, collapsed = problem.rewards, problem.reward_remainders, problem.zero_reward_mecs
        stored_rows = iter(read_entries(problem.csr, self._budget, subproblem.pairs[subproblem.pairs >= 0]))
        pairs_by_state: list[list[PairData]] = [[] for _ in subproblem.states]
        for state, pair in zip(subproblem.csr.list_pair_states().tolist(), subproblem.pairs.tolist(), strict=True):
            if pair < 0:  # The option of staying in a collapsed end component.
                assert collapsed is not None
                assert collapsed.stay_values is not None
                stay_value = collapsed.stay_values.item(collapsed.components.label[subproblem.states[state]])
                pairs_by_state[state].append(PairData(stay_value, [], [], [(1.0, 0.0, 0.0, 0.0)]))
                continue
            remainder = 0.0 if remainders is None else remainders.item(pair)
            error = 0.0 if problem.reward_errors is None else problem.reward_errors.item(pair)
            pair_data = PairData(0.0 if rewards is None else rewards.item(pair), [], [], [], remainder, error)
            for column, p in next(stored_rows):
                if (successor := local_index.item(column)) == state:
                    pair_data.self_loops.append(p)
                elif successor >= 0:
                    pair_data.internal.append((successor, p))
                else:
                    offset = 0.0 if origin is None else origin.item(column)
                    pair_data.exits.append(
                        (p, offset, estimates.values.item(column), estimates.error_bounds.item(column))
                    )
            pairs_by_state[state].append(pair_data)
        return pairs_by_state

    def _bound_values(self, pairs_by_state: list[list[PairData]], policy: list[int]) -> _Bounds:
        """Return lower and upper values, and update `policy` to attain the lower ones."""
        solve = partial(self._solve_bounding_problems, pairs_by_state, policy)
        try:
            return next(filter(None, solve_with_doubling_precision(solve, _INITIAL_DIGITS)))
        except ImproperPolicyError:  # A cycle loses less than the margin, perhaps nothing. Fractions need no margin.
            bounds = solve(None)
            assert bounds is not None
            return bounds

    def _solve_bounding_problems(
        self, pairs_by_state: list[list[PairData]], policy: list[int], digits: int | None
    ) -> _Bounds | None:
        lower = self._compute_bound(BoundingProblem(pairs_by_state, -1, digits), policy)
        upper = lower and self._compute_bound(BoundingProblem(pairs_by_state, +1, digits), policy.copy())
        return (lower, upper) if lower and upper else None

    def _compute_bound(self, problem: BoundingProblem, policy: list[int]) -> list[Number] | None:
        """Optimise `policy` and return its verified values, or None if the precision is too low."""

        def compute_threshold(values: list[Number]) -> Number | None:
            return problem.margin / 8 if problem.has_sufficient_precision(values) else None

        if (result := run_policy_iteration(problem.rows_by_state, policy, compute_threshold, self._budget)) is None:
            return None
        values, exit_times = result
        scale = float(min(max(map(abs, values)), problem.to_number(1e308)))
        negligible_error = problem.to_number(self._tolerance.compute_absolute(scale)) / 2**20
        is_tight = all(
            problem.margin * exit_time <= negligible_error + abs(value) / 2**70
            for value, exit_time in zip(values, exit_times, strict=True)
        )
        return values if is_tight and problem.verify_bound(values, policy) else None
