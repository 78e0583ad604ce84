from sparsemdp.model.construction.source import RowSource
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array, Int64Array

def estimate_expected_rewards(
    indptr: Int64Array, probabilities: Float64Array, rewards: Float64Array, out: Float64Array
) -> None:
    """Write each pair's expected reward in float64 arithmetic, ignoring the rewards of zero-probability entries."""

def refine_expected_rewards(
    csr: GroupedCSR,
    source: RowSource,
    transition_rewards: Float64Array,
    input_epsilon: float,
    rewards: Float64Array,
    remainders: Float64Array,
    threads: int,
) -> None:
    """Replace each finite estimate in `rewards` by the rounded exact mean, and write the rounding remainder.

    `csr` must be the validated copy of `source`, whose one matrix has `transition_rewards` parallel to its data.
    The exact mean is within 4 ε |remainder| of reward + remainder, unless input rounding explains it: then it is 0.
    """

def gather_entry_rewards(csr: GroupedCSR, source: RowSource, out: Float64Array, threads: int) -> None:
    """Write the element of `source` at each entry of `csr`, which has sorted rows and one for each row of `source`."""
