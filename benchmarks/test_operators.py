import numpy as np
import pytest

import sparsemdp as sm

pytestmark = [
    pytest.mark.benchmark(max_time=0.1, min_rounds=3),
    pytest.mark.parametrize("case", ["garnet-0.001", "garnet-1", "maze-0.03", "maze-1", "savings-1"], indirect=True),
]


class Reference:
    """Random values, and the results of the operators on them, computed with scipy."""

    def __init__(self, case):
        self.pairs, self.discount = case.pairs, case.discount
        self.state_starts = case.pairs.compute_state_indptr()[:-1]
        self.values = np.random.default_rng(0).random(case.mdp.n_states)
        self.q = self.compute_q_values(self.values)
        self.max_q = self.maximize_over_actions(self.q)
        self.policy = case.pairs.actions[self.state_starts]

    def compute_q_values(self, values):
        return self.pairs.rewards + self.discount * (self.pairs.transitions @ values)

    def maximize_over_actions(self, q):
        return np.maximum.reduceat(q, self.state_starts)


@pytest.fixture(scope="module")
def reference(case):
    return Reference(case)


def assert_close(actual, expected):
    assert np.allclose(actual, expected, rtol=1e-12, atol=1e-12)


def test_scipy_backup(benchmark, case, reference):
    """The baseline."""
    actual = benchmark(lambda: reference.maximize_over_actions(reference.compute_q_values(reference.values)))
    assert_close(actual, sm.bellman(case.mdp, reference.values, discount=reference.discount))


def test_bellman(benchmark, case, reference):
    assert_close(benchmark(sm.bellman, case.mdp, reference.values, discount=reference.discount), reference.max_q)


def test_bellman_of_a_policy(benchmark, case, reference):
    assert_close(
        benchmark(sm.bellman, case.mdp, reference.values, reference.policy, discount=reference.discount),
        reference.q[reference.state_starts],
    )


def test_sweep(benchmark, case, reference):
    values = reference.values.copy()
    benchmark(sm.sweep, case.mdp, values, discount=reference.discount)
    previous_values = values.copy()
    max_change = sm.sweep(case.mdp, values, discount=reference.discount)
    assert_close(max_change, np.abs(values - previous_values).max())
    for state in np.linspace(0, len(values) - 1, 5, dtype=int):
        partially_updated_values = np.concatenate([values[:state], previous_values[state:]])
        assert_close(
            values[state], reference.maximize_over_actions(reference.compute_q_values(partially_updated_values))[state]
        )


def test_bellman_q(benchmark, case, reference):
    assert_close(
        benchmark(sm.bellman_q, case.mdp, reference.q, discount=reference.discount),
        reference.compute_q_values(reference.max_q),
    )


def test_q_values(benchmark, case, reference):
    assert_close(benchmark(sm.q_values, case.mdp, reference.values, discount=reference.discount), reference.q)


def test_state_values(benchmark, case, reference):
    assert_close(benchmark(sm.state_values, case.mdp, reference.q), reference.max_q)


def test_greedy(benchmark, case, reference):
    policy = benchmark(sm.greedy, case.mdp, reference.values, discount=reference.discount)
    assert_close(reference.q[reference.pairs.actions == policy[reference.pairs.states]], reference.max_q)


def test_policy_matrices(benchmark, case, reference):
    transitions, rewards = benchmark(sm.policy_matrices, case.mdp, reference.policy)
    assert_close(rewards + reference.discount * (transitions @ reference.values), reference.q[reference.state_starts])
