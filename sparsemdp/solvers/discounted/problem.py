"""A discounted problem, and its shift to a new origin.

If the rewards are replaced by the advantages r + γ·P·B − B over an origin B, the solution becomes V − B. That is small
if B is nearly right, and so is its rounding error. This iterative refinement proves bounds that one backup cannot.
"""

from dataclasses import replace

import numpy as np

from sparsemdp.bounds.discounted import OriginStats, bound_advantage_error, bound_averaging_error
from sparsemdp.bounds.zeros import find_exact_zeros
from sparsemdp.model.policies import Policy
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array


class DiscountedProblem:
    """The fixed point of `operator`."""

    def __init__(self, operator: BellmanOperator) -> None:
        self.operator = operator

    def shift_origin(self, origin: Float64Array | None) -> tuple[BellmanOperator, OriginStats]:
        """Return the operator whose fixed point is V − origin, and what its error bound depends on."""
        if origin is None:
            return self.operator, OriginStats()
        magnitude = self.compute_magnitude(origin)
        reward_error = bound_advantage_error(self.operator.transitions.max_row_nnz, magnitude)
        return self.operator.with_rewards(self.operator.compute_advantages(origin)), OriginStats(
            magnitude, reward_error
        )

    def compute_magnitude(self, values: Float64Array) -> float:
        return self.operator.communicator.allreduce_max(float(max(values.max(), -values.min())))

    def find_zeros(self, values: Float64Array, error_bound: float, policy_pairs: Int64Array) -> Int32Array:
        return find_exact_zeros(self.operator, values, error_bound, policy_pairs)


class StochasticPolicyProblem(DiscountedProblem):
    """The values of a stochastic policy. Rewards are averaged after the shift, when they are small."""

    def __init__(self, operator: BellmanOperator, policy: Policy) -> None:
        used_rows = operator.csr.select_rows(policy.pairs, policy.state_indptr, threads=operator.threads)
        super().__init__(operator.transform_rewards(lambda rewards: rewards[policy.pairs], used_rows))
        self._policy = policy
        self._chain = policy.build_chain(operator.csr, operator.threads)
        self._chain.max_row_nnz = int(operator.communicator.allreduce_max(self._chain.max_row_nnz))

    def shift_origin(self, origin: Float64Array | None) -> tuple[BellmanOperator, OriginStats]:
        by_pair, stats = super().shift_origin(origin)
        mean_magnitude = float(self._policy.compute_state_means(np.abs(by_pair.rewards)).max())
        averaging_error = bound_averaging_error(self._policy.count_max_actions(), mean_magnitude)
        reward_error = self.operator.communicator.allreduce_max(stats.reward_error + averaging_error)
        averaged = replace(
            by_pair.with_rewards(self._policy.compute_state_means(by_pair.rewards)), transitions=self._chain
        )
        return averaged, OriginStats(stats.magnitude, reward_error)

    def find_zeros(self, values: Float64Array, error_bound: float, policy_pairs: Int64Array) -> Int32Array:
        return find_exact_zeros(self.operator, values, error_bound, None)


def create_evaluation_problem(operator: BellmanOperator, policy: Policy) -> DiscountedProblem:
    if operator.communicator.allreduce_max(policy.weights is not None):
        return StochasticPolicyProblem(operator, policy)
    return DiscountedProblem(operator.restrict_to_policy(policy))
