"""The text summary and the JSON output of `solve` and `evaluate`."""

from dataclasses import dataclass

import numpy as np

from sparsemdp.cli.criteria import SolverCall
from sparsemdp.cli.formatting import (
    format_count,
    format_model_size,
    format_terminal_rows,
    get_model_size,
    get_terminal_labels,
    print_json,
    print_rows,
)
from sparsemdp.cli.models import LoadedModel
from sparsemdp.model.dispatch import Model, is_factored
from sparsemdp.runtime.arrays import Int64Array
from sparsemdp.runtime.control import format_upper_bound
from sparsemdp.solution import SolutionBase

_MAX_UNABRIDGED_STATES = 12
_ABRIDGED_GROUP_STATES = 3  # An abridged summary lists this many initial, first and last states.


@dataclass(frozen=True)
class Report:
    model: LoadedModel
    call: SolverCall
    solution: SolutionBase
    elapsed_seconds: float
    stop_reason: str | None = None  # Why the tolerance was not met.

    @property
    def bias_error_bound(self) -> float | None:
        """None unless the criterion is the average reward."""
        return getattr(self.solution, "bias_error_bound", None)

    def print_json(self, selected_states: Int64Array | None) -> None:
        document = {
            "model": {"name": self.model.name} | get_model_size(self.model.mdp),
            "terminal_states": get_terminal_labels(self.model.mdp),
            "question": {"description": self.call.describe_criterion()} | self.call.parameters,
            "method": self.solution.method,
            "iterations": self.solution.iterations,
            "seconds": self.elapsed_seconds,
            "error_bound": self.solution.error_bound,
            "bias_error_bound": self.bias_error_bound,
            "stopped": self.stop_reason,
            "table": self.solution.to_columns(selected_states),
        }
        print_json(document)

    def print_summary(self, selected_states: Int64Array | None) -> None:
        solution, seconds = self.solution, self.elapsed_seconds
        rows = [
            ("model", f"{self.model.name}: {format_model_size(get_model_size(self.model.mdp))}"),
            *format_terminal_rows(self.model.mdp),
            ("criterion", self.call.describe_criterion()),
            ("method", f"{solution.method}, {format_count(solution.iterations, 'iteration')}"),
            ("time", f"{seconds:,.2f} s" if seconds >= 1 else f"{1000 * seconds:.1f} ms"),
            ("error bound", format_upper_bound(solution.error_bound) + " (stopped early)" * bool(self.stop_reason)),
        ]
        if self.bias_error_bound is not None:
            rows.append(("bias error bound", format_upper_bound(self.bias_error_bound)))
        print_rows(rows)
        print()

        states = self._select_default_states() if selected_states is None else selected_states
        columns = solution.to_columns(states, steps=1)
        cells = [[name, *map(_format_cell, column.tolist())] for name, column in columns.items()]
        print_rows(list(zip(*cells, strict=True)), [column.dtype.kind in "iuf" for column in columns.values()])
        if selected_states is None and len(states) < solution.mdp.n_states:
            print(f"... and {format_count(solution.mdp.n_states - len(states), 'more state')}")

    def _select_default_states(self) -> Int64Array:
        """Return all states of a small model; otherwise a few initial states, then the first and the last states."""
        mdp: Model = self.solution.mdp
        if mdp.n_states <= _MAX_UNABRIDGED_STATES:
            return np.arange(mdp.n_states)
        is_initial = False if is_factored(mdp) else mdp.sets.get("init", False)
        initial_states = np.flatnonzero(is_initial)[:_ABRIDGED_GROUP_STATES].tolist()
        first_states = range(_ABRIDGED_GROUP_STATES)
        last_states = range(mdp.n_states - _ABRIDGED_GROUP_STATES, mdp.n_states)
        return np.array(list(dict.fromkeys([*initial_states, *first_states, *last_states])))


def _format_cell(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)
