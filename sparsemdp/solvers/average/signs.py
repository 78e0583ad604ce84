"""The signs of the optimal gains of end components, which decide whether a total reward is finite."""

import numpy as np

from sparsemdp.graph import Components
from sparsemdp.operators.bellman import BellmanOperator
from sparsemdp.runtime.arrays import Float64Array, Mask
from sparsemdp.runtime.control import Control
from sparsemdp.solvers.average.gains import GainSolver
from sparsemdp.solvers.average.penalties import narrow_with_clipped_penalties


def determine_gain_signs(
    operator: BellmanOperator, components: Components, internal_pairs: Mask, control: Control
) -> tuple[GainSolver, str | None]:
    """Narrow each interval until it excludes 0 or reaches its floor. Return them, and the reason if that failed.

    Only the deadline of `control` applies.
    """
    control = control.create_inner_control()
    gain_solver = GainSolver(operator, components, internal_pairs, control)

    def compute_targets(lower: Float64Array, upper: Float64Array) -> Float64Array:
        return np.where((lower > 0) | (upper < 0), np.inf, gain_solver.floor)

    narrow_with_clipped_penalties(operator, components, internal_pairs, gain_solver, compute_targets, control)
    return gain_solver, gain_solver.narrow_intervals(compute_targets)
