"""Inventory control."""

import numpy as np
from scipy import stats

from benchmarks.corpus.primitives import create_event_shock, expand_factored
from benchmarks.corpus.registry import register_model
from sparsemdp.examples import Pairs
from sparsemdp.examples.pairs import assemble_pairs
from sparsemdp.examples.primitives import compute_poisson_pmf, scale_side_length


def compute_stock_cost(net_stock, shortage_penalty):
    """Return a holding cost of 1 per unit, or `shortage_penalty` per unit short."""
    return np.maximum(net_stock, -shortage_penalty * net_stock)


@register_model(discount=0.995)
def generate_lost_sales(scale: float) -> Pairs:
    """Lost sales with lead time 3: the state is the stock and two outstanding orders (Zipkin 2008)."""
    order_count, stock_count = scale_side_length(22, scale, 4), scale_side_length(45, scale, 4)
    stock, first, second = np.indices((stock_count, order_count, order_count)).reshape(3, -1, 1, 1)
    order, demand = np.arange(order_count)[:, None], np.arange(20)
    probabilities = compute_poisson_pmf(len(demand), 5)
    probabilities /= probabilities.sum()
    next_stock = np.minimum(np.maximum(stock - demand, 0) + first, stock_count - 1)
    successors = (next_stock * order_count + second) * order_count + order
    return assemble_pairs(successors, probabilities, -compute_stock_cost(stock - demand, 9) @ probabilities)


@register_model(discount=0.99)
def generate_dual_sourcing(scale: float) -> Pairs:
    """Backlogs with a slow, cheap supplier and a fast, expensive one (Veeraraghavan and Scheller-Wolf 2008)."""
    orders = range(scale_side_length(10, scale, 6))
    max_stock = 4 * len(orders)
    return expand_factored(
        states={"stock": range(-max_stock // 2, max_stock + 1), "first": orders, "second": orders},
        actions={"regular": orders, "express": orders},
        shocks={"demand": stats.randint(0, len(orders))},
        transitions={
            "stock": lambda stock, express, first, demand: np.clip(
                stock + express + first - demand, -max_stock // 2, max_stock
            ),
            "first": lambda second: second,
            "second": lambda regular: regular,
        },
        rewards=lambda stock, express, demand: -2 * express - compute_stock_cost(stock + express - demand, 19),
    )


@register_model(discount=0.99)
def generate_joint_replenishment(scale: float) -> Pairs:
    """Two products that share a setup cost, ordered by the pallet of four (Ignall 1969)."""
    levels = range(scale_side_length(70, scale, 2))
    return expand_factored(
        states={"stock_a": levels, "stock_b": levels},
        actions={"order_a": range(0, 24, 4), "order_b": range(0, 24, 4)},
        shocks={"demand_a": stats.binom(8, 0.4), "demand_b": stats.binom(6, 0.3)},
        transitions={
            "stock_a": lambda stock_a, order_a, demand_a: np.maximum(stock_a + order_a - demand_a, 0),
            "stock_b": lambda stock_b, order_b, demand_b: np.maximum(stock_b + order_b - demand_b, 0),
        },
        available=[
            lambda stock_a, order_a: stock_a + order_a < len(levels),
            lambda stock_b, order_b: stock_b + order_b < len(levels),
        ],
        rewards=[
            lambda order_a, order_b: -40 * (order_a + order_b > 0) - 10 * (order_a > 0) - 10 * (order_b > 0),
            lambda stock_a, order_a, demand_a: -compute_stock_cost(stock_a + order_a - demand_a, 25),
            lambda stock_b, order_b, demand_b: -compute_stock_cost(stock_b + order_b - demand_b, 30),
        ],
    )


@register_model(discount=0.98)
def generate_multi_echelon(scale: float) -> Pairs:
    """A warehouse that supplies two stores with lost sales (Van Roy, Bertsekas, Lee and Tsitsiklis 1997)."""
    levels = range(scale_side_length(22, scale, 3))
    return expand_factored(
        states={"warehouse": levels, "store_a": levels, "store_b": levels},
        actions={"order": [0, 8], "ship_a": range(5), "ship_b": range(5)},
        shocks={"demand_a": stats.binom(4, 0.4), "demand_b": stats.binom(5, 0.45)},
        transitions={
            "warehouse": lambda warehouse, order, ship_a, ship_b: np.minimum(
                warehouse + order - ship_a - ship_b, levels[-1]
            ),
            "store_a": lambda store_a, ship_a, demand_a: np.maximum(store_a - demand_a, 0) + ship_a,
            "store_b": lambda store_b, ship_b, demand_b: np.maximum(store_b - demand_b, 0) + ship_b,
        },
        available=[
            lambda warehouse, ship_a, ship_b: ship_a + ship_b <= warehouse,
            lambda store_a, ship_a: store_a + ship_a < len(levels),
            lambda store_b, ship_b: store_b + ship_b < len(levels),
        ],
        rewards=[
            lambda warehouse, order: -0.3 * warehouse - 5 * (order > 0),
            lambda store_a, demand_a: -compute_stock_cost(store_a - demand_a, 12),
            lambda store_b, demand_b: -compute_stock_cost(store_b - demand_b, 12),
        ],
    )


@register_model(discount=0.99)
def generate_random_yield(scale: float) -> Pairs:
    """Production with a binomial yield, so that each lot size has its own distribution (Henig and Gerchak 1990)."""
    lot_count = scale_side_length(120, scale, 3)
    max_stock = 2 * lot_count
    return expand_factored(
        states={"stock": range(-lot_count, max_stock + 1)},
        actions={"lot": range(lot_count)},
        shocks={
            "output": (range(lot_count), lambda output, lot: stats.binom.pmf(output, lot, 0.8)),
            "demand": stats.randint(0, lot_count // 2),
        },
        intermediates={"supply": (range(-lot_count, max_stock + lot_count), lambda stock, output: stock + output)},
        transitions={"stock": lambda supply, demand: np.clip(supply - demand, -lot_count, max_stock)},
        rewards=lambda stock, lot: -lot - 60 * (lot > 0) - compute_stock_cost(stock, 9),
    )


@register_model(discount=0.999)
def generate_assemble_to_order(scale: float) -> Pairs:
    """Three components made to stock, and two rationed customer classes (Benjaafar and ElHafsi 2006)."""
    levels = range(scale_side_length(40, scale, 3))

    def is_sold(stock_a, stock_b, stock_c, event, serve_all):
        return (stock_a * stock_b * stock_c > 0) & ((event == 3) | ((event == 4) & (serve_all == 1)))

    def update_stock(stock, is_produced, sold):
        return np.clip(stock + is_produced - sold, 0, levels[-1])

    return expand_factored(
        states={"stock_a": levels, "stock_b": levels, "stock_c": levels},
        actions={"make_a": [0, 1], "make_b": [0, 1], "make_c": [0, 1], "serve_all": [0, 1]},
        shocks={"event": create_event_shock(1.0, 1.1, 1.2, 0.45, 0.5)},
        intermediates={"sold": ([0, 1], is_sold)},
        transitions={
            "stock_a": lambda stock_a, make_a, event, sold: update_stock(stock_a, make_a * (event == 0), sold),
            "stock_b": lambda stock_b, make_b, event, sold: update_stock(stock_b, make_b * (event == 1), sold),
            "stock_c": lambda stock_c, make_c, event, sold: update_stock(stock_c, make_c * (event == 2), sold),
        },
        rewards=[
            lambda event, sold: sold * np.where(event == 3, 100, 30),
            lambda stock_a, stock_b, stock_c: -0.03 * stock_a - 0.05 * stock_b - 0.08 * stock_c,
        ],
    )
