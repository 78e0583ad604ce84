"""A plan, compiled into kernel stages: two per contraction, which pack a panel and multiply a factor by it."""

import logging
from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np

from sparsemdp.model.factored.chunks import SAMPLE_ROW_COUNT, compute_strides, count_configurations, format_bytes
from sparsemdp.model.factored.factors import Factor, FactoredData, Table
from sparsemdp.operators.factored import planning
from sparsemdp.operators.factored.planning import Plan
from sparsemdp.operators.factored.stages import PANEL_PADDING, CompiledStage, Panel, StageBuilder, Term
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array
from sparsemdp.runtime.memory import fits_in_memory
from sparsemdp.runtime.page_cache import CACHE_LINE_BYTES
from sparsemdp.runtime.tuning import get_tuning

logger = logging.getLogger(__name__)

# The result of a program: max Q by state; one Q by state; or Q by pair.
type Output = Literal["maximum", "policy", "pairs"]


class Workspace:
    """The scratch tensors that the programs of models with the same states share."""

    def __init__(self) -> None:
        self._buffers = [np.empty(0), np.empty(0)]
        self._actions = np.empty(0, np.int32)

    def reserve_actions(self, state_count: int) -> Int32Array:
        if len(self._actions) != state_count:
            self._actions = arrays.allocate_int32(state_count)
        return self._actions

    def reserve(self, panel_size: int, tensor_size: int) -> list[Float64Array]:
        """Return buffers for a panel and for the result of a contraction."""
        for index, size in enumerate((panel_size + PANEL_PADDING, tensor_size)):
            if size <= len(self._buffers[index]):
                continue
            if not fits_in_memory(8 * size):
                raise MemoryError(
                    f"a backup of this factored model needs an intermediate tensor of {format_bytes(8 * size)}, which "
                    "exceeds the available memory. Use fewer or smaller intermediates."
                )
            buffer = arrays.allocate_float64(size + CACHE_LINE_BYTES // 8)
            buffer[:] = 0  # Uninitialised padding could hold subnormal numbers, which are slow.
            self._buffers[index] = buffer[-buffer.ctypes.data % CACHE_LINE_BYTES // 8 :]
        return self._buffers


class BackupProgram:
    """Computes Q = `reward_scale`·r + γ·P·V, which is -inf for an unavailable pair, without storing it."""

    def __init__(
        self, data: FactoredData, plan: Plan, output: Output, workspace: Workspace, reward_scale: float = 1.0
    ) -> None:
        self._data, self._builder = data, StageBuilder(data.sizes, plan.sliced_variables)
        self._n_slice_actions = count_configurations(data.action_variables, self._builder.sizes)
        action_strides = compute_strides(data.sizes, data.action_variables)
        self._first_actions: list[int] = self._builder.compute_slice_offsets([action_strides])[0].tolist()
        self._stages: list[tuple[CompiledStage, Float64Array]] = []  # All but the last, with their outputs.
        self._compile(plan, output, workspace, [self._convert_table(table, reward_scale) for table in data.rewards])
        logger.info(
            "Contraction plan (%s): outputs %s, fused %s, sliced over %s, largest tensor %d, cost %.3g",
            output,
            [step.factor.outputs for step in plan.steps],
            plan.is_fused,
            plan.sliced_variables,
            plan.max_tensor_size,
            plan.cost,
        )

    def maximize(
        self,
        discount: float,
        values: Float64Array,
        out: Float64Array,
        actions: Int32Array,
        threads: int,
        search_radius: int = 0,
    ) -> None:
        """Write each state's largest Q to `out`, and the first action that attains it to `actions`.

        If `supports_local_search`, a positive `search_radius` admits only actions that near the entry in `actions`.
        """
        kernel, work = self._last_stage
        if search_radius:
            work = work * min(self._n_slice_actions, 8 * search_radius) // self._n_slice_actions
        for index, first_action in self._run_slices(discount, values, threads):
            kernel.maximize(index, first_action, out, actions, search_radius, work, threads)

    def apply_policy(
        self,
        rewards: Float64Array,
        discount: float,
        values: Float64Array,
        out: Float64Array,
        actions: Int32Array,
        threads: int,
    ) -> None:
        """Write `rewards` plus the Q of each state's entry in `actions` to `out`."""
        kernel, work = self._last_stage
        work = work * min(self._n_slice_actions, planning.SCALAR_COST // 2) // self._n_slice_actions
        if work + sum(stage.work for stage, _ in self._stages) < get_tuning().factored_min_parallel_work:
            threads = 1
        for index, first_action in self._run_slices(discount, values, threads):
            kernel.apply_policy(index, first_action, rewards, out, actions, work, threads)

    def store(self, discount: float, values: Float64Array, out: Float64Array, threads: int) -> None:
        """Write the Q of every pair to `out`."""
        kernel, work = self._last_stage
        for index, _ in self._run_slices(discount, values, threads):
            kernel.store(index, out, work, threads)

    def _run_slices(self, discount: float, values: Float64Array, threads: int) -> Iterator[tuple[int, int]]:
        """Run all stages but the last for each slice, and yield the slice's index and first action."""
        first_stage = self._stages[0][0] if self._stages else self._last_stage
        first_stage.kernel.set_term(0, values, discount)
        for index, first_action in enumerate(self._first_actions):
            for (kernel, work), out in self._stages:
                kernel.store(index, out, work, threads)
            yield index, first_action

    def _compile(self, plan: Plan, output: Output, workspace: Workspace, rewards: Sequence[Term]) -> None:
        data, builder, is_policy = self._data, self._builder, output == "policy"
        states, actions = data.state_variables, data.action_variables
        axes: Sequence[str] = planning.list_value_axes(data)
        tensor = Term(None, compute_strides(data.sizes, axes))
        panels = self._plan_panels(plan, axes, is_policy=is_policy)
        result_sizes = [count_configurations(result_axes, builder.sizes) for _, result_axes in panels]
        panel_buffer, tensor_buffer = workspace.reserve(
            max((panel.size for panel, _ in panels), default=0), max(result_sizes, default=0)
        )
        pending = dict(enumerate(rewards))
        for index, (step, (panel, result_axes)) in enumerate(zip(plan.steps, panels, strict=True)):
            is_fused = plan.is_fused and index == len(panels) - 1
            # A factor's rows sum to 1, so a term may be added to any tensor that has its axes.
            term_indices = [i for i, term in pending.items() if is_fused and step.axes.issuperset(term.strides)]
            terms = [tensor, *(pending.pop(i) for i in dict.fromkeys((*step.reward_indices, *term_indices)))]
            self._stages.append((builder.build_packing_stage(panel, terms), panel_buffer))
            if not is_fused:
                tensor = Term(tensor_buffer, builder.compute_local_strides(result_axes))
                stage = builder.build_product_stage(
                    step.factor, panel, panel_buffer, step.factor.parents, tensor.strides
                )
                self._stages.append((stage, tensor_buffer))

        # The kernel reads the last mask and the table before it in its pass for the maximum, so those are the largest.
        tables, masks = (
            sorted(group, key=lambda term: count_configurations(term.strides, data.sizes))
            for group in (pending.values(), map(self._convert_table, data.available))
        )
        terms = [*masks[:-1], *tables, *masks[-1:]]
        action_terms = [] if plan.is_fused else [tensor]
        action_terms += [term for term in terms if not set(actions).isdisjoint(term.strides)]
        terms = action_terms + [term for term in terms if set(actions).isdisjoint(term.strides)]
        out_strides = compute_strides(data.sizes, (*states, *actions) if output == "pairs" else states)
        if plan.is_fused:
            factor, panel = plan.steps[-1].factor, panels[-1][0]
            layout = panel.layout
            rows = [name for name in states if name not in (*panel.batch_variables, *layout.lane_variables)]
            rows = _sort_by_locality(data, factor, rows)
            self._last_stage = builder.build_product_stage(
                factor, panel, panel_buffer, rows, out_strides, actions, terms, len(action_terms), is_policy=is_policy
            )
        else:
            layout = planning.choose_unfused_layout(data, builder.sizes, is_policy=is_policy)
            rows = [name for name in states if name not in layout.lane_variables]
            self._last_stage = builder.build_sum_stage(layout, rows, out_strides, actions, terms, len(action_terms))
        self.supports_local_search = layout.width == 1 and not any(self._first_actions)

    def _plan_panels(self, plan: Plan, axes: Sequence[str], *, is_policy: bool) -> list[tuple[Panel, Sequence[str]]]:
        """Return the panel of each step, and the axes of its stored result."""
        data, builder = self._data, self._builder
        panels: list[tuple[Panel, Sequence[str]]] = []
        for index, step in enumerate(plan.steps):
            factor = step.factor
            axes = list(dict.fromkeys((*sorted(step.axes.difference(axes)), *axes)))
            if plan.is_fused and index == len(plan.steps) - 1:
                layout = planning.choose_fused_layout(data, builder.sizes, step, is_policy=is_policy)
                panels.append((builder.plan_panel(axes, factor, layout, data.action_variables), ()))
                continue
            candidates = [name for name in axes if name not in (*factor.parents, *factor.outputs)]
            # The last stage reads the actions of a state consecutively.
            candidates.sort(key=lambda name: name in data.action_variables)
            panel = builder.plan_panel(axes, factor, planning.choose_lanes(builder.sizes, candidates))
            axes = [*panel.batch_variables, *factor.parents, *panel.layout.lane_variables]
            panels.append((panel, axes))
        return panels

    def _convert_table(self, table: Table, scale: float = 1.0) -> Term:
        """Order the axes as states, then actions, which copies only a table that has another order."""
        data = self._data
        rank = {name: index for index, name in enumerate((*data.state_variables, *data.action_variables))}
        order = sorted(range(len(table.variables)), key=lambda axis: rank.get(table.variables[axis], len(rank)))
        strides = compute_strides(data.sizes, [table.variables[axis] for axis in order])
        return Term(table.values.transpose(order).ravel(), strides, scale)


def contract_table(data: FactoredData, table: Table, factor: Factor, threads: int) -> Table:
    """Return the expectation of `table` over the outputs of `factor`."""
    builder = StageBuilder(data.sizes, ())
    candidates = [name for name in table.variables if name not in (*factor.parents, *factor.outputs)]
    panel = builder.plan_panel(table.variables, factor, planning.choose_lanes(data.sizes, candidates))
    variables = (*panel.batch_variables, *factor.parents, *panel.layout.lane_variables)
    panel_buffer, _ = Workspace().reserve(panel.size, 0)
    result = np.empty([data.sizes[name] for name in variables])
    term = Term(table.values.ravel(), compute_strides(data.sizes, table.variables))
    kernel, work = builder.build_packing_stage(panel, [term])
    kernel.store(0, panel_buffer, work, threads)
    strides = compute_strides(data.sizes, variables)
    kernel, work = builder.build_product_stage(factor, panel, panel_buffer, factor.parents, strides)
    kernel.store(0, result.ravel(), work, threads)
    return Table(variables, result)


def _sort_by_locality(data: FactoredData, factor: Factor, variables: list[str]) -> list[str]:
    """Order the loops so that consecutive rows of `factor` read the same columns, which are then in the cache."""
    matrix, strides = factor.matrix, compute_strides(data.sizes, factor.parents)
    if not variables or matrix.shape[1] < get_tuning().factored_min_reordered_columns:
        return variables
    rows = np.random.default_rng(0).integers(matrix.shape[0], size=SAMPLE_ROW_COUNT)
    sample = matrix[rows]

    def count_shared_columns(name: str) -> int:
        return int(sample.multiply(matrix[(rows + strides.get(name, 0)) % matrix.shape[0]]).nnz)

    innermost = max(reversed(variables), key=count_shared_columns)
    return sorted(variables, key=lambda name: name == innermost)
