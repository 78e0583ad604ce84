"""Energy systems."""

import numpy as np

from benchmarks.corpus.primitives import discretize_autoregression, expand_factored
from benchmarks.corpus.registry import register_model
from sparsemdp.examples import Pairs
from sparsemdp.examples.primitives import scale_side_length


@register_model(discount=0.999)
def generate_battery(scale: float) -> Pairs:
    """Price arbitrage with a lossy battery over a daily cycle (Jiang and Powell 2015)."""
    log_prices, chain = discretize_autoregression(scale_side_length(15, scale, 4), 0.8, 0.15)

    def update_charge(charge, power):
        return 0.999 * charge + np.where(power > 0, 0.93 * power, power / 0.93)

    return expand_factored(
        states={
            "hour": range(24),
            "log_price": log_prices,
            "charge": np.linspace(0, 10, scale_side_length(80, scale, 2)),
        },
        actions={"power": np.linspace(-2.5, 2.5, 11)},
        transitions={"hour": lambda hour: (hour + 1) % 24, "log_price": chain, "charge": update_charge},
        available=lambda charge, power: (update_charge(charge, power) >= 0) & (update_charge(charge, power) <= 10),
        rewards=lambda hour, log_price, power: (
            -5 * power * np.exp(log_price + 0.3 * np.sin(2 * np.pi * hour / 24)) - 0.05 * power**2
        ),
    )


@register_model(discount=0.995)
def generate_hydro_cascade(scale: float) -> Pairs:
    """Two reservoirs in series, with a Markov inflow and head-dependent output (Yakowitz 1982)."""
    levels = range(scale_side_length(70, scale, 2))
    _, chain = discretize_autoregression(7, 0.7, 0.3)

    def compute_output(level, release):
        return np.sqrt(release * (1 + level / len(levels)))

    return expand_factored(
        states={"upper": levels, "lower": levels, "inflow": range(7)},
        actions={"upper_release": range(6), "lower_release": range(6)},
        transitions={
            "upper": lambda upper, inflow, upper_release: np.minimum(upper + inflow - upper_release, levels[-1]),
            "lower": lambda lower, upper_release, lower_release: np.minimum(
                lower + upper_release - lower_release, levels[-1]
            ),
            "inflow": chain,
        },
        available=[
            lambda upper, upper_release: upper_release <= upper,
            lambda lower, lower_release: lower_release <= lower,
        ],
        rewards=[
            lambda upper, upper_release: compute_output(upper, upper_release),
            lambda lower, lower_release: compute_output(lower, lower_release),
        ],
    )


@register_model(discount=0.999)
def generate_unit_commitment(scale: float) -> Pairs:
    """A power plant with minimum up and down times, under power and fuel price risk (Tseng and Barz 2002)."""
    log_power_prices, power_chain = discretize_autoregression(scale_side_length(21, scale, 4), 0.7, 0.2)
    log_fuel_prices, fuel_chain = discretize_autoregression(scale_side_length(7, scale, 4), 0.85, 0.05)
    min_hours = 6

    def compute_profit(hour, log_power_price, log_fuel_price, is_on, run):
        margin = np.exp(log_power_price + 0.4 * np.sin(2 * np.pi * hour / 24)) - np.exp(log_fuel_price)
        return run * (np.maximum(10 * margin, 4 * margin) - 8 * (1 - is_on))

    return expand_factored(
        states={
            "is_on": [0, 1],
            "locked_hours": range(min_hours),
            "hour": range(24),
            "log_power_price": log_power_prices,
            "log_fuel_price": log_fuel_prices,
        },
        actions={"run": [0, 1]},
        transitions={
            "is_on": lambda run: run,
            "locked_hours": lambda is_on, locked_hours, run: np.where(
                run == is_on, np.maximum(locked_hours - 1, 0), min_hours - 1
            ),
            "hour": lambda hour: (hour + 1) % 24,
            "log_power_price": power_chain,
            "log_fuel_price": fuel_chain,
        },
        available=lambda is_on, locked_hours, run: (run == is_on) | (locked_hours == 0),
        rewards=compute_profit,
    )
