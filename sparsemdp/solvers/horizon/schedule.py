"""The operator of each step, for models and policies that may vary with time."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from sparsemdp._kernels.vectors import compute_min_max
from sparsemdp.bounds.discounted import bound_averaging_error
from sparsemdp.model import MDP
from sparsemdp.model.policies import Policy
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Int32Array


class StepOperator(NamedTuple):
    operator: BellmanOperator
    actions: Int32Array  # The action id of each pair of `operator`.


class Schedule(NamedTuple):
    """Step t applies `get_operator(t % period)`. The other fields hold for all steps."""

    models: tuple[MDP, ...]
    get_operator: Callable[[int], StepOperator]
    period: int
    max_row_nnz: int
    reward_range: tuple[float, float]
    reward_error: float = 0.0  # Of the mean rewards of a stochastic policy.
    is_evaluation: bool = False
    probabilities: Float64Array | None = None  # Of a stochastic policy: (S, A) or (steps, S, A).

    def get_step(self, step: int) -> StepOperator:
        return self.get_operator(step % self.period)

    def select_first_actions(self, step: int) -> Int32Array:
        """Return the first action of each state at `step`, which in an evaluation is that of the policy."""
        operator, actions = self.get_step(step)
        return actions[operator.transitions.state_indptr[:-1]]


def create_optimality_schedule(models: Sequence[MDP], operators: Sequence[BellmanOperator]) -> Schedule:
    """Each of `operators` has the pairs of its entry in `models`."""
    return Schedule(
        tuple(models),
        lambda index: StepOperator(operators[index], models[index].actions),
        len(models),
        max(operator.transitions.max_row_nnz for operator in operators),
        _compute_reward_range([operator.rewards for operator in operators]),
    )


def create_evaluation_schedule(
    models: Sequence[MDP], policies: Sequence[Policy], probabilities: Float64Array | None, discount: float, threads: int
) -> Schedule:
    """`policies[t]` has pairs of `models[t % len(models)]`, and the period is `len(policies)`."""

    def restrict_to_policy(index: int) -> StepOperator:
        mdp, policy = models[index % len(models)], policies[index]
        chain = BellmanOperator.from_model(mdp, discount, threads).restrict_to_policy(policy)
        first_pairs = policy.pairs if policy.state_indptr is None else policy.pairs[policy.state_indptr[:-1]]
        return StepOperator(chain, mdp.actions[first_pairs])

    max_row_nnz, reward_error, reward_extremes = 0, 0.0, []
    for index, policy in enumerate(policies):
        mdp = models[index % len(models)]
        rewards, row_nnz = mdp.rewards[policy.pairs], mdp.csr.max_row_nnz
        if policy.weights is not None:
            action_count, mean_magnitude = policy.count_max_actions(), policy.compute_state_means(np.abs(rewards)).max()
            reward_error = max(reward_error, bound_averaging_error(action_count, float(mean_magnitude)))
            row_nnz += action_count + min(action_count * row_nnz, mdp.n_states)  # As in `combine_rows`.
        max_row_nnz = max(max_row_nnz, row_nnz)
        reward_extremes.append(np.array(_compute_reward_range([rewards])))
    return Schedule(
        tuple(models),
        # Only chains that recur are retained: one for each step would take steps × entries of memory.
        cache(restrict_to_policy) if len(policies) == len(models) else restrict_to_policy,
        len(policies),
        max_row_nnz,
        _compute_reward_range(reward_extremes),
        reward_error,
        is_evaluation=True,
        probabilities=probabilities,
    )


def _compute_reward_range(reward_vectors: Sequence[Float64Array]) -> tuple[float, float]:
    minima, maxima = zip(*(compute_min_max(1, rewards) for rewards in reward_vectors), strict=True)
    return min(minima), max(maxima)
