"""The MODEL argument: a file, or example:NAME."""

import argparse
import logging
from pathlib import Path
from typing import NamedTuple

from sparsemdp.cli.flags import format_flag, get_specified_options
from sparsemdp.cli.formatting import format_model_size, get_model_size
from sparsemdp.model import MDP
from sparsemdp.model.dispatch import Model, is_factored
lazy from sparsemdp import examples
lazy from sparsemdp.examples.registry import FACTORED_EXAMPLES
lazy from sparsemdp.io import load
lazy from sparsemdp.io.files import get_format_suffix
lazy from sparsemdp.io.formats import list_model_files

_EXAMPLE_PREFIX = "example:"
_EXAMPLE_OPTIONS = ("scale", "seed")
_SUFFIXES_WITH_REWARD_STRUCTURES = (".umb", ".tra", ".pexp")
FILE_OPTIONS = ("reward", "reward_file", "column", "outcome", "terminal", "decimal", "encoding", "normalize")
logger = logging.getLogger(__name__)


class LoadedModel(NamedTuple):
    name: str
    mdp: Model
    default_discount: float | None = None  # Only examples have one.
    grid: tuple[int, ...] | None = None


def add_model_arguments(parser: argparse.ArgumentParser, *, is_optional: bool = False) -> None:
    parser.add_argument(
        "model",
        nargs="?" if is_optional else None,
        metavar="MODEL",
        help="a .csv, .tsv, .npz, .umb or PRISM .tra file, or example:NAME",
    )
    group = parser.add_argument_group("model input")
    add_file_arguments(group)
    group.add_argument("--scale", type=float, help="multiply the size of an example")
    group.add_argument("--seed", type=_parse_seed, help="the random seed of an example")


def add_file_arguments(group: argparse._ArgumentGroup) -> None:
    reward_group = group.add_mutually_exclusive_group()
    reward_group.add_argument(
        "--reward", metavar="NAME", help="the reward column, or the reward structure of a UMB or PRISM model"
    )
    reward_group.add_argument(
        "--no-reward", dest="reward", action="store_const", const=False, help="load the model without rewards"
    )
    group.add_argument("--reward-file", metavar="FILE", help="a table of rewards per pair, or a .srew or .trew file")
    group.add_argument(
        "--column",
        action="append",
        type=_parse_column_mapping,
        metavar="ROLE=HEADING",
        help="the column header of state, action, next_state or probability; may be repeated",
    )
    group.add_argument("--outcome", metavar="ID", help="the model to load from a table with an idoutcome column")
    group.add_argument(
        "--terminal",
        action="append",
        metavar="LABEL",
        help="a terminal state of a table whose label is not a typo, or '*' for all; may be repeated",
    )
    group.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="the decimal separator of a table")
    group.add_argument(
        "--encoding", type=_parse_encoding, metavar="NAME", help="the text encoding of a table that is not in UTF-8"
    )
    group.add_argument(
        "--normalize",
        action="store_true",
        default=None,
        help="rescale rounded probabilities or counts, but not rates, to sum to 1",
    )


def is_example(arguments: argparse.Namespace) -> bool:
    return str(arguments.model).startswith(_EXAMPLE_PREFIX)


def is_average_reward_example(arguments: argparse.Namespace) -> bool:
    example = FACTORED_EXAMPLES.get(arguments.model.removeprefix(_EXAMPLE_PREFIX)) if is_example(arguments) else None
    return example is not None and example.discount is None


def list_input_paths(arguments: argparse.Namespace) -> list[Path]:
    """Return every file that loading may read."""
    if is_example(arguments):
        return []
    reward_paths = [] if arguments.reward_file is None else [Path(arguments.reward_file)]
    return list_model_files(arguments.model) + reward_paths


def load_model(arguments: argparse.Namespace) -> LoadedModel:
    if is_example(arguments):
        for option in get_specified_options(arguments, *FILE_OPTIONS):
            raise ValueError(f"{format_flag(option)} applies only to files.")
        model = _build_example(arguments)
    else:
        for option in get_specified_options(arguments, *_EXAMPLE_OPTIONS):
            raise ValueError(f"{format_flag(option)} applies only to examples.")
        model = LoadedModel(arguments.model, _load_model_file(arguments.model, arguments))
    logger.info("loaded %s: %s", model.name, format_model_size(get_model_size(model.mdp)))
    return model


def _build_example(arguments: argparse.Namespace) -> LoadedModel:
    name = arguments.model.removeprefix(_EXAMPLE_PREFIX)
    options = get_specified_options(arguments, *_EXAMPLE_OPTIONS)
    if example := FACTORED_EXAMPLES.get(name):
        for option in options:
            raise ValueError(f"{format_flag(option)} does not apply to the factored example {name!r}.")
        return LoadedModel(arguments.model, example.build(), example.discount)
    if name not in examples.EXAMPLES:
        names = ", ".join([*examples.EXAMPLES, *FACTORED_EXAMPLES])
        raise ValueError(f"there is no example {name!r}. Expected one of: {names}.")
    pairs = examples.generate(name, **options)
    return LoadedModel(arguments.model, pairs.build(), examples.find(name).discount, pairs.grid)


def load_explicit_model_file(path: str, arguments: argparse.Namespace) -> MDP:
    mdp = _load_model_file(path, arguments)
    return mdp.to_sparse() if is_factored(mdp) else mdp


def _load_model_file(path: str, arguments: argparse.Namespace) -> Model:
    options = get_specified_options(arguments, *FILE_OPTIONS)
    is_reachability = bool(get_specified_options(arguments, "reach"))
    if is_reachability and "reward_file" not in options and get_format_suffix(path) in _SUFFIXES_WITH_REWARD_STRUCTURES:
        options.setdefault("reward", False)  # Reachability ignores rewards, so no reward structure has to be selected.
    if "column" in options:
        options["columns"] = dict(options.pop("column"))
    if "*" in options.get("terminal", ()):
        options["terminal"] = True
    return load(path, **options)


def _parse_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a text encoding, such as cp1252 or utf-16") from None
    return name


def _parse_seed(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a non-negative integer, got {text!r}")
    return int(text)


def _parse_column_mapping(text: str) -> tuple[str, str]:
    field, separator, header = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected ROLE=HEADING, such as next_state=Target, got {text!r}")
    return field, header
