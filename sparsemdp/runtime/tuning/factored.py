"""Thresholds of factored models."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class FactoredTuning:
    # Tabulation.

    # Elements from which threads evaluate a formula. Smaller tables would spend the gain on waiting for the GIL.
    factored_min_threaded_table_size: int = 2**23
    # Their chunks are larger by this factor, for the same reason.
    factored_threaded_chunk_scale: int = 3
    factored_max_tabulation_threads: int = 8

    # Contraction plans.

    # Partial elimination orders that the planner extends.
    factored_beam_width: int = 8
    # A plan is sliced if a tensor has more elements than both limits. Two tensors exist at a time.
    factored_max_tensor_size_per_state: float = 3
    factored_unsliced_tensor_size: int = 2**20
    # Enough lanes to make the padding of the last tile negligible.
    factored_target_lane_count: int = 512
    # One cache line, which keeps a tile with all its actions in the L1 cache.
    factored_fused_tile_width: int = 8
    # From here on, an unfused maximum is vectorised over the actions.
    factored_min_vectorized_actions: int = 16
    # Columns of a factor from which a tile exceeds the cache, so that the order of the rows matters.
    factored_min_reordered_columns: int = 512
    # A factor with these columns, this fraction of nonzeros and at most these entries is multiplied as a dense matrix.
    factored_min_dense_columns: int = 12
    factored_min_dense_fraction: float = 0.75
    factored_max_dense_entries: int = 2**20
    # Work of a slice from which a policy backup is threaded. Below it, moving tensors between caches costs more.
    factored_min_parallel_work: int = 400_000
    # Cost of a backup that amortises the search for factors to merge.
    factored_min_merging_cost: float = 1e8
    # A merged factor may have as many entries as the larger of these limits.
    factored_max_merged_entries_per_state: float = 2
    factored_small_merge_entries: int = 2**21

    # Expansion with `to_sparse`. Sizes count pairs plus estimated matrix entries.

    # The explicit solve then ends before planning would.
    factored_small_expansion_size: float = 1e5
    # To the factors' entries: up to here, the model does not factor.
    factored_max_expansion_ratio: float = 3
    # Up to here, slow mixing and small values expand the model.
    factored_optional_expansion_size: float = 3e7

    # `auto`.

    # Of a full to a policy backup, from which policy backups pay.
    factored_min_backup_cost_ratio: float = 2
    # Unless more than this many are planned, policy backups wait until at most this fraction of states switches.
    factored_min_unstable_step_count: int = 10
    factored_stable_switch_fraction: float = 0.01
    # They also wait until the span has fallen to this fraction of the first.
    factored_stable_span_ratio: float = 0.1
    # From here on, Krylov evaluation starts at once.
    factored_krylov_backup_cost_ratio: float = 6
    # From this cost of a backup per state, most policy improvements search only a radius around the current action.
    factored_min_local_search_cost: float = 3000
    factored_search_radius: int = 8
    factored_max_local_improvements: int = 20
    # Limits on the exogenous chain that is solved exactly: on its states, and on their square per state of the model.
    factored_max_exogenous_states: int = 512
    factored_max_exogenous_entries_per_state: float = 2
    # Backups over which the contraction rate of the span is measured.
    factored_rate_window_steps: int = 12
    # Per backup. Above it, Krylov steps take over.
    factored_max_contraction_rate: float = 0.8
    # The same in the first two windows, where a lead time delays the contraction.
    factored_initial_max_contraction_rate: float = 0.88
    # Multiplies its tolerance while the policy is not stable. 3 saves a third of the matvecs of savings models.
    factored_unstable_rtol_factor: float = 3
    # Of one unpreconditioned evaluation.
    factored_max_matvec_count: int = 200
    # From this count on, it stops once it costs as much as building and preconditioning the policy's matrix would.
    factored_min_matvec_count: int = 16
    factored_stored_entry_cost: float = 500  # In the planner's unit.
    factored_stored_overhead_entries: float = 1e5
    # 1 − the discount at which a stored matrix is solved for the average reward.
    factored_average_discount_complement: float = 1e-5
    factored_max_krylov_failures: int = 2
    # Policy iterations that do not halve the span.
    factored_max_stalled_iterations: int = 15
    # Of a policy's matrix, which a preconditioner requires.
    factored_max_policy_entries: float = 2e8
    # Damped backups that reduce the span by less than 1%, after which the gain is taken to be not constant.
    factored_max_stalled_backups: int = 1000
    # Of the search from small values for large ones.
    factored_max_reachability_steps: int = 64
