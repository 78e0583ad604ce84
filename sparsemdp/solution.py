"""The solution of a discounted or total-reward problem, and the base class of all solutions."""

import operator
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from sparsemdp.bounds import shortest_path
from sparsemdp.bounds.discounted import find_possibly_optimal_pairs
from sparsemdp.bounds.optimal_pairs import find_locally_optimal_pairs
from sparsemdp.errors import import_extra
from sparsemdp.model import MDP
from sparsemdp.model.dispatch import decode_columns, get_model_labels, is_factored
from sparsemdp.model.labels import get_label
from sparsemdp.model.policies import PolicyLike
from sparsemdp.model.selection import is_index_array, resolve_state_indices
from sparsemdp.operators.bellman import BellmanOperator, negate_if_minimizing
from sparsemdp.runtime.arrays import Float64Array, Int64Array, Mask
from sparsemdp.runtime.threads import count_threads
lazy from sparsemdp.model.factored.arguments import convert_argument
lazy from sparsemdp.operators.action_gaps import PairIndex


class SolutionBase:
    """Base class of all solutions: looks up and tabulates values and actions by the model's labels.

    The policy is one action id per state, a (steps, S) array of ids, or an (S, A) array of float probabilities.
    """

    mdp: MDP
    policy: NDArray[Any]
    iterations: int
    method: str
    history: Float64Array
    # Numeric column name -> attribute of shape (S,) or (steps, S). The first entry is the value of the state.
    COLUMNS: ClassVar[Mapping[str, str]] = {"value": "values"}

    if TYPE_CHECKING:  # A field in some subclasses, and a computed property in others.

        @property
        def error_bound(self) -> float: ...

    def value(self, state: Hashable, step: int = 0) -> float:
        """Return the value of the state with this label, after `step` decisions if there is a horizon."""
        return float(_select_step(self.state_values, step)[self._get_state_index(state)])

    def action(self, state: Hashable, step: int = 0) -> Any:
        """Return the action label for `state`; for a stochastic policy, a dict of label to probability."""
        state_index, labels = self._get_state_index(state), get_model_labels(self.mdp).actions
        if self.is_stochastic:
            probabilities = enumerate(self.policy[state_index].tolist())
            return {get_label(labels, action): probability for action, probability in probabilities if probability > 0}
        return get_label(labels, _select_step(self.policy, step)[state_index])

    def to_frame(self, *, gap: bool = False) -> pd.DataFrame:
        """Return a pandas DataFrame with the columns state, action and value, in the model's labels.

        With a horizon there is a row for each step and state. A stochastic policy has a row for each action of
        positive probability, and a probability column. A `FactoredMDP` has a column for each variable instead of state
        and action. `gap` adds the margin by which the Q-value of the action is better than that of every other one.
        """
        frame: pd.DataFrame = import_extra("pandas", "cli", "to_frame").DataFrame(self.to_columns(gap=gap))
        return frame.infer_objects()

    def to_columns(self, states: Any = None, steps: int | None = None, *, gap: bool = False) -> dict[str, NDArray[Any]]:
        """Return the columns of `to_frame` as numpy vectors; optionally only for `states` and the first `steps`."""
        if is_factored(mdp := self.mdp):
            states = convert_argument(mdp, "states", states)
        if not (states is None or is_index_array(states)):
            states = resolve_state_indices(states, get_model_labels(self.mdp), self.mdp.n_states, "states")
        columns = self.to_index_columns(states, steps)
        if gap:
            columns["gap"] = self._compute_action_gaps(columns["state"], columns["action"], columns.get("step"))
        return decode_columns(self.mdp, columns)

    def to_index_columns(self, states: Int64Array | None = None, steps: int | None = None) -> dict[str, NDArray[Any]]:
        """Return the columns of `to_columns`, with state indices and action ids instead of labels."""
        selection = slice(None) if states is None else states
        state_indices = np.arange(self.mdp.n_states)[selection]
        arrays = {column: getattr(self, attribute) for column, attribute in self.COLUMNS.items()}
        step_column = {}
        if self.is_stochastic:
            selected_rows, actions = np.nonzero(self.policy[selection] > 0)
            state_indices = state_indices[selected_rows]
            numeric_columns = {column: array[state_indices] for column, array in arrays.items()}
            numeric_columns["probability"] = self.policy[state_indices, actions]
        else:
            decisions = np.atleast_2d(self.policy)[:steps, selection]
            actions, step_count = decisions.ravel(), len(decisions)
            numeric_columns = {
                column: np.atleast_2d(array)[:step_count, selection].ravel() for column, array in arrays.items()
            }
            if self.policy.ndim == 2:
                step_column["step"] = np.repeat(np.arange(step_count), len(state_indices))
                state_indices = np.tile(state_indices, step_count)
        return step_column | {"state": state_indices, "action": actions} | numeric_columns

    @property
    def state_values(self) -> Float64Array:
        """The values, or for the average reward the gains."""
        values: Float64Array = getattr(self, next(iter(self.COLUMNS.values())))
        return values

    @property
    def is_stochastic(self) -> bool:
        """Whether `policy` holds probabilities."""
        return self.policy.dtype.kind == "f"

    def _compute_action_gaps(self, states: Int64Array, actions: NDArray[Any], steps: Int64Array | None) -> Float64Array:
        """Return the gap of actions[k] in states[k], at steps[k] if there is a horizon."""
        raise NotImplementedError

    def _get_state_index(self, state: Hashable) -> int:
        """Use only `labels` and `n_states`, since the local model of an MPI rank is not a full MDP."""
        return get_model_labels(self.mdp).find_state(state, self.mdp.n_states)


def _select_step(array: NDArray[Any], step: int) -> NDArray[Any]:
    if array.ndim == 1:
        return array
    check_step(step, len(array))
    row: NDArray[Any] = array[step]
    return row


def check_step(step: int, n_steps: int) -> None:
    if not 0 <= operator.index(step) < n_steps:
        raise IndexError(f"step={step} is out of range: expected 0 <= step < {n_steps}, the number of stored steps.")


def check_solution(solution: object) -> None:
    if not isinstance(solution, SolutionBase):
        raise TypeError(f"expected a solution, such as the result of `solve`, not {type(solution).__name__}.")


def get_stationary_policy(policy: PolicyLike | SolutionBase, context: str) -> PolicyLike:
    """Return `policy` itself, or the policy of a solution. `context` names the caller or parameter in the error."""
    if not isinstance(policy, SolutionBase):
        return policy
    if policy.policy.ndim == (3 if policy.is_stochastic else 2):
        raise ValueError(
            f"{context} requires a stationary policy (one that does not change with time), but got a finite-horizon "
            f"solution with {len(policy.policy)} steps. Pass one row of its `policy`."
        )
    return policy.policy


@dataclass(frozen=True, eq=False, repr=False)
class Solution(SolutionBase):
    """Values and a policy, with a proved bound on their error.

    Attributes
    ----------
    values
        One value per state.
    policy
        One action id per state; from `evaluate`, a copy of its `policy`. At discount 1, ties are broken toward
        earlier termination, which is computed on first use.
    error_bound
        In every state, both the exact solution and the exact value of `policy` lie within this distance of `values`.
    iterations
        The number of iterations, each of which certified an error bound.
    method
        The method that ran.
    history
        The bound after each iteration.
    mdp, discount, minimize
        The problem that was solved.
    """

    values: Float64Array
    policy: NDArray[Any]
    error_bound: float
    iterations: int
    method: str
    history: Float64Array
    mdp: MDP
    discount: float
    minimize: bool = False

    def _set_state_errors(self, error_bounds: Float64Array) -> None:
        """Supply a bound per state for `optimal_actions`, in place of `error_bound`."""
        vars(self)["_state_errors"] = error_bounds

    def _defer_policy(self, compute_policy: Callable[[], Int64Array]) -> None:
        """Replace `policy` by the result of `compute_policy`, which is called on first use."""
        vars(self)["_compute_policy"] = compute_policy
        del vars(self)["policy"]

    if not TYPE_CHECKING:  # A type checker would accept every attribute name.

        def __getattr__(self, name: str) -> Any:
            attributes = vars(self)
            if name == "policy" and (compute_policy := attributes.get("_compute_policy")):
                attributes.setdefault("policy", compute_policy())
                attributes.pop("_compute_policy", None)
            return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        """Store the policy itself, so that a pickle does not depend on the solver's internal types."""
        return {"policy": self.policy} | vars(self)

    @cached_property
    def q(self) -> Float64Array:
        """The Q-value of each pair: its reward plus the discounted expectation of `values`."""
        bellman_operator = BellmanOperator(self.mdp.csr, self.mdp.rewards, self.discount, count_threads())
        return bellman_operator.compute_q_values(self.values)

    @cached_property
    def optimal_actions(self) -> Mask:
        """For each pair, whether the error bounds allow it to be optimal."""
        q_values, values = (negate_if_minimizing(vector, self.minimize) for vector in (self.q, self.values))
        if self.discount < 1:
            return find_locally_optimal_pairs(self.mdp.csr, self.discount, values, q_values, self.error_bound)
        if (error_bounds := vars(self).get("_state_errors")) is not None:
            return shortest_path.find_possibly_optimal_pairs(self.mdp.csr, q_values, values, error_bounds)
        magnitude = float(np.abs(values[np.isfinite(values)]).max(initial=0))
        return find_possibly_optimal_pairs(self.mdp.csr, q_values, self.error_bound, magnitude)

    def _compute_action_gaps(self, states: Int64Array, actions: NDArray[Any], steps: Int64Array | None) -> Float64Array:
        return PairIndex(self.mdp).compute_gaps(negate_if_minimizing(self.q, self.minimize), states, actions)

    def __repr__(self) -> str:
        return (
            f"Solution(method={self.method!r}, iterations={self.iterations}, error_bound={self.error_bound:.2g},\n"
            f"  values={format_preview(self.values)},\n"
            f"  policy={format_preview(self.policy)})"
        )


def format_preview(array: NDArray[Any]) -> str:
    """Format the first and last entries of a vector on one line, or the shape of any other array."""
    if array.ndim != 1:
        return f"<array of shape {array.shape}>"
    return np.array2string(array, precision=6, threshold=6, edgeitems=3, separator=", ", max_line_width=200)
