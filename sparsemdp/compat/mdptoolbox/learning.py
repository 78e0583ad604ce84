"""Q-learning from simulated steps. The result is an estimate with no error bound."""

from typing import Any

import numpy as np

from sparsemdp._kernels.learning import run_q_learning
from sparsemdp._pickle_migration import RENAMED_Q_LEARNING_FIELDS, restore_attributes
from sparsemdp.analysis.simulation import compute_row_cdfs
from sparsemdp.compat.mdptoolbox.base import MDP, check_argument
from sparsemdp.model.arguments import check_direction

_MIN_STEPS = 10_000
_DISCREPANCY_WINDOW_STEPS = 100
_MAX_EFFECTIVE_HORIZON = 50  # The learning rate must decay even at discount 1.
_CDF_COST_RATIO = 8  # The cost of computing one entry of the transition CDF, relative to scanning one.


class QLearning(MDP):
    """Estimate `Q` (S, A) from `n_iter` simulated steps, seeded from numpy's global generator.

    Episodes have ten steps from a random state, and the policy is ε-greedy with ε = ½. The learning rate of a pair
    with n visits is 2H / (2H + n), where H = min(1 / (1 − discount), 50). `mean_discrepancy` lists the mean magnitude
    of the updates per 100 steps. A further call of `run` continues from the current `Q`.
    """

    def __init__(
        self, transitions: Any, reward: Any, discount: float, n_iter: int = _MIN_STEPS, skip_check: bool = False
    ) -> None:
        check_argument(int(n_iter) >= _MIN_STEPS, f"n_iter must be at least {_MIN_STEPS}, not {n_iter}.")
        check_argument(0 <= discount <= 1, f"discount must be in [0, 1], not {discount}.")
        super().__init__(transitions, reward, None, None, n_iter, skip_check)
        del self.iter
        self.discount, self.R = discount, reward
        self._built_from = self.P, self.R
        self.Q = np.zeros((self.S, self.A))
        self.mean_discrepancy: list[float] = []
        self._visit_counts = np.zeros((self.S + 1, self.A))  # The last row is for the added terminal state.

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore_attributes(self, state, RENAMED_Q_LEARNING_FIELDS)

    def _get_reward_argument(self) -> Any:
        return self.R

    def run(self) -> None:
        self._startRun()
        mdp = self._model
        csr = mdp.csr
        check_direction(mdp, minimize=False)
        pair_indices = mdp.states, mdp.actions
        q_table = np.zeros_like(self._visit_counts)
        q_table[: self.S] = self.Q
        q, visit_counts = q_table[pair_indices], self._visit_counts[pair_indices]
        is_cdf_amortized = csr.n_entries < self.max_iter * csr.max_row_nnz // _CDF_COST_RATIO
        effective_horizon = 1 / max(1 - self.discount, 1 / _MAX_EFFECTIVE_HORIZON)
        update_sums = np.zeros(self.max_iter // _DISCREPANCY_WINDOW_STEPS + 1)
        run_q_learning(
            csr=csr,
            transition_cdf=compute_row_cdfs(csr.indptr, csr.data) if is_cdf_amortized else None,
            rewards=mdp.rewards,
            discount=self.discount,
            learning_rate_decay=2 * effective_horizon,
            q=q,
            visit_counts=visit_counts,
            seed=int(np.random.randint(2**63, dtype=np.int64)),  # noqa: NPY002
            n_steps=self.max_iter,
            update_sums=update_sums,
            window_steps=_DISCREPANCY_WINDOW_STEPS,
        )
        q_table.fill(-np.inf)
        q_table[pair_indices] = q
        self._visit_counts[pair_indices] = visit_counts
        self.Q = q_table[: self.S]
        self.mean_discrepancy += (update_sums[:-1] / _DISCREPANCY_WINDOW_STEPS).tolist()
        self.V, self.policy = self.Q.max(axis=1), self.Q.argmax(axis=1)
        self._endRun()
