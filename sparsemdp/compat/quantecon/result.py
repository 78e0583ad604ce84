"""The result of a solve. Its Markov chain is a QuantEcon object, so it is created on first access."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import scipy.sparse as sp
from numpy.typing import NDArray

from sparsemdp.errors import import_extra
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime.arrays import Float64Array


def create_markov_chain(transitions: Any, state_values: NDArray[Any] | None) -> Any:
    markov = import_extra("quantecon.markov", "bench", "The controlled Markov chain")
    return markov.MarkovChain(transitions, state_values=state_values)


class PendingChain:
    """A lazy proxy for a MarkovChain. It forwards attribute access, because `dict(result)` exposes it."""

    def __init__(
        self, rows: GroupedCSR | Float64Array, n_states: int, is_sparse: bool, state_values: NDArray[Any] | None
    ) -> None:
        self._rows = rows
        self._n_states = n_states
        self._sparse = is_sparse
        self._state_values = state_values

    @cached_property
    def chain(self) -> Any:
        if not isinstance(self._rows, GroupedCSR):
            return create_markov_chain(self._rows, self._state_values)
        matrix = sp.csr_matrix(self._rows.to_csr())[: self._n_states, : self._n_states]
        return create_markov_chain(matrix if self._sparse else matrix.toarray(), self._state_values)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.chain, name)

    def __repr__(self) -> str:
        return f"<Markov chain of {self._n_states} states>"


class DPSolveResult(dict[str, Any]):
    """A dict whose keys are also attributes.

    The keys are `v`, `sigma`, `num_iter`, `mc`, `state_values`, `action_values`, `method` and `max_iter`, with
    `epsilon` and `k` if the method accepts them.
    """

    @property
    def sigma_values(self) -> Any:
        """The policy as `action_values`, if those are set."""
        labels = self.get("action_values")
        return self["sigma"] if labels is None else labels[self["sigma"]]

    def __getitem__(self, key: str) -> Any:
        entry = super().__getitem__(key)
        return entry.chain if isinstance(entry, PendingChain) else entry

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def __delattr__(self, name: str) -> None:
        del self[name]

    def __dir__(self) -> Iterable[str]:
        return self.keys()

    def __repr__(self) -> str:
        width = max(map(len, self), default=0) + 1
        return "\n".join(f"{key:>{width}}: {entry!r}" for key, entry in self.items()) or "DPSolveResult()"
