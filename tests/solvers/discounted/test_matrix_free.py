"""The discounted solvers need only the `Transitions` protocol, not stored rows."""

from fractions import Fraction

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.control import Control
from sparsemdp.solvers.discounted.solve import solve_discounted
from tests import exact


class DenseTransitions:
    csr = None

    def __init__(self, matrix, state_indptr):
        self.matrix, self.state_indptr = matrix, state_indptr
        self.n_pairs, self.n_columns = matrix.shape
        self.n_states, self.max_row_nnz = len(state_indptr) - 1, self.n_columns

    def backup(self, rewards, discount, values, out, policy_pairs, threads):
        q_values = rewards + discount * (self.matrix @ values)
        greedy = [group.argmax() for group in np.split(q_values, self.state_indptr[1:-1])] + self.state_indptr[:-1]
        n_switched = np.count_nonzero(greedy != policy_pairs)
        policy_pairs[:], out[:] = greedy, q_values[greedy]
        return (out - values).min(), (out - values).max(), out.min(), out.max(), n_switched

    def compute_q_values(self, rewards, discount, values, out, threads):
        out[:] = rewards + discount * (self.matrix @ values)

    def compute_advantages(self, rewards, reward_remainders, discount, values, out, threads):
        for pair, state in enumerate(np.repeat(np.arange(self.n_states), np.diff(self.state_indptr))):
            row = exact.normalize_exactly(self.matrix[pair])
            expectation = sum(p * Fraction(value) for p, value in zip(row, values, strict=True))
            out[pair] = Fraction(rewards[pair]) + Fraction(discount) * expectation - Fraction(values[state])

    def select_policy(self, policy_pairs, threads):
        return DenseTransitions(self.matrix[policy_pairs], np.arange(self.n_states + 1))


def solve_matrix_free(method, discount, tol):
    rng = np.random.default_rng(0)
    mdp = sm.MDP(rng.dirichlet(np.full(6, 0.3), (3, 6)), rng.normal(size=(6, 3)))
    transitions = DenseTransitions(mdp.transitions.toarray(), np.arange(0, mdp.n_pairs + 1, 3))
    operator = BellmanOperator(transitions, mdp.rewards, discount)
    return mdp, *solve_discounted(operator, method, None, None, tol, Control())


@pytest.mark.parametrize(("discount", "tol"), [(0.9, None), (0.999, 1e-11)])
@pytest.mark.parametrize("method", ["auto", "value_iteration", "policy_iteration", "modified_policy_iteration"])
def test_matrix_free_solve_matches_exact_values(method, discount, tol):
    mdp, result, failure = solve_matrix_free(method, discount, tol)
    assert failure is None
    assert (
        exact.compute_max_error(result.values, exact.compute_optimal_values(mdp, discount))
        <= result.error_bound
        <= (tol or 1e-6)
    )


@pytest.mark.parametrize("method", ["gauss_seidel", "linear_program"])
def test_method_that_needs_stored_rows_rejects_matrix_free_transitions(method):
    with pytest.raises(TypeError, match="matrix-free"):
        solve_matrix_free(method, 0.9, None)
