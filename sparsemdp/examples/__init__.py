"""Example models for tutorials, tests and benchmarks.

The scalable ones take `scale`, which multiplies the number of transitions, and `seed`. `EXAMPLES` maps each name
to its generator.

Examples
--------
>>> from sparsemdp import examples
>>> examples.maze(scale=0.01)
MDP(1,600 states, 6,400 pairs, ... transitions)
>>> examples.maze.discount, examples.maze.pairs(scale=0.01).grid
(0.999, (40, 40))
"""

from sparsemdp.examples import factored
from sparsemdp.examples.applications import car, forest, garnet, inventory, maze, pricing, queues, savings
from sparsemdp.examples.pairs import Pairs
from sparsemdp.examples.registry import EXAMPLES, Example, find, generate
from sparsemdp.examples.shapes import courier, drone, fishery, regimes, reservoir, server, web
from sparsemdp.examples.textbook import (
    car_rental,
    four_by_three,
    gambler,
    rare_event,
    slippery_grid,
    three_state,
    two_state,
)

__all__ = [
    "EXAMPLES",
    "Example",
    "Pairs",
    "car",
    "car_rental",
    "courier",
    "drone",
    "factored",
    "find",
    "fishery",
    "forest",
    "four_by_three",
    "gambler",
    "garnet",
    "generate",
    "inventory",
    "maze",
    "pricing",
    "queues",
    "rare_event",
    "regimes",
    "reservoir",
    "savings",
    "server",
    "slippery_grid",
    "three_state",
    "two_state",
    "web",
]
