"""The tabulated form of a factored model: a dynamic Bayesian network whose shocks have been summed out.

A variable is a state variable, an action variable, an intermediate, or the next value of a state variable, whose name
is that of the state variable followed by `NEXT_SUFFIX`. Tables and factors index each variable by grid position, and
several variables in C order. The exact model has every factor row divided by its exact sum.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import scipy.sparse as sp
from numpy.typing import NDArray

NEXT_SUFFIX = "'"


class Factor(NamedTuple):
    """The joint distribution of `outputs` given `parents`. Every row sums to 1 up to rounding, even if unreachable."""

    parents: tuple[str, ...]  # State variables, action variables, and intermediates that earlier factors output.
    outputs: tuple[str, ...]  # Intermediates and next values.
    matrix: sp.csr_array  # Parent configurations × output configurations, in canonical format.


class Table(NamedTuple):
    """A function of some variables, with one axis for each."""

    variables: tuple[str, ...]
    values: NDArray[Any]


class FactoredData(NamedTuple):
    sizes: Mapping[str, int]  # The grid size of every variable.
    state_variables: tuple[str, ...]
    action_variables: tuple[str, ...]
    factors: tuple[Factor, ...]  # In topological order, and conditionally independent given their parents.
    # Each next value that no factor outputs, with the state, action or intermediate variable whose index it takes.
    copies: Mapping[str, str]
    # Finite float64 terms over state, action and intermediate variables. A pair's reward is their expected sum.
    rewards: tuple[Table, ...]
    # Boolean tables over state and action variables, all of which an available pair satisfies.
    available: tuple[Table, ...]
    # Masks of the parent configurations at which a transition was invalid. No available pair may reach them.
    undefined_rows: tuple[Table, ...] = ()
