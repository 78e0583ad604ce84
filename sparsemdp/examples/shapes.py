"""Scalable models with extreme graph topologies."""

from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from sparsemdp.examples.pairs import Pairs, assemble_pairs, build_transition_matrix
from sparsemdp.examples.primitives import scale_side_length
from sparsemdp.examples.registry import register_example


@register_example(discount=0.999)
def courier(scale: float = 1, seed: int = 0) -> Pairs:
    """Deterministic: route a vehicle on a toroidal grid to the cycle with the highest mean reward."""
    rng, width = np.random.default_rng(seed), scale_side_length(450, scale, 2)
    row, column = np.divmod(np.arange(width * width)[:, None], width)
    row_step, column_step = np.array([[-1, -1, -1, 0, 0, 1, 1, 1], [-1, 0, 1, -1, 1, -1, 0, 1]])
    successors = (row + row_step) % width * width + (column + column_step) % width
    rewards = rng.exponential(size=successors.shape) - np.hypot(row_step, column_step)
    return assemble_pairs(successors[..., None], 1, rewards, grid=(width, width))


@register_example(discount=0.999)
def reservoir(scale: float = 1, seed: int = 0) -> Pairs:
    """Periodic: release water for power, with rain and prices that follow the 52 weeks of the year."""
    rng = np.random.default_rng(seed)
    n_weeks, n_levels = 52, scale_side_length(1500, scale)
    week, level = np.divmod(np.arange(n_weeks * n_levels)[:, None, None], n_levels)
    season = 2 * np.pi * np.arange(n_weeks) / n_weeks
    price = 1 + 0.4 * np.cos(season) + 0.1 * rng.random(n_weeks)
    release, inflow = (n_levels // 100 + 1) * np.arange(8)[:, None], np.linspace(0, 2, 6)
    rain = np.rint((1 + 0.035 * n_levels) * (1 + 0.7 * np.sin(season))[:, None] * inflow).astype(int)
    successors = (week + 1) % n_weeks * n_levels + np.minimum(level - release + rain[week[..., 0]], n_levels - 1)
    inflow_probabilities = rng.dirichlet(20 * np.array([1, 2, 3, 3, 2, 1]), n_weeks)
    rewards = price[week] * np.sqrt(release / release.max()) * (1 + level / n_levels)
    available = (release <= level)[..., 0]
    return assemble_pairs(
        successors, inflow_probabilities[week[..., 0]], rewards[..., 0], available, (n_weeks, n_levels)
    )


@register_example(discount=0.99)
def fishery(scale: float = 1, seed: int = 0) -> Pairs:
    """Dense rows: harvest a stock whose growth has heavy-tailed noise, so that every state can follow every other."""
    rng, n_states = np.random.default_rng(seed), scale_side_length(800, scale, 2)
    stock, harvest_fraction = np.linspace(0.01, 1.5, n_states), np.linspace(0, 0.7, 8)
    escapement = stock[:, None] * (1 - harvest_fraction)
    next_stock = escapement * np.exp((0.3 + 0.1 * rng.random()) * (1 - escapement))
    density = (1 + (np.log(stock / next_stock[..., None]) / 0.1) ** 2) ** -2 / stock
    rewards = stock[:, None] * harvest_fraction - 0.1 * harvest_fraction**2
    return assemble_pairs(np.arange(n_states), density / density.sum(-1, keepdims=True), rewards)


@register_example(discount=0.995)
def web(scale: float = 1, seed: int = 0) -> Pairs:
    """Hub states: choose which links a page shows, where a few portals have very high in-degree and out-degree."""
    rng, n_pages = np.random.default_rng(seed), scale_side_length(150_000, scale)
    popular_pages = (n_pages ** rng.random((n_pages, 3, 6))).astype(int) - 1  # Zipf's law.
    nearby_pages = (np.arange(n_pages)[:, None, None] + rng.integers(-20, 21, popular_pages.shape)) % n_pages
    links = np.where(rng.random(popular_pages.shape) < 0.4, popular_pages, nearby_pages)
    pages = assemble_pairs(links, rng.dirichlet(np.ones(6), (n_pages, 3)), rng.exponential(size=(n_pages, 3)))
    n_portals, n_portal_links = n_pages // 10_000 + 1, n_pages // 10 + 1
    portal_links = rng.integers(n_pages, size=(3 * n_portals, n_portal_links))
    portals = build_transition_matrix(portal_links, np.full(portal_links.shape, 1 / n_portal_links), n_pages)
    transitions = sp.vstack([portals, pages.transitions[len(portal_links) :]], "csr")
    return replace(pages, transitions=sp.csr_array(transitions))


@register_example(discount=0.999)
def regimes(scale: float = 1, seed: int = 0) -> Pairs:
    """Weakly coupled blocks: a market that mixes fast within a regime, and rarely switches to an adjacent one."""
    rng = np.random.default_rng(seed)
    n_regimes, size = scale_side_length(200, scale), 500
    shape = n_regimes * size, 4, 8
    regime = np.broadcast_to(np.arange(shape[0])[:, None, None] // size, shape).copy()
    regime[..., -1] = (regime[..., -1] + rng.choice([-1, 1], shape[:2])) % n_regimes
    switch_probability = 10 ** rng.uniform(-4, -2.5, (*shape[:2], 1))
    probabilities = np.concatenate(
        [(1 - switch_probability) * rng.dirichlet(np.ones(7), shape[:2]), switch_probability], -1
    )
    rewards = rng.random(n_regimes)[regime[..., 0]] + rng.random(shape[:2])
    return assemble_pairs(regime * size + rng.integers(size, size=shape), probabilities, rewards)


@register_example(discount=0.995)
def drone(scale: float = 1, seed: int = 0) -> Pairs:
    """A 3-D grid: fly to a landing pad through gusts and a swirling wind."""
    rng, width = np.random.default_rng(seed), scale_side_length(50, scale, 3)
    grid = width, width, width
    position = np.indices(grid).reshape(3, -1).T
    directions = np.concatenate([np.eye(3, dtype=int), -np.eye(3, dtype=int)])
    neighbours = np.clip(position[:, None] + directions, 0, width - 1) @ [width * width, width, 1]
    wind = np.sin(2 * np.pi * (np.roll(position, 1, axis=1) / width + rng.random(3)))
    weights = 0.05 + 0.4 * np.maximum(wind @ directions.T, 0)[:, None] + np.eye(6)
    vertical_cost = np.array([0, 0, 0.5, 0, 0, -0.2])
    rewards = -1 - 0.5 * rng.random((len(position), 1)) - vertical_cost
    goal = int(rng.integers(width * width)) * width
    neighbours[goal] = goal
    rewards[goal] = 0
    probabilities = weights / weights.sum(-1, keepdims=True)
    return assemble_pairs(neighbours[:, None], probabilities, rewards, grid=grid).with_sets(goal=goal)


@register_example(discount=0.9999)
def server(scale: float = 1, seed: int = 0) -> Pairs:
    """A long birth-death chain: choose the speed of one server, against the cost of its backlog."""
    rng, n_states = np.random.default_rng(seed), scale_side_length(200_000, scale)
    backlog = np.arange(n_states)[:, None]
    arrival_rate, service_rates = 0.3 + 0.02 * rng.random(), np.array([0.2, 0.3, 0.4, 0.5])
    probabilities = np.stack(
        [service_rates, 1 - arrival_rate - service_rates, np.full_like(service_rates, arrival_rate)], -1
    )
    successors = np.clip(backlog + np.array([-1, 0, 1]), 0, n_states - 1)
    return assemble_pairs(successors[:, None], probabilities, -((backlog / n_states) ** 0.5) - 0.1 * service_rates**2)
