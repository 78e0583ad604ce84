from typing import TypeGuard

from sparsemdp.runtime.arrays import Float64Array, Int32Array

def compute_dot_and_sqnorm(x: Float64Array, y: Float64Array, threads: int) -> tuple[float, float]:
    """Return x·y and x·x."""

def update_solution_and_residual(
    x: Float64Array,
    residual: Float64Array,
    step: float,
    direction: Float64Array,
    matvec_result: Float64Array,
    shadow_residual: Float64Array,
    threads: int,
) -> tuple[float, float]:
    """Apply x += step·direction and residual -= step·matvec_result.

    Return `compute_dot_and_sqnorm(residual, shadow_residual)`.
    """

def compute_linear_combination(
    out: Float64Array,
    threads: int,
    a: float,
    x: Float64Array,
    b: float = 0,
    y: Float64Array | None = None,
    c: float = 0,
    z: Float64Array | None = None,
) -> None:
    """Write a·x + b·y + c·z; `out` may alias an input, and sets the length."""

def add_scalar(out: Float64Array, threads: int, a: float, x: Float64Array | None = None) -> None:
    """Write a + x, or fill with a if x is None."""

def gather_scaled(
    out: Float64Array, threads: int, a: float, x: Float64Array, indices: Int32Array, y: Float64Array | None = None
) -> None:
    """Write a·x[indices] + y; `out` may alias y."""

def compute_min_max(threads: int, x: Float64Array, y: Float64Array | None = None) -> tuple[float, float]:
    """Return the minimum and maximum of x − y, which must contain no NaN."""

def is_finite(array: Float64Array) -> bool:
    """Return whether a C-contiguous array of any shape has no infinite or NaN entry."""

def is_finite_vector(value: object, size: int) -> TypeGuard[Float64Array]:
    """Return whether `value` is an aligned, contiguous float64 ndarray of shape (size,) with finite entries."""
