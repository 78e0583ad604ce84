"""One application of the Bellman operators of a factored model to finite values."""

import numpy as np

from sparsemdp.model.factored.availability import find_available_pairs
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.model.policies import Policy
from sparsemdp.operators.bellman import negate_if_minimizing
from sparsemdp.operators.factored.bellman import FactoredOperator
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.memory import fits_in_memory


def compute_factored_backup(
    mdp: FactoredMDP, values: Float64Array, discount: float, threads: int, *, minimize: bool = False
) -> tuple[Float64Array, Int64Array]:
    """Return T*V, and the lowest flat action index that attains it in each state."""
    operator = FactoredOperator.from_data(mdp.factored_data, discount, minimize, threads)
    out, policy_pairs = arrays.allocate_float64(len(values)), arrays.allocate_int64(len(values))
    operator.backup(negate_if_minimizing(values, minimize), out, policy_pairs)
    return negate_if_minimizing(out, minimize), operator.get_actions(policy_pairs)


def compute_factored_policy_backup(
    mdp: FactoredMDP, values: Float64Array, actions: Int64Array, discount: float, threads: int
) -> Float64Array:
    """Return T^π V for the deterministic policy `actions`."""
    operator = FactoredOperator.from_data(mdp.factored_data, discount, False, threads)
    return create_policy_operator(operator, actions, "policy").compute_q_values(values)


def compute_factored_q_values(mdp: FactoredMDP, values: Float64Array, discount: float, threads: int) -> Float64Array:
    """Return Q as an (S, A) array, with -inf for each unavailable pair."""
    operator = FactoredOperator.from_data(mdp.factored_data, discount, False, threads)
    if not fits_in_memory(byte_count := 8 * operator.model.n_pairs):
        raise MemoryError(
            f"the Q-values of {operator.model.n_pairs:,} pairs need {byte_count / 1e9:,.1f} GB, which exceeds the "
            "available memory."
        )
    return operator.compute_q_values(values).reshape(len(values), -1)


def create_policy_operator(operator: FactoredOperator, actions: Int64Array, name: str) -> FactoredOperator:
    """Return T^π for one flat action index per state, or raise `ValueError` if one is not available."""
    model = operator.model
    if actions.shape != (model.n_states,):
        raise ValueError(f"{name} has shape {actions.shape}, but the model has {model.n_states} states.")
    if not (is_available := find_available_pairs(model.data, np.arange(model.n_states), actions)).all():
        state = int(is_available.argmin())
        raise ValueError(f"{name} chooses action {actions[state]} in state {state}, which is not available.")
    return operator.restrict_to_policy(Policy(np.arange(0, model.n_pairs, model.n_actions) + actions))
