"""Small models with known solutions."""

import numpy as np

from sparsemdp.examples.pairs import Pairs, assemble_pairs
from sparsemdp.examples.primitives import MOVE_PROBABILITIES, compute_grid_successors, compute_poisson_pmf
from sparsemdp.examples.registry import register_example
from sparsemdp.runtime.arrays import Float64Array


@register_example(discount=0.9)
def two_state() -> Pairs:
    """A two-state Markov chain with one action, and values 1760/73 and 1060/73."""
    return assemble_pairs([0, 1], [[[0.7, 0.3]], [[0.4, 0.6]]], [[5], [-2]])


@register_example(discount=0.9)
def three_state() -> Pairs:
    """Take 10 and stop, or take 1 and choose again."""
    successors = [[[2, 2], [1, 1]], [[0, 2], [2, 2]], [[2, 2], [2, 2]]]
    available = [[True, True], [True, True], [True, False]]
    return assemble_pairs(successors, 0.5, [[10, 1], [-5, 2], [0, 0]], available).with_sets(goal=2)


@register_example(discount=0.99)
def slippery_grid(width: int = 4) -> Pairs:
    """Cross an open grid to its last cell at reward -1 per step: many tied actions."""
    _check_size(width, "width")
    goal = width * width - 1
    successors = compute_grid_successors(np.zeros((width, width), bool))
    rewards = np.full((goal + 1, 1), -1)
    successors[goal], rewards[goal] = goal, 0
    return assemble_pairs(successors, MOVE_PROBABILITIES, rewards, grid=(width, width)).with_sets(init=0, goal=goal)


@register_example(discount=1)
def gambler(goal: int = 100, win: float = 0.4) -> Pairs:
    """Stake on coin flips until ruin or the goal, which has reward 1.

    The state is the capital and the action is the stake. A stake of 0 ties with the optimal one, but never reaches
    the goal.
    """
    _check_size(goal, "goal")
    if not 0 <= win <= 1:
        raise ValueError(f"win must be a probability, not {win!r}.")
    capital, stake = np.arange(goal + 1)[:, None], np.arange(goal // 2 + 1)
    successors = np.stack([capital + stake, capital - stake], -1)
    rewards = win * ((capital + stake == goal) & (stake > 0))
    available = stake <= np.minimum(capital, goal - capital)
    return assemble_pairs(successors, [win, 1 - win], rewards, available).with_sets(goal=goal, ruin=0)


@register_example(discount=1)
def four_by_three(step_reward: float = -0.04) -> Pairs:
    """Russell and Norvig's 4×3 world, with adjacent exits of reward +1 and -1.

    Cells are numbered from the top left. An exit's reward is received on entry, so its value is 0, as is the wall's.
    """
    goal, wall, pit, start = 3, 5, 7, 8
    successors = compute_grid_successors(np.arange(12).reshape(3, 4) == wall)
    rewards = step_reward + (successors == goal) @ MOVE_PROBABILITIES - (successors == pit) @ MOVE_PROBABILITIES
    for cell in goal, wall, pit:
        successors[cell], rewards[cell] = cell, 0
    return assemble_pairs(successors, MOVE_PROBABILITIES, rewards, grid=(3, 4)).with_sets(
        init=start, goal=goal, pit=pit, wall=wall
    )


@register_example(discount=0.9)
def car_rental() -> Pairs:
    """Jack's car rental from Sutton and Barto, with full Poisson tails.

    The state is the number of cars at two sites, up to 20 each. Action a moves a - 5 cars overnight from site 1 to
    site 2.
    """
    capacity, transfers = 20, np.arange(-5, 6)
    cars1, cars2 = np.divmod(np.arange((capacity + 1) ** 2)[:, None], capacity + 1)
    available = (transfers <= cars1) & (-transfers <= cars2)
    cars1, cars2 = np.clip(cars1 - transfers, 0, capacity), np.clip(cars2 + transfers, 0, capacity)
    evening_pmf1, rentals1 = _compute_daily_dynamics(capacity, 3, 3)
    evening_pmf2, rentals2 = _compute_daily_dynamics(capacity, 4, 2)
    probabilities = evening_pmf1[cars1][..., None] * evening_pmf2[cars2][..., None, :]
    rewards = 10 * (rentals1[cars1] + rentals2[cars2]) - 2 * abs(transfers)
    successors = np.arange(len(cars1))
    return assemble_pairs(
        successors, probabilities.reshape(*cars1.shape, -1), rewards, available, (capacity + 1, capacity + 1)
    )


@register_example(discount=1)
def rare_event(length: int = 25) -> Pairs:
    """Haddad and Monmege's chain: the goal has probability ½, but value iteration converges extremely slowly.

    Two paths of `length` states start at state 0, and each step returns to state 0 with probability ½. The end of
    the first path is the goal, with reward 1 on entry.
    """
    _check_size(length, "length")
    states = np.arange(2 * length + 1)
    successors = np.stack([states + 1, np.zeros_like(states)], -1)
    successors[0] = 1, length + 1
    successors[length] = length
    successors[-1] = 2 * length
    rewards = 0.5 * (states == length - 1)[:, None]
    return assemble_pairs(successors[:, None], 0.5, rewards).with_sets(init=0, goal=length)


def _compute_daily_dynamics(
    capacity: int, request_rate: float, return_rate: float
) -> tuple[Float64Array, Float64Array]:
    """Return, for each morning car count at a site, the distribution of the evening count and the mean rentals."""
    after_rentals, after_returns = np.zeros((2, capacity + 1, capacity + 1))
    for cars in range(capacity + 1):
        after_rentals[cars, : cars + 1] = _compute_censored_poisson_pmf(cars, request_rate)[::-1]
        after_returns[cars, cars:] = _compute_censored_poisson_pmf(capacity - cars, return_rate)
    counts = np.arange(capacity + 1)
    return after_rentals @ after_returns, counts - after_rentals @ counts


def _compute_censored_poisson_pmf(max_count: int, mean: float) -> Float64Array:
    pmf = compute_poisson_pmf(max_count, mean)
    return np.append(pmf, 1 - pmf.sum())


def _check_size(size: int, name: str) -> None:
    if not isinstance(size, int | np.integer) or size < 1:
        raise ValueError(f"{name} must be a positive integer, not {size!r}.")
