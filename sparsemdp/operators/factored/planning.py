"""The order and the loop structure of the contractions that compute E[V(next state)], selected by estimated cost.

The value tensor is contracted with one factor at a time, as in variable elimination. If an intermediate tensor would
be too large, the contractions are repeated for each value of some variables, as in cutset conditioning.
Costs are counted in vectorised multiply-adds of one float64.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from sparsemdp.model.factored.chunks import Sizes, count_configurations
from sparsemdp.model.factored.factors import NEXT_SUFFIX, Factor, FactoredData
from sparsemdp.runtime.tuning import get_tuning

SCALAR_COST = 12  # Of a multiply-add that is not vectorised.
_ROW_COST = 150  # Of the loop overhead per row and tile.
_SCALAR_ROW_COST = 30  # The same for a row without lanes, of which one loop computes many.
_STEP_COST = 100_000  # Of starting the kernels of one step.
_ELEMENT_COST = 8  # Of reading and writing one tensor element.
_VECTOR_SIZE = 4
_MAX_WIDTH = 32
_POLICY_ACTION_RANGE = 2


class Layout(NamedTuple):
    """The innermost loops of a stage. In the panel, the inner actions times one tile of lanes are contiguous."""

    lane_variables: tuple[str, ...]
    width: int  # Lanes per tile.
    n_tiles: int
    inner_actions: tuple[str, ...] = ()


class Step(NamedTuple):
    """One contraction."""

    factor: Factor
    axes: frozenset[str]  # Of the tensor that is contracted.
    reward_indices: tuple[int, ...]  # The reward terms that are added to it first.


class Plan(NamedTuple):
    steps: tuple[Step, ...]
    is_fused: bool  # Whether the last step also selects the action, so that its result is never stored.
    sliced_variables: tuple[str, ...]
    cost: float
    max_tensor_size: int


class _PartialPlan(NamedTuple):
    cost: float
    max_tensor_size: int
    steps: tuple[Step, ...]
    axes: frozenset[str]
    remaining_factors: frozenset[int]
    remaining_rewards: frozenset[int]


def list_value_axes(data: FactoredData) -> list[str]:
    """Return the variable that indexes each axis of the next state's values. Copies may repeat a variable."""
    return [data.copies.get(name + NEXT_SUFFIX, name + NEXT_SUFFIX) for name in data.state_variables]


def select_inner_variables(sizes: Sizes, variables: Sequence[str], min_count: int = _MAX_WIDTH) -> tuple[str, ...]:
    """Return the fewest last `variables` that have `min_count` configurations, or else all."""
    starts = reversed(range(len(variables) + 1))
    return tuple(variables[next((k for k in starts if count_configurations(variables[k:], sizes) >= min_count), 0) :])


def choose_lanes(sizes: Sizes, candidates: Sequence[str], max_width: int = _MAX_WIDTH) -> Layout:
    """Vectorise over the last of `candidates`, as many as keep the tables of lane offsets small."""
    lane_variables = select_inner_variables(sizes, candidates, get_tuning().factored_target_lane_count)
    lane_count = count_configurations(lane_variables, sizes)
    if lane_count < _VECTOR_SIZE - 1:
        return Layout((), 1, 1)
    n_tiles = 1 if lane_count < 2 * max_width <= _MAX_WIDTH else math.ceil(lane_count / max_width)
    return Layout(lane_variables, _VECTOR_SIZE * math.ceil(lane_count / n_tiles / _VECTOR_SIZE), n_tiles)


def choose_fused_layout(data: FactoredData, sizes: Sizes, step: Step, *, is_policy: bool) -> Layout:
    """Vectorise over the state variables, and the last action variables, on which the factor does not depend."""
    parents = step.factor.parents
    is_inner = [sizes[name] == 1 or (name in step.axes and name not in parents) for name in data.action_variables]
    inner_count = len(list(itertools.takewhile(bool, reversed(is_inner))))
    inner_actions = data.action_variables[len(is_inner) - inner_count :]
    action_count = count_configurations(inner_actions, sizes)
    if action_count >= _MAX_WIDTH and not is_policy:
        return Layout((), 1, 1, inner_actions)
    max_width = get_tuning().factored_fused_tile_width * (1 + is_policy) if action_count >= _VECTOR_SIZE else _MAX_WIDTH
    candidates = [name for name in data.state_variables if name in step.axes and name not in parents]
    return choose_lanes(sizes, candidates, max_width)._replace(inner_actions=inner_actions)


def choose_unfused_layout(data: FactoredData, sizes: Sizes, *, is_policy: bool) -> Layout:
    """Vectorise over the actions if they are many, and otherwise over the states."""
    action_count = count_configurations(data.action_variables, sizes)
    if not is_policy and action_count >= get_tuning().factored_min_vectorized_actions:
        return Layout((), 1, 1, select_inner_variables(sizes, data.action_variables))
    return choose_lanes(sizes, data.state_variables)._replace(inner_actions=data.action_variables)


def plan_contractions(data: FactoredData, *, is_policy: bool) -> Plan:
    """Return a cheap plan whose tensors fit the workspace limit, or else the one with the smallest tensors found."""
    max_size = _compute_max_tensor_size(data)
    plan = _plan_slices(data, (), is_policy, max_size)
    while plan.max_tensor_size > max_size:
        sliced = plan.sliced_variables
        # Action variables are sliced in order, so that the slices visit the actions in ascending order.
        names = [name for name in data.action_variables if name not in sliced and data.sizes[name] > 1][:1]
        names += [name for name in data.state_variables if name not in sliced]
        plans = [_plan_slices(data, (*sliced, name), is_policy, max_size) for name in names]
        if not (plans := [other for other in plans if other.max_tensor_size < plan.max_tensor_size]):
            break
        plan = min(plans, key=lambda other: _penalize_size(other.cost, other.max_tensor_size, max_size))
    return plan


def estimate_backup_cost(data: FactoredData) -> float:
    """Estimate the cost of `plan_contractions`, without selecting the sliced variables."""
    max_size = _compute_max_tensor_size(data)
    plan = _plan_slices(data, (), False, max_size)
    return _penalize_size(plan.cost, plan.max_tensor_size, max_size)


def _compute_max_tensor_size(data: FactoredData) -> float:
    tuning, n_states = get_tuning(), count_configurations(data.state_variables, data.sizes)
    return max(tuning.factored_max_tensor_size_per_state * n_states, tuning.factored_unsliced_tensor_size)


def _penalize_size(cost: float, tensor_size: int, max_size: float) -> float:
    """Estimate the cost after slicing, which repeats the steps that do not depend on a sliced variable."""
    return cost * math.sqrt(max(tensor_size / max_size, 1))


def _plan_slices(data: FactoredData, sliced: tuple[str, ...], is_policy: bool, max_size: float) -> Plan:
    """Search the elimination orders by beam search over the sets of contracted factors."""
    sizes = {**data.sizes, **dict.fromkeys(sliced, 1)}
    scopes = [frozenset(table.variables) for table in data.rewards]
    all_factors, all_rewards = frozenset(range(len(data.factors))), frozenset(range(len(scopes)))
    beam = [_PartialPlan(0, 0, (), frozenset(list_value_axes(data)), all_factors, all_rewards)]
    plans = []
    while beam:
        successors = []
        for partial in beam:
            if not partial.remaining_factors:
                cost = partial.cost + _estimate_selection_cost(data, sizes, is_policy)
                plans.append(Plan(partial.steps, False, sliced, cost, partial.max_tensor_size))
            parents = {name for index in partial.remaining_factors for name in data.factors[index].parents}
            for index in sorted(partial.remaining_factors):
                if not parents.isdisjoint(data.factors[index].outputs):
                    continue
                successors.append(successor := _append_step(data, sizes, scopes, partial, index))
                if not successor.remaining_factors and len(successor.steps) > len(partial.steps):
                    step = successor.steps[-1]
                    cost = partial.cost + _estimate_fused_cost(data, sizes, step, is_policy)
                    size = max(partial.max_tensor_size, count_configurations(step.axes, sizes))
                    plans.append(Plan(successor.steps, True, sliced, cost, size))
        successors.sort(key=lambda partial: _penalize_size(partial.cost, partial.max_tensor_size, max_size))
        best: dict[frozenset[int], _PartialPlan] = {}
        for successor in successors:
            best.setdefault(successor.remaining_factors, successor)
        beam = list(best.values())[: get_tuning().factored_beam_width]
    plan = min(plans, key=lambda plan: _penalize_size(plan.cost, plan.max_tensor_size, max_size))
    cost = plan.cost + _STEP_COST * (1 + len(plan.steps))
    return plan._replace(cost=cost * count_configurations(sliced, data.sizes))


def _append_step(
    data: FactoredData, sizes: Sizes, scopes: Sequence[frozenset[str]], partial: _PartialPlan, index: int
) -> _PartialPlan:
    factor, remaining_factors = data.factors[index], partial.remaining_factors - {index}
    rewards = tuple(term for term in sorted(partial.remaining_rewards) if not scopes[term].isdisjoint(factor.outputs))
    axes = partial.axes.union(*(scopes[term] for term in rewards))
    if axes.isdisjoint(factor.outputs):  # Nothing reads the outputs.
        return partial._replace(remaining_factors=remaining_factors)
    result_axes = axes.difference(factor.outputs).union(factor.parents)
    size, result_size = count_configurations(axes, sizes), count_configurations(result_axes, sizes)
    lane_count = min(result_size // count_configurations(factor.parents, sizes), _MAX_WIDTH)
    cost = _estimate_product_cost(factor, size, result_size, lane_count)
    return _PartialPlan(
        partial.cost + cost,
        max(partial.max_tensor_size, size, result_size),
        (*partial.steps, Step(factor, axes, rewards)),
        result_axes,
        remaining_factors,
        partial.remaining_rewards.difference(rewards),
    )


def _estimate_product_cost(factor: Factor, size: int, result_size: int, run_length: int) -> float:
    """Estimate the cost of packing `size` elements, and computing `result_size` in runs of `run_length`."""
    mean_row_nnz: float = factor.matrix.nnz / factor.matrix.shape[0]
    row_cost = _ROW_COST if run_length > 1 else _SCALAR_ROW_COST
    run_cost = row_cost + mean_row_nnz * max(run_length, SCALAR_COST) + _ELEMENT_COST * run_length
    return size * (_ELEMENT_COST + row_cost / run_length) + result_size / run_length * run_cost


def _estimate_fused_cost(data: FactoredData, sizes: Sizes, step: Step, is_policy: bool) -> float:
    layout = choose_fused_layout(data, sizes, step, is_policy=is_policy)
    run_length = layout.width * count_configurations(layout.inner_actions, sizes)
    size, n_states = count_configurations(step.axes, sizes), count_configurations(data.state_variables, sizes)
    if is_policy:
        packing_cost = _estimate_product_cost(step.factor, size, 0, run_length)
        # A tile computes the range of actions that its states select.
        range_size = min(run_length // layout.width, _POLICY_ACTION_RANGE) if layout.width > 1 else 1
        packing_cost += n_states * _ROW_COST / 2 * (layout.width == 1)  # The selected rows are not consecutive.
        return packing_cost + _estimate_product_cost(step.factor, 0, n_states * range_size, layout.width * range_size)
    n_pairs = n_states * count_configurations(data.action_variables, sizes)
    return _estimate_product_cost(step.factor, size, n_pairs, run_length)


def _estimate_selection_cost(data: FactoredData, sizes: Sizes, is_policy: bool) -> float:
    action_count = 0 if is_policy else count_configurations(data.action_variables, sizes)
    return count_configurations(data.state_variables, sizes) * (_ROW_COST / 2 + _ELEMENT_COST * action_count)
