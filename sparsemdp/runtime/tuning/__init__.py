"""The thresholds that select among strategies. No error bound depends on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from sparsemdp.runtime.tuning.average import AverageTuning
from sparsemdp.runtime.tuning.construction import ConstructionTuning
from sparsemdp.runtime.tuning.discounted import DiscountedTuning
from sparsemdp.runtime.tuning.factored import FactoredTuning
from sparsemdp.runtime.tuning.graph import GraphTuning
from sparsemdp.runtime.tuning.horizon import HorizonTuning
from sparsemdp.runtime.tuning.linalg import LinalgTuning
from sparsemdp.runtime.tuning.memory import MemoryTuning
from sparsemdp.runtime.tuning.small import SmallModelTuning
from sparsemdp.runtime.tuning.total import TotalTuning


@dataclass(frozen=True, kw_only=True)
class Tuning(
    AverageTuning,
    ConstructionTuning,
    DiscountedTuning,
    FactoredTuning,
    GraphTuning,
    HorizonTuning,
    LinalgTuning,
    MemoryTuning,
    SmallModelTuning,
    TotalTuning,
):
    """The thresholds of every module. Work is counted in matrix entries read."""


_DEFAULT_TUNING = Tuning()
_ACTIVE_TUNING = ContextVar("sparsemdp_tuning", default=_DEFAULT_TUNING)
get_tuning = _ACTIVE_TUNING.get


@contextmanager
def use_tuning(tuning: Tuning) -> Iterator[None]:
    """Apply `tuning` to the calls that this thread makes inside the block."""
    token = _ACTIVE_TUNING.set(tuning)
    try:
        yield
    finally:
        _ACTIVE_TUNING.reset(token)
