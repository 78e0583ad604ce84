"""Translation of named tensor axes into the offset tables of a kernel stage."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsemdp._kernels.contraction import MAX_TERMS, Stage
from sparsemdp.errors import ModelError
from sparsemdp.model.factored.chunks import Sizes, compute_strides, count_configurations
from sparsemdp.model.factored.factors import Factor
from sparsemdp.operators.factored.planning import SCALAR_COST, Layout, choose_lanes, select_inner_variables
from sparsemdp.runtime.arrays import Float64Array, Int64Array
from sparsemdp.runtime.tuning import get_tuning

type Strides = Mapping[str, int]  # In elements. A tensor does not depend on a variable that is absent.

PANEL_PADDING = 4  # The kernel reads whole vectors.
_OUT, _PANEL = 0, 2  # Operand indices.
_MIN_PACKED_ROW_COUNT = 8


class Term(NamedTuple):
    """A tensor that a stage adds, or a boolean availability mask."""

    values: NDArray[Any] | None  # A vector; None if it is set before each run.
    strides: Strides
    scale: float = 1.0


class Panel(NamedTuple):
    """A tensor that is packed for one contraction, with the axes: batch, tile, rows, inner actions, lane."""

    layout: Layout
    batch_variables: tuple[str, ...]
    row_variables: tuple[str, ...]
    strides: Strides
    tile_stride: int
    size: int


class CompiledStage(NamedTuple):
    kernel: Stage
    work: int  # Of one slice, in scalar matrix entries.


class StageBuilder:
    """Builds the stages of one plan. Within a slice, each sliced variable has size 1."""

    def __init__(self, sizes: Sizes, sliced_variables: Sequence[str]) -> None:
        self._full_sizes, self._sliced_variables = sizes, sliced_variables
        self.sizes = {**sizes, **dict.fromkeys(sliced_variables, 1)}

    def compute_local_strides(self, variables: Sequence[str], element_stride: int = 1) -> dict[str, int]:
        """Return the strides of a tensor that holds one slice."""
        return compute_strides(self.sizes, [name for name in variables if self.sizes[name] > 1], element_stride)

    def compute_slice_offsets(self, operands: Sequence[Strides]) -> Int64Array:
        return _compute_offsets(self._full_sizes, self._sliced_variables, operands)

    def plan_panel(self, axes: Sequence[str], factor: Factor, layout: Layout, actions: Sequence[str] = ()) -> Panel:
        """Order `axes` so that all rows of `factor` read the same contiguous tile."""
        row_variables = [name for name in (*factor.parents, *actions, *factor.outputs) if name in axes]
        row_variables = [name for name in dict.fromkeys(row_variables) if name not in layout.inner_actions]
        tile_variables = [*row_variables, *layout.inner_actions]
        batch_variables = [name for name in axes if name not in (*tile_variables, *layout.lane_variables)]
        tile_stride = layout.width * count_configurations(tile_variables, self.sizes)
        strides = self.compute_local_strides(tile_variables, layout.width)
        strides |= self.compute_local_strides(batch_variables, layout.n_tiles * tile_stride)
        size = count_configurations(batch_variables, self.sizes) * layout.n_tiles * tile_stride
        return Panel(layout, tuple(batch_variables), tuple(row_variables), strides, tile_stride, size)

    def build_packing_stage(self, panel: Panel, terms: Sequence[Term]) -> CompiledStage:
        """Return the stage that writes the sum of `terms` to a panel."""
        row_variables = (*panel.row_variables, *panel.layout.inner_actions)
        # The last row variables join the inner loop, which amortises the overhead of a row.
        inner = select_inner_variables(self.sizes, row_variables, _MIN_PACKED_ROW_COUNT)
        layout = panel.layout._replace(inner_actions=max(inner, panel.layout.inner_actions, key=len))
        axes = panel.batch_variables, row_variables[: len(row_variables) - len(layout.inner_actions)]
        operands = [panel.strides, {}, {}]
        return self._build(axes, layout.inner_actions, layout, operands, terms, len(terms), (_OUT, panel), 0)

    def build_product_stage(
        self,
        factor: Factor,
        panel: Panel,
        panel_buffer: Float64Array,
        row_variables: Sequence[str],
        out_strides: Strides,
        actions: Sequence[str] = (),
        terms: Sequence[Term] = (),
        n_action_terms: int = 0,
        *,
        is_policy: bool = False,
    ) -> CompiledStage:
        """Return the stage that multiplies `factor` by the panel, and adds `terms`."""
        matrix, layout, batch_variables = factor.matrix, panel.layout, panel.batch_variables
        # Without vectors, the overhead of a row is amortised over several rows: as lanes, or as inner actions.
        has_scattered_lanes = False
        if is_policy and layout.width == 1:
            row_variables, batch_variables = (*batch_variables, *row_variables), ()
            layout = choose_lanes(self.sizes, row_variables)._replace(inner_actions=layout.inner_actions)
            row_variables = [name for name in row_variables if name not in layout.lane_variables]
            has_scattered_lanes = True
        elif not actions and (layout.width == 1 or _is_nearly_dense(matrix)):
            matrix = matrix if layout.width == 1 else _store_zeros(matrix)
            actions = select_inner_variables(self.sizes, row_variables)
            row_variables = row_variables[: len(row_variables) - len(actions)]
        if has_scattered_actions := bool(actions) and count_configurations(layout.inner_actions, self.sizes) == 1:
            layout = layout._replace(inner_actions=select_inner_variables(self.sizes, actions))
        operands = [out_strides, compute_strides(self._full_sizes, factor.parents), panel.strides]
        stage = self._build(
            *((batch_variables, row_variables), actions, layout, operands, terms, n_action_terms),
            *(None if has_scattered_lanes else (_PANEL, panel), matrix.nnz / matrix.shape[0]),
        )
        stage.kernel.set_factor(
            np.ascontiguousarray(matrix.indptr, np.int64),
            np.ascontiguousarray(matrix.indices, np.int32),
            np.ascontiguousarray(matrix.data, np.float64),
            _compute_offsets(self.sizes, factor.outputs, [panel.strides])[0],
            panel_buffer,
            has_scattered_actions,
            has_scattered_lanes,
        )
        return stage

    def build_sum_stage(
        self,
        layout: Layout,
        row_variables: Sequence[str],
        out_strides: Strides,
        actions: Sequence[str],
        terms: Sequence[Term],
        n_action_terms: int,
    ) -> CompiledStage:
        """Return a stage without a factor."""
        return self._build((row_variables, ()), actions, layout, [out_strides, {}, {}], terms, n_action_terms, None, 0)

    def _build(
        self,
        axes: tuple[Sequence[str], Sequence[str]],
        actions: Sequence[str],
        layout: Layout,
        operands: Sequence[Strides],
        terms: Sequence[Term],
        n_action_terms: int,
        panel_operand: tuple[int, Panel] | None,
        mean_row_nnz: float,
    ) -> CompiledStage:
        """`axes` holds the variables of the loops outside and inside the loop over tiles."""
        if len(terms) > MAX_TERMS:
            raise ModelError(f"the model has {len(terms)} reward and availability terms; the limit is {MAX_TERMS}.")
        sizes, operands = self.sizes, [*operands, *(term.strides for term in terms)]
        outer, inner = ([name for name in variables if sizes[name] > 1] for variables in axes)
        axis_sizes = np.array([*(sizes[name] for name in outer), layout.n_tiles, *(sizes[name] for name in inner)])
        strides = [[operand.get(name, 0) for operand in operands] for name in (*outer, "", *inner)]

        lane_offsets = _compute_offsets(sizes, layout.lane_variables, operands)
        tiles, lanes = np.divmod(np.arange(layout.n_tiles * layout.width), layout.width)
        # Padding repeats the last lane, so it computes and writes the same result again.
        lane_offsets = lane_offsets.take(np.arange(len(lanes)), axis=1, mode="clip")
        if panel_operand is not None:
            lane_offsets[panel_operand[0]] = tiles * panel_operand[1].tile_stride + lanes
        action_offsets = _compute_offsets(sizes, actions, operands)
        n_inner_actions = count_configurations(layout.inner_actions, sizes)
        kernel = Stage(
            axis_sizes,
            np.array(strides, np.int64),
            len(outer),
            self.compute_slice_offsets(operands).T.copy(),
            lane_offsets,
            _classify_runs(lane_offsets.reshape(len(operands), layout.n_tiles, layout.width)).T.copy(),
            action_offsets,
            _classify_runs(action_offsets[:, :n_inner_actions]),
            n_inner_actions,
            n_action_terms,
        )
        for index, term in enumerate(terms):
            if term.values is not None and term.values.dtype == np.bool_:
                kernel.set_mask(index, term.values.view(np.uint8))
            elif term.values is not None:
                kernel.set_term(index, term.values, term.scale)
        run_length = layout.width * n_inner_actions
        size = int(axis_sizes.prod()) * layout.width * action_offsets.shape[1]
        return CompiledStage(kernel, round(size * (1 + mean_row_nnz / min(run_length, SCALAR_COST))))


def _is_nearly_dense(matrix: sp.csr_array) -> bool:
    tuning, size = get_tuning(), math.prod(matrix.shape)
    is_long = matrix.shape[1] >= tuning.factored_min_dense_columns
    return bool(
        is_long and tuning.factored_min_dense_fraction * size <= matrix.nnz <= tuning.factored_max_dense_entries
    )


def _store_zeros(matrix: sp.csr_array) -> sp.csr_array:
    """Return `matrix` with every entry stored, so that the kernel can multiply two rows at once."""
    row_count, column_count = matrix.shape
    columns = np.tile(np.arange(column_count, dtype=np.int32), row_count)
    return sp.csr_array((matrix.toarray().ravel(), columns, np.arange(row_count + 1) * column_count), matrix.shape)


def _compute_offsets(sizes: Sizes, variables: Sequence[str], operands: Sequence[Strides]) -> Int64Array:
    """Return the offset of each configuration of `variables`, in C order, with one row per operand."""
    offsets = np.zeros((len(operands), 1), np.int64)
    for name in variables:
        steps = np.multiply.outer([operand.get(name, 0) for operand in operands], np.arange(sizes[name]))
        offsets = (offsets[:, :, None] + steps[:, None, :]).reshape(len(operands), -1)
    return offsets


def _classify_runs(offsets: Int64Array) -> NDArray[np.uint8]:
    """Return the kernel's access pattern of each run along the last axis."""
    steps = offsets[..., 1:] - offsets[..., :-1]
    return np.where((steps == 1).all(axis=-1), 1, 2 * (steps == 0).all(axis=-1)).astype(np.uint8)
