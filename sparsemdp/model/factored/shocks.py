"""Shocks: their values, and their probabilities given other variables."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import ModelError
from sparsemdp.model.construction.rows import ROW_SUM_TOLERANCE
from sparsemdp.model.construction.vectors import convert_to_float64
from sparsemdp.model.factored.chunks import Indices, get_shape
from sparsemdp.model.factored.factors import Table
from sparsemdp.model.factored.formulas import Domains, Formula
from sparsemdp.model.factored.grids import read_vector
from sparsemdp.runtime.arrays import Float64Array, Mask

MAX_TAIL_MASS = 1e-16
_MAX_SUPPORT_RADIUS = 2**21  # Values on each side of the median of a scipy distribution.


class Shock:
    """A conditional distribution. A row of `table` may be invalid, provided that no available pair reads it."""

    def __init__(self, table: Table) -> None:
        self.table = table  # The user's probabilities. The last variable is the shock.
        self.name, self.parents = table.variables[-1], table.variables[:-1]

    @cached_property
    def is_invalid(self) -> Table:
        values = self.table.values
        with np.errstate(all="ignore"):
            return Table(self.parents, np.asarray(~(is_unit_sum(values.sum(-1)) & (values >= 0).all(-1))))

    @cached_property
    def probabilities(self) -> Table:
        """The normalised rows, with a uniform distribution instead of each invalid one."""
        values = np.where(self.is_invalid.values[..., None], 1.0, self.table.values)
        return Table(self.table.variables, values / values.sum(-1, keepdims=True))

    def describe_row(self, indices: Indices, domains: Domains) -> str:
        """Return why the row at the scalar `indices` is invalid."""
        row = self.table.values[tuple(indices[name] for name in self.parents)]
        if (is_invalid := ~(np.isfinite(row) & (row >= 0))).any():
            value = domains[self.name].item(is_invalid.argmax())
            return f"shocks[{self.name!r}] has the invalid probability {row[is_invalid][0]} for the value {value!r}"
        return f"the probabilities of shocks[{self.name!r}] sum to {row.sum():.10g} instead of 1"


def is_unit_sum(row_sums: Float64Array) -> Mask:
    return np.abs(row_sums - 1) <= ROW_SUM_TOLERANCE * (1 + 1e-9)  # Accepts 3 × 0.333333, as exact arithmetic would.


def read_support(specification: Any, name: str) -> tuple[NDArray[Any], Any]:
    """Return the values of the shock `name`, and its probabilities as a vector or a function."""
    description = f"shocks[{name!r}]"
    if isinstance(specification, tuple | list) and len(specification) == 2:
        return read_vector(specification[0], f"the values of {description}"), specification[1]
    if hasattr(specification, "pmf") and hasattr(specification, "support"):
        try:
            return _tabulate_distribution(specification, description)
        except TypeError as cause:
            raise ModelError(f"{description} must be frozen with scalar parameters, as in poisson(5).") from cause
    hint = " Discretise a continuous distribution first." if hasattr(specification, "pdf") else ""
    if callable(specification) and not hint:
        hint = f" To depend on a variable x, pass (values, lambda {name}, x: the probability of {name} given x)."
    raise ModelError(
        f"{description} must be a frozen discrete scipy.stats distribution or (values, probabilities), but has type "
        f"{type(specification).__name__}.{hint}"
    )


def tabulate_shock(name: str, probabilities: Any, domains: Domains) -> Shock:
    description = f"the probabilities of shocks[{name!r}]"
    if callable(probabilities):
        variables, values = Formula(probabilities, f"shocks[{name!r}]", domains).tabulate()
        values = np.moveaxis(values, variables.index(name), -1) if name in variables else values[..., None]
        variables = (*(other for other in variables if other != name), name)
        shape = get_shape(variables, {other: len(domains[other]) for other in variables})
        values = np.broadcast_to(convert_to_float64(values, description), shape)
    else:
        variables, values = (name,), convert_to_float64(probabilities, description)
        if values.shape != domains[name].shape:
            raise ModelError(f"{description} have shape {values.shape}, expected {domains[name].shape} as its values.")
    shock = Shock(Table(variables, np.array(values, order="C")))
    if not shock.parents and shock.is_invalid.values:
        raise ModelError(f"{shock.describe_row({}, domains)}.")
    return shock


def _tabulate_distribution(distribution: Any, description: str) -> tuple[NDArray[Any], Float64Array]:
    lower, upper = (float(bound) for bound in distribution.support())
    if not lower <= upper:
        raise ModelError(f"{description} has invalid parameters: its support is ({lower}, {upper}).")
    family = getattr(distribution, "dist", distribution)
    if hasattr(family, "xk"):  # rv_discrete(values=...), whose values need not be consecutive.
        values, probabilities = family.xk + (lower - family.xk[0]), np.asarray(family.pk, np.float64)
    else:
        values, probabilities = _enumerate_support(distribution, lower, upper, description)
    if np.isinf(upper):
        values, probabilities = _lump_tail(values, probabilities)
    if np.isinf(lower):
        values, probabilities = (array[::-1] for array in _lump_tail(values[::-1], probabilities[::-1]))
    values, probabilities = values[probabilities != 0], probabilities[probabilities != 0]
    return values.astype(np.int64 if (values % 1 == 0).all() else np.float64), probabilities


def _enumerate_support(
    distribution: Any, lower: float, upper: float, description: str
) -> tuple[Float64Array, Float64Array]:
    """Return all values of a finite support, and of an infinite one until the remaining mass is negligible."""
    center = lower if np.isfinite(lower) else float(distribution.median())
    radius = int(upper - lower) if np.isfinite(upper - lower) else 128
    while radius <= _MAX_SUPPORT_RADIUS:
        offsets = np.arange(max(-radius, lower - center), min(radius, upper - center) + 1)
        probabilities = distribution.pmf(center + offsets)
        outer_mass = probabilities[2 * np.abs(offsets) > radius].sum()
        if np.isfinite(upper - lower) or (outer_mass < MAX_TAIL_MASS and probabilities.sum() > 0.5):
            return center + offsets, probabilities
        radius *= 2
    raise ModelError(
        f"{description} needs over {_MAX_SUPPORT_RADIUS // 2:,} values for a tail mass below {MAX_TAIL_MASS}. "
        "Truncate it, and pass (values, probabilities)."
    )


def _lump_tail(values: Float64Array, probabilities: Float64Array) -> tuple[Float64Array, Float64Array]:
    tail_masses = np.cumsum(probabilities[::-1])[::-1]
    count = np.count_nonzero(tail_masses >= MAX_TAIL_MASS)
    return values[:count], np.append(probabilities[: count - 1], tail_masses[count - 1])
