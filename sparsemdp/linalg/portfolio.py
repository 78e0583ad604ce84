"""The four methods of the adaptive solver, with the preconditioners that they reuse between policies."""

import logging
from enum import IntEnum

from sparsemdp._kernels.elimination import GTHFactorization
from sparsemdp.graph.orders import StateOrder
from sparsemdp.graph.sampling import has_high_expansion
from sparsemdp.linalg.block_jacobi import BlockJacobiSystem
from sparsemdp.linalg.chain import PolicyChain
from sparsemdp.linalg.correction import DefectCorrection
from sparsemdp.linalg.elimination import MAX_FACTOR_ENTRIES, create_factorization
from sparsemdp.linalg.ilu import DILUSystem
from sparsemdp.linalg.krylov import PreconditionedSystem
from sparsemdp.linalg.multilevel import MultilevelSystem
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import get_tuning

logger = logging.getLogger(__name__)

# Approximate setup costs, in products with the matrix.
_DILU_SETUP_COST = 4
_MULTILEVEL_SETUP_COST = 12
_ELIMINATION_WORK_PER_READ = 1.5  # Units of elimination work that take as long as a Krylov method takes per entry.


class LinearMethod(IntEnum):
    """In the order in which they are tried."""

    DILU_BICGSTAB = 0
    GTH_ELIMINATION = 1
    MULTILEVEL_BICGSTAB = 2
    STATIONARY_ITERATION = 3


class MethodPortfolio:
    """Applies a method to the loaded chain and the residual in `correction`. All ranks must run the same method."""

    def __init__(self, csr: GroupedCSR, control: Control) -> None:
        self._control = control
        self._communicator = control.communicator
        self._threads = control.threads
        self._tuning = get_tuning()
        self._matrix = DILUSystem(csr, control.threads, control.communicator)
        self._dilu = self._matrix.dilu
        self.correction = DefectCorrection(self._matrix, csr.n_states, self._matrix.halo_size, control)
        self._factorization = create_factorization(csr.n_states, control)
        self._min_elimination_budget = 0.0  # Work. The last failure suggests that no smaller budget suffices.
        # The chains from which the preconditioners were built.
        self._dilu_source: tuple[PolicyChain, float] | None = None
        self._gth_source: PolicyChain | None = None
        self._multilevel_cache: tuple[MultilevelSystem, PolicyChain] | None = None
        self.work = 0.0  # Matrix entries read so far, approximately.

    def load(self, chain: PolicyChain, order: StateOrder | None, relaxation: float) -> None:
        """Set the matrix, the order of the vectors, and the MILU parameter of the DILU factorization."""
        self._policy_pairs, self._order = chain.policy_pairs, order
        self._chain = chain.permute_states(order)
        self._relaxation = relaxation

    def run_method(self, method: LinearMethod, budget_factor: int) -> bool:
        """Run `method` within its budget, keep its progress, and return whether rtol is reached."""
        budget = self.correction.compute_matvec_budget(budget_factor)
        match method:
            case LinearMethod.DILU_BICGSTAB:
                self._update_dilu()
                return self._run_bicgstab(self._matrix, 1, budget)
            case LinearMethod.GTH_ELIMINATION if not self._tuning.is_adaptive_elimination_enabled:
                return False
            case LinearMethod.GTH_ELIMINATION if self._communicator.is_distributed:
                return self._run_block_jacobi(budget)
            case LinearMethod.GTH_ELIMINATION:
                return self._run_elimination(budget)
            case LinearMethod.MULTILEVEL_BICGSTAB:
                return self._run_multilevel(budget)
            case LinearMethod.STATIONARY_ITERATION:
                return self._run_stationary_iteration(budget)

    def _run_elimination(self, budget: int) -> bool:
        factorization = self._update_gth(budget)
        if factorization is None:
            return False
        self.correction.apply_factorization(factorization)
        return True

    def _run_block_jacobi(self, budget: int) -> bool:
        self._update_dilu()
        factorization = self._update_gth(budget)
        if self._communicator.allreduce_max(factorization is None) or factorization is None:
            return False
        system = BlockJacobiSystem(self._matrix, factorization, self._threads)
        return self._run_bicgstab(system, system.cost, self._tuning.block_jacobi_budget_ratio * budget)

    def _run_multilevel(self, budget: int) -> bool:
        tuning, communicator = self._tuning, self._communicator
        if not tuning.is_multilevel_enabled or communicator.has_wide_halo:
            return False
        system = self._update_multilevel()
        budget *= (
            tuning.distributed_multilevel_budget_ratio
            if communicator.is_distributed
            else tuning.multilevel_budget_ratio
        )
        return self._run_bicgstab(system, communicator.allreduce_max(system.cost), budget)

    def _run_stationary_iteration(self, budget: int) -> bool:
        """Without MILU relaxation, DILU is a regular splitting of an M-matrix, so its iteration always converges."""
        self._relaxation = 0
        self._update_dilu()
        # It gets a quarter of the budget, and an iteration reads the matrix twice.
        self.work += budget // 4 * self._dilu.n_entries
        return self.correction.run_stationary_iteration(budget // 8)

    def _run_bicgstab(self, system: PreconditionedSystem, matvec_cost: float, budget: int) -> bool:
        """Both `matvec_cost` and `budget` are in products with the matrix."""
        is_converged, matvec_count = self.correction.run_bicgstab(system, round(budget / matvec_cost))
        self.work += matvec_count * matvec_cost * (self._dilu.n_entries + 2 * self._dilu.n_states)
        logger.debug("BiCGSTAB on %s: %d matvecs, converged: %s", type(system).__name__, matvec_count, is_converged)
        return is_converged

    def _update_dilu(self) -> None:
        if self._dilu_source is not None:
            chain, relaxation = self._dilu_source
            if relaxation == self._relaxation and not self._chain.count_changed_states(chain):
                return
        self._matrix.factor(self._chain, self._relaxation)
        self._dilu_source = self._chain.copy_policy(), self._relaxation
        self.work += _DILU_SETUP_COST * self._dilu.n_entries

    def _update_gth(self, budget: int) -> GTHFactorization | None:
        """Return the factorization of this rank's diagonal block, or None if it exceeds the budget."""
        chain, factorization, tuning = self._chain, self._factorization, self._tuning
        if self._gth_source is not None and not chain.count_changed_states(self._gth_source):
            return factorization
        self._gth_source = None
        work_ratio = tuning.elimination_budget_ratio
        if has_high_expansion(chain.csr, self._policy_pairs):
            work_ratio = min(budget / tuning.expander_elimination_budget_ramp, work_ratio)
        max_work = round(work_ratio * budget * self._dilu.n_entries) + tuning.small_elimination_work
        if max_work < self._min_elimination_budget:
            return None
        is_factored = factorization.factor(
            chain.csr, self._policy_pairs, chain.discount, max_work, MAX_FACTOR_ENTRIES, self._order
        )
        self.work += factorization.work / _ELIMINATION_WORK_PER_READ
        logger.debug("GTH elimination: work %d of %d, finished: %s", factorization.work, max_work, is_factored)
        if not is_factored:
            self._min_elimination_budget = factorization.required_work or 1.5 * max_work
            return None
        self._gth_source, self._min_elimination_budget = chain.copy_policy(), 0
        return factorization

    def _update_multilevel(self) -> MultilevelSystem:
        self._update_dilu()
        max_changed_states = self._tuning.max_stale_hierarchy_fraction * self._dilu.n_states
        if (
            self._multilevel_cache is None
            or self._chain.count_changed_states(self._multilevel_cache[1]) > max_changed_states
        ):
            self._multilevel_cache = None  # Free the old hierarchy before building the new one.
            system = MultilevelSystem(self._chain, self._matrix, self._control)
            self._multilevel_cache = system, self._chain.copy_policy()
            self.work += _MULTILEVEL_SETUP_COST * self._dilu.n_entries
        return self._multilevel_cache[0]
