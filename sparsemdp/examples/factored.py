"""Factored models from operations research and economics. Costs are negative rewards, so each one is maximised.

Examples
--------
>>> from sparsemdp.examples import factored
>>> factored.lost_sales(lead_time=2)
FactoredMDP(152 states of stock, transit_1; 8 actions of order; 1,216 pairs)
"""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from scipy import special, stats

from sparsemdp.model.factored.formulas import Function, declare_inputs
from sparsemdp.model.factored.mdp import FactoredMDP

type Array = Any  # A broadcastable numpy array of grid values.

_MIRJALILI_LOGITS = {3: (0, 1, 0.5), 5: (0, 1.6, 2.6, 2.8, 1.6)}


def de_moor(shelf_life: int = 2, lead_time: int = 1, max_order: int = 10) -> FactoredMDP:
    """Perishable inventory that is issued oldest first (De Moor, Gijsbrechts and Boute, 2022). Discount 0.99.

    `stock_k` expires in k periods, and `transit_k` arrives in k periods.
    """
    stock, transit = _list_names("stock", shelf_life), _list_names("transit", lead_time - 1)
    demand_probabilities = np.diff(special.gammainc(4, np.arange(100) + 0.5), prepend=0, append=1)
    return FactoredMDP(
        states=dict.fromkeys(stock + transit, range(max_order + 1)),
        actions={"order": range(max_order + 1)},
        shocks={"demand": (range(101), demand_probabilities)},
        intermediates={"total": (range(shelf_life * max_order + 1), declare_inputs(stock, lambda *units: sum(units)))},
        transitions={
            name: declare_inputs(["demand", *stock[: k + 2]], _compute_leftover) for k, name in enumerate(stock[:-1])
        }
        | _shift_pipeline([stock[-1], *transit, "order"]),
        rewards=[
            lambda order: -3 * order,
            lambda total, demand: -5 * np.maximum(demand - total, 0) - np.maximum(total - demand, 0),
            lambda stock_1, demand: -(7 - 1) * np.maximum(stock_1 - demand, 0),  # Waste incurs no holding cost.
        ],
    )


def hendrix(
    shelf_life: int = 2, means: tuple[float, float] = (5, 5), max_orders: tuple[int, int] = (10, 10)
) -> FactoredMDP:
    """Two perishable products, where half of the unserved customers of b ask for a (Hendrix and others, 2019).

    The criterion is average reward. `a_k` and `b_k` expire in k periods.
    """
    a, b = _list_names("a", shelf_life), _list_names("b", shelf_life)
    grid_a, grid_b = (range(max_order + 1) for max_order in max_orders)
    max_demand_b, max_substitutes = stats.poisson.isf(1e-16, [means[1], means[1] / 2]).astype(int) + 1

    # Customers substitute only if no b is left, so one small intermediate encodes both results: minus the number of
    # substitutes, or the leftover age classes as digits. Two intermediates would multiply their sizes in each backup.
    def encode_result(substitutes: Array, demand: Array, *units: Array) -> Array:
        digits = (_compute_leftover(demand, *units[: k + 2]) * len(grid_b) ** k for k in range(shelf_life - 1))
        return sum(digits) - np.minimum(substitutes, max_substitutes)

    def decode_leftover(k: int, result_b: Array) -> Array:
        return np.maximum(result_b, 0) // len(grid_b) ** k % len(grid_b)

    def compute_leftover_a(demand_a: Array, result_b: Array, *units: Array) -> Array:
        return _compute_leftover(demand_a + np.maximum(-result_b, 0), *units)

    return FactoredMDP(
        states=dict.fromkeys(a, grid_a) | dict.fromkeys(b, grid_b),
        actions={"order_a": grid_a, "order_b": grid_b},
        shocks={
            "demand_a": stats.poisson(means[0]),
            "demand_b": stats.poisson(means[1]),
            "substitutes": (
                range(max_demand_b + 1),
                declare_inputs(
                    ["substitutes", "demand_b", *b],
                    lambda count, demand, *units: stats.binom.pmf(count, _compute_excess(demand, sum(units)), 0.5),
                ),
            ),
        },
        intermediates={
            "total_a": (range(shelf_life * max_orders[0] + 1), declare_inputs(a, lambda *units: sum(units))),
            "result_b": (
                range(-max_substitutes, len(grid_b) ** (shelf_life - 1)),
                declare_inputs(["substitutes", "demand_b", *b], encode_result),
            ),
        },
        transitions={
            **{
                name: declare_inputs(["demand_a", "result_b", *a[: k + 2]], compute_leftover_a)
                for k, name in enumerate(a[:-1])
            },
            **{name: functools.partial(decode_leftover, k) for k, name in enumerate(b[:-1])},
            a[-1]: lambda order_a: order_a,
            b[-1]: lambda order_b: order_b,
        },
        rewards=[
            lambda total_a, demand_a, result_b: np.minimum(total_a, demand_a + np.maximum(-result_b, 0)),
            declare_inputs(["demand_b", *b], lambda demand, *units: np.minimum(demand, sum(units))),
            lambda order_a, order_b: -0.5 * (order_a + order_b),
        ],
    )


def mirjalili(shelf_life: int = 3, max_order: int = 20, logits: Sequence[float] | None = None) -> FactoredMDP:
    """Blood platelets with a random remaining life on arrival and demand by weekday (Mirjalili, 2022). Discount 0.95.

    `stock_k` expires in k periods. `logits` give the distribution of the remaining life, from 1 to `shelf_life`; they
    have defaults for 3 and 5.
    """
    logits = _MIRJALILI_LOGITS.get(shelf_life, ()) if logits is None else logits
    if len(logits) != shelf_life or shelf_life < 2:
        raise ValueError(f"shelf_life={shelf_life} must be at least 2 and needs as many logits, but got {len(logits)}.")
    units, weights = range(max_order + 1), np.exp(logits)
    sizes, means = np.array([[3.5, 11, 7.2, 11.1, 5.9, 5.5, 2.2], [5.7, 6.9, 6.5, 6.2, 5.8, 3.3, 3.4]])
    demand_cdf = stats.nbinom.cdf(np.arange(20), sizes[:, None], (sizes / (sizes + means))[:, None])
    demand_pmf = np.diff(demand_cdf, prepend=0, append=1)
    shocks = {"demand": (range(21), lambda demand, weekday: demand_pmf[weekday, demand])}
    intermediates = {"unmet_0": (range(21), lambda demand: demand)}
    # The multinomial delivery is a sequence of binomial splits of the units that have no remaining life yet.
    unassigned = ["order", *_list_names("unassigned", shelf_life - 1)]
    on_hand = [*_list_names("on_hand", shelf_life - 1), unassigned[-1]]
    for k in range(1, shelf_life):
        split_pmf = functools.partial(stats.binom.pmf, p=weights[k - 1] / weights[k - 1 :].sum())
        shocks[f"delivery_{k}"] = units, declare_inputs([f"delivery_{k}", unassigned[k - 1]], split_pmf)
        intermediates[unassigned[k]] = units, declare_inputs([unassigned[k - 1], f"delivery_{k}"], np.subtract)
        intermediates[on_hand[k - 1]] = (
            units,
            declare_inputs(
                [f"stock_{k}", f"delivery_{k}"], lambda stock, delivery: np.minimum(stock + delivery, max_order)
            ),
        )
        intermediates[f"unmet_{k}"] = range(21), declare_inputs([f"unmet_{k - 1}", on_hand[k - 1]], _compute_excess)
    leftovers = [declare_inputs([name, f"unmet_{k}"], _compute_excess) for k, name in enumerate(on_hand)]
    stock = _list_names("stock", shelf_life - 1)
    return FactoredMDP(
        states={"weekday": range(7)} | dict.fromkeys(stock, units),
        actions={"order": units},
        shocks=shocks,
        intermediates=intermediates,
        transitions={"weekday": lambda weekday: (weekday + 1) % 7} | dict(zip(stock, leftovers[1:], strict=True)),
        rewards=[
            lambda order: -10 * (order > 0),
            lambda on_hand_1, unmet_0: -5 * _compute_excess(on_hand_1, unmet_0),
            declare_inputs(
                [f"unmet_{shelf_life - 1}", on_hand[-1]], lambda unmet, last: -20 * _compute_excess(unmet, last)
            ),
            *(
                declare_inputs([name, f"unmet_{k}"], lambda held, unmet: -_compute_excess(held, unmet))
                for k, name in enumerate(on_hand)
            ),
        ],
    )


def lost_sales(lead_time: int = 2, penalty: float = 4, mean: float = 5) -> FactoredMDP:
    """Inventory with Poisson demand, lost sales and a lead time (Zipkin, 2008). The criterion is average reward.

    `transit_k` arrives in k periods. The caps on orders and stock leave the optimum unchanged.
    """
    max_order, max_stock = stats.poisson.ppf(penalty / (penalty + 1), [mean, mean * (lead_time + 1)]).astype(int)
    transit = _list_names("transit", lead_time - 1)
    pipeline = [*transit, "order"]

    def compute_next_stock(stock: Array, arriving: Array, demand: Array) -> Array:
        return np.minimum(np.maximum(stock - demand, 0) + arriving, max_stock)

    return FactoredMDP(
        states={"stock": range(max_stock + 1)} | dict.fromkeys(transit, range(max_order + 1)),
        actions={"order": range(max_order + 1)},
        shocks={"demand": stats.poisson(mean)},
        transitions={"stock": declare_inputs(["stock", pipeline[0], "demand"], compute_next_stock)}
        | _shift_pipeline(pipeline),
        rewards=lambda stock, demand: -np.maximum(stock - demand, 0) - penalty * np.maximum(demand - stock, 0),
    )


def savings(wealth_count: int = 150, income_count: int = 100) -> FactoredMDP:
    """Optimal savings with Markov income and a CRRA utility of coefficient 2. Discount 0.98."""
    wealth_grid = np.linspace(0.01, 5, wealth_count)
    # Tauchen's discretisation of an AR(1) process with persistence 0.9 and innovations of standard deviation 0.1.
    log_income = np.linspace(-3, 3, income_count) * 0.1 / np.sqrt(1 - 0.9**2)
    edges = (log_income[1:] + log_income[:-1]) / 2
    income_chain = np.diff(special.ndtr((edges - 0.9 * log_income[:, None]) / 0.1), prepend=0, append=1)
    return FactoredMDP(
        states={"wealth": wealth_grid, "income": np.exp(log_income)},
        actions={"next_wealth": wealth_grid},
        transitions={"wealth": lambda next_wealth: next_wealth, "income": income_chain},
        rewards=lambda wealth, income, next_wealth: -1 / (1.01 * wealth + income - next_wealth),
        available=lambda wealth, income, next_wealth: 1.01 * wealth + income > next_wealth,
    )


def queueing_network(queue_count: int = 3, capacity: int = 10, load: float = 0.8) -> FactoredMDP:
    """A uniformised tandem line whose one server chooses a queue. The criterion is average reward.

    Each job costs 1 per period. Event 0 is an arrival, which a full first queue rejects. Event k is a potential
    service at `queue_k`, whose rate is proportional to k; a full queue blocks the one before it.
    """
    queues = _list_names("queue", queue_count)
    service_rates = np.arange(1, queue_count + 1)
    rates = np.append(load / (1 / service_rates).sum(), service_rates)

    def compute_next_length(k: int, event: Array, served: Array, *lengths: Array) -> Array:
        """`lengths` are those of queue k and of its neighbours."""
        previous, length, following = [*[np.ones(())] * (k == 1), *lengths, np.zeros(())][:3]
        is_arrival = (event == k - 1) & ((k == 1) | (served == k - 1)) & (previous > 0) & (length < capacity)
        is_departure = (event == k) & (served == k) & (length > 0) & (following < capacity)
        return length + is_arrival - is_departure

    return FactoredMDP(
        states=dict.fromkeys(queues, range(capacity + 1)),
        actions={"served": range(1, queue_count + 1)},
        shocks={"event": (range(queue_count + 1), rates / rates.sum())},
        transitions={
            name: declare_inputs(
                ["event", "served", *queues[max(k - 2, 0) : k + 1]], functools.partial(compute_next_length, k)
            )
            for k, name in enumerate(queues, 1)
        },
        rewards=[declare_inputs([name], np.negative) for name in queues],
    )


def _list_names(prefix: str, count: int) -> list[str]:
    return [f"{prefix}_{k}" for k in range(1, count + 1)]


def _compute_excess(amount: Array, threshold: Array) -> Array:
    return np.maximum(amount - threshold, 0)


def _compute_leftover(demand: Array, *units: Array) -> Array:
    """Return what remains of the last age class in `units`, when `demand` takes the earlier ones first."""
    return _compute_excess(units[-1], _compute_excess(demand, sum(units[:-1])))


def _shift_pipeline(names: Sequence[str]) -> dict[str, Function]:
    """Return the transitions by which each variable takes the value of the following one."""
    return {name: declare_inputs([source], lambda value: value) for name, source in itertools.pairwise(names)}
