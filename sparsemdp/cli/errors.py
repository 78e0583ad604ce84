"""Exit codes, and one-line error messages that refer to command-line flags."""

import argparse
import enum
import errno
import re
import sys
from typing import Any, NoReturn

# The library's messages name Python keywords and functions. These patterns translate them to flags.
_FLAG_SUBSTITUTIONS = {
    r"\b(normalize|minimize)=True": r"--\1",
    r"Pass minimize=False": "Omit --minimize",
    r"\breward=False": "--no-reward",
    r"\breward_file=": "--reward-file",
    r"\bcolumns=\{'(\w+)': \.\.\.\}": r"--column \1=HEADING",
    r"\bcolumns=": "--column",
    r"\bterminal=\[(.*)\]": r"--terminal \1",
    r"\bterminal=": "--terminal",
    r"\b(reward|outcome|decimal|encoding)=(?=')": r"--\1 ",
    r"\b(reward|outcome|decimal|encoding)=": r"--\1",
    r"^(discount|tol|rtol|steps|threads|method|scale|seed) must": r"--\1 must",
    r"^time_limit must": "--time-limit must",
    r"^max_iterations must": "--max-iterations must",
    r"\btime_limit=": "--time-limit ",
    r"\bmax_iterations=": "--max-iterations ",
    r"""\b(keep|missed|method)=["'](\w+)["']""": r"--\1 \2",
    r"\bsolve_average\b": "--average",
    r" [^.]*\.solution\.$": "",  # The last sentence of a ConvergenceError.
}


class ExitCode(enum.IntEnum):
    SUCCESS = 0
    FAILURE = 1
    INVALID_INPUT = 2
    LIMIT_REACHED = 3
    INTERRUPTED = 130
    BROKEN_PIPE = 141


class CommandParser(argparse.ArgumentParser):
    """Raises ValueError instead of exiting, and rejects abbreviated flags, which a new flag could make ambiguous."""

    def __init__(self, **options: Any) -> None:
        options.setdefault("formatter_class", argparse.RawDescriptionHelpFormatter)
        super().__init__(**options, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}. See {self.prog} --help.")


def get_exit_code(error: Exception) -> ExitCode:
    """Distinguish missing resources and packages from invalid arguments and files."""
    is_resource_error = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.ENOMEM)
    if is_resource_error or isinstance(error, MemoryError | ModuleNotFoundError):
        return ExitCode.FAILURE
    return ExitCode.INVALID_INPUT


def print_diagnostic(message: str) -> None:
    print(f"sparsemdp: {message}", file=sys.stderr)


def format_error(error: BaseException) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        message = f"{error.filename}: {error.strerror}."
    else:
        message = str(error) or ("out of memory." if isinstance(error, MemoryError) else type(error).__name__)
    for pattern, replacement in _FLAG_SUBSTITUTIONS.items():
        message = re.sub(pattern, replacement, message)
    return " ".join(message.splitlines())
