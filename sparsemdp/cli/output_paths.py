"""Validate output paths before the model is loaded."""

import errno
import os
from collections.abc import Mapping, Sequence
from pathlib import Path


def check_output_paths(paths_by_flag: Mapping[str, str], input_paths: Sequence[Path]) -> None:
    """Reject a path that is not writable or that refers, even through a link, to an input or another output."""
    reserved_paths = {f"the input {path}": path for path in input_paths if path.exists()}
    for flag, name in paths_by_flag.items():
        path = Path(name)
        for description, reserved_path in reserved_paths.items():
            if _is_same_file(path, reserved_path):
                raise ValueError(f"{flag} {name} would overwrite {description}. Choose another path.")
        reserved_paths[f"the file of {flag}"] = path
        output_directory = path.resolve().parent
        if path.is_dir():
            raise ValueError(f"{flag} {name} is a directory, expected a file.")
        if path.exists() and not path.is_file():  # A pipe or device is written directly.
            continue
        if not output_directory.is_dir():
            raise ValueError(f"{flag} {name}: the directory {path.parent} does not exist.")
        if not os.access(output_directory, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise OSError(errno.EACCES, os.strerror(errno.EACCES), name)


def _is_same_file(path: Path, other_path: Path) -> bool:
    if path.exists() and other_path.exists():
        return path.samefile(other_path)
    return path.resolve() == other_path.resolve()
