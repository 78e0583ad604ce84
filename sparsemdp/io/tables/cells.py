"""Convert between labels and cell text.

An apostrophe escapes text that a spreadsheet would evaluate as a formula, or that would be parsed as another label.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][+-][0-9]{1,3})?")
_ZERO_PADDED = re.compile(r"0[0-9]+")
_FORMULA_PREFIXES = "=+-@＝＋－＠"


def format_label(label: Any) -> str:
    if _is_finite_number(label):
        return repr(label.item() if isinstance(label, np.generic) else label)
    text = label if type(label) is str else str(_convert_to_builtin(label))
    return f"'{text}" if _needs_escape(text) else text


def parse_labels(cells: Sequence[str]) -> list[Any]:
    """Return numeric cells as numbers and others as text. If any is zero-padded, as 007 is, all are text."""
    has_zero_padding = any(_ZERO_PADDED.fullmatch(cell.strip()) for cell in cells if "0" in cell[:1])
    return [_parse_label(cell, has_zero_padding) for cell in cells]


def _is_finite_number(label: Any) -> bool:
    if type(label) is int or isinstance(label, np.integer):
        return True
    return isinstance(label, float | np.float32) and math.isfinite(label)


def _parse_label(cell: str, is_text: bool) -> Any:
    if "\r" in cell:  # A line break in a quoted cell must not depend on the file's line endings.
        cell = re.sub("\r\n?", "\n", cell)
    if cell[:1] == "'" and _needs_escape(cell[1:]):
        return cell[1:]
    text = cell.strip()
    match = None if is_text or text > ":" else _NUMBER.fullmatch(text)  # Signs and digits sort below the colon.
    if match is None:
        return unicodedata.normalize("NFC", text)
    if match.lastindex is None:
        return int(text)
    value = float(text)
    if math.isinf(value):
        return text
    return int(value) if value.is_integer() and abs(value) <= 2**53 else value


def _needs_escape(text: str) -> bool:
    text = text.lstrip("'")
    return bool(
        text[:1] in _FORMULA_PREFIXES  # Also true for the empty string.
        or text != text.strip()
        or (text[0].isdigit() and (_NUMBER.fullmatch(text) or _ZERO_PADDED.fullmatch(text)))
        or not unicodedata.is_normalized("NFC", text)
    )


def _convert_to_builtin(label: Any) -> Any:
    """Keep type and field names out of the text of a tuple, so that equal tuples have equal text."""
    if isinstance(label, tuple):
        return tuple([_convert_to_builtin(item) for item in label])
    return label.item() if isinstance(label, np.number | np.bool_ | np.str_) else label
