"""The primal linear program, solved by HiGHS: minimise Σ V subject to V ≥ r + γ·P·V."""

from typing import Any

import numpy as np
import scipy.sparse as sp
lazy from scipy.optimize import linprog

from sparsemdp.model.csr import GroupedCSR
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.subprocesses import run_in_subprocess
from sparsemdp.runtime.tuning import get_tuning


def solve_linear_program(operator: BellmanOperator, values: Float64Array, control: Control) -> Float64Array | None:
    """Return the solution, given the boundary entries of `values`; or None if HiGHS fails or times out."""
    csr, discount = operator.csr, operator.discount
    boundary_values = values.copy()
    boundary_values[: csr.n_states] = 0
    rewards = operator.compute_q_values(boundary_values)
    if discount < 1:
        scale = float(np.abs(np.maximum.reduceat(rewards, csr.state_indptr[:-1])).max())
        # No value exceeds scale / (1 − γ), so a pair below this cutoff is suboptimal with either reward.
        rewards = np.maximum(rewards, -4 * scale / (1 - discount))
    else:
        scale = float(np.abs(rewards).max())
    if not scale:
        return np.zeros(csr.n_states)
    try:
        if _is_small(csr):
            solution = _run_highs(csr, rewards / scale, discount)
        else:
            solution = run_in_subprocess(
                _run_highs, csr, rewards / scale, discount, timeout_seconds=control.remaining_seconds
            )
    except TimeoutError:
        return None
    with np.errstate(over="ignore"):  # The criterion reports values that overflow.
        return None if solution is None else scale * solution


def _is_small(csr: GroupedCSR) -> bool:
    tuning = get_tuning()
    return (
        csr.n_states <= tuning.in_process_lp_max_states
        and csr.n_pairs + csr.to_csr().nnz <= tuning.in_process_lp_max_coefficients
    )


def _run_highs(csr: GroupedCSR, rewards: Float64Array, discount: float) -> Float64Array | None:
    shape = csr.n_pairs, csr.n_states
    incidence = sp.csr_array((np.ones(csr.n_pairs), csr.list_pair_states(), np.arange(csr.n_pairs + 1)), shape)
    constraints: Any = discount * csr.to_csr()[:, : csr.n_states] - incidence  # The stubs omit sparse input.
    program = linprog(np.ones(csr.n_states), A_ub=constraints, b_ub=-rewards, bounds=(None, None))
    return np.asarray(program.x, np.float64) if program.success else None
