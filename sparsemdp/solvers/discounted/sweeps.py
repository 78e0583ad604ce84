"""Gauss-Seidel sweeps, which propagate improvements across the model, and the orders in which they run."""

import logging
from functools import cached_property

from sparsemdp._kernels.sweep import sweep_bidirectional
from sparsemdp._kernels.vectors import add_scalar
from sparsemdp.graph.orders import StateOrder, compute_best_first_order, find_topological_order
from sparsemdp.graph.sampling import has_long_paths, sample_structure
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Int64Array
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.discounted.iterate import DiscountedIterate

logger = logging.getLogger(__name__)


class Sweeper:
    """Sweeps forward and backward by index, or forward through `order`.

    Ranks must sweep together, so in a distributed call nothing that differs between them may decide when to sweep.
    """

    def __init__(self, iterate: DiscountedIterate) -> None:
        self._iterate, self._operator, self._csr = iterate, iterate.operator, iterate.operator.csr
        self._is_distributed = iterate.operator.communicator.is_distributed
        self.order: StateOrder | None = None
        self.sweep_count = self.search_count = 0
        self._scratch_pairs: Int64Array | None = None
        structure = sample_structure(self._csr)
        self.has_poor_locality, self.is_triangular = structure.has_poor_locality, structure.is_nearly_triangular
        self._needs_prefetch = structure.distant_fraction > get_tuning().prefetch_min_distant_fraction
        # One entry per sweep, which is true if it runs backward.
        is_upper_triangular = structure.upper_fraction > structure.lower_fraction
        self._directions = self._index_directions = [is_upper_triangular] if self.is_triangular else [False, True]

    @property
    def work(self) -> float:
        """The entries that `sweep` reads. Row deduplication saves none, since the values change during a sweep."""
        return self._csr.n_pairs * (1 + self._csr.estimate_mean_pair_nnz()) * len(self._directions)

    @property
    def is_cheap(self) -> bool:
        csr, tuning = self._csr, get_tuning()
        if self.is_triangular and not csr.is_deduplicated:  # One sweep, at the cost of a backup, may then suffice.
            return True
        return (
            csr.estimate_mean_pair_nnz() < tuning.cheap_sweep_max_row_nnz
            and csr.n_pairs * len(self._directions) < tuning.cheap_sweep_max_pairs_per_state * csr.n_states
        )

    @property
    def has_proved_useful(self) -> bool:
        """Whether the first sweep switched enough states for a second."""
        return self._is_distributed or self.sweep_count > 1

    def is_cost_amortized(self, other_work: float) -> bool:
        """Return whether, after one more, sweeps are still a small part of `other_work`."""
        total_work = (self.sweep_count + 1) * self.work
        return not self._is_distributed and get_tuning().sweep_amortization_ratio * total_work < other_work

    def sweep(self) -> int:
        """Return the number of switches. This overwrites TV."""
        return self._sweep_across_ranks() if self._is_distributed else self._sweep_locally()

    def _sweep_locally(self) -> int:
        iterate, operator = self._iterate, self._operator
        self.sweep_count += 1
        is_bidirectional = len(self._directions) == 2
        if is_bidirectional and operator.threads > 1 and self.work > get_tuning().bidirectional_sweep_min_work:
            if self._scratch_pairs is None:
                self._scratch_pairs = arrays.allocate_int64(len(iterate.policy_pairs))
            return sweep_bidirectional(
                self._csr,
                operator.rewards,
                operator.discount,
                iterate.values,
                iterate.policy_pairs,
                iterate.backed_up,
                self._scratch_pairs,
                self._needs_prefetch,
            )
        return sum(map(self._sweep_once, self._directions))

    def _sweep_across_ranks(self) -> int:
        """Adjacent ranks sweep towards their common border, exchange its values, and then sweep away from it."""
        communicator, n_switched = self._operator.communicator, 0
        for phase in range(2):
            communicator.exchange_halo(self._iterate.values)
            if self.order is None and not self.is_triangular:
                n_switched += self._sweep_once((phase + communicator.rank) % 2 == 1)
            elif phase == 0:
                n_switched += self._sweep_locally()
        return int(communicator.allreduce_sum(n_switched)[0])

    def _sweep_once(self, backward: bool) -> int:
        iterate, states = self._iterate, None if self.order is None else self.order.states
        stats = self._operator.sweep_eliminating_self_loops(iterate.values, iterate.policy_pairs, states, backward)
        return stats.n_switched

    def initialize_to_lower_bound(self) -> None:
        """From a lower bound, a sweep prefers the successors that it has just updated."""
        add_scalar(self._iterate.values, self._operator.threads, self._iterate.value_lower_bound)

    def set_order(self, order: StateOrder | None) -> None:
        self.order = order
        self._directions = self._index_directions if order is None else [False]

    def try_topological_order(self) -> None:
        """Use a topological order, if the graph has few cycles."""
        if get_tuning().use_topological_sweeps and (order := find_topological_order(self._csr)) is not None:
            logger.info("Sweeping in topological order: the numbering has no locality, and the graph few cycles")
            self.set_order(order)
            self.is_triangular = True

    @property
    def can_search(self) -> bool:
        """Whether a best-first search applies."""
        csr = self._csr
        if self._is_distributed or self._operator.discount < get_tuning().best_first_min_discount:
            return False
        return (
            not csr.is_deduplicated and csr.n_pairs < 2**31 and csr.max_row_nnz <= get_tuning().best_first_max_row_nnz
        )

    @cached_property
    def needs_search(self) -> bool:
        """Whether sweeps would be so slow to reach every state that a best-first search should run early."""
        horizon = 1 / (1 - self._operator.discount)
        # Values decay beyond the horizon, and the diameter of a planar grid is the square root of its states.
        return self.can_search and (
            self.has_poor_locality or (horizon**2 >= self._csr.n_states and has_long_paths(self._csr))
        )

    def search_best_first(self) -> StateOrder | None:
        """Write the search's values and policy to the iterate. Adopt and return its order, if that is a clear gain."""
        iterate, operator, csr = self._iterate, self._operator, self._csr
        order = compute_best_first_order(csr, operator.rewards, operator.discount, iterate.values, iterate.policy_pairs)
        self.search_count += 1
        by_index = sample_structure(csr, iterate.policy_pairs, None).back_edge_fraction
        by_order = sample_structure(csr, iterate.policy_pairs, order).back_edge_fraction
        logger.info("Best-first search: back edge fraction %.2f in its order, %.2f by index", by_order, by_index)
        if not self.has_poor_locality and by_order >= get_tuning().best_first_order_max_back_edge_ratio * by_index:
            return None
        self.set_order(order)
        return order
