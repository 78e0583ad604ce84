"""The stored rows of some pairs, such as those of one policy, whose matrix is A times smaller than the model's."""

from sparsemdp.errors import ModelError
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.factored.expansion import build_rows, convert_matrix
from sparsemdp.model.factored.factors import FactoredData
from sparsemdp.operators.factored.planning import list_value_axes
from sparsemdp.runtime.arrays import Int64Array


def build_pair_matrix(data: FactoredData, pairs: Int64Array, threads: int) -> GroupedCSR | None:
    """Return one row per index state · A + action, or None if they do not fit in memory."""
    pair_variables = data.state_variables + data.action_variables
    try:
        matrix = build_rows(pairs, pair_variables, data.factors, list_value_axes(data), data.sizes)
    except ModelError:
        return None
    return convert_matrix(matrix, threads)
