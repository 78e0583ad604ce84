from sparsemdp.analysis.simulation import SimulationInput
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array

def compute_segmented_cumsum(indptr: Int64Array, data: Float64Array, out: Float64Array) -> None:
    """Write the cumulative sum of each segment data[indptr[k] : indptr[k + 1]] to `out`."""

def run_episodes(
    inputs: SimulationInput,
    returns: Float64Array,
    lengths: Int64Array,
    last_states: Int32Array,
    trajectories: tuple[Int32Array, Int32Array, Float64Array] | None,
    threads: int,
) -> None:
    """Simulate one episode per entry of `returns`. `trajectories` receives states, actions and rewards by episode."""
