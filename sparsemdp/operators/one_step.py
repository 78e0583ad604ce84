"""The Bellman operators, one application at a time.

With Q(s, a) = r(s, a) + γ Σ p(t | s, a) V(t), the optimality operator is T*V(s) = max_a Q(s, a), and the expectation
operator of a policy is T^π V(s) = Σ_a π(a | s) Q(s, a). For γ < 1 each is a contraction with one fixed point:
V* and V^π. A policy is one action id per state, an (S, A) array of probabilities, or a mapping or function from state
labels to action labels. Q has one entry per pair, in the order of `mdp.states` and `mdp.actions`.
"""

import math

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike

from sparsemdp._kernels.vectors import is_finite, is_finite_vector
from sparsemdp.model import MDP
from sparsemdp.model.arguments import (
    check_direction,
    check_model,
    validate_discount,
    validate_state_vector,
    validate_vector,
)
from sparsemdp.model.dispatch import accept_factored
from sparsemdp.model.policies import PolicyLike, get_action_ids, resolve_policy
from sparsemdp.operators.bellman import BellmanOperator, negate_if_minimizing
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.threads import count_threads_for_work
from sparsemdp.runtime.tuning import get_tuning


@accept_factored
def bellman(
    mdp: MDP, values: ArrayLike, policy: PolicyLike | None = None, *, discount: float, minimize: bool = False
) -> Float64Array:
    """Return T*V, or with a policy T^π V.

    Examples
    --------
    >>> from sparsemdp import MDP, bellman
    >>> mdp = MDP([[[0.5, 0.5], [0.25, 0.75]], [[0, 1], [1, 0]]], [[1, 2], [3, 0]])
    >>> bellman(mdp, [4, 8], discount=0.5)
    array([6. , 6.5])
    >>> bellman(mdp, [4, 8], [0, 1], discount=0.5)
    array([4., 2.])
    """
    if policy is None:
        return negate_if_minimizing(_run_backup(mdp, values, discount, minimize)[0], minimize)
    operator = _build_operator(mdp, discount)
    parsed_policy = resolve_policy(mdp, policy, threads=operator.threads)
    if parsed_policy.weights is None:
        operand = _read_operand(mdp, values, operator.discount)
        return operator.csr.backup_policy(
            operator.rewards, operator.discount, operand, parsed_policy.pairs, operator.threads
        )
    if len(parsed_policy.pairs) * get_tuning().row_gather_cost_ratio < mdp.n_pairs:
        operator = operator.restrict_to_policy(parsed_policy)
        return operator.compute_q_values(_read_operand(mdp, values, operator.discount))
    q = operator.compute_q_values(_read_operand(mdp, values, operator.discount))
    return parsed_policy.compute_state_means(q[parsed_policy.pairs])


@accept_factored
def sweep(
    mdp: MDP, values: Float64Array, policy: PolicyLike | None = None, *, discount: float, minimize: bool = False
) -> float:
    """Back up the states in index order, in place, and return the maximum absolute change.

    `values` must be a writable float64 array: this is the only function that modifies its input.
    """
    if not (isinstance(values, np.ndarray) and values.dtype == np.float64 and values.flags.writeable):
        raise TypeError("sweep works in place, so values must be a writable numpy array of float64.")
    minimize = minimize and policy is None
    if policy is None:
        operator = BellmanOperator.for_optimization(mdp, validate_discount(discount), minimize, 1)
    else:
        operator = _build_policy_operator(mdp, policy, discount)
    # Sweeping a copy leaves `values` unchanged if the call is interrupted.
    new_values = negate_if_minimizing(_read_operand(mdp, values, operator.discount), minimize).copy()
    operator.sweep_gauss_seidel(new_values, arrays.allocate_int64(mdp.n_states))
    new_values = negate_if_minimizing(new_values, minimize)
    is_changed = new_values != values
    max_change = float(np.abs(new_values[is_changed] - values[is_changed]).max(initial=0))
    values[:] = new_values
    return max_change


@accept_factored
def bellman_q(
    mdp: MDP, q: ArrayLike, policy: PolicyLike | None = None, *, discount: float, minimize: bool = False
) -> Float64Array:
    """Return the optimality operator applied to Q, or with a policy the expectation operator."""
    return q_values(mdp, state_values(mdp, q, policy, minimize=minimize), discount=discount)


@accept_factored
def q_values(mdp: MDP, values: ArrayLike, *, discount: float) -> Float64Array:
    """Return Q from V by one step of lookahead, one entry per pair."""
    operator = _build_operator(mdp, discount)
    return operator.compute_q_values(_read_operand(mdp, values, operator.discount))


@accept_factored
def state_values(mdp: MDP, q: ArrayLike, policy: PolicyLike | None = None, *, minimize: bool = False) -> Float64Array:
    """Return V from Q: each state's optimal entry, or the policy's average."""
    check_model(mdp)
    pair_values = _reject_opposite_infinities(validate_vector(q, mdp.n_pairs, "q", "pairs", finite=False), "q")
    if policy is not None:
        parsed_policy = resolve_policy(mdp, policy, threads=_count_model_threads(mdp))
        return parsed_policy.compute_state_means(pair_values[parsed_policy.pairs])
    check_direction(mdp, minimize)
    values = arrays.allocate_float64(mdp.n_states)
    operator = _build_operator(mdp, 0).with_rewards(negate_if_minimizing(pair_values, minimize))
    operator.backup_zero_values(values, arrays.allocate_int64(mdp.n_states))
    return negate_if_minimizing(values, minimize)


@accept_factored
def greedy(mdp: MDP, values: ArrayLike, *, discount: float, minimize: bool = False) -> Int64Array:
    """Return the action with the optimal Q-value in each state; ties go to the lowest id."""
    return get_action_ids(mdp, _run_backup(mdp, values, discount, minimize)[1], _count_model_threads(mdp))


@accept_factored
def policy_matrices(mdp: MDP, policy: PolicyLike) -> tuple[sp.csr_array, Float64Array]:
    """Return P^π, the S × S transition matrix under the policy, and R^π, its expected reward by state."""
    operator = _build_policy_operator(mdp, policy, 0)
    matrix = operator.csr.to_csr()
    matrix.sort_indices()
    return matrix, operator.rewards


def _run_backup(mdp: MDP, values: ArrayLike, discount: float, minimize: bool) -> tuple[Float64Array, Int64Array]:
    discount = validate_discount(discount)
    check_direction(mdp, minimize)
    csr, rewards = mdp.model_data.csr, negate_if_minimizing(mdp.model_data.rewards, minimize)
    operand = negate_if_minimizing(_read_operand(mdp, values, discount), minimize)
    out, policy_pairs = arrays.allocate_float64(len(operand)), arrays.allocate_int64(len(operand))
    csr.backup(rewards, discount, operand, out, policy_pairs, _count_model_threads(mdp))
    return out, policy_pairs


def _count_model_threads(mdp: MDP) -> int:
    model_data = mdp.model_data
    return count_threads_for_work(len(model_data.csr.data) + len(model_data.rewards))


def _build_policy_operator(mdp: MDP, policy: PolicyLike, discount: float) -> BellmanOperator:
    operator = _build_operator(mdp, discount)
    return operator.restrict_to_policy(resolve_policy(mdp, policy, threads=operator.threads))


def _build_operator(mdp: MDP, discount: float) -> BellmanOperator:
    """Return the operator with unnegated rewards, for computations that select no action."""
    check_model(mdp)
    return BellmanOperator(mdp.csr, mdp.rewards, validate_discount(discount), _count_model_threads(mdp))


def _read_operand(mdp: MDP, values: ArrayLike, discount: float) -> Float64Array:
    if is_finite_vector(values, mdp.n_states):
        return values
    vector = validate_state_vector(mdp, values, "values", finite=False)
    return _reject_opposite_infinities(vector, "values") if discount else np.zeros(mdp.n_states)  # 0 × inf is NaN.


def _reject_opposite_infinities(vector: Float64Array, name: str) -> Float64Array:
    if not is_finite(vector) and vector.max() == math.inf and vector.min() == -math.inf:
        raise ValueError(
            f"{name} contains both +inf (index {vector.argmax()}) and -inf (index {vector.argmin()}), "
            "so its expectation is undefined. Use infinities of one sign only."
        )
    return vector
