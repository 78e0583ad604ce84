"""Reference values, computed with scipy alone and sharing no code with any benchmarked solver."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import bicgstab, spsolve

from sparsemdp.examples import Pairs
from sparsemdp.runtime.arrays import Float64Array

_MAX_ITERATIONS = 1000
_CHUNK_PAIRS = 1 << 16


class ReferenceConvergenceError(ArithmeticError):
    """The Bellman residual did not become small enough to certify the reference values."""


def compute_optimal_values(
    pairs: Pairs, discount: float, tol: float, initial_values: Float64Array | None = None
) -> Float64Array:
    """Return V* within `tol`, as certified by the Bellman residual. `initial_values` affects only the run time.

    This is inexact policy iteration with iterative refinement: it solves for the correction V* - values, which is
    small, so that large values cause no loss of accuracy.
    """
    values = np.zeros(pairs.n_states)
    if initial_values is not None:
        values = np.where(np.isfinite(initial_values), initial_values, 0)
    state_starts = pairs.compute_state_indptr()[:-1]
    identity = sp.eye_array(pairs.n_states)
    advantages = _compute_advantages(pairs, discount, values)
    correction = np.zeros(pairs.n_states)
    for _ in range(_MAX_ITERATIONS):
        q_values = advantages + discount * (pairs.transitions @ correction)
        max_q_values = np.maximum.reduceat(q_values, state_starts)
        residual = max_q_values - correction
        residual_norm = np.abs(residual).max()
        rounding_error = 1e-13 * np.abs(correction).max()
        if residual_norm + rounding_error <= tol * (1 - discount):
            return values + correction
        if residual_norm <= rounding_error:  # The correction is too large for `tol`: refine from the new values.
            values = values + correction
            advantages = _compute_advantages(pairs, discount, values)
            correction = np.zeros(pairs.n_states)
            continue
        is_greedy = q_values == max_q_values[pairs.states]
        policy_pairs = np.maximum.reduceat(np.where(is_greedy, np.arange(len(q_values)), 0), state_starts)
        matrix = sp.csr_array(identity - discount * pairs.transitions[policy_pairs])
        correction += residual_norm * _solve_linear_system(matrix, residual / residual_norm)
    raise ReferenceConvergenceError(f"the reference solver did not reach tol={tol:.1g} in {_MAX_ITERATIONS} iterations")


def _compute_advantages(pairs: Pairs, discount: float, values: Float64Array) -> Float64Array:
    """Return Q - V from differences of values, which avoids the cancellation of forming Q first."""
    advantages: Float64Array = pairs.rewards - (1 - discount) * values[pairs.states]
    for start in range(0, len(advantages), _CHUNK_PAIRS):
        chunk = slice(start, start + _CHUNK_PAIRS)
        rows = pairs.transitions[chunk]
        differences = values[rows.indices] - np.repeat(values[pairs.states[chunk]], np.diff(rows.indptr))
        advantages[chunk] += discount * np.add.reduceat(rows.data * differences, rows.indptr[:-1])
    return advantages


def _solve_linear_system(matrix: sp.csr_array, rhs: Float64Array) -> Float64Array:
    """Solve approximately with BiCGSTAB, which suits rapidly mixing chains, and fall back to sparse LU."""
    with np.errstate(all="ignore"):
        solution, _ = bicgstab(matrix, rhs, rtol=1e-4, maxiter=300)
        if np.abs(matrix @ solution - rhs).max() < 0.05:
            return np.asarray(solution, np.float64)
    return np.asarray(spsolve(matrix.tocsc(), rhs), np.float64)
