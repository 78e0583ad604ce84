"""The factored model: named variables, shocks and formulas, stored as small tables."""

from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsemdp.model.factored.availability import check_defined_transitions, count_available_pairs, tabulate_conditions
from sparsemdp.model.factored.chunks import gather_entries
from sparsemdp.model.factored.expansion import expand_model
from sparsemdp.model.factored.factors import FactoredData
from sparsemdp.model.factored.formulas import Formula, Function, tabulate_condition
from sparsemdp.model.factored.grids import ProductSpace
from sparsemdp.model.factored.network import Network, read_network
from sparsemdp.model.factored.rewards import read_rewards, tabulate_reward
from sparsemdp.model.factored.serialization import VectorReader, decode_model, encode_model
from sparsemdp.model.factored.transitions import TransitionPlan
from sparsemdp.model.labels import Labels
from sparsemdp.model.mdp import MDP
from sparsemdp.runtime.arrays import Mask


class FactoredMDP:
    """A Markov decision process given by variables, shocks and formulas: immutable, picklable, and validated.

    A function's parameter names declare the variables that it reads. It is called on broadcastable numpy arrays of
    their values, during construction only, and for a large table by several threads at once.

    Parameters
    ----------
    states, actions
        Name → grid: a range, a vector of numbers, or a list of strings. Indices run in C order over the dict.
    transitions
        State variable → a function that gives its next value, or a stochastic matrix for an exogenous Markov chain.
        A value between two points of a float grid is split linearly between them.
    rewards
        A function, or a list of functions whose results add up.
    shocks
        Name → a frozen discrete `scipy.stats` distribution, or (values, probabilities). The probabilities may be a
        function of this shock and of other variables. Functions that read the same shock see the same draw.
    available
        A function of state and action variables, or a list of them that must all hold. The results of other
        functions are not read where a pair is unavailable.
    intermediates
        Name → (grid, function): a value within the period, which other functions read by name.

    Raises
    ------
    ModelError
        If an argument is invalid, or a table exceeds the memory. The message names the variable, value and inputs.

    Examples
    --------
    >>> import numpy as np
    >>> from sparsemdp import FactoredMDP
    >>> mdp = FactoredMDP(
    ...     states={"stock": range(4)},
    ...     actions={"order": range(3)},
    ...     shocks={"demand": ([0, 1], [0.25, 0.75])},
    ...     transitions={"stock": lambda stock, order, demand: np.maximum(stock - demand, 0) + order},
    ...     rewards=[lambda stock, demand: 5 * np.minimum(stock, demand), lambda order: -2 * order],
    ...     available=lambda stock, order: stock + order <= 3,
    ... )
    >>> mdp
    FactoredMDP(4 states of stock; 3 actions of order; 9 pairs)
    >>> mdp.to_sparse()
    MDP(4 states, 9 pairs, 15 transitions)
    """

    factored_data: FactoredData  # Internal, like `network`: the solvers read these.
    network: Network
    n_pairs: int

    def __init__(
        self,
        *,
        states: Mapping[str, Any],
        actions: Mapping[str, Any],
        transitions: Mapping[str, Any],
        rewards: Function | Sequence[Function],
        shocks: Mapping[str, Any] | None = None,
        available: Function | Sequence[Function] | None = None,
        intermediates: Mapping[str, tuple[Any, Function]] | None = None,
    ) -> None:
        network = read_network(
            states, actions, {} if shocks is None else shocks, {} if intermediates is None else intermediates
        )
        reward_formulas, plan = read_rewards(network, rewards), TransitionPlan(network, transitions)
        masks = tabulate_conditions(network, available)
        pair_count = count_available_pairs(network, masks)
        factors, copies, undefined_rows = plan.tabulate(masks)
        terms = tuple(tabulate_reward(network, formula, masks, factors) for formula in reward_formulas)
        self._initialize(network, network.assemble_data(factors, copies, terms, masks, undefined_rows), pair_count)

    @classmethod
    def from_manifest(cls, manifest: Any, read: VectorReader) -> FactoredMDP:
        """Validate and wrap the output of `encode_model`. For use inside the package."""
        mdp = cls.__new__(cls)
        mdp._restore(manifest, read)
        return mdp

    def _restore(self, manifest: Any, read: VectorReader) -> None:
        network, data = decode_model(manifest, read)
        self._initialize(network, data, count_available_pairs(network, data.available))

    def _initialize(self, network: Network, data: FactoredData, pair_count: int) -> None:
        for table in data.rewards + data.available + data.undefined_rows:
            table.values.setflags(write=False)
        for _, _, matrix in data.factors:
            matrix.has_canonical_format = True
            for array in matrix.indptr, matrix.indices, matrix.data:
                array.setflags(write=False)
        for values in network.domains.values():
            values.setflags(write=False)
        vars(self).update(network=network, factored_data=data, n_pairs=pair_count)

    @property
    def state_grids(self) -> Mapping[str, NDArray[Any]]:
        """The values of each state variable."""
        return MappingProxyType(_get_grids(self.network.states))

    @property
    def action_grids(self) -> Mapping[str, NDArray[Any]]:
        """The values of each action variable."""
        return MappingProxyType(_get_grids(self.network.actions))

    @property
    def state_shape(self) -> tuple[int, ...]:
        """The grid size of each state variable: `values.reshape(state_shape)` is the value tensor."""
        return self.network.states.shape

    @property
    def action_shape(self) -> tuple[int, ...]:
        return self.network.actions.shape

    @property
    def n_states(self) -> int:
        return self.network.states.size

    @property
    def n_actions(self) -> int:
        return self.network.actions.size

    def state_number(self, label: Hashable) -> int:
        """Return the index of a state, given as a tuple of grid values or as the bare value of the only variable."""
        return self.network.states.find_index(label)

    def action_number(self, label: Hashable) -> int:
        """Return the index of an action, given as in `state_number`."""
        return self.network.actions.find_index(label)

    def decode_states(self, indices: ArrayLike | None = None) -> dict[str, NDArray[Any]]:
        """Return the value of each state variable at the state `indices`, by default at all states."""
        return self.network.states.get_columns(indices)

    def decode_actions(self, indices: ArrayLike | None = None) -> dict[str, NDArray[Any]]:
        """Return the value of each action variable at the action `indices`, such as a policy."""
        return self.network.actions.get_columns(indices)

    def select_states(self, condition: Function, name: str = "condition") -> Mask:
        """Return the mask of the states that satisfy a vectorised function of the state variables.

        Error messages refer to the function as `name`.
        """
        space = self.network.states
        table = tabulate_condition(Formula(condition, name, _get_grids(space)))
        indices = dict(zip(space.variables, np.indices(space.shape, sparse=True), strict=True))
        return np.broadcast_to(gather_entries(table, indices), space.shape).flatten()

    def with_rewards(
        self, rewards: Function | Sequence[Function], *, available: Function | Sequence[Function] | None = None
    ) -> FactoredMDP:
        """Return a model with other rewards, which shares the transition factors of this one.

        `available`, if given, replaces the conditions of this model; `[]` removes them. It may admit any pair whose
        transition is valid.
        """
        network, data, pair_count = self.network, self.factored_data, self.n_pairs
        formulas = read_rewards(network, rewards)
        if available is not None:
            data = data._replace(available=tabulate_conditions(network, available))
            pair_count = count_available_pairs(network, data.available)
            check_defined_transitions(network, data)
        terms = tuple(tabulate_reward(network, formula, data.available, data.factors) for formula in formulas)
        mdp = type(self).__new__(type(self))
        mdp._initialize(network, data._replace(rewards=terms), pair_count)
        return mdp

    def to_sparse(self) -> MDP:
        """Return the equivalent `MDP`, with the same state and action indices and their labels.

        Raises
        ------
        ModelError
            If it does not fit in memory. The message gives its size.
        """
        model_data = expand_model(self.factored_data, self.n_pairs)
        labels = Labels(self.network.states.list_labels(), self.network.actions.list_labels())
        return MDP.from_model_data(model_data, labels, None)

    def __repr__(self) -> str:
        states, actions = (
            f"{space.size:,} {space.kind}s of {', '.join(space.variables)}"
            for space in (self.network.states, self.network.actions)
        )
        return f"FactoredMDP({states}; {actions}; {self.n_pairs:,} pairs)"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"a FactoredMDP is immutable: build a new one rather than set {name}.")

    def __delattr__(self, name: str) -> NoReturn:
        raise AttributeError(f"a FactoredMDP is immutable: {name} cannot be deleted.")

    def __copy__(self) -> FactoredMDP:
        return self

    def __deepcopy__(self, memo: object) -> FactoredMDP:
        return self

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
        """Pickle plain arrays, not internal classes or scipy objects, so later releases can read them."""
        return encode_model(self.network, self.factored_data)

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, NDArray[Any]]]) -> None:
        self._restore(state[0], state[1].__getitem__)


def _get_grids(space: ProductSpace) -> dict[str, NDArray[Any]]:
    return {name: grid.values for name, grid in space.grids.items()}
