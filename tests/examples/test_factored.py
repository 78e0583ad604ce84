"""The factored examples reproduce reference values, or equal a direct enumeration of their definition."""

import itertools

import numpy as np
import pytest
from scipy import stats

import sparsemdp as sm
from sparsemdp.examples import factored


@pytest.mark.parametrize(
    ("lead_time", "penalty", "cost", "tolerance"),
    [(1, 4, 4.04, 5e-3), (2, 4, 4.395295, 1e-6), (4, 4, 4.728526, 1e-6), (1, 19, 6.68, 5e-3), (3, 19, 8.36, 5e-3)],
)
def test_lost_sales_average_cost(lead_time, penalty, cost, tolerance):
    solution = sm.solve_average(factored.lost_sales(lead_time, penalty).to_sparse(), tol=1e-7)
    assert solution.gain[0] == pytest.approx(-cost, abs=tolerance)


def test_de_moor_cost_from_the_empty_state():
    assert sm.solve(factored.de_moor(2, 1).to_sparse(), discount=0.99).values[0] == pytest.approx(-1510.47, abs=1e-4)


def test_de_moor_issues_the_oldest_units_first():
    mdp = factored.de_moor(3, 2, max_order=2).to_sparse()
    probabilities = np.diff(stats.gamma.cdf(np.arange(100) + 0.5, 4), prepend=0, append=1)

    def list_outcomes(state, order):
        for demand, probability in enumerate(probabilities):
            left, shortage = serve_demand(state[:3], demand)
            yield probability, (*left[1:], state[3], order), -3 * order - 5 * shortage - 7 * left[0] - sum(left[1:])

    assert_matches_outcomes(mdp, list_outcomes)


def test_savings_value_at_the_first_state():
    assert sm.solve(factored.savings().to_sparse(), discount=0.98).values[0] == pytest.approx(-57.732190, abs=1e-6)


def serve_demand(stock, demand):
    left = []
    for units in stock:
        left.append(max(units - demand, 0))
        demand = max(demand - units, 0)
    return left, demand


def assert_matches_outcomes(mdp, list_outcomes):
    """Compare a sample of pairs with `list_outcomes`, which yields (probability, next state, reward)."""
    for pair in np.random.default_rng(0).choice(mdp.n_pairs, 25, replace=False):
        row, expected_reward = np.zeros(mdp.n_states), 0
        state, action = mdp.state_labels[mdp.states[pair]], mdp.action_labels[mdp.actions[pair]]
        for probability, next_state, reward in list_outcomes(state, action):
            row[mdp.state_number(next_state)] += probability
            expected_reward += probability * reward
        np.testing.assert_allclose(mdp.transitions[[pair]].toarray()[0], row, atol=1e-12)
        assert mdp.rewards[pair] == pytest.approx(expected_reward, abs=1e-10)


def test_hendrix_matches_its_definition():
    pmf_a, pmf_b = stats.poisson.pmf(np.arange(20), [[1.5], [1]])
    substitute_pmf = stats.binom.pmf(np.arange(20), np.arange(20)[:, None], 0.5)

    def list_outcomes(state, orders):
        for demand_a, demand_b in itertools.product(range(20), repeat=2):
            left_b, unmet_b = serve_demand(state[2:], demand_b)
            for substitutes in range(unmet_b + 1):
                left_a, _ = serve_demand(state[:2], demand_a + substitutes)
                reward = sum(state) - sum(left_a + left_b) - 0.5 * sum(orders)
                probability = pmf_a[demand_a] * pmf_b[demand_b] * substitute_pmf[unmet_b, substitutes]
                yield probability, (left_a[1], orders[0], left_b[1], orders[1]), reward

    assert_matches_outcomes(factored.hendrix(2, (1.5, 1), (3, 2)).to_sparse(), list_outcomes)


def test_mirjalili_matches_its_definition():
    sizes, means = [3.5, 11, 7.2, 11.1, 5.9, 5.5, 2.2], [5.7, 6.9, 6.5, 6.2, 5.8, 3.3, 3.4]
    shares = np.exp([0, 1, 0.5]) / np.exp([0, 1, 0.5]).sum()

    def list_outcomes(state, order):
        weekday, *stock = state
        demand_pmf = stats.nbinom.pmf(np.arange(21), sizes[weekday], 1 / (1 + means[weekday] / sizes[weekday]))
        demand_pmf[20] += 1 - demand_pmf.sum()
        for delivery in itertools.product(range(order + 1), repeat=3):
            if sum(delivery) == order:
                delivery_probability = stats.multinomial.pmf(delivery, order, shares)
                for demand, probability in enumerate(demand_pmf):
                    left, shortage = serve_demand(np.minimum(np.add([*stock, 0], delivery), 4).tolist(), demand)
                    reward = -10 * (order > 0) - 20 * shortage - 5 * left[0] - sum(left)
                    yield delivery_probability * probability, ((weekday + 1) % 7, *left[1:]), reward

    assert_matches_outcomes(factored.mirjalili(3, max_order=4).to_sparse(), list_outcomes)


def test_queueing_network_matches_its_definition():
    rates = np.array([0.8 / (1 + 1 / 2 + 1 / 3), 1, 2, 3])

    def list_outcomes(state, served):
        for event, probability in enumerate(rates / rates.sum()):
            lengths = [1, *state, 0]  # With a source and a sink.
            if event in (0, served) and lengths[event] > 0 and lengths[event + 1] < 2:
                lengths[event : event + 2] = lengths[event] - 1, lengths[event + 1] + 1
            yield probability, tuple(lengths[1:-1]), -sum(state)

    assert_matches_outcomes(factored.queueing_network(3, 2).to_sparse(), list_outcomes)


@pytest.mark.parametrize(
    ("build_model", "state_count", "max_entry_count"),
    [
        (lambda: factored.lost_sales(8), 52 * 8**7, 10_000),
        (lambda: factored.mirjalili(5), 1_361_367, 30_000),
        (lambda: factored.hendrix(3, (7, 3), (20, 4)), 1_157_625, 8_000_000),
    ],
)
def test_large_example_has_small_factors(build_model, state_count, max_entry_count):
    mdp = build_model()
    assert mdp.n_states == state_count
    assert sum(factor.matrix.nnz for factor in mdp.factored_data.factors) < max_entry_count
