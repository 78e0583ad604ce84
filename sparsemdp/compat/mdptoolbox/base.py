"""The base class of pymdptoolbox's solvers: the model, the settings and the result attributes."""

import time
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparsemdp.compat.mdptoolbox.conversion import build_model, convert_to_action_list, split_rewards_by_action
from sparsemdp.compat.solving import Default
from sparsemdp.compat.termination import pad_vector
from sparsemdp.model import mdp
from sparsemdp.operators.one_step import bellman, greedy
from sparsemdp.runtime.arrays import Float64Array, Int64Array


def check_argument(condition: Any, message: str) -> None:
    """Raise AssertionError for an invalid argument as pymdptoolbox does, but also under `python -O`."""
    if not condition:
        raise AssertionError(message)


class MDP:
    """The base class of the solvers.

    Parameters
    ----------
    transitions
        An (A, S, S) array, or A square matrices, dense or sparse.
    reward
        Per state (S,), per pair (S, A), or per transition in the format of `transitions`.
    discount, epsilon, max_iter
        If one is None, its attribute is not set. The discount is in (0, 1].
    skip_check
        Accept rows that sum to less than 1: the deficit is a termination probability.

    Attributes
    ----------
    S, A, P, R
        The numbers of states and actions, the matrices, and one vector of expected rewards per action.
    V, policy, iter, time
        After `run`: two tuples, the iteration count, and the elapsed seconds.
    """

    _restarts_after_termination = False

    def __init__(
        self,
        transitions: Any,
        reward: Any,
        discount: float | None,
        epsilon: float | None,
        max_iter: int | None,
        skip_check: bool = False,
    ) -> None:
        if discount is not None:
            self.discount = float(discount)
            check_argument(0 < self.discount <= 1, f"discount must be in (0, 1], not {discount}.")
        if max_iter is not None:
            self.max_iter = max_iter if isinstance(max_iter, Default) else int(max_iter)
            check_argument(self.max_iter > 0, f"max_iter must be at least 1, not {max_iter}.")
        if epsilon is not None:
            self.epsilon = float(epsilon)
            check_argument(self.epsilon > 0, f"epsilon must be positive, not {epsilon}.")
        self._skip_check = skip_check
        self._built = build_model(transitions, reward, skip_check, restart=self._restarts_after_termination)
        self.P = tuple(convert_to_action_list(transitions))
        self.S, self.A = np.shape(self.P[0])[0], len(self.P)
        self.R: Any = split_rewards_by_action(reward, self._built, self.S)
        self._built_from = self.P, self.R
        self.verbose = False
        self.time: Any = None
        self.iter = 0
        self.V: Any = None
        self.policy: Any = None

    def __repr__(self) -> str:
        return "\n".join(["P: ", *map(repr, self.P), "", "R: ", *map(repr, self.R), ""])

    def run(self) -> None:
        """Solve, and store the result in `V` and `policy`."""
        raise NotImplementedError("MDP is an abstract base class: use a subclass, or define run() in yours.")

    def setSilent(self) -> None:
        self.verbose = False

    def setVerbose(self) -> None:
        """Make `run` print its progress."""
        self.verbose = True

    @property
    def _model(self) -> mdp.MDP:
        """The model, rebuilt if `P` or `R` has been replaced."""
        if self.P is not self._built_from[0] or self.R is not self._built_from[1]:
            self._built = build_model(
                self.P, self._get_reward_argument(), self._skip_check, restart=self._restarts_after_termination
            )
            self._built_from = self.P, self.R
        return self._built

    def _get_reward_argument(self) -> Any:
        """Return `R` in a format that the constructor accepts."""
        return np.column_stack(self.R)

    # Programs that subclass pymdptoolbox's classes call the next three methods.

    def _bellmanOperator(self, V: ArrayLike | None = None) -> tuple[Int64Array, Float64Array]:
        mdp = self._model
        values: Any = pad_vector(np.ravel(self.V if V is None else V), mdp)
        policy = greedy(mdp, values, discount=self.discount)
        new_values = bellman(mdp, values, discount=self.discount)
        return policy[: self.S], new_values[: self.S]

    def _startRun(self) -> None:
        self.time = time.perf_counter()

    def _endRun(self) -> None:
        self.V, self.policy = (tuple(np.asarray(vector)[: self.S].tolist()) for vector in (self.V, self.policy))
        self._stop_timer()

    def _stop_timer(self) -> None:
        self.time = time.perf_counter() - self.time
