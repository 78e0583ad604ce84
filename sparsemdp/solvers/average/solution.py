"""The solution of the average-reward criterion."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import ConvergenceError, ModelError
from sparsemdp.model import MDP
from sparsemdp.model.policies import resolve_policy
from sparsemdp.operators.bellman import BellmanOperator, negate_if_minimizing
from sparsemdp.operators.one_step import q_values
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.solution import SolutionBase, format_preview
from sparsemdp.solvers.average.chain import build_gain_chain, extract_policy_bias
lazy from sparsemdp.operators.action_gaps import PairIndex, compute_expectations
lazy from sparsemdp.solvers.average.bias import compute_bias
lazy from sparsemdp.solvers.average.optimal_pairs import find_bias_preserving_pairs, find_gain_preserving_pairs


@dataclass(frozen=True, eq=False, repr=False)
class AverageSolution(SolutionBase):
    """Gains and a policy, with a proved bound on their error.

    Attributes
    ----------
    gain
        Per state: the optimal expected long-run reward per step; from `evaluate_average`, that of `policy`.
    bias
        Per state: the expected total reward of `policy` in excess of its gain. Its long-run mean is 0.
        It is computed on first use, which raises `ModelError` if it overflows float64, and `ConvergenceError` if no
        useful bound can be proved.
    bias_error_bound
        In every state, the exact bias of `policy` lies within this distance of `bias`. Infinite if `bias` raises.
    policy
        One action id per state; from `evaluate_average`, a copy of its `policy`.
    error_bound
        In every state, both the optimal gain and the exact gain of `policy` lie within this distance of `gain`.
    iterations
        The number of times that a bound was proved.
    method
        "auto".
    history
        The bound after each iteration.
    mdp, minimize
        The model and the direction of optimisation.
    """

    gain: Float64Array
    policy: NDArray[Any]
    error_bound: float
    iterations: int
    history: Float64Array
    mdp: MDP
    minimize: bool
    method: str = "auto"
    _initial_bias: Float64Array | None = None  # For the maximising operator, by state of `build_gain_chain`.
    _threads: int | None = None
    _is_evaluation: bool = False

    COLUMNS: ClassVar[Mapping[str, str]] = {"gain": "gain", "bias": "_bias_or_nan"}

    @property
    def bias(self) -> Float64Array:
        if isinstance(result := self._bias_result, Exception):
            raise result.with_traceback(None)
        return result[0]

    @property
    def bias_error_bound(self) -> float:
        return math.inf if isinstance(result := self._bias_result, Exception) else result[1]

    @cached_property
    def q(self) -> Float64Array:
        """The relative Q-value of each pair: its reward, minus its state's gain, plus the expectation of `bias`."""
        operator = BellmanOperator.from_model(self.mdp, 1.0, Control(threads=self._threads).threads)
        return operator.compute_q_values(self.bias) - self.gain[self.mdp.states]

    @cached_property
    def optimal_actions(self) -> Mask:
        """For each pair, whether it may attain both optimality equations, of the optimal gain and the optimal bias."""
        if self._is_evaluation:
            raise ValueError("optimal_actions requires a solution of solve_average, not of evaluate_average.")
        control = Control(threads=self._threads)
        operator = self._create_operator(control)
        with np.errstate(all="ignore"):  # A pair whose test overflows is retained.
            gain = negate_if_minimizing(self.gain, self.minimize)
            candidates = find_gain_preserving_pairs(operator, gain, self.error_bound)
            if self.bias_error_bound == math.inf:
                return candidates
            policy_pairs = resolve_policy(self.mdp, self.policy, threads=control.threads).pairs
            bias = negate_if_minimizing(self.bias, self.minimize)
            return find_bias_preserving_pairs(operator, candidates, policy_pairs, bias, control)

    def _estimate_bias(self) -> Float64Array:
        """Return the solver's own estimate if there is one per state, which avoids proving a bound for `bias`."""
        if self._initial_bias is None or len(self._initial_bias) != len(self.gain):
            return self.bias
        return negate_if_minimizing(self._initial_bias, self.minimize)

    @property
    def _bias_or_nan(self) -> Float64Array:
        """The column of tables, which must list the gains even if the bias is not available."""
        return self.bias if self.bias_error_bound < math.inf else np.full(len(self.gain), np.nan)

    @cached_property
    def _bias_result(self) -> tuple[Float64Array, float] | ModelError | ConvergenceError:
        control = Control(threads=self._threads)
        policy = resolve_policy(self.mdp, self.policy, threads=control.threads)
        chain = build_gain_chain(self._create_operator(control), policy)
        initial_bias = np.zeros(chain.csr.n_states) if self._initial_bias is None else self._initial_bias
        try:
            bias, bound = extract_policy_bias(policy, *compute_bias(chain, initial_bias, control))
        except (ModelError, ConvergenceError) as error:
            return error.with_traceback(None)
        return negate_if_minimizing(bias, self.minimize), bound

    def _create_operator(self, control: Control) -> BellmanOperator:
        if self._is_evaluation:
            return BellmanOperator.from_model(self.mdp, 1.0, control.threads)
        return BellmanOperator.for_optimization(self.mdp, 1.0, self.minimize, control.threads)

    def _compute_action_gaps(self, states: Int64Array, actions: NDArray[Any], steps: Int64Array | None) -> Float64Array:
        """Compare r + P·bias. An action that changes the gain beyond its error bound has an infinite Q-value."""
        pair_index = PairIndex(self.mdp)
        q = q_values(self.mdp, self.bias, discount=1)
        if np.ptp(self.gain) > 2 * self.error_bound:
            changes = compute_expectations(self.mdp, self.gain) - pair_index.broadcast_to_pairs(self.gain)
            margin = 2 * self.error_bound + 64 * np.spacing(np.abs(self.gain).max())
            q = np.where(np.abs(changes) > margin, np.copysign(math.inf, changes), q)
        return pair_index.compute_gaps(negate_if_minimizing(q, self.minimize), states, actions)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle of release 0.2.0 holds a bias without a bound, which serves as the initial estimate."""
        vars(self).update(state)
        if "bias" in state:
            vars(self)["_initial_bias"] = negate_if_minimizing(vars(self).pop("bias"), self.minimize)

    def __repr__(self) -> str:
        result = vars(self).get("_bias_result", "<computed on first use>")
        bias = format_preview(result[0]) if isinstance(result, tuple) else result
        return (
            f"AverageSolution(iterations={self.iterations}, error_bound={self.error_bound:.2g},\n"
            f"  gain={format_preview(self.gain)},\n"
            f"  bias={bias},\n"
            f"  policy={format_preview(self.policy)})"
        )
