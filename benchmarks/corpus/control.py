"""Optimal control and planning."""

import numpy as np
from scipy import stats

from benchmarks.corpus.primitives import NORMAL_SHOCK, expand_factored
from benchmarks.corpus.registry import register_model
from sparsemdp.examples import Pairs
from sparsemdp.examples.pairs import assemble_pairs
from sparsemdp.examples.primitives import scale_side_length

_COMPASS_STEPS = np.array([(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)])


@register_model(discount=0.995)
def generate_deterministic(scale: float) -> Pairs:
    """A random digraph, in which every policy ends in a few long cycles (Madani, Thorup and Zwick 2010)."""
    rng, state_count = np.random.default_rng(0), scale_side_length(250_000, scale)
    return assemble_pairs(rng.integers(state_count, size=(state_count, 4, 1)), 1, rng.normal(size=(state_count, 4)))


@register_model(discount=0.99)
def generate_pendulum(scale: float) -> Pairs:
    """Swing-up of a noisy pendulum with limited torque, on a cylinder of states (Doya 2000)."""
    point_count, time_step = scale_side_length(250, scale, 2), 0.05
    return expand_factored(
        states={"angle": np.linspace(0, 2 * np.pi, point_count), "velocity": np.linspace(-8, 8, point_count)},
        actions={"torque": np.linspace(-5, 5, 7)},
        shocks={"noise": NORMAL_SHOCK},
        transitions={
            "angle": lambda angle, velocity: (angle + time_step * velocity) % (2 * np.pi),
            "velocity": lambda angle, velocity, torque, noise: np.clip(
                velocity + time_step * (9.8 * np.sin(angle) - 0.01 * velocity + torque + noise), -8, 8
            ),
        },
        rewards=lambda angle, torque: np.cos(angle) - 0.002 * torque**2,
    )


@register_model(discount=0.99)
def generate_racetrack(scale: float) -> Pairs:
    """A car on a curved track, where accelerations may fail and a crash restarts (Barto, Bradtke and Singh 1995)."""
    radius, max_speed = scale_side_length(90, scale, 2), 4
    distance = np.hypot(*np.indices((radius, radius)))
    is_track = np.pad((distance >= 0.6 * radius) & (distance < radius), max_speed)
    cells, cell_index = np.argwhere(is_track), is_track.cumsum().reshape(is_track.shape) - 1
    speed_count = 2 * max_speed + 1
    velocities = np.indices((speed_count, speed_count)).reshape(2, -1).T - max_speed
    accelerations = np.vstack([_COMPASS_STEPS, (0, 0)])[:, None] * np.array([[1], [0]])
    # The axes are cell, velocity, action, outcome and coordinate.
    next_velocities = np.clip(velocities[:, None, None] + accelerations, -max_speed, max_speed)
    x, y = np.moveaxis(cells[:, None, None, None] + next_velocities, -1, 0)
    moved = cell_index[x, y] * len(velocities) + (next_velocities + max_speed) @ [speed_count, 1]
    start = len(velocities) // 2  # At rest in the first cell.
    successors = np.where(is_track[x, y], moved, start).reshape(-1, 9, 2)
    lap_rewards = 100.0 * (y < max_speed).reshape(-1, 9, 2)  # Crossing the finish line also restarts.
    probabilities = np.array([0.9, 0.1])
    return assemble_pairs(successors, probabilities, lap_rewards @ probabilities - 1)


@register_model(discount=0.99)
def generate_epidemic(scale: float) -> Pairs:
    """Social distancing in a chain-binomial epidemic with waning immunity (Yaesoubi and Cohen 2011)."""
    population = scale_side_length(170, scale, 3)
    is_feasible = np.indices((population + 1,) * 2).sum(0) <= population
    state_index = is_feasible.cumsum().reshape(is_feasible.shape) - 1
    susceptible, infected = np.argwhere(is_feasible).T[..., None, None]
    distancing, new_cases = np.linspace(0, 0.75, 4)[:, None], np.arange(population + 1)
    risk = 1 - np.exp(-2.5 * (1 - distancing) * (infected + 0.1) / population)
    waned = (population - susceptible - infected + 4) // 5
    successors = state_index[np.maximum(susceptible - new_cases, 0) + waned, new_cases]
    costs = infected + 0.3 * population * distancing**2
    return assemble_pairs(successors, stats.binom.pmf(new_cases, susceptible, risk), -costs[..., 0])


@register_model(discount=0.999)
def generate_sailing(scale: float) -> Pairs:
    """Sailing to a buoy in a shifting wind, with a delay for each tack (Kocsis and Szepesvári 2006)."""
    coordinates = range(scale_side_length(120, scale, 2))
    wind_chain = sum(np.roll(np.eye(8), shift, 1) * weight for shift, weight in [(-1, 0.3), (0, 0.4), (1, 0.3)])

    def is_sailing(x, y):
        return (x != coordinates[-1] // 2) | (y != coordinates[-1])

    def compute_duration(wind, tack, heading):
        angle = (heading - wind) % 8
        leg_length = np.hypot(_COMPASS_STEPS[heading, 0], _COMPASS_STEPS[heading, 1])
        return leg_length * (1 + np.minimum(angle, 8 - angle)) + 3 * (tack != (angle > 4))

    def update_coordinate(coordinate, step):
        return np.clip(coordinate + step, 0, coordinates[-1])

    return expand_factored(
        states={"x": coordinates, "y": coordinates, "wind": range(8), "tack": [False, True]},
        actions={"heading": range(8)},
        transitions={
            "x": lambda x, y, heading: update_coordinate(x, is_sailing(x, y) * _COMPASS_STEPS[heading, 0]),
            "y": lambda x, y, heading: update_coordinate(y, is_sailing(x, y) * _COMPASS_STEPS[heading, 1]),
            "wind": wind_chain,
            "tack": lambda wind, heading: (heading - wind) % 8 > 4,
        },
        available=lambda wind, heading: (heading - wind) % 8 != 4,
        rewards=lambda x, y, wind, tack, heading: -compute_duration(wind, tack, heading) * is_sailing(x, y),
    )


@register_model(discount=0.99)
def generate_cart_pole(scale: float) -> Pairs:
    """Pole balancing with multilinear interpolation in four dimensions (Barto, Sutton and Anderson 1983)."""
    point_count, time_step = scale_side_length(20, scale, 4), 0.04
    limits = {"position": 2.4, "velocity": 3.0, "angle": 0.21, "spin": 3.0}

    def compute_accelerations(angle, spin, force):
        """Return those of the cart (1 kg) and of the pole (0.1 kg, 1 m)."""
        push = (force + 0.05 * spin**2 * np.sin(angle)) / 1.1
        angular = (9.8 * np.sin(angle) - np.cos(angle) * push) / (2 / 3 - 0.05 * np.cos(angle) ** 2 / 1.1)
        return push - 0.05 * angular * np.cos(angle) / 1.1, angular

    def integrate_step(name, value, derivative):
        return np.clip(value + time_step * derivative, -limits[name], limits[name])

    return expand_factored(
        states={name: np.linspace(-limit, limit, point_count) for name, limit in limits.items()},
        actions={"force": [-10.0, 0.0, 10.0]},
        transitions={
            "position": lambda position, velocity: integrate_step("position", position, velocity),
            "velocity": lambda velocity, angle, spin, force: integrate_step(
                "velocity", velocity, compute_accelerations(angle, spin, force)[0]
            ),
            "angle": lambda angle, spin: integrate_step("angle", angle, spin),
            "spin": lambda angle, spin, force: integrate_step(
                "spin", spin, compute_accelerations(angle, spin, force)[1]
            ),
        },
        rewards=lambda position, angle: 1.0 * ((abs(position) < limits["position"]) & (abs(angle) < limits["angle"])),
    )
