"""Policy iteration for an SCC whose hitting times exceed 1/ε², without multiprecision arithmetic.

In a metastable region, the values agree to many digits, and only their differences select the actions. GTH elimination
gives the region's common value accurately. A second solve, with the region's most visited state fixed as an anchor,
gives the differences from that value with exponents of their own.
"""

import logging

import numpy as np

from sparsemdp._kernels.differences import supports_relative_bounds
from sparsemdp._kernels.elimination import GTHFactorization
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Mask
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.total.certifier import SCCCertifier, find_region_roots, shape_subproblem
from sparsemdp.solvers.total.component_iteration import make_policy_proper

logger = logging.getLogger(__name__)

_MAX_LIMBS = 24
_REGION_RTOL = 2.0**-20  # Values this close share an anchor. Anchors that differ by more have accurate differences.
_MIN_ANCHOR_VISITS = 2.0**30  # Per initial state. With fewer, plain iterative refinement converges.


def solve_rare_events(original: SCCCertifier) -> bool:
    """Write the values, policy and error bounds of the certifier's SCC; or leave it unchanged and return False."""
    if not supports_relative_bounds(original.scc):
        return False
    scc = original.scc.copy_estimates()
    certifier = SCCCertifier(scc, original.optimizer, original.compute_allowed_errors)
    make_policy_proper(scc.csr, scc.policy_pairs)
    for iteration in range(get_tuning().max_scc_policy_iterations):
        limbs = _evaluate_policy(certifier) if certifier.optimizer.should_continue() else None
        if limbs is None:
            return False
        scc.values[:] = limbs[0]
        certifier.load_values()
        if certifier.try_relative_bounds(limbs):
            logger.info("Rare events: certified after %d policies, with %d limbs", iteration + 1, len(limbs))
            original.scc.store_estimates(scc.get_estimates())
            return True
        if not _improve_policy(certifier, limbs):
            break
    return False


def _evaluate_policy(certifier: SCCCertifier) -> Float64Array | None:
    """Return limbs whose sum has residuals that are small beside its differences, or None."""
    scc, n_states = certifier.scc, certifier.scc.csr.n_states
    limbs = np.zeros((1, scc.csr.n_columns))
    limbs[0, n_states:] = scc.values[n_states:]
    is_anchor = np.zeros(scc.csr.n_columns, np.bool_)
    factors = None
    for index in range(_MAX_LIMBS):
        shaped, variations = shape_subproblem(scc, limbs)
        residuals = shaped.rewards[scc.policy_pairs]
        allowed_residuals = certifier.compute_target_perturbation() * variations[scc.policy_pairs]
        anchors = np.flatnonzero(is_anchor)
        allowed_residuals[anchors] *= n_states / max(len(anchors), 1)  # The certificate sums over the states.
        is_large = np.abs(residuals) > allowed_residuals
        if index and not is_large.any():
            return limbs
        if is_large[~is_anchor[:n_states]].any():
            residuals[anchors] = 0
        elif len(anchors):  # Correct the regions' common values.
            is_anchor[anchors], factors = False, None
        residuals[np.abs(residuals) <= allowed_residuals / 4] = 0  # Their noise would mask far smaller differences.
        if (factors := factors or _factor_anchored_chain(certifier, is_anchor)) is None:
            return None
        factorization, visits = factors
        if index:
            limbs = np.vstack([limbs, shaped.values])
        correction = limbs[-1, :n_states]
        factorization.solve(residuals, correction)
        correction[is_anchor[:n_states]] = 0
        if not np.isfinite(correction).all():
            return None
        representatives = _flatten_regions(certifier, limbs[-1:], visits)
        new_anchors = representatives[visits[representatives] > _MIN_ANCHOR_VISITS * n_states]
        if not is_anchor[new_anchors].all():
            is_anchor[new_anchors], factors = True, None
    return None


def _factor_anchored_chain(certifier: SCCCertifier, is_anchor: Mask) -> tuple[GTHFactorization, Float64Array] | None:
    """Redirect the transitions into anchors to an exit. Return the factors, and the visits from one start per state."""
    csr = certifier.scc.csr
    column_of = np.where(is_anchor, csr.n_states, np.arange(csr.n_columns)).astype(np.int32)
    chain = csr.select_rows(certifier.scc.policy_pairs, column_of=column_of)
    factorization = certifier.optimizer.factor_chain(chain)
    if factorization is None:
        return None
    visits = np.ones(csr.n_states)
    factorization.solve_transposed(visits)
    return factorization, visits


def _flatten_regions(certifier: SCCCertifier, limb: Float64Array, visits: Float64Array) -> Int32Array:
    """Give each flat region the value of one representative, which removes its noise.

    That is an exit if the region has one, and otherwise its most visited state. Return those that are states.
    """
    n_states = len(visits)
    roots = find_region_roots(certifier.scc, limb, _REGION_RTOL * np.abs(limb[0]))
    if roots is None:
        return np.zeros(0, np.int32)
    order = np.lexsort((visits, roots)).astype(np.int32)
    representatives = order[(np.diff(roots[order], append=-1) != 0) & (roots[order] < n_states)]
    representative_of_root = np.arange(limb.shape[1])
    representative_of_root[roots[representatives]] = representatives
    values, representative_values = limb[0, :n_states], limb[0, representative_of_root[roots]]
    np.copyto(
        values,
        representative_values,
        where=np.abs(values - representative_values) <= _REGION_RTOL * np.abs(representative_values),
    )
    return np.compress(np.bincount(roots)[roots[representatives]] > 1, representatives)


def _improve_policy(certifier: SCCCertifier, limbs: Float64Array) -> bool:
    """Switch to the best pair that improves by more than the certificate tolerates, and return whether any did."""
    scc = certifier.scc
    shaped, variations = shape_subproblem(scc, limbs)
    margins = shaped.rewards - shaped.reward_errors - certifier.compute_target_perturbation() * variations
    margins -= np.repeat(np.maximum(shaped.rewards[scc.policy_pairs], 0), np.diff(scc.csr.state_indptr))
    best_margins, best_pairs = np.empty(scc.csr.n_states), scc.policy_pairs.copy()
    BellmanOperator(scc.csr, margins, 1.0).backup(shaped.values, best_margins, best_pairs)
    np.copyto(scc.policy_pairs, best_pairs, where=best_margins > 0)
    logger.debug("Rare events: %d switches, %d limbs", (best_margins > 0).sum(), len(limbs))
    return bool((best_margins > 0).any())
