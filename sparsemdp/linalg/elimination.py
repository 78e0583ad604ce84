"""GTH (Grassmann–Taksar–Heyman) elimination, which never subtracts and so is accurate for tiny exit probabilities."""

from sparsemdp._kernels.elimination import GTHFactorization
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Int64Array
from sparsemdp.runtime.control import Control

UNLIMITED_BUDGET = 2**62
MAX_FACTOR_ENTRIES = 150_000_000  # Entries of the factors in a fallback elimination; it limits memory.


def create_factorization(n_states: int, control: Control) -> GTHFactorization:
    """Return an empty factorization that uses the threads of `control` and stops at its deadline."""
    return GTHFactorization(n_states, control.is_timed_out, control.threads)


def factor_gth(
    csr: GroupedCSR, policy_pairs: Int64Array, discount: float, control: Control, max_work: int = UNLIMITED_BUDGET
) -> GTHFactorization | None:
    """Factor I − γP. Return None above `max_work`, on timeout, or if the matrix is singular (only at discount 1)."""
    factorization = create_factorization(csr.n_states, control)
    return factorization if factorization.factor(csr, policy_pairs, discount, max_work, UNLIMITED_BUDGET) else None
