"""`sparsemdp info`."""

import argparse
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsemdp.cli.errors import ExitCode
from sparsemdp.cli.flags import Subparsers
from sparsemdp.cli.formatting import (
    MAX_PREVIEW_LABELS,
    format_count,
    format_label_preview,
    format_model_size,
    format_terminal_rows,
    get_model_size,
    get_terminal_labels,
    print_json,
    print_rows,
)
from sparsemdp.cli.models import LoadedModel, add_model_arguments, load_model
from sparsemdp.model import MDP
from sparsemdp.model.dispatch import is_factored
from sparsemdp.runtime.config import describe_build
lazy from sparsemdp.examples import EXAMPLES
lazy from sparsemdp.examples.registry import FACTORED_EXAMPLES
lazy from sparsemdp.graph import find_strong_components
lazy from sparsemdp.model.factored.mdp import FactoredMDP

_EPILOG = """\
examples:
  sparsemdp info model.csv
  sparsemdp info example:inventory --json
  sparsemdp info"""


def add_parser(subparsers: Subparsers) -> None:
    parser = subparsers.add_parser(
        "info",
        help="validate and describe a model, or list the examples",
        description="Validate and describe a model. Without MODEL, describe this installation and list the examples.",
        usage="%(prog)s [MODEL] [options]",
        epilog=_EPILOG,
    )
    add_model_arguments(parser, is_optional=True)
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(run_command=run_command)


def run_command(arguments: argparse.Namespace) -> ExitCode:
    model = None if arguments.model is None else load_model(arguments)
    properties = _describe_installation() if model is None else _describe_model(model)
    if arguments.json:
        print_json(properties)
    elif model is None:
        print_rows(list(properties["build"].items()))
        print()
        print_rows([(f"example:{name}", description) for name, description in properties["examples"].items()])
    elif is_factored(model.mdp):
        print_rows(_format_factored_rows(model.mdp, properties))
    else:
        print_rows(_format_property_rows(properties) + format_terminal_rows(model.mdp))
    return ExitCode.SUCCESS


def _describe_installation() -> dict[str, Any]:
    descriptions = {name: example.description for name, example in (EXAMPLES | FACTORED_EXAMPLES).items()}
    return {"build": describe_build(), "examples": descriptions}


def _describe_model(model: LoadedModel) -> dict[str, Any]:
    if is_factored(mdp := model.mdp):
        return _describe_factored_model(model, mdp)
    csr = mdp.csr
    components = find_strong_components(csr)
    stored_arrays = csr.state_indptr, csr.row_of_pair, csr.indptr, csr.indices, csr.data, mdp.rewards, mdp.actions
    return {
        "model": {"name": model.name} | get_model_size(mdp),
        "first_states": _get_first_labels(mdp.state_labels, mdp.n_states),
        "first_actions": _get_first_labels(mdp.action_labels, mdp.n_actions),
        "action_ids": mdp.n_actions,
        "actions_per_state": _compute_range(np.diff(csr.state_indptr)),
        "successors_per_pair": _compute_range(np.diff(csr.indptr)),
        "rewards": _compute_range(mdp.rewards),
        "absorbing_states": _count_absorbing_states(mdp),
        "terminal_states": get_terminal_labels(mdp),
        "strong_components": components.count,
        "largest_component": int(components.sizes.max()),
        "sets": {name: int(mask.sum()) for name, mask in mdp.sets.items()},
        "stored_rows": csr.n_rows,
        "bytes": sum(array.nbytes for array in stored_arrays if array is not None),
        "discount": model.default_discount,
    }


def _describe_factored_model(model: LoadedModel, mdp: FactoredMDP) -> dict[str, Any]:
    data = mdp.factored_data
    stored_arrays = [table.values for table in data.rewards + data.available]
    stored_arrays += [array for _, _, matrix in data.factors for array in (matrix.indptr, matrix.indices, matrix.data)]
    return {
        "model": {"name": model.name} | get_model_size(mdp),
        "state_variables": mdp.state_grids,
        "action_variables": mdp.action_grids,
        "factors": [
            {"parents": parents, "outputs": outputs, "entries": matrix.nnz} for parents, outputs, matrix in data.factors
        ],
        "bytes": sum(array.nbytes for array in stored_arrays),
        "discount": model.default_discount,
    }


def _format_factored_rows(mdp: FactoredMDP, properties: dict[str, Any]) -> list[tuple[str, str]]:
    rows = [("model", f"{properties['model']['name']}: {format_model_size(get_model_size(mdp))}")]
    for space in mdp.network.states, mdp.network.actions:
        for name, grid in space.grids.items():
            rows.append(
                (f"{space.kind} variable", f"{name}, with {format_count(len(grid), 'value')}: {grid.describe()}")
            )
    for parents, outputs, matrix in mdp.factored_data.factors:
        condition = f" given {', '.join(parents)}" * bool(parents)
        rows.append(("factor", f"{', '.join(outputs)}{condition}: {format_count(matrix.nnz, 'nonzero')}"))
    rows.append(("memory", format_count(properties["bytes"], "byte")))
    if properties["discount"] is not None:
        rows.append(("default discount", str(properties["discount"])))
    return rows


def _count_absorbing_states(mdp: MDP) -> int:
    csr = mdp.csr
    sole_successors = np.where(np.diff(csr.indptr) == 1, csr.indices[csr.indptr[:-1]], -1)
    if csr.row_of_pair is not None:
        sole_successors = sole_successors[csr.row_of_pair]
    return int(np.logical_and.reduceat(sole_successors == mdp.states, csr.state_indptr[:-1]).sum())


def _format_property_rows(properties: dict[str, Any]) -> list[tuple[str, str]]:
    size = dict(properties["model"])
    model_name = size.pop("name")
    component_count, largest_size = properties["strong_components"], properties["largest_component"]
    byte_count, row_count = properties["bytes"], properties["stored_rows"]
    rows = [
        ("model", f"{model_name}: {format_model_size(size)}"),
        ("states", format_label_preview(properties["first_states"], size["states"])),
        ("actions", format_label_preview(properties["first_actions"], properties["action_ids"])),
        ("actions per state", _format_range(properties["actions_per_state"])),
        ("successors per pair", _format_range(properties["successors_per_pair"])),
        ("rewards", _format_range(properties["rewards"])),
        ("absorbing states", f"{properties['absorbing_states']:,}"),
        ("strong components", f"{component_count:,}, the largest of size {largest_size:,}"),
        ("sets", ", ".join(f"{name} ({count:,})" for name, count in properties["sets"].items()) or "none"),
        ("memory", f"{format_count(byte_count, 'byte')}, in {format_count(row_count, 'stored row')}"),
    ]
    if properties["discount"] is not None:
        rows.append(("default discount", str(properties["discount"])))
    return rows


def _get_first_labels(labels: NDArray[Any] | None, label_count: int) -> list[Any]:
    if labels is None:
        return list(range(min(label_count, MAX_PREVIEW_LABELS)))
    return list(labels[:MAX_PREVIEW_LABELS].tolist())


def _compute_range(vector: NDArray[Any]) -> list[float]:
    return [vector.min().item(), vector.max().item()]


def _format_range(bounds: list[float]) -> str:
    """Return "MIN to MAX", or one number if both print the same."""
    return " to ".join(dict.fromkeys(f"{bound:,}" if isinstance(bound, int) else f"{bound:.6g}" for bound in bounds))
