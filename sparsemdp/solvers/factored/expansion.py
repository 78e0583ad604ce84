"""The choice between matrix-free backups and the explicit form of a factored model."""

import logging
import math
from collections.abc import Callable

from sparsemdp.errors import ModelError
from sparsemdp.model import MDP
from sparsemdp.model.factored.chunks import count_configurations
from sparsemdp.model.factored.factors import FactoredData
from sparsemdp.operators.factored.planning import list_value_axes
from sparsemdp.runtime.control import INTERRUPTED, Control
from sparsemdp.runtime.tuning import get_tuning

logger = logging.getLogger(__name__)


def estimate_row_nnz(data: FactoredData) -> float:
    """Estimate the successors of a pair. Outcomes that lead to the same state count separately."""
    row_nnz = math.prod(factor.matrix.nnz / factor.matrix.shape[0] for factor in data.factors)
    random_axes = set(list_value_axes(data)).difference(data.state_variables, data.action_variables)
    return float(min(row_nnz, count_configurations(random_axes, data.sizes)))


def estimate_expansion_size(data: FactoredData) -> float:
    """Estimate the pairs plus the matrix entries of the explicit form, which stores a repeated row once."""
    pair_variables = {*data.state_variables, *data.action_variables}
    row_variables = pair_variables & set(list_value_axes(data)).union(*(factor.parents for factor in data.factors))
    entry_count = count_configurations(row_variables, data.sizes) * estimate_row_nnz(data)
    return count_configurations(pair_variables, data.sizes) + entry_count


def should_expand(data: FactoredData) -> bool:
    """Return whether the explicit form is the faster one for any criterion."""
    tuning, size = get_tuning(), estimate_expansion_size(data)
    factor_size = sum(factor.matrix.nnz for factor in data.factors)
    if size <= tuning.factored_small_expansion_size:
        logger.info("Explicit form: it has only about %.3g pairs and entries", size)
    elif size <= tuning.factored_max_expansion_ratio * factor_size:
        logger.info("Explicit form: about %.3g pairs and entries, and the factors have %d", size, factor_size)
    else:
        logger.info("Matrix-free backups: the explicit form has about %.3g pairs and entries", size)
        return False
    return True


def is_expansion_cheap(data: FactoredData) -> bool:
    return estimate_expansion_size(data) <= get_tuning().factored_optional_expansion_size


def expand_after_failure(expand: Callable[[], MDP], failure: str, control: Control) -> MDP | str:
    """Return `expand()`; or the reason for stopping, if a limit was reached or that explicit form does not fit."""
    if failure == INTERRUPTED:
        return failure
    if reason := control.get_stop_reason():
        return reason
    logger.info("Explicit form: matrix-free iteration ended without meeting the tolerance")
    try:
        return expand()
    except ModelError as error:
        return f"{failure} without the sparse form ({str(error).rstrip('.')})"
