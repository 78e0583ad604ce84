"""Conversions between parsed options and command-line flags."""

import argparse
from typing import Any

type Subparsers = "argparse._SubParsersAction[Any]"


def get_specified_options(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return the options among `names` that the command line specifies."""
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def format_flag(option_name: str) -> str:
    return "--" + option_name.replace("_", "-")
