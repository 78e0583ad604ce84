"""Slowly mixing undiscounted problems. Every state of a model has the same number of actions.

Each model has the state sets "goal" and "avoid".
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from sparsemdp.examples.pairs import Pairs, assemble_pairs


class Problem(NamedTuple):
    criterion: str  # "pmax", "pmin", "goal" or "average".
    build_pairs: Callable[[float], Pairs]  # Takes the approximate state count.
    state_count: int  # At scale 1.


def compute_neighbors(state_count, dimension):
    """Return the (S, 2 * dimension) successors on a lattice whose edges reflect."""
    width = round(state_count ** (1 / dimension))
    position = np.indices((width,) * dimension).reshape(dimension, -1, 1)
    moves = np.kron(np.eye(dimension, dtype=int), [-1, 1])[:, None]
    return np.ravel_multi_index(tuple(np.clip(position + moves, 0, width - 1)), (width,) * dimension)


def create_step_rewards(state_count):
    """Return a reward of -1 for every state but the last."""
    return -1.0 * (np.arange(state_count) < state_count - 1)[:, None]


def build_lattice(state_count, dimension=2, success=0.8):
    """A slippery lattice with the goal in the last corner and one state to avoid near the middle."""
    neighbors = compute_neighbors(state_count, dimension)
    count, degree = neighbors.shape
    probabilities = np.where(np.eye(degree), success, (1 - success) / (degree - 1))
    pairs = assemble_pairs(neighbors[:, None], probabilities[None], create_step_rewards(count))
    return pairs.with_sets(goal=count - 1, avoid=count // 2 + int(count**0.5) // 3)


def build_lake(state_count):
    """FrozenLake's moves, with 10% of the cells to avoid."""
    neighbors = compute_neighbors(state_count, 2)
    count = len(neighbors)
    holes = np.flatnonzero(np.random.default_rng(0).random(count - 1) < 0.1)
    successors = neighbors[:, [[0, 2, 3], [1, 2, 3], [2, 0, 1], [3, 0, 1]]]
    return assemble_pairs(successors, 1 / 3, create_step_rewards(count)).with_sets(goal=count - 1, avoid=holes)


def build_queue(state_count):
    """A birth-death queue near load 1, with three service rates."""
    length = np.arange(int(state_count))[:, None]
    successors = np.clip(length + np.array([1, -1, 0]), 0, len(length) - 1)
    probabilities = np.array([[0.495, 0.49, 0.015], [0.495, 0.5, 0.005], [0.495, 0.505, 0]])
    pairs = assemble_pairs(successors[:, None], probabilities[None], -(0.01 * length + np.array([0, 1, 3])))
    return pairs.with_sets(goal=0, avoid=len(length) - 1)


def build_gambler(state_count):
    """Fair stakes of 1, 2, 5 or 10, at a cost of 1 per step until the capital is 0."""
    capital, max_capital = np.arange(int(state_count))[:, None], int(state_count) - 1
    stake = np.maximum(np.minimum([1, 2, 5, 10], np.minimum(capital, max_capital - capital)), 1)
    successors = np.clip(np.stack([capital + stake, capital - stake], -1), 0, max_capital)
    return assemble_pairs(successors, 0.5, -1.0 * (capital > 0)).with_sets(goal=0, avoid=max_capital)


def build_clusters(state_count):
    """Clusters of 100 states that exchange 1e-6 of their mass per step."""
    count = int(state_count) // 100 * 100
    rng, state = np.random.default_rng(0), np.arange(count)[:, None]
    first_state = state // 100 * 100
    successors = first_state[..., None] + rng.integers(100, size=(count, 2, 5))
    successors[..., 0] = first_state + (state + 1) % 100
    successors[..., 4] = rng.integers(count, size=(count, 2))
    pairs = assemble_pairs(successors, [(1 - 1e-6) / 4] * 4 + [1e-6], -rng.random((count, 2)))
    return pairs.with_sets(goal=count - 1, avoid=0)


def build_network(shape, events):
    """Uniformise a queueing network with unit holding costs. `events[action]` lists (rate, displacement).

    A move off the grid is a self-loop.
    """
    position = np.indices(shape).reshape(len(shape), -1).T
    rates = np.array([[rate for rate, _ in row] for row in events])
    moved = position[:, None, None] + np.array([[move for _, move in row] + [(0,) * len(shape)] for row in events])
    moved = np.where(((moved >= 0) & (moved < shape)).all(-1, keepdims=True), moved, position[:, None, None])
    total_rates = rates.sum(1)
    probabilities = np.column_stack([rates, total_rates.max() - total_rates]) / total_rates.max()
    successors = np.ravel_multi_index(tuple(np.moveaxis(moved, -1, 0)), shape)
    pairs = assemble_pairs(successors, probabilities[None], -position.sum(1, keepdims=True))
    return pairs.with_sets(goal=0, avoid=len(position) - 1)


def build_criss_cross(state_count):
    """The criss-cross network at load 0.6, whose optimal mean queue length is 2.8288."""
    common_events = [(0.6, (1, 0, 0)), (0.6, (0, 0, 1)), (1.0, (0, -1, 0))]
    events = [[*common_events, (2.0, (-1, 1, 0))], [*common_events, (2.0, (0, 0, -1))]]
    return build_network((round(state_count ** (1 / 3)),) * 3, events)


SHAPES = {
    "grid": build_lattice,
    "cube": partial(build_lattice, dimension=3),
    "lake": build_lake,
    "queue": build_queue,
    "gambler": build_gambler,
    "clusters": build_clusters,
    "criss_cross": build_criss_cross,
}
PROBLEMS = {
    f"{shape}_{criterion}": Problem(criterion, SHAPES[shape], state_count)
    for shape, criterion, state_count in [
        ("grid", "pmin", 2_500),
        ("grid", "pmax", 40_000),
        ("grid", "average", 40_000),
        ("lake", "pmax", 40_000),
        ("lake", "average", 40_000),
        ("queue", "pmax", 20_000),
        ("gambler", "goal", 30_000),
        ("gambler", "average", 100_000),
        ("clusters", "pmax", 5_000),
        ("criss_cross", "average", 125_000),
    ]
}
