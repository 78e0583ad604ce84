"""Hand-written solvers for three factored models, with numpy and scipy.sparse.

Each one applies a small factor to the value tensor, and never stores the transition matrix. Each stops on the span of
the Bellman residual, so its error is at most `tol`, apart from rounding. A fourth model, which does not factor, is
built from arrays and solved as an `MDP`.
"""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy import stats

import sparsemdp as sm

type Backup = Callable[[np.ndarray], np.ndarray]


def iterate_values(backup: Backup, shape: tuple[int, ...], discount: float, tol: float) -> tuple[np.ndarray, int]:
    """Return V* (the gain, if discount is 1) and the iteration count. `backup` includes the discount."""
    values, iteration_count = np.zeros(shape), 0
    scale = 1.0 if discount == 1 else discount / (1 - discount)
    while True:
        updated = backup(values)
        residual, iteration_count = updated - values, iteration_count + 1
        low, high = residual.min(), residual.max()
        if scale * (high - low) / 2 <= tol:
            return (0.0 if discount == 1 else updated) + scale * (high + low) / 2, iteration_count
        values = updated


def build_factor(next_index: np.ndarray, probabilities: np.ndarray, column_count: int) -> sp.csr_array:
    """Return the matrix whose row i moves to next_index[i, k] with probabilities[k]."""
    row_count, outcome_count = next_index.shape
    indptr = np.arange(row_count + 1) * outcome_count
    factor = sp.csr_array((np.tile(probabilities, row_count), next_index.ravel(), indptr), (row_count, column_count))
    factor.sum_duplicates()
    return factor


def solve_lost_sales(lead_time: int, penalty: float = 4, mean: float = 5, tol: float = 1e-6) -> tuple[np.ndarray, int]:
    """Return the optimal average reward. Stock is clipped at the position cap, which leaves the optimum unchanged."""
    fractile = penalty / (penalty + 1)
    order_count = int(stats.poisson.ppf(fractile, mean)) + 1
    stock_count = int(stats.poisson.ppf(fractile, mean * (lead_time + 1))) + 1
    demand = np.arange(100)
    probabilities = stats.poisson.pmf(demand, mean)
    stock, arrival = (axis.reshape(-1, 1) for axis in np.indices((stock_count, order_count)))
    remaining = np.maximum(stock - demand, 0)
    reward = -(remaining + penalty * np.maximum(demand - stock, 0)) @ probabilities
    factor = build_factor(np.minimum(remaining + arrival, stock_count - 1), probabilities, stock_count)

    def backup(values: np.ndarray) -> np.ndarray:
        expected = (factor @ values.reshape(stock_count, -1)).reshape(len(reward), -1, order_count)
        return (reward[:, None] + expected.max(-1)).reshape(values.shape)

    return iterate_values(backup, (stock_count,) + (order_count,) * (lead_time - 1), 1, tol)


def solve_de_moor(shelf_life: int, lead_time: int, tol: float = 1e-4) -> tuple[np.ndarray, int]:
    """Return V* under FIFO issuing. The axes are age classes, then orders in transit, both from the oldest."""
    demand = np.arange(101)
    probabilities = np.diff(np.r_[0, stats.gamma.cdf(demand[:-1] + 0.5, 4), 1])
    stock = np.indices((11,) * shelf_life).reshape(shelf_life, -1, 1)
    remaining = np.clip(stock.cumsum(0) - demand, 0, stock)
    reward = -(5 * np.maximum(demand - stock.sum(0), 0) + 7 * remaining[0] + remaining[1:].sum(0)) @ probabilities
    survivors = np.ravel_multi_index(tuple(remaining[1:]), (11,) * (shelf_life - 1))
    factor = 0.99 * build_factor(survivors, probabilities, 11 ** (shelf_life - 1))

    def backup(values: np.ndarray) -> np.ndarray:
        expected = (factor @ values.reshape(factor.shape[1], -1)).reshape(len(reward), -1, 11)
        expected -= 3 * np.arange(11)
        return (reward[:, None] + expected.max(-1)).reshape(values.shape)

    return iterate_values(backup, (11,) * (shelf_life + lead_time - 1), 0.99, tol)


def build_tauchen(point_count: int, persistence: float, deviation: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the grid over three stationary standard deviations, and the transition matrix."""
    grid = np.linspace(-3, 3, point_count) * deviation / np.sqrt(1 - persistence**2)
    edges = np.r_[-np.inf, (grid[1:] + grid[:-1]) / 2, np.inf]
    return grid, np.diff(stats.norm.cdf(edges, persistence * grid[:, None], deviation))


def solve_savings(wealth_count: int, income_count: int, tol: float = 1e-6) -> tuple[np.ndarray, int]:
    """Return V* by (wealth, income), from modified policy iteration with 50 evaluation steps."""
    wealth, (log_income, chain) = np.linspace(0.01, 5, wealth_count), build_tauchen(income_count, 0.9, 0.1)
    consumption = (1.01 * wealth[:, None] + np.exp(log_income))[..., None] - wealth
    reward = np.where(consumption > 0, -1 / np.maximum(consumption, 1e-300), -np.inf)
    values, iteration_count, income = np.zeros((wealth_count, income_count)), 0, np.arange(income_count)
    while True:
        q = reward + 0.98 * (chain @ values.T)
        policy, iteration_count = q.argmax(-1, keepdims=True), iteration_count + 1
        updated = np.take_along_axis(q, policy, -1)[..., 0]
        low, high = (updated - values).min(), (updated - values).max()
        if 49 * (high - low) / 2 <= tol:
            return updated + 49 * (high + low) / 2, iteration_count
        values, policy_reward = updated, np.take_along_axis(reward, policy, -1)[..., 0]
        for _ in range(50):
            values = policy_reward + 0.98 * (values @ chain.T)[policy[..., 0], income]


def solve_queueing_network(queue_count: int, capacity: int, tol: float = 1e-6) -> tuple[np.ndarray, int]:
    """Return V* at discount 0.99. Each event moves a job from one queue to the next, or leaves the state unchanged."""
    lengths = np.indices((capacity + 1,) * queue_count).reshape(queue_count, -1)
    states, strides = np.arange(lengths.shape[1]), (capacity + 1) ** np.arange(queue_count)[::-1]
    service_rates = np.arange(1, queue_count + 1)
    rates = np.append(0.8 / (1 / service_rates).sum(), service_rates)
    rates /= rates.sum()
    after_arrival = states + strides[0] * (lengths[0] < capacity)
    matrices = []
    for k in range(queue_count):
        is_last = k == queue_count - 1
        is_served = (lengths[k] > 0) & (is_last or lengths[k + 1] < capacity)
        after_service = states + is_served * ((0 if is_last else strides[k + 1]) - strides[k])
        probabilities = np.array([rates[k + 1], 1 - rates[0] - rates[k + 1], rates[0]])
        matrices.append(
            build_factor(np.column_stack([after_service, states, after_arrival]), probabilities, len(states))
        )
    solution = sm.solve(sm.MDP(matrices, -lengths.sum(0)), discount=0.99, tol=tol)
    return solution.values, solution.iterations
