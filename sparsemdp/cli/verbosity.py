"""The --verbose flag, which prints the library's log records."""

import argparse
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def add_verbose_argument(group: argparse._ArgumentGroup) -> None:
    group.add_argument(
        "-v",
        "--verbose",
        action="count",
        default=0,
        dest="verbosity",
        help="log the solver's choices of strategy to stderr; repeat for per-iteration detail",
    )


@contextmanager
def log_to_stderr(verbosity: int) -> Iterator[None]:
    """Print the records of the `sparsemdp` logger: none at `verbosity` 0, from INFO at 1, and from DEBUG above."""
    if verbosity == 0:
        yield
        return
    logger = logging.getLogger("sparsemdp")
    previous_level = logger.level
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(logging.Formatter("[{relativeCreated:6.0f} ms] {name}: {message}", style="{"))
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if verbosity == 1 else logging.DEBUG)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
