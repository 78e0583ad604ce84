"""Choose how to certify the values of one SCC, trying methods in order of increasing cost."""

import logging
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from sparsemdp.reductions.shortest_path import ValueEstimates
from sparsemdp.reductions.subproblem import SCCSubproblem
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.floats import EPS, TINY
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.total.certifier import SCCCertifier
from sparsemdp.solvers.total.near_end_components import bound_by_merging, find_mergeable_regions
from sparsemdp.solvers.total.optimizer import SCCOptimizer
lazy from sparsemdp.solvers.total.rare_events import solve_rare_events

logger = logging.getLogger(__name__)

_SCALE = 2.0**400  # Multiplies a problem whose allowed errors come within this factor's square root of underflow.


def certify_scc(
    scc: SCCSubproblem,
    optimizer: SCCOptimizer,
    compute_allowed_errors: Callable[[Float64Array], Float64Array],
    is_first_pass: bool,
) -> bool:
    """Write valid error bounds for values and a policy at least as good as the current ones; or return False."""
    certifier = SCCCertifier(scc, optimizer, compute_allowed_errors)
    if not is_first_pass:  # The rewards are residuals, which have neither one sign nor exact zeros.
        return certifier.certify_values(is_policy_fixed=scc.csr.n_pairs == scc.csr.n_states)
    if certifier.allowed_errors.min() < TINY * _SCALE**0.5 and optimizer.should_continue():
        vectors = scc.rewards, scc.reward_errors, scc.values, scc.error_bounds[scc.csr.n_states :]
        if max(np.abs(vector).max() for vector in vectors) < _SCALE:
            return _certify_scaled(certifier)
    return _run_methods(certifier)


def _certify_scaled(certifier: SCCCertifier) -> bool:
    """A power of 2 changes no digit, and moves underflow far below the allowed errors."""
    scc = certifier.scc
    logger.info("Scaling an SCC of %d states, whose values underflow", scc.csr.n_states)
    scaled = replace(
        scc,
        rewards=scc.rewards * _SCALE,
        reward_errors=scc.reward_errors * _SCALE,
        values=scc.values * _SCALE,
        error_bounds=scc.error_bounds * _SCALE,
    )
    scaled_certifier = SCCCertifier(
        scaled, certifier.optimizer, lambda values: certifier.compute_allowed_errors(values / _SCALE) * _SCALE
    )
    tolerances = scaled_certifier.allowed_errors * 2.0**-30
    certifier.optimizer.optimize_policy(scaled.rewards, scaled.values, scaled.policy_pairs, tolerances)
    scaled_certifier.load_values()
    if not (np.isfinite(scaled.values).all() and _run_methods(scaled_certifier)):
        return False
    values, error_bounds, policy_pairs = scaled.get_estimates()
    error_bounds = error_bounds * ((1 + 4 * EPS) / _SCALE) + 2 * EPS * TINY  # Both divisions may underflow.
    scc.store_estimates(ValueEstimates(values / _SCALE, error_bounds, policy_pairs))
    return True


def _run_methods(certifier: SCCCertifier) -> bool:
    scc, optimizer = certifier.scc, certifier.optimizer
    is_chain = scc.csr.n_pairs == scc.csr.n_states
    if not optimizer.should_continue():
        return certifier.certify_values()
    # A quotient is hard for Krylov steps, so it comes second.
    if optimizer.is_iterative and certifier.certify_values(is_policy_fixed=is_chain, is_persistent=False):
        return True
    has_flat_regions, merged_estimates = (False, None) if is_chain else _merge_flat_regions(certifier)
    if merged_estimates is None or not certifier.is_accurate(merged_estimates):
        if has_flat_regions and solve_rare_events(certifier):
            return True
        is_valid = certifier.certify_values(is_policy_fixed=is_chain)
        if is_valid and certifier.is_accurate():
            return True
        if not has_flat_regions and solve_rare_events(certifier):
            return True
        if merged_estimates is None:
            return is_valid
    scc.store_estimates(merged_estimates)
    return True


def _merge_flat_regions(certifier: SCCCertifier) -> tuple[bool, ValueEstimates | None]:
    """Merge ever smaller regions until the bounds are accurate. Return whether any remain, and the last bounds."""
    optimizer, tuning = certifier.optimizer, get_tuning()
    rtols, needs_refinement = tuning.flat_region_rtols, optimizer.is_iterative
    if not (optimizer.is_direct or optimizer.is_iterative):  # Values from sweeps agree only within their residuals.
        rtols = max(4 * certifier.compute_allowed_rtol() / tuning.assumed_hitting_time, rtols[0]), *rtols
    has_flat_regions, last_estimates = False, None
    for rtol in rtols:
        if needs_refinement and not certifier.refine_values(rtol / 4):
            break
        roots, needs_refinement = find_mergeable_regions(certifier, rtol), True
        has_flat_regions = roots is not None
        if roots is None or (estimates := bound_by_merging(certifier, roots, rtol)) is None:
            break
        last_estimates = estimates
        if certifier.is_accurate(estimates):
            break
    return has_flat_regions, last_estimates
