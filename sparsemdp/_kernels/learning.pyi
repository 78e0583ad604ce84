from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array

def run_q_learning(
    csr: GroupedCSR,
    transition_cdf: Float64Array | None,
    rewards: Float64Array,
    discount: float,
    learning_rate_decay: float,
    q: Float64Array,
    visit_counts: Float64Array,
    seed: int,
    n_steps: int,
    update_sums: Float64Array,
    window_steps: int,
) -> None:
    """Update the per-pair arrays `q` and `visit_counts` in place.

    The learning rate is learning_rate_decay / (learning_rate_decay + visit_counts[pair]). The magnitude of each update
    is added to update_sums[step // window_steps]. `transition_cdf` comes from `episodes.compute_segmented_cumsum`.
    """
