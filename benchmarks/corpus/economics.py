"""Economics and finance."""

import numpy as np
import scipy.sparse as sp
from scipy import stats

from benchmarks.corpus.primitives import NORMAL_SHOCK, discretize_autoregression, expand_factored
from benchmarks.corpus.registry import register_model
from sparsemdp.examples import Pairs
from sparsemdp.examples.primitives import scale_side_length


@register_model(discount=0.99)
def generate_growth(scale: float) -> Pairs:
    """Stochastic growth with a choice of saving rate and interpolated capital (Brock and Mirman 1972)."""
    log_productivity, chain = discretize_autoregression(9, 0.9, 0.03)

    def compute_resources(capital, productivity):
        return productivity * capital**0.36 + 0.9 * capital

    return expand_factored(
        states={
            "capital": np.linspace(0.5, 12, scale_side_length(800, scale, 2)),
            "productivity": np.exp(log_productivity),
        },
        actions={"rate": np.linspace(0.5, 0.95, scale_side_length(80, scale, 2))},
        transitions={
            "capital": lambda capital, productivity, rate: np.clip(
                rate * compute_resources(capital, productivity), 0.5, 12
            ),
            "productivity": chain,
        },
        rewards=lambda capital, productivity, rate: np.log((1 - rate) * compute_resources(capital, productivity)),
    )


@register_model(discount=0.95)
def generate_career_choice(scale: float) -> Pairs:
    """Keep a job, redraw it, or redraw the career too: rows of 1, n and n² entries (Neal 1999)."""
    level_count = scale_side_length(50, scale, 4)
    state_count = level_count**2
    wages, offers = np.linspace(0, 5, level_count), stats.betabinom.pmf(range(level_count), level_count - 1, 2, 3)
    offers /= offers.sum()
    keep, redraw = sp.eye_array(level_count), sp.csr_array(np.tile(offers, (level_count, 1)))
    matrices = [sp.kron(career, job, "csr") for career, job in [(keep, keep), (keep, redraw), (redraw, redraw)]]
    states, actions = np.divmod(np.arange(3 * state_count), 3)
    transitions = sp.vstack(matrices, "csr")[actions * state_count + states]
    return Pairs(transitions, transitions @ np.add.outer(wages, wages).ravel(), states, actions)


@register_model(discount=0.9999)
def generate_bus_engine(scale: float) -> Pairs:
    """Engine replacement by mileage, with a discretised cost shock in the state (Rust 1987)."""
    mileage_count, quantile_count = scale_side_length(2000, scale), 15
    shocks = stats.logistic.ppf((np.arange(quantile_count) + 0.5) / quantile_count)
    return expand_factored(
        states={"mileage": range(mileage_count), "shock": shocks},
        actions={"replace": [0, 1]},
        shocks={"distance": stats.binom(7, 0.4)},
        transitions={
            "mileage": lambda mileage, replace, distance: np.minimum(
                mileage * (1 - replace) + distance, mileage_count - 1
            ),
            "shock": np.full((quantile_count, quantile_count), 1 / quantile_count),
        },
        rewards=lambda mileage, shock, replace: np.where(replace, shock - 10, -0.5 * mileage / mileage_count),
    )


@register_model(discount=0.999)
def generate_american_put(scale: float) -> Pairs:
    """Optimal stopping of a perpetual put option under stochastic volatility (dynamics of Scott 1987)."""
    log_volatility, chain = discretize_autoregression(15, 0.9, 0.1)
    return expand_factored(
        states={
            "is_alive": [True, False],
            "price": np.linspace(20, 300, scale_side_length(1000, scale)),
            "volatility": 0.02 * np.exp(log_volatility),
        },
        actions={"exercise": [False, True]},
        shocks={"move": NORMAL_SHOCK},
        transitions={
            "is_alive": lambda is_alive, exercise: is_alive & ~exercise,
            "price": lambda price, volatility, move: np.clip(price * (1.001 + volatility * move), 20, 300),
            "volatility": chain,
        },
        rewards=lambda is_alive, price, exercise: (is_alive & exercise) * np.maximum(100 - price, 0),
    )


@register_model(discount=0.98)
def generate_job_search(scale: float) -> Pairs:
    """Search with correlated wage offers, separations and savings (McCall 1970; Lentz and Tranæs 2005)."""
    log_wages, chain = discretize_autoregression(scale_side_length(50, scale, 4), 0.9, 0.2)
    wages, assets = np.exp(log_wages), np.linspace(0, 10, scale_side_length(70, scale, 4))

    def compute_consumption(wealth, offer, accept, saving):
        return 1.01 * wealth + np.where(accept, wages[offer], 0.4) - saving

    return expand_factored(
        states={"is_employed": [False, True], "offer": range(len(wages)), "wealth": assets},
        actions={"accept": [False, True], "saving": assets},
        shocks={
            "is_fired": ([False, True], [0.95, 0.05]),
            "new_offer": (range(len(wages)), lambda new_offer, offer: chain[offer, new_offer]),
        },
        transitions={
            "is_employed": lambda accept, is_fired: accept & ~is_fired,
            "offer": lambda offer, accept, new_offer: np.where(accept, offer, new_offer),
            "wealth": lambda saving: saving,
        },
        available=[
            lambda wealth, offer, accept, saving: compute_consumption(wealth, offer, accept, saving) > 0,
            lambda is_employed, accept: accept | ~is_employed,
        ],
        rewards=lambda wealth, offer, accept, saving: np.log(compute_consumption(wealth, offer, accept, saving)),
    )


@register_model(discount=0.997)
def generate_menu_cost(scale: float) -> Pairs:
    """A firm that pays a fixed cost to reset a price which inflation erodes (Golosov and Lucas 2007)."""
    log_costs, chain = discretize_autoregression(21, 0.8, 0.06)
    log_prices = np.linspace(-0.2, 0.6, scale_side_length(100, scale, 2))
    return expand_factored(
        states={"log_cost": log_costs, "log_price": log_prices},
        actions={"new_log_price": log_prices},
        transitions={
            "log_cost": chain,
            "log_price": lambda new_log_price: np.maximum(new_log_price - 0.003, log_prices[0]),
        },
        rewards=[
            lambda log_cost, new_log_price: (np.exp(new_log_price) - np.exp(log_cost)) * np.exp(-5 * new_log_price),
            lambda log_price, new_log_price: -0.01 * (new_log_price != log_price),
        ],
    )
