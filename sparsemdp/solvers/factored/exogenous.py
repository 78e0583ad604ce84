"""The exogenous variables, whose Markov chain depends on no action and no other variable.

Every policy maps a function of them to another such function, by that small chain. So this part of a residual is solved
exactly, by aggregation, and a slow or periodic chain does not delay the iteration. It changes no greedy action.
"""

import math

import numpy as np

from sparsemdp.graph import Graph
from sparsemdp.linalg.elimination import factor_gth
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.factored.chunks import count_configurations, get_shape
from sparsemdp.model.factored.expansion import build_rows, convert_matrix
from sparsemdp.model.factored.factors import NEXT_SUFFIX, Factor, FactoredData
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.control import Control
from sparsemdp.runtime.tuning import get_tuning


def choose_solver_discount(csr: GroupedCSR, discount: float) -> float | None:
    """Return a discount below 1 at which to solve the chain `csr`. Later iterations correct for the difference.

    Return None for several recurrent classes without a discount, since their corrections would be unbounded.
    """
    if discount < 1:
        return discount
    is_unichain = Graph(csr).find_end_components()[0].count == 1
    return 1 - get_tuning().factored_average_discount_complement if is_unichain else None


class ExogenousChain:
    """Without exogenous variables, it has one state, which stands for the constant functions."""

    def __init__(self, data: FactoredData, discount: float, control: Control) -> None:
        variables, self._factorization = _select_variables(data), None
        if (state_count := count_configurations(variables, data.sizes)) > 1:
            next_variables = [data.copies.get(name + NEXT_SUFFIX, name + NEXT_SUFFIX) for name in variables]
            factors = [factor for factor in data.factors if factor.outputs[0] in next_variables]
            csr = convert_matrix(build_rows(np.arange(state_count), variables, factors, next_variables, data.sizes), 1)
            if (solver_discount := choose_solver_discount(csr, discount)) is not None:
                self._factorization = factor_gth(csr, csr.state_indptr[:-1], solver_discount, control)
        self.is_trivial = self._factorization is None
        self._shape = get_shape(data.state_variables, data.sizes)
        self._other_axes = tuple(
            axis for axis, name in enumerate(data.state_variables) if self.is_trivial or name not in variables
        )
        self._other_count = math.prod(self._shape[axis] for axis in self._other_axes)

    def compute_means(self, vector: Float64Array) -> Float64Array:
        """Return the mean for each state of the chain, with an axis for every state variable."""
        return np.asarray(
            np.add.reduce(vector.reshape(self._shape), self._other_axes, keepdims=True) / self._other_count
        )

    def add_function(self, vector: Float64Array, function: Float64Array, out: Float64Array) -> None:
        """Write `vector` plus a `function` of the chain's state, which has the shape of the means."""
        np.add(vector.reshape(self._shape), function, out=out.reshape(self._shape))

    def add_later_steps(self, vector: Float64Array, rewards: Float64Array) -> None:
        """Add in place Σ (γP)^k·`rewards` over k ≥ 1, up to a constant. `rewards` has the shape of the means."""
        if self._factorization is not None:
            rhs, values = (rewards - rewards.mean()).ravel(), np.empty(rewards.size)
            self._factorization.solve(rhs, values)
            self.add_function(vector, (values - values.mean() - rhs).reshape(rewards.shape), vector)


def _select_variables(data: FactoredData) -> list[str]:
    """Return state variables whose next values depend only on each other, and whose chain is cheap to solve."""
    factor_of = {output: factor for factor in data.factors for output in factor.outputs}

    def list_dependencies(name: str) -> list[str]:
        factor: Factor | None = factor_of.get(name + NEXT_SUFFIX)
        if factor is None:
            return [data.copies[name + NEXT_SUFFIX]]
        return [*factor.parents, *(output.removesuffix(NEXT_SUFFIX) for output in factor.outputs)]

    variables, tuning = list(data.state_variables), get_tuning()
    max_count = math.sqrt(tuning.factored_max_exogenous_entries_per_state * count_configurations(variables, data.sizes))
    while True:
        if excluded := [name for name in variables if not set(list_dependencies(name)).issubset(variables)]:
            variables.remove(excluded[0])
        elif count_configurations(variables, data.sizes) > min(max_count, tuning.factored_max_exogenous_states):
            variables.remove(max(variables, key=data.sizes.__getitem__))
        else:
            return variables
