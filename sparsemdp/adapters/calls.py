"""One call of a public function on a factored model."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from sparsemdp.adapters import matrix_free
from sparsemdp.adapters.policy_model import get_policy_model
from sparsemdp.adapters.solutions import attach_model
from sparsemdp.errors import ConvergenceError, ModelError
from sparsemdp.model.dispatch import is_factored
from sparsemdp.model.factored.arguments import convert_argument
from sparsemdp.model.factored.explicit_forms import expand_models, get_expansion
from sparsemdp.model.factored.mdp import FactoredMDP
from sparsemdp.operators import one_step
from sparsemdp.runtime.control import Interrupted
from sparsemdp.solvers import average, cumulative, horizon
from sparsemdp.solvers.factored.expansion import should_expand


class _Adapter(NamedTuple):
    """How a public function treats a factored model. By default, it reads the matrix of its policy or of the model."""

    matrix_free_function: Callable[..., Any] | None = None
    takes_model_list: bool = False
    reads_all_pairs: bool = False  # Even if it has a policy.
    output_parameter: str | None = None  # Must receive the caller's array, not a converted copy.


_ADAPTERS = {
    inspect.unwrap(function): adapter
    for function, adapter in list[tuple[Callable[..., Any], _Adapter]](
        [
            (cumulative.solve, _Adapter(matrix_free.solve)),
            (cumulative.evaluate, _Adapter(matrix_free.evaluate)),
            (average.solve_average, _Adapter(matrix_free.solve_average)),
            (average.evaluate_average, _Adapter(matrix_free.evaluate_average)),
            (horizon.solve_horizon, _Adapter(matrix_free.solve_horizon, takes_model_list=True)),
            (horizon.evaluate_horizon, _Adapter(matrix_free.evaluate_horizon, takes_model_list=True)),
            (one_step.bellman, _Adapter(matrix_free.bellman)),
            (one_step.greedy, _Adapter(matrix_free.greedy)),
            (one_step.q_values, _Adapter(matrix_free.q_values)),
            (one_step.state_values, _Adapter(matrix_free.state_values, reads_all_pairs=True)),
            (one_step.bellman_q, _Adapter(matrix_free.bellman_q, reads_all_pairs=True)),
            (one_step.sweep, _Adapter(output_parameter="values")),
        ]
    )
}


def call_with_factored_model(
    function: Callable[..., Any],
    mdp: FactoredMDP | Sequence[FactoredMDP],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Return the result of `function`, which takes an explicit model, for `mdp`."""
    try:
        bound_arguments = inspect.signature(function).bind(mdp, *args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{function.__name__}() {error}") from None
    bound_arguments.apply_defaults()
    _, *items = bound_arguments.arguments.items()
    adapter = _ADAPTERS.get(function, _Adapter())
    if not (isinstance(mdp, FactoredMDP) or adapter.takes_model_list):
        raise TypeError(f"{function.__name__} takes one model, not a {type(mdp).__name__}.")
    models = [mdp] if isinstance(mdp, FactoredMDP) else _validate_models(mdp)
    arguments = {
        name: value if name == adapter.output_parameter else convert_argument(models[0], name, value)
        for name, value in items
    }
    try:
        return attach_model(_call_on_smallest_form(function, adapter, mdp, arguments), *models)
    except (ConvergenceError, Interrupted) as error:
        error.solution = attach_model(error.solution, *models)
        raise


def _validate_models(mdp: Sequence[FactoredMDP]) -> Sequence[FactoredMDP]:
    for index, model in enumerate(mdp):
        if not isinstance(model, FactoredMDP):
            raise TypeError(f"mdp[{index}] must be a FactoredMDP like mdp[0], not {type(model).__name__}.")
        if _list_grids(model) != _list_grids(mdp[0]):
            raise ModelError(f"mdp[{index}] and mdp[0] must have the same state and action variables and grids.")
    return mdp


def _list_grids(mdp: FactoredMDP) -> list[list[tuple[str, list[Any]]]]:
    return [[(name, grid.tolist()) for name, grid in grids.items()] for grids in (mdp.state_grids, mdp.action_grids)]


def _call_on_smallest_form(
    function: Callable[..., Any], adapter: _Adapter, mdp: FactoredMDP | Sequence[FactoredMDP], arguments: dict[str, Any]
) -> Any:
    """Use the first that suffices: the factors, the matrix of the policy, or the matrix of the model."""
    is_large = not all(should_expand(model.factored_data) for model in ([mdp] if is_factored(mdp) else set(mdp)))
    matrix_free_function = adapter.matrix_free_function if is_large else None
    if matrix_free_function and (result := matrix_free_function(mdp, **arguments)) is not None:
        return result
    if not isinstance(mdp, FactoredMDP):
        return function(expand_models(mdp), **arguments)
    if is_large and arguments.get("policy") is not None and not adapter.reads_all_pairs:
        return function(get_policy_model(mdp, arguments["policy"], arguments.get("threads")), **arguments)
    return function(get_expansion(mdp), **arguments)
