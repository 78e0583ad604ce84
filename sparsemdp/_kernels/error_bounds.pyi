from sparsemdp.reductions.subproblem import SCCSubproblem
from sparsemdp.runtime.arrays import Float64Array

def bound_residuals(subproblem: SCCSubproblem) -> None:
    """Write `residual_bounds` for the subproblem's values and policy."""

def inflate_residuals(subproblem: SCCSubproblem) -> None:
    """Write `inflated_residuals`, and raise `improvement_tolerances` to the residual that their solution may have."""

def verify_error_bounds(subproblem: SCCSubproblem) -> bool:
    """Return whether `residual_bounds` prove `error_bounds`."""

def try_proportional_bounds(subproblem: SCCSubproblem) -> bool:
    """Write error bounds proportional to the absolute values, and verify them."""

def try_relative_bounds(subproblem: SCCSubproblem, limbs: Float64Array, max_relative_error: float) -> bool:
    """Write the sum of the limbs as the values, and their error bounds, if it solves a model with similar rows.

    The bounds hold only if the policy is proper. `max_relative_error` limits the part that is not due to the exits.
    """

def compute_max_errors(
    values: Float64Array, error_bounds: Float64Array, atol: float, rtol: float
) -> tuple[float, float]:
    """Return the maxima of the error bounds and of error bound / (atol + rtol·|exact value|). Requires `atol` > 0."""

# These two replace ufuncs, whose first call in a process takes as long as solving thousands of states.
def clip_values(values: Float64Array, low: float, high: float) -> None: ...
def negate_values(values: Float64Array) -> None:
    """Negate in place, without creating -0.0."""
