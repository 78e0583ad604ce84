"""Select the reader or writer by a file's suffix."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sparsemdp.io.files import FilePath, get_format_suffix, split_name
from sparsemdp.io.npz import load_npz, save_npz
from sparsemdp.io.npz.factored_file import load_factored_npz, save_factored_npz
from sparsemdp.io.prism.loading import find_prism_sidecars, load_prism
from sparsemdp.io.reward_selection import RewardSelector
from sparsemdp.io.tables.building import TerminalLabels
from sparsemdp.io.tables.loading import find_table_sidecars, load_table
from sparsemdp.io.tables.saving import save_table
from sparsemdp.io.umb.loading import load_umb
from sparsemdp.model import MDP, FactoredMDP
from sparsemdp.model.arguments import check_model

_READERS: dict[str, Callable[..., MDP]] = {
    ".npz": load_npz,
    ".csv": load_table,
    ".tsv": load_table,
    ".tab": load_table,
    ".txt": load_table,
    ".umb": load_umb,
    ".tra": load_prism,
    ".pexp": load_prism,
}
_WRITERS = {".npz": save_npz, ".csv": save_table, ".tsv": save_table}


def load(
    path: FilePath,
    *,
    reward: RewardSelector = None,
    reward_file: FilePath | None = None,
    columns: Mapping[str, str] | None = None,
    outcome: Any = None,
    terminal: TerminalLabels = None,
    decimal: str | None = None,
    encoding: str | None = None,
    normalize: bool = False,
) -> MDP | Any:  # Any stands for FactoredMDP, so that callers who know their file need no cast.
    """Read a model from a file, whose suffix selects the format. A saved `FactoredMDP` is returned as one.

    That is ``.npz`` as `save` writes it; a transition table (``.csv``, ``.tsv``); ``.umb``; or PRISM's explicit
    ``.tra`` or ``.pexp``, with its sidecar files. Text files may be compressed (``.gz``, ``.bz2``, ``.xz``).

    Parameters
    ----------
    reward
        The reward column of a table, or the reward structure of a UMB or PRISM model. False reads no rewards.
    reward_file
        A second table with the columns state, action (optional) and reward, or a PRISM ``.srew`` or ``.trew`` file.
    columns, outcome, terminal
        For tables, as in `from_table`.
    decimal
        For tables: "." or ",", needed only if the numbers are ambiguous.
    encoding
        For tables that are not in UTF-8.
    normalize
        Rescale each pair's probabilities to sum to 1. Not for the rates of a continuous-time model.

    Raises
    ------
    ModelError
        If the contents are invalid. The message names the file, and the line or the state and action.
    """
    suffix = _check_suffix(path, _READERS, "read")
    options = {
        "reward": reward,
        "reward_file": reward_file,
        "columns": columns,
        "outcome": outcome,
        "terminal": terminal,
        "decimal": decimal,
        "encoding": encoding,
    }
    specified_options = {name: value for name, value in options.items() if value is not None}
    for name in sorted(specified_options.keys() - inspect.signature(_READERS[suffix]).parameters):
        raise ValueError(f"{name}= does not apply to a {suffix} file.")
    if reward is False and reward_file is not None:
        raise ValueError("reward=False cannot be combined with reward_file=.")
    if suffix == ".npz" and (factored_mdp := load_factored_npz(path)) is not None:
        return factored_mdp
    return _READERS[suffix](path, normalize=normalize, **specified_options)


def save(mdp: MDP | FactoredMDP, path: FilePath) -> None:
    """Write a model to a file, which is replaced atomically.

    An ``.npz`` file stores everything, without pickles, and later releases will read it. A ``.csv`` or ``.tsv`` file,
    compressed or not, is a transition table for other programs.

    Raises
    ------
    ValueError
        If the format cannot store a label. The file is then unchanged.
    """
    suffix = check_writable_format(path)
    if not isinstance(mdp, FactoredMDP):
        check_model(mdp)
        _WRITERS[suffix](mdp, path)
    elif suffix == ".npz":
        save_factored_npz(mdp, path)
    else:
        _WRITERS[suffix](mdp.to_sparse(), path)


def check_writable_format(path: FilePath) -> str:
    """Return the format suffix of `path`. Raise ValueError if `save` does not support it."""
    return _check_suffix(path, _WRITERS, "write")


def list_model_files(path: FilePath) -> list[Path]:
    """Return every file that `load(path)` may read."""
    is_table = _READERS.get(get_format_suffix(path)) is load_table
    sidecars = find_table_sidecars(path).values() if is_table else find_prism_sidecars(path)
    return [Path(path), *sidecars]


def _check_suffix(path: FilePath, handlers: Mapping[str, object], operation: str) -> str:
    suffix = get_format_suffix(path)
    if suffix not in handlers or (suffix == ".npz" and split_name(path)[2]):
        hint = "\nExport the spreadsheet as CSV." if operation == "read" and suffix in (".xlsx", ".xls", ".ods") else ""
        raise ValueError(f"cannot {operation} {path}: the name must end in one of {', '.join(handlers)}.{hint}")
    return suffix
