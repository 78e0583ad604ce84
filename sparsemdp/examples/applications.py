"""Scalable models from application domains. Each stresses a different part of a solver."""

import numpy as np

from sparsemdp.examples.pairs import Pairs, assemble_pairs
from sparsemdp.examples.primitives import (
    MOVE_PROBABILITIES,
    compute_binomial_pmf,
    compute_grid_successors,
    compute_poisson_pmf,
    scale_side_length,
)
from sparsemdp.examples.registry import register_example


@register_example(discount=0.99)
def garnet(scale: float = 1, seed: int = 0) -> Pairs:
    """Random successors: the chain mixes rapidly, so memory bandwidth dominates."""
    rng, n_states = np.random.default_rng(seed), scale_side_length(100_000, scale)
    probabilities = rng.dirichlet(np.ones(10), (n_states, 10))
    return assemble_pairs(rng.integers(n_states, size=(n_states, 10, 10)), probabilities, rng.random((n_states, 10)))


@register_example(discount=0.999)
def maze(scale: float = 1, seed: int = 0) -> Pairs:
    """A slippery grid with walls and one exit: values propagate over long paths."""
    rng, width = np.random.default_rng(seed), scale_side_length(400, scale, 2)
    wall = rng.random((width, width)) < 0.2
    goal = int(rng.integers(width // 4, 3 * width // 4)) * (width + 1)
    wall.ravel()[goal - 2 : goal + 3] = False
    successors = compute_grid_successors(wall)
    rewards = -1 - rng.random((wall.size, 1))
    successors[goal] = goal
    rewards[goal] = 0
    return assemble_pairs(successors, MOVE_PROBABILITIES, rewards, grid=wall.shape).with_sets(
        goal=goal, wall=wall.ravel()
    )


@register_example(discount=0.999)
def queues(scale: float = 1, seed: int = 0) -> Pairs:
    """Two queues in tandem with paid fast service: a slow, diffusive chain."""
    rng, width = np.random.default_rng(seed), scale_side_length(250, scale, 2)
    states = np.arange(width * width)
    queue1, queue2 = np.divmod(states, width)
    after_arrival = np.where(queue1 < width - 1, states + width, states)
    after_transfer = np.where((queue1 > 0) & (queue2 < width - 1), states - width + 1, states)
    successors = np.stack([after_arrival, after_transfer, np.where(queue2 > 0, states - 1, states), states], 1)
    arrival_rate, service_rates = 0.27 + 0.01 * rng.random(), (0.2, 0.35)
    rates = [
        [arrival_rate, rate1, rate2, 1 - arrival_rate - rate1 - rate2]
        for rate1 in service_rates
        for rate2 in service_rates
    ]
    costs = (queue1 + 2 * queue2)[:, None] / width + np.array([0, 0.5, 0.5, 1])
    return assemble_pairs(successors[:, None], rates, -costs, grid=(width, width))


@register_example(discount=0.995)
def inventory(scale: float = 1, seed: int = 0) -> Pairs:
    """Stock with a fixed order cost and Poisson demand: long, banded, duplicated rows."""
    rng, n_states = np.random.default_rng(seed), scale_side_length(2000, scale)
    order, demand = np.arange(100), np.arange(40)
    probabilities = compute_poisson_pmf(len(demand), 14 + rng.random())
    probabilities /= probabilities.sum()
    level = np.arange(n_states)[:, None] + order
    expected_sales = np.minimum(np.arange(n_states + len(order))[:, None], demand) @ probabilities
    rewards = 4 * expected_sales[level] - 2 * order - 25 * (order > 0) - 0.05 * level
    return assemble_pairs(np.maximum(level[..., None] - demand, 0), probabilities, rewards, level < n_states)


@register_example(discount=0.98)
def savings(scale: float = 1, seed: int = 0) -> Pairs:
    """A household chooses next year's assets under income risk: hundreds of actions per state."""
    rng = np.random.default_rng(seed)
    n_assets, n_incomes = scale_side_length(600, scale, 2), 7
    persistence = 0.93 + 0.02 * rng.random()
    rouwenhorst = [
        np.convolve(
            compute_binomial_pmf(income_index, persistence),
            compute_binomial_pmf(n_incomes - 1 - income_index, 1 - persistence),
        )
        for income_index in range(n_incomes)
    ]
    assets, income = np.linspace(0, 40, n_assets), np.exp(np.linspace(-1, 1, n_incomes))
    consumption = (1.015 * assets[:, None] + income).reshape(-1, 1) - assets
    successors = np.arange(n_assets * n_incomes).reshape(1, n_assets, n_incomes)
    probabilities = np.tile(rouwenhorst, (n_assets, 1))[:, None]
    utility = np.log(np.maximum(consumption, 1e-300))
    return assemble_pairs(successors, probabilities, utility, consumption > 0, (n_assets, n_incomes))


@register_example(discount=0.999)
def car(scale: float = 1, seed: int = 0) -> Pairs:
    """The mountain car on a grid with bilinear interpolation: trajectories spiral across the state order."""
    rng, width = np.random.default_rng(seed), scale_side_length(300, scale, 2)
    position = np.repeat(np.linspace(-1.2, 0.6, width), width)[:, None]
    velocity = np.tile(np.linspace(-0.07, 0.07, width), width)[:, None]
    force = (0.001 + 1e-5 * rng.random()) * np.array([-1, 0, 1])
    velocity = np.clip(velocity + force - 0.0025 * np.cos(3 * position), -0.07, 0.07)
    next_position = np.clip(position + velocity, -1.2, 0.6)
    velocity = np.where(next_position <= -1.2, 0, velocity)
    coordinates = np.stack([(next_position + 1.2) / 1.8, (velocity + 0.07) / 0.14]) * (width - 1)
    corner = np.minimum(coordinates.astype(int), width - 2)
    row_weight, column_weight = np.clip(coordinates - corner, 0, 1)
    successors = (corner[0] * width + corner[1])[..., None] + np.array([0, 1, width, width + 1])
    corner_weights = [u * v for u in (1 - row_weight, row_weight) for v in (1 - column_weight, column_weight)]
    probabilities = np.stack(corner_weights, -1)
    is_goal = position[:, 0] >= 0.5
    successors[is_goal] = np.flatnonzero(is_goal)[:, None, None]
    rewards = np.where(is_goal, 0, -1)[:, None]
    return assemble_pairs(successors, probabilities, rewards, grid=(width, width)).with_sets(goal=is_goal)


@register_example(discount=0.999)
def pricing(scale: float = 1, seed: int = 0) -> Pairs:
    """Seats priced up to a deadline, with time in the state: acyclic except for the absorbing states."""
    rng, width = np.random.default_rng(seed), scale_side_length(300, scale, 2)
    day, seats = np.divmod(np.arange(width * width)[:, None, None], width)
    price, sales = np.linspace(1, 3, 8), np.arange(5)
    probabilities = compute_binomial_pmf(4, (1 + 0.1 * rng.random()) * np.exp(-price))
    is_selling = day < width - 1
    successors = np.where(is_selling, (day + 1) * width + np.maximum(seats - sales, 0), day * width + seats)
    rewards = price * (np.minimum(seats, sales) * is_selling * probabilities).sum(-1)
    return assemble_pairs(successors, probabilities, rewards, grid=(width, width)).with_sets(goal=~is_selling.ravel())


@register_example(discount=0.96)
def forest(scale: float = 1, seed: int = 0) -> Pairs:
    """Wait or cut, with fires: two short rows per state, so per-row overhead dominates."""
    rng, n_states = np.random.default_rng(seed), scale_side_length(1_000_000, scale)
    fire_probability = 0.05 + 0.05 * rng.random()
    successors = np.zeros((n_states, 2, 2), np.int32)
    successors[:, 0, 1] = np.minimum(np.arange(n_states) + 1, n_states - 1)
    rewards = np.zeros((n_states, 2))
    rewards[1:, 1] = 1
    rewards[-1] = 4, 2
    return assemble_pairs(successors, np.array([[fire_probability, 1 - fire_probability], [1, 0]]), rewards)
