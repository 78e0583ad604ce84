"""The plot of the error bound against the iteration."""

import numpy as np
lazy from matplotlib.axes import Axes

from sparsemdp.plot.axes import MAX_MARKED_POINTS, get_or_create_axes, set_integer_ticks
from sparsemdp.runtime.floats import TINY
from sparsemdp.solution import SolutionBase, check_solution


def convergence(*solutions: SolutionBase, ax: Axes | None = None) -> Axes:
    """Draw each solution's bound by iteration, with the contraction rate γ^k of value iteration for reference."""
    if not solutions:
        raise TypeError("convergence needs at least one solution.")
    for solution in solutions:
        check_solution(solution)
    ax = get_or_create_axes(ax)
    max_iterations = max(2, *(len(solution.history) for solution in solutions))
    initial_bounds: dict[float, tuple[int, float]] = {}
    for solution in solutions:
        # A logarithmic axis cannot label zero or subnormal bounds.
        valid_indices = np.flatnonzero((solution.history >= TINY) & np.isfinite(solution.history))
        if len(valid_indices):
            marker = "o" if len(valid_indices) <= MAX_MARKED_POINTS else ""
            ax.semilogy(
                valid_indices + 1, solution.history[valid_indices], marker=marker, markersize=4, label=solution.method
            )
            start = int(valid_indices[0])
            initial_bounds.setdefault(getattr(solution, "discount", 1), (start + 1, solution.history[start]))
    if initial_bounds:
        y_min = ax.get_ylim()[0]
        for discount, (start, bound) in initial_bounds.items():
            if 0 < discount < 1:
                iterations = np.linspace(start, max_iterations, 200)
                reference_bounds = bound * discount ** (iterations - start)
                label = rf"$\gamma^k$, $\gamma$ = {discount}"
                ax.plot(
                    iterations,
                    np.where(reference_bounds >= y_min, reference_bounds, np.nan),
                    "--",
                    color="gray",
                    label=label,
                )
        ax.legend()
    else:
        ax.text(0.5, 0.5, "no positive, finite bound to draw", ha="center", transform=ax.transAxes)
        ax.set_yticks([])
    set_integer_ticks(ax.xaxis)
    ax.set(title="Convergence", xlabel="iteration $k$", ylabel="error bound")
    ax.grid(alpha=0.3)
    return ax
