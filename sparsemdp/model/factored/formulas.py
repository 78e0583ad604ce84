"""The user's vectorised functions, whose parameter names declare the variables that they read."""

import difflib
import functools
import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import ModelError
from sparsemdp.model.factored.chunks import Indices, check_table_size, get_shape, map_chunks
from sparsemdp.model.factored.factors import Table
from sparsemdp.model.factored.grids import widen_dtype

type Function = Callable[..., Any]
type Domains = Mapping[str, NDArray[Any]]  # The values of each variable and shock.

_UFUNC_BUFFER_SIZE = 1024  # numpy copies a broadcast operand whose last axis is shorter. `errstate` restores it.
_VECTORIZATION_ADVICE = (
    "It must be vectorised: it receives broadcastable numpy arrays, and must treat each element separately. Use "
    "np.where, np.minimum, np.maximum, & and | instead of if, min, max, and, or."
)


@dataclass(frozen=True)
class _DeclaredFunction:
    inputs: tuple[str, ...]
    function: Function

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


def declare_inputs(inputs: Iterable[str], function: Function) -> Function:
    """Declare the variables that a function of a `FactoredMDP` reads, when a program generates their names.

    `function` receives them as positional arguments, in the order of `inputs`.

    Examples
    --------
    >>> total_stock = declare_inputs([f"stock_{age}" for age in range(3)], lambda *stock: sum(stock))
    """
    return _DeclaredFunction((inputs,) if isinstance(inputs, str) else tuple(inputs), function)


class Formula:
    """A function that has been checked on a few points. `variables` are the inputs on which its result depends."""

    def __init__(self, function: Any, description: str, domains: Domains) -> None:
        if not callable(function):
            raise ModelError(f"{description} must be a function, but has type {type(function).__name__}.")
        if isinstance(function, np.vectorize) and function.otypes is None:
            # It would cast every result to the type of the first, which truncates floats after an integer.
            function = np.vectorize(function.pyfunc, otypes=[object])
        self.description, self._function, self._domains = description, function, domains
        self._positional, self._keywords = _find_inputs(function, description, domains)
        inputs = [name for name in domains if name in self._positional + self._keywords]
        self.variables = tuple(name for name in inputs if self._probe_input(name, inputs))
        self._ignored = [name for name in inputs if name not in self.variables]
        if not inputs and (results := [repr(self.evaluate({}).item()) for _ in range(2)])[0] != results[1]:
            raise ModelError(f"{description} gives {' and then '.join(results)}. Random numbers belong in shocks.")

    def evaluate(self, indices: Indices) -> NDArray[Any]:
        """Return the results at `indices`, as a broadcastable array."""
        shape = np.broadcast_shapes((1,), *(indices[name].shape for name in self.variables))
        arguments = {
            name: self._domains[name][indices[name]].reshape(1, *_pad_shape(indices[name], shape))
            for name in self.variables
        }
        # The ignored inputs vary along axis 0, so the shape of the result shows if one is read after all.
        arguments |= {name: self._domains[name][[0, -1]].reshape(2, *(1,) * len(shape)) for name in self._ignored}
        return self._call(arguments, (1, *shape))[0, ...]

    def tabulate(self) -> Table:
        sizes = {name: len(self._domains[name]) for name in self.variables}
        check_table_size(self.description, self.variables, sizes, 16)
        values, stop = None, 0
        for part in map_chunks(lambda chunk: chunk.flatten(self.evaluate(chunk.indices)), self.variables, sizes):
            if values is None:
                values = np.empty(math.prod(sizes.values()), part.dtype)
            values = values.astype(np.result_type(values, part), copy=False)
            values[stop : (stop := stop + len(part))] = part
        assert values is not None
        return Table(self.variables, values.reshape(get_shape(self.variables, sizes)))

    def _probe_input(self, name: str, inputs: list[str]) -> bool:
        """Return whether the result depends on `name`. Raise ModelError unless the function is elementwise in it."""

        def call_with(values: NDArray[Any]) -> NDArray[Any]:
            arguments = {other: self._domains[other][[-1]][None] for other in inputs} | {name: values[None].copy()}
            return self._call(arguments, (1, len(values)))[0, ...]

        domain = self._domains[name]
        points = domain[[0, len(domain) // 2, -1]]
        results = call_with(points)
        for point, actual in zip(points[:, None], np.broadcast_to(results, 3), strict=True):
            expected = call_with(point)[0]
            are_numbers = not (isinstance(actual, str) or isinstance(expected, str))
            if not (actual == expected or (are_numbers and np.isclose(actual, expected, equal_nan=True))):
                raise ModelError(
                    f"{self.description} gives {expected.item()!r} for {name}={point.item()!r} alone, but "
                    f"{actual.item()!r} within an array.\n{_VECTORIZATION_ADVICE} Random numbers belong in shocks."
                )
        return len(results) > 1

    def _call(self, arguments: Mapping[str, NDArray[Any]], shape: tuple[int, ...]) -> NDArray[Any]:
        """Return the result with the rank of `shape`, to which it must broadcast."""
        try:
            with np.errstate(all="ignore"):  # Results may be invalid where a pair is unavailable.
                np.setbufsize(_UFUNC_BUFFER_SIZE)
                result = self._function(
                    *(arguments[name] for name in self._positional),
                    **{name: arguments[name] for name in self._keywords},
                )
            array = np.asarray(result)
            if array.dtype.kind in "OT":
                array = np.array(array.tolist())
        except MemoryError:
            raise
        except Exception as cause:
            advice = f"\n{_VECTORIZATION_ADVICE}" if isinstance(cause, TypeError | ValueError) else ""
            raise ModelError(f"{self.description} raised {type(cause).__name__}: {cause}{advice}") from cause
        if array.dtype.kind not in "biufU":
            returned = "None" if result is None else f"dtype {array.dtype}"
            raise ModelError(f"{self.description} returned {returned}, expected real numbers, Booleans or strings.")
        if np.ma.is_masked(result):
            raise ModelError(f"{self.description} returned a masked array. Exclude pairs with available= instead.")
        if array.ndim == 0:
            array = array.reshape((1,) * len(shape))
        if array.ndim != len(shape) or any(
            size not in (1, full) for size, full in zip(array.shape, shape, strict=True)
        ):
            raise ModelError(
                f"{self.description} returned shape {array.shape}, expected {shape}.\n{_VECTORIZATION_ADVICE}"
            )
        return array if array.dtype.kind == "b" else widen_dtype(array)


def _pad_shape(array: NDArray[Any], shape: tuple[int, ...]) -> tuple[int, ...]:
    return (1,) * (len(shape) - array.ndim) + array.shape


def read_formulas(functions: Any, name: str, domains: Domains) -> list[Formula]:
    """Convert the argument `name`, which is a function or a list of functions."""
    if callable(functions):
        return [Formula(functions, name, domains)]
    if not isinstance(functions, list | tuple):
        raise ModelError(f"{name} must be a function or a list of functions, but has type {type(functions).__name__}.")
    return [Formula(function, f"{name}[{index}]", domains) for index, function in enumerate(functions)]


def tabulate_condition(formula: Formula) -> Table:
    table = formula.tabulate()
    if table.values.dtype.kind != "b":
        raise ModelError(f"{formula.description} returned dtype {table.values.dtype}, expected Booleans.")
    return table


def _find_inputs(function: Function, description: str, domains: Domains) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the variables that `function` receives by position, and those that it receives by keyword."""
    positional, keywords = _read_signature(function, description, domains)
    for name in positional + keywords:
        if name not in domains:
            hint = "".join(f" Did you mean {match!r}?" for match in difflib.get_close_matches(str(name), domains, 1))
            raise ModelError(f"{description} has the parameter {name!r}, but can read only {', '.join(domains)}.{hint}")
    return positional, keywords


def _read_signature(function: Function, description: str, domains: Domains) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if isinstance(function, _DeclaredFunction):
        return function.inputs, ()
    advice = "Name one parameter after each variable that it reads, or use declare_inputs."
    try:
        parameters = inspect.signature(
            function.pyfunc if isinstance(function, np.vectorize) else function
        ).parameters.values()
    except (TypeError, ValueError) as cause:
        raise ModelError(f"{description} has no signature. {advice}") from cause
    named = [item for item in parameters if item.kind not in (item.VAR_POSITIONAL, item.VAR_KEYWORD)]
    bound_names = function.keywords if isinstance(function, functools.partial) else {}
    inputs = [
        item for item in named if item.default is item.empty or (item.name in domains and item.name not in bound_names)
    ]
    if len(named) < len(parameters) and not inputs:
        raise ModelError(f"{description} has only variadic parameters. {advice}")
    return (
        tuple(item.name for item in inputs if item.kind is item.POSITIONAL_ONLY),
        tuple(item.name for item in inputs if item.kind is not item.POSITIONAL_ONLY),
    )
