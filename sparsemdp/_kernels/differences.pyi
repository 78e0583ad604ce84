from sparsemdp.reductions.subproblem import SCCSubproblem
from sparsemdp.runtime.arrays import Float64Array, Int32Array

def supports_relative_bounds(subproblem: SCCSubproblem) -> bool:
    """Return whether all rewards and exit values have one sign, or only pairs that can exit have rewards."""

def shape_rewards(
    subproblem: SCCSubproblem,
    limbs: Float64Array,
    advantages: Float64Array,
    errors: Float64Array,
    variations: Float64Array,
) -> None:
    """Write each pair's r + Σ p·(Vⱼ − Vᵢ), its error bound, and |r| + Σ p·|Vⱼ − Vᵢ|.

    V is the unevaluated sum of the rows of `limbs`, which has one column per column of the subproblem.
    """

def find_flat_regions(
    subproblem: SCCSubproblem, limbs: Float64Array, max_differences: Float64Array, roots: Int32Array
) -> int:
    """Write to `roots` the largest column of each column's region, and return the number of other columns.

    A pair is flat if its reward and every |Vⱼ − Vᵢ| are at most max_differences[i]. It joins its state and successors.
    """
