"""Gauss-Seidel sweeps between policy evaluations, which propagate improvements along many transitions."""

from sparsemdp._kernels.sweep import sweep
from sparsemdp.graph.sampling import sample_structure
from sparsemdp.runtime.arrays import Float64Array, Int32Array
from sparsemdp.runtime.tuning import get_tuning
from sparsemdp.solvers.average.gains.batch import ComponentBatch
from sparsemdp.solvers.average.gains.residuals import SplitBias


class BudgetedSweeper:
    def __init__(self, batch: ComponentBatch) -> None:
        self._batch, self._csr = batch, batch.operator.csr
        self._sweep_work = self._csr.n_pairs * (1 + self._csr.estimate_mean_pair_nnz())
        self._sweep_count, self._unspent_work = 0, 0.0

    def run_sweeps(self, bias: SplitBias, gains: Float64Array, order: Int32Array | None, work: float) -> int:
        """Spend `work`, and any earlier remainder, on sweeps in `order` or by index. Return the number of switches."""
        csr = self._csr
        max_count, self._unspent_work = divmod(self._unspent_work + work, self._sweep_work)
        if not max_count:
            return 0
        rewards, total = bias.operator.rewards - self._batch.broadcast_to_pairs(gains), 0
        directions = self._select_directions(bias) if order is None else [False]
        for _ in range(int(max_count)):
            self._sweep_count += 1
            is_backward = directions[self._sweep_count % len(directions)]
            *_, switch_count = sweep(csr, rewards, 1.0, bias.correction, bias.policy_pairs, order, is_backward, False)
            total += switch_count
            if not switch_count:
                break
        return total

    def _select_directions(self, bias: SplitBias) -> list[bool]:
        """Return whether each sweep of a repeating sequence runs backward."""
        structure = sample_structure(self._csr, bias.policy_pairs)
        if structure.back_edge_fraction < get_tuning().max_one_way_sweep_back_edge_fraction:
            return [structure.upper_fraction > structure.lower_fraction]
        return [False, True]
