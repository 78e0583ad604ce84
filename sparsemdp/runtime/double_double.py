"""Error-free transformations of float64 arrays."""

from sparsemdp.runtime.arrays import Float64Array


def add_exactly(left: Float64Array, right: Float64Array) -> tuple[Float64Array, Float64Array]:
    """Return the rounded sums and their rounding errors (Knuth's two-sum)."""
    total = left + right
    rounded_right = total - left
    return total, (left - (total - rounded_right)) + (right - rounded_right)
