"""Bounds for an SCC in which some policy can stay almost forever at almost no loss.

Its values are then equal over a region, up to differences that float64 cannot hold. Merging that region into one state
only adds options, so it gives an upper bound. The value of one policy gives a lower bound.
"""

import logging
from dataclasses import replace

import numpy as np

from sparsemdp._kernels.topological import TopologicalSolver
from sparsemdp.bounds.shortest_path import compute_interval_endpoints
from sparsemdp.graph import Components, Graph
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.shortest_path import SSPProblem, TopologicalOrder, ValueEstimates, ZeroRewardMECs
from sparsemdp.reductions.subproblem import SCCSubproblem
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Mask
from sparsemdp.runtime.floats import EPS, TINY
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.total.certifier import SCCCertifier, find_region_roots, shape_subproblem
lazy from sparsemdp.solvers.total.rare_events import solve_rare_events

logger = logging.getLogger(__name__)

_NEGLIGIBLE_FRACTION = 2.0**-30  # Of the allowed error. Negative values below it count as equal.
_MAX_MERGE_DEPTH = 4  # Each level solves the whole quotient again.
_DISABLED_REWARD = -(2.0**1020)  # A lower reward keeps a lower bound valid, and no policy selects this one.


def find_mergeable_regions(certifier: SCCCertifier, rtol: float) -> Int32Array | None:
    """Return the root of each state's region of values that agree within `rtol`, or None if there is no such region."""
    values = certifier.limbs[0]
    max_differences = rtol * np.abs(values[: certifier.scc.csr.n_states])
    if values.min() < 0:
        max_differences += rtol * _NEGLIGIBLE_FRACTION * certifier.allowed_errors
    else:  # Positive values that underflow are far from equal, and merging them would skip the improbable steps.
        max_differences[max_differences < TINY] = -1
    return find_region_roots(certifier.scc, certifier.limbs, max_differences)


def bound_by_merging(certifier: SCCCertifier, roots: Int32Array, rtol: float) -> ValueEstimates | None:
    """Return estimates for the states of the SCC, given its regions for `rtol`; or None on failure."""
    upper = _bound_merged_values(certifier, roots, rtol)
    if upper is None or (estimates := _bound_policy_values(certifier)) is None:
        return None
    np.maximum(estimates.error_bounds, (upper - estimates.values) * (1 + 2 * EPS), out=estimates.error_bounds)
    return estimates


def _bound_merged_values(
    certifier: SCCCertifier, roots: Int32Array, rtol: float, depth: int = 1
) -> Float64Array | None:
    """Return an upper bound on the optimal values."""
    if _has_internal_reward(certifier.scc, roots):
        return None
    scc, regions = certifier.scc.copy_estimates(), _group_by_root(roots)
    extractor, quotient = _extract_subproblem(scc, regions, None)
    logger.info("Merged flat regions: %d of %d states remain", quotient.csr.n_states, scc.csr.n_states)
    inner = _create_certifier(quotient, certifier)
    inner.limbs[1, : quotient.csr.n_states] = certifier.limbs[1, quotient.states]
    _select_greedy_pairs(inner, regions.label[quotient.states] >= 0)
    if not inner.refine_values(max_increase=certifier.compute_max_useful_error()):
        return None
    if not inner.try_relative_bounds(inner.limbs):
        inner_roots = find_mergeable_regions(inner, rtol)  # The new options can flatten more states.
        if depth < _MAX_MERGE_DEPTH and inner_roots is not None and len(np.unique(inner_roots)) < len(inner_roots):
            if (upper := _bound_merged_values(inner, inner_roots, rtol, depth + 1)) is None:
                return None
            quotient.store_estimates(ValueEstimates(upper, np.zeros(len(upper)), quotient.policy_pairs))
        elif not inner.certify_values():
            return None
    extractor.store_scc()
    return compute_interval_endpoints(*scc.get_estimates()[:2], 1)


def _group_by_root(roots: Int32Array) -> Components:
    """Return the regions of more than one state."""
    sizes = np.bincount(roots)
    is_merged = sizes > 1
    label = np.where(is_merged, np.cumsum(is_merged) - 1, -1).astype(np.int32)[roots]
    members = np.flatnonzero(label >= 0).astype(np.int32)
    indptr = np.concatenate([[0], np.cumsum(sizes[is_merged])]).astype(np.int32)
    return Components(label, members[np.argsort(label[members], kind="stable")], indptr)


def _has_internal_reward(scc: SCCSubproblem, roots: Int32Array) -> bool:
    """Return whether a pair that stays in its region may have a positive reward, which merging would make infinite."""
    csr = scc.csr
    pairs = np.flatnonzero(scc.rewards > -scc.reward_errors)
    if not len(pairs):
        return False
    rows = csr.select_rows(pairs)
    column_roots = np.concatenate([roots, np.full(csr.n_columns - csr.n_states, -1)])
    is_internal = column_roots[rows.indices] == np.repeat(roots[csr.list_pair_states()[pairs]], np.diff(rows.indptr))
    return bool(np.logical_and.reduceat(is_internal, rows.indptr[:-1]).any())


def _extract_subproblem(
    scc: SCCSubproblem, regions: Components | None, enabled_pairs: Mask | None
) -> tuple[TopologicalSolver, SCCSubproblem]:
    """Collapse the regions like zero-reward end components. The solver's `store_scc` maps a solution back to `scc`."""
    n_states = scc.csr.n_states
    collapsed = ZeroRewardMECs(regions, np.zeros(0, np.bool_)) if regions and regions.count else None
    estimates = ValueEstimates(scc.values, scc.error_bounds, scc.policy_pairs)
    problem = SSPProblem(
        Graph(scc.csr), scc.rewards, np.ones(n_states, np.bool_), enabled_pairs, estimates, collapsed, scc.reward_errors
    )
    order = TopologicalOrder(np.arange(n_states, dtype=np.int32), np.array([0, n_states], np.int32))
    solver = TopologicalSolver(problem, order, True, 0, (-1, 0, 0), get_tuning(), SCCSubproblem.allocate, lambda: False)
    solver.advance_to_unsolved_scc()
    return solver, solver.buffer.view_prefix(*solver.scc_shape)


def _create_certifier(subproblem: SCCSubproblem, parent: SCCCertifier) -> SCCCertifier:
    return SCCCertifier(subproblem, parent.optimizer.create_similar(subproblem), parent.compute_allowed_errors)


def _select_greedy_pairs(certifier: SCCCertifier, state_mask: Mask) -> None:
    shaped, _ = shape_subproblem(certifier.scc, certifier.limbs)
    greedy_pairs = shaped.policy_pairs.copy()
    BellmanOperator(shaped.csr, shaped.rewards, 1.0).backup(shaped.values, np.empty(len(state_mask)), greedy_pairs)
    np.copyto(shaped.policy_pairs, greedy_pairs, where=state_mask)


def _bound_policy_values(certifier: SCCCertifier) -> ValueEstimates | None:
    """Certify the policy's own values. If its hitting time is too long, try a tiny cost per step, then anchors."""
    scc, optimizer = certifier.scc.copy_estimates(), certifier.optimizer
    if _certify_policy(scc, certifier):
        return scc.get_estimates()
    logger.info("Adding a cost per step, since the policy's hitting time is too long to certify")
    scc.values[:] = certifier.scc.values
    step_costs = get_tuning().relative_step_cost * (np.abs(scc.values[: scc.csr.n_states]) + certifier.allowed_errors)
    rewards = scc.rewards - np.repeat(step_costs, np.diff(scc.csr.state_indptr))
    is_converged = optimizer.optimize_policy(rewards, scc.values, scc.policy_pairs, step_costs / 4)
    if is_converged and _certify_policy(scc, certifier):
        return scc.get_estimates()
    scc = certifier.scc.copy_estimates()
    is_policy_pair = np.zeros(scc.csr.n_pairs, np.bool_)
    is_policy_pair[scc.policy_pairs] = True
    extractor, chain = _extract_subproblem(scc, None, is_policy_pair)
    if not solve_rare_events(_create_certifier(chain, certifier)):
        return None
    extractor.store_scc()
    return scc.get_estimates()


def _certify_policy(scc: SCCSubproblem, certifier: SCCCertifier) -> bool:
    rewards = np.minimum(scc.rewards, _DISABLED_REWARD)
    rewards[scc.policy_pairs] = scc.rewards[scc.policy_pairs]
    chain_certifier = SCCCertifier(replace(scc, rewards=rewards), certifier.optimizer, certifier.compute_allowed_errors)
    return chain_certifier.certify_values(is_policy_fixed=True)
