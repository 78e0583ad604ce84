"""The bias of one policy, with a proved error bound. docs/proofs.md derives it."""

import logging
import math
import sys
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from sparsemdp.bounds.average import compute_advantage_intervals
from sparsemdp.bounds.shortest_path import Tolerance
from sparsemdp.errors import ConvergenceError, ModelError, create_overflow_error
from sparsemdp.graph import Components, Graph
from sparsemdp.graph.closed_classes import find_closed_classes
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.reductions.successors import reduce_over_successors
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.double_double import add_exactly
from sparsemdp.runtime.floats import EPS, TINY
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.average.decimal_bias import compute_decimal_bias
from sparsemdp.solvers.average.gains import GainSolver
from sparsemdp.solvers.average.gains.batch import ComponentBatch
from sparsemdp.solvers.average.gains.renewal import RenewalCycles
from sparsemdp.solvers.average.references import References, select_references
from sparsemdp.solvers.average.total_reward import solve_total_reward

logger = logging.getLogger(__name__)

_TARGET_RTOL = 1e-10
_FALLBACK_RTOL = 1e-8  # A state with a greater relative error bound triggers decimal arithmetic.
_MAX_RTOL = 1e-6  # A greater bound, relative to the largest bias or reward, is an error.
_UNDERFLOW_ERROR = 1e-250  # Exceeds what the bounds allow for underflow.
_MAX_REFINEMENT_PASSES = 4
_MAX_UNSCALED_REWARD, _REWARD_SCALE = 2.0**960, 2.0**64
_OVERFLOW_MESSAGE = (
    "the bias overflows float64: the chain takes too many steps to reach its long-run behaviour, or the rewards are "
    "too large. The gain and the policy are not affected."
)
_ROUND_UP = 1 + 8 * EPS
_COARSE_TOLERANCE = Tolerance(_UNDERFLOW_ERROR * 1e-20, 0.25)


class _Gains(NamedTuple):
    """The exact gains lie within `errors` of `heads` + `tails`."""

    heads: Float64Array
    tails: Float64Array
    errors: Float64Array


class _ClassBias(NamedTuple):
    gains: _Gains  # Per closed class.
    bias: Float64Array  # Per recurrent state.
    errors: Float64Array


def compute_bias(chain: BellmanOperator, initial_bias: Float64Array, control: Control) -> tuple[Float64Array, float]:
    """Return the h with h = r − g + P·h and mean 0 in every closed class, and a bound on its error.

    `initial_bias` only saves time. Raise ModelError if h overflows, and ConvergenceError if no useful bound is proved.
    """
    if np.abs(chain.rewards).max() > _MAX_UNSCALED_REWARD and (result := _compute_scaled_bias(chain, control)):
        return result
    classes = find_closed_classes(chain.csr)
    batch = ComponentBatch.extract(chain, classes, None, np.ones(classes.count, np.bool_))
    with np.errstate(all="ignore"):
        references = select_references(batch, initial_bias, control)
        bias, errors = np.full((2, len(initial_bias)), np.inf)
        with suppress(ModelError):  # An intermediate sum overflows.
            class_bias = _evaluate_classes(batch, references, initial_bias[batch.states], control)
            bias, errors = _extend_to_transient_states(chain, classes, batch, class_bias, control)
        if _needs_decimal_arithmetic(chain, bias, errors):
            logger.info("Decimal arithmetic for the bias: float64 proved an error bound of %.3g", errors.max())
            states = np.arange(len(initial_bias))[batch.states][references.states]
            bias, errors = compute_decimal_bias(chain, states, control) or (bias, errors)
    if np.isinf(bias).any():
        raise ModelError(_OVERFLOW_MESSAGE)
    bound = float(errors.max())
    if not bound <= _MAX_RTOL * max(np.abs(bias).max(), np.abs(chain.rewards).max()) + _UNDERFLOW_ERROR:
        raise ConvergenceError(
            f"the bias has an error bound of {bound:.2g}: the chain mixes too slowly for float64, and is too large for "
            "decimal arithmetic. The gain and the policy are not affected.",
            None,
        )
    return bias, bound


def _compute_scaled_bias(chain: BellmanOperator, control: Control) -> tuple[Float64Array, float] | None:
    """Divide the rewards by a power of 2, so that sums do not overflow. Return None if that division underflows."""
    vectors = [vector for vector in (chain.rewards, chain.reward_remainders) if vector is not None]
    if any((vector / _REWARD_SCALE * _REWARD_SCALE != vector).any() for vector in vectors):
        return None
    scaled = chain.transform_rewards(lambda rewards: rewards / _REWARD_SCALE)
    bias, bound = compute_bias(scaled, np.zeros(chain.csr.n_states), control)
    max_bias = sys.float_info.max / _REWARD_SCALE
    overshoot = max(float(np.abs(bias).max()) - max_bias, 0.0)
    if overshoot > bound:
        raise ModelError(_OVERFLOW_MESSAGE)
    return bias.clip(-max_bias, max_bias) * _REWARD_SCALE, (bound + overshoot) * _ROUND_UP * _REWARD_SCALE


def _needs_decimal_arithmetic(chain: BellmanOperator, bias: Float64Array, errors: Float64Array) -> bool:
    """In a small chain each state is held to its own magnitude, and otherwise to the greatest."""
    magnitudes = np.abs(bias) + np.abs(chain.rewards)
    is_small = len(bias) <= get_tuning().max_decimal_bias_states
    scales = magnitudes + np.median(magnitudes) if is_small else magnitudes.max()
    return not (np.isfinite(magnitudes + errors).all() and (errors <= _FALLBACK_RTOL * scales + _UNDERFLOW_ERROR).all())


def _extend_to_transient_states(
    chain: BellmanOperator, classes: Components, batch: ComponentBatch, class_bias: _ClassBias, control: Control
) -> tuple[Float64Array, Float64Array]:
    bias, errors = np.zeros((2, chain.csr.n_states))
    class_gains, bias[batch.states], errors[batch.states] = class_bias
    is_transient = classes.label < 0
    if not is_transient.any() or not np.isfinite(errors).all():
        return bias, errors
    graph = Graph(chain.csr)
    gains = _propagate_gains(graph, classes, class_gains, control)
    excess_chain, excess_errors = _subtract_gains(chain, gains.heads, gains.tails)
    bias, solver_errors = solve_total_reward(
        graph, excess_chain, is_transient, bias, Tolerance(None, _TARGET_RTOL), control
    )
    inherited_errors = _accumulate_errors(graph, excess_errors + gains.errors, is_transient, errors, control)
    return bias, (solver_errors + inherited_errors) * _ROUND_UP


def _evaluate_classes(
    batch: ComponentBatch, references: References, initial_bias: Float64Array, control: Control
) -> _ClassBias:
    if np.isfinite(references.max_hitting_times).all():
        result = _refine_class_bias(batch, references, initial_bias)
        scale = max(np.abs(result.bias).max(), np.abs(batch.operator.rewards).max())
        if result.errors.max() <= _FALLBACK_RTOL * scale + _UNDERFLOW_ERROR:
            return result
    logger.info("Renewal cycles for the bias: the hitting times are too long for a residual bound")
    cycles = RenewalCycles(batch, references.states, control)
    gains, gain_errors, bias, errors = cycles.evaluate(batch.operator)
    if not np.isfinite(bias + errors).all():
        raise create_overflow_error()
    means, mean_errors, *_ = cycles.evaluate(batch.operator.with_rewards(bias))
    bias -= batch.broadcast_to_states(means)
    errors += batch.broadcast_to_states(batch.reduce_max(errors) + mean_errors) + EPS * np.abs(bias)
    return _ClassBias(_Gains(gains, np.zeros(len(gains)), gain_errors), bias, errors * _ROUND_UP)


def _refine_class_bias(batch: ComponentBatch, selection: References, initial_bias: Float64Array) -> _ClassBias:
    """Bound the error by the residual times the hitting time."""
    chain, state_count = batch.operator, len(initial_bias)
    references, hitting_times, gain_solver = selection
    origin = initial_bias - batch.broadcast_to_states(initial_bias[references])
    reward_spans = batch.reduce_span(chain.rewards)
    residuals = chain.compute_advantages(origin)
    is_improvement = batch.reduce_span(residuals) < reward_spans
    origin = np.where(np.repeat(is_improvement, np.diff(batch.offsets)), origin, 0.0)
    heads = np.where(is_improvement, residuals[references], chain.rewards[references])
    correction, tails, previous_errors = np.zeros(state_count), np.zeros(len(heads)), np.full(len(heads), np.inf)
    for _ in range(_MAX_REFINEMENT_PASSES):
        origin, heads = origin + correction, heads + tails
        excess_chain, excess_errors = _subtract_gains(chain, batch.broadcast_to_states(heads), np.zeros(1))
        residuals, residual_errors = compute_advantage_intervals(excess_chain, origin)
        shifted = chain.with_rewards(residuals)
        targets = _TARGET_RTOL * np.maximum(batch.reduce_max_abs(origin), reward_spans)
        gain_solver = _bound_gains(gain_solver, residuals, targets / (hitting_times + 1))
        correction = gain_solver.bias
        correction -= batch.broadcast_to_states(correction[references])
        residuals, correction_errors = compute_advantage_intervals(shifted, correction)
        residual_errors += excess_errors + correction_errors
        tails = batch.reduce_min(residuals) / 2 + batch.reduce_max(residuals) / 2
        # The gain is a mean of the residuals, so each residual is within twice this error of it.
        deviations = np.abs(residuals - batch.broadcast_to_states(tails)) + residual_errors
        gain_errors = batch.reduce_max(deviations) * _ROUND_UP
        errors = np.where(gain_errors > 0, 2 * gain_errors * hitting_times, 0.0)
        if not ((errors > 4 * targets) & (errors < previous_errors / 4)).any():
            break
        previous_errors = errors
    bias = origin + correction
    if not np.isfinite(bias).all():
        return _ClassBias(_Gains(heads, tails, gain_errors), np.zeros(state_count), np.full(state_count, np.inf))
    # The mean of the bias is the gain of the chain that has the bias as its reward.
    magnitudes = batch.reduce_max_abs(bias)
    mean = _bound_gains(gain_solver, bias.copy(), _TARGET_RTOL * magnitudes)
    bias -= batch.broadcast_to_states(mean.lower / 2 + mean.upper / 2)
    errors = (2 * errors + mean.widths / 2 + 4 * EPS * magnitudes) * _ROUND_UP
    return _ClassBias(_Gains(heads, tails, gain_errors), bias, np.repeat(errors, batch.sizes))


def _bound_gains(previous: GainSolver, rewards: Float64Array, target_widths: Float64Array) -> GainSolver:
    gain_solver = previous.with_rewards(rewards)
    widths = np.fmax(gain_solver.floor, target_widths)
    gain_solver.refine_in_float64(lambda *_: widths)
    return gain_solver


def _subtract_gains(
    chain: BellmanOperator, heads: Float64Array, tails: Float64Array
) -> tuple[BellmanOperator, Float64Array]:
    """Return the chain with the rewards r − heads − tails in twice the precision, and bounds on their errors."""
    rewards, remainders = add_exactly(chain.rewards, -heads)
    original_remainders = 0.0 if chain.reward_remainders is None else chain.reward_remainders
    errors = 2 * EPS * (np.abs(remainders) + np.abs(original_remainders) + np.abs(tails))
    rewards, remainders = add_exactly(rewards, remainders + original_remainders - tails)
    return BellmanOperator(chain.csr, rewards, 1.0, chain.threads, remainders if remainders.any() else None), errors


def find_reachable_classes(graph: Graph, classes: Components) -> Int32Array:
    """Return for each state of a chain the label of one reachable class, by pointer jumping in a breadth-first tree."""
    csr = graph.csr
    order, ranks = graph.find_backward_reachable(classes.label >= 0).order, np.empty(csr.n_states, np.int64)
    ranks[order] = np.arange(csr.n_states)
    parents = order[np.minimum(ranks, reduce_over_successors(np.minimum, csr, ranks))]
    while (classes.label[parents] < 0).any():
        parents = parents[parents]
    return classes.label[parents]


def _propagate_gains(graph: Graph, classes: Components, class_gains: _Gains, control: Control) -> _Gains:
    """Return the gain of every state. One that reaches only classes of equal gain has no further error."""
    csr = graph.csr
    if all((vector == vector[0]).all() for vector in class_gains):
        return _Gains(*(np.full(csr.n_states, vector[0]) for vector in class_gains))
    labels = find_reachable_classes(graph, classes)
    gains = _Gains(*(vector[labels] for vector in class_gains))
    has_different_successor = np.zeros(csr.n_states, np.bool_)
    for vector in gains:
        for extremum in np.minimum, np.maximum:
            has_different_successor |= reduce_over_successors(extremum, csr, vector) != vector
    is_mixture = graph.find_backward_reachable(has_different_successor).mask
    zero_reward_chain = BellmanOperator(csr, np.zeros(csr.n_states), 1.0)
    min_magnitude = float(np.abs(class_gains.heads).min(where=class_gains.heads != 0, initial=math.inf))
    tolerance = Tolerance(max(1e-14 * min(min_magnitude, 1.0), TINY), 1e-14)
    heads, solver_errors = solve_total_reward(graph, zero_reward_chain, is_mixture, gains.heads, tolerance, control)
    inherited_errors = _accumulate_errors(
        graph, zero_reward_chain.rewards, is_mixture, np.abs(gains.tails) + gains.errors, control
    )
    return _Gains(
        heads,
        np.where(is_mixture, 0.0, gains.tails),
        np.where(is_mixture, solver_errors + inherited_errors, gains.errors),
    )


def _accumulate_errors(
    graph: Graph, step_errors: Float64Array, is_unresolved: Mask, boundary: Float64Array, control: Control
) -> Float64Array:
    """Bound from above the expected sum of `step_errors` in the states `is_unresolved`, plus `boundary` at the exit."""
    if not np.isfinite(step_errors + boundary).all():
        return np.full(len(boundary), np.inf)
    values, solver_errors = solve_total_reward(
        graph, BellmanOperator(graph.csr, step_errors, 1.0), is_unresolved, boundary, _COARSE_TOLERANCE, control
    )
    return (values + solver_errors) * _ROUND_UP
