"""A factored model as plain vectors and a JSON-compatible manifest, for files and pickles.

The manifest names the variables of each table. Decoding validates everything on which the kernels rely.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsemdp.errors import ModelError
from sparsemdp.model.factored.chunks import count_configurations, get_shape
from sparsemdp.model.factored.factors import NEXT_SUFFIX, Factor, FactoredData, Table
from sparsemdp.model.factored.grids import read_grid, read_vector
from sparsemdp.model.factored.network import Network, check_names, read_grids
from sparsemdp.model.factored.shocks import Shock

type VectorReader = Callable[[str], NDArray[Any]]

_MAX_ROW_SUM_ERROR = 1e-9  # Rows are stored normalised, so only rounding separates their sums from 1.


def encode_model(network: Network, data: FactoredData) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """Return the manifest, and the vectors by name."""
    vectors = {f"values.{name}": values for name, values in network.domains.items()}

    def encode_table(key: str, table: Table) -> list[str]:
        vectors[key] = table.values.reshape(-1)
        return list(table.variables)

    for index, (_, _, matrix) in enumerate(data.factors):
        vectors |= {f"factors.{index}.{part}": getattr(matrix, part) for part in ("indptr", "indices", "data")}
    manifest = {
        "states": list(data.state_variables),
        "actions": list(data.action_variables),
        "shocks": {name: encode_table(f"shocks.{name}", shock.table) for name, shock in network.shocks.items()},
        "intermediates": {
            name: encode_table(f"intermediates.{name}", table) for name, table in network.intermediates.items()
        },
        "factors": [{"parents": list(factor.parents), "outputs": list(factor.outputs)} for factor in data.factors],
        "copies": dict(data.copies),
        "rewards": [encode_table(f"rewards.{index}", table) for index, table in enumerate(data.rewards)],
        "available": [encode_table(f"available.{index}", table) for index, table in enumerate(data.available)],
        "undefined": [encode_table(f"undefined.{index}", table) for index, table in enumerate(data.undefined_rows)],
    }
    return manifest, vectors


def decode_model(manifest: Any, read: VectorReader) -> tuple[Network, FactoredData]:
    """Invert `encode_model`. Raise ModelError if the input is inconsistent."""
    try:
        network = _decode_network(manifest, read)
        return network, _decode_data(manifest, read, network)
    except ModelError:
        raise
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as cause:
        raise ModelError(f"the factored model is corrupt ({type(cause).__name__}: {cause}).") from cause


def _require(condition: object, requirement: str) -> None:
    if not condition:
        raise ModelError(f"the factored model is corrupt: {requirement}.")


def _check_variables(variables: Sequence[str], allowed: Collection[str], key: str) -> tuple[str, ...]:
    _require(len(set(variables).intersection(allowed)) == len(variables), f"{key} has invalid variables {variables}")
    return tuple(variables)


def _decode_table(
    read: VectorReader, key: str, variables: Sequence[str], sizes: Mapping[str, int], dtype: type | None
) -> Table:
    values = read(key)
    _require(values.dtype.kind in "bifU" if dtype is None else values.dtype == dtype, f"{key} has dtype {values.dtype}")
    return Table(_check_variables(variables, sizes, key), values.reshape(get_shape(variables, sizes)))


def _decode_network(manifest: Any, read: VectorReader) -> Network:
    kinds = "states", "actions", "intermediates", "shocks"
    values = {kind: {name: read(f"values.{name}") for name in manifest[kind]} for kind in kinds}
    check_names(values)
    states, actions = read_grids(values["states"], "states"), read_grids(values["actions"], "actions")
    grids = {name: read_grid(vector, f"values.{name}") for name, vector in values["intermediates"].items()}
    shock_values = {name: read_vector(vector, f"values.{name}") for name, vector in values["shocks"].items()}
    sizes = {name: len(vector) for kind in kinds for name, vector in values[kind].items()}
    shocks = {
        name: Shock(_decode_table(read, f"shocks.{name}", variables, sizes, np.float64))
        for name, variables in manifest["shocks"].items()
    }
    _require(all(shock.name == name for name, shock in shocks.items()), "a shock is not its table's last variable")
    intermediates = {
        name: _decode_table(read, f"intermediates.{name}", variables, sizes, None)
        for name, variables in manifest["intermediates"].items()
    }
    return Network(states, actions, grids, shock_values, shocks, intermediates)


def _decode_data(manifest: Any, read: VectorReader, network: Network) -> FactoredData:
    pair_sizes = network.states.sizes | network.actions.sizes
    readable_sizes, factors = dict(pair_sizes), []
    next_variables = {name + NEXT_SUFFIX for name in network.states.variables}
    undefined = next_variables | network.intermediates.keys()
    for index, entry in enumerate(manifest["factors"]):
        key = f"factors.{index}"
        parents = _check_variables(entry["parents"], readable_sizes, key)
        outputs = _check_variables(entry["outputs"], undefined, key)
        _require(outputs, f"{key} has no outputs")
        shape = count_configurations(parents, network.sizes), count_configurations(outputs, network.sizes)
        factors.append(Factor(parents, outputs, _decode_matrix(read, key, shape)))
        undefined.difference_update(outputs)
        readable_sizes |= {name: network.sizes[name] for name in outputs if name not in next_variables}
    copies = dict(manifest["copies"])
    _require(copies.keys() == undefined & next_variables, "each next value needs exactly one factor or copy")
    _require(
        all(network.sizes[name] == readable_sizes[source] for name, source in copies.items()),
        "a copy has a source of another size",
    )
    rewards = tuple(
        _decode_table(read, f"rewards.{index}", variables, readable_sizes, np.float64)
        for index, variables in enumerate(manifest["rewards"])
    )
    _require(all(np.isfinite(table.values).all() for table in rewards), "a reward is not finite")
    available = tuple(
        _decode_table(read, f"available.{index}", variables, pair_sizes, np.bool_)
        for index, variables in enumerate(manifest["available"])
    )
    undefined_rows = tuple(
        _decode_table(read, f"undefined.{index}", variables, readable_sizes, np.bool_)
        for index, variables in enumerate(manifest["undefined"])
    )
    return network.assemble_data(tuple(factors), copies, rewards, available, undefined_rows)


def _decode_matrix(read: VectorReader, key: str, shape: tuple[int, int]) -> sp.csr_array:
    indptr, indices, data = (read(f"{key}.{part}") for part in ("indptr", "indices", "data"))
    _require(indptr.dtype.kind == indices.dtype.kind == "i" and data.dtype == np.float64, f"{key} has invalid dtypes")
    matrix = sp.csr_array((data.view(np.float64), indices, indptr), shape)
    _require((matrix.indptr[1:] > matrix.indptr[:-1]).all(), f"{key}.indptr does not increase")
    matrix.check_format(full_check=True)
    _require(matrix.has_canonical_format, f"{key} has unsorted or repeated columns")
    is_stochastic = (matrix.data > 0).all() and (np.abs(matrix.sum(axis=1) - 1) <= _MAX_ROW_SUM_ERROR).all()
    _require(is_stochastic, f"a row of {key} is not a distribution")
    return matrix
