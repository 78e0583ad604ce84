"""Parse locale-dependent numbers: decimal commas, thousands separators, fractions, percentages, accounting signs."""

import math
import re
import unicodedata
from collections.abc import Iterable

_THOUSANDS_SEPARATORS = {".": ",", ",": "."}  # By decimal mark.
_AMBIGUOUS_NUMBER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")  # 1,250 is 1.25 or 1250.
_NUMBER_PATTERNS = {
    mark: re.compile(rf"[+-]?(?:[1-9]\d{{0,2}}(?:[{thousands} '’]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:[eE][+-]?\d+)?")
    for mark, thousands in _THOUSANDS_SEPARATORS.items()
}
_ACCOUNTING_NEGATIVE = re.compile(r"\( ?([\d.,][^()]*)\)|([\d.,][^()]*)-")  # (1,250) or 1,250-
# Full-width forms and the minus sign.
_ASCII_TRANSLATION = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {ord("−"): ord("-")}
_BOOLEAN_VALUES = {"true": 1.0, "false": 0.0, "yes": 1.0, "no": 0.0}


def infer_decimal_mark(cells: Iterable[str], default: str | None) -> str | None:
    """Return the decimal mark of the unambiguous cells: `default` if there are none, and None if they disagree."""
    marks: set[str] = set()
    for cell in cells:
        if ("." in cell and "." not in marks) or ("," in cell and "," not in marks):
            text = _normalize_number(cell).removesuffix("%").rstrip()
            matching_marks = [mark for mark, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(text)]
            if len(matching_marks) == 1:
                marks.update(matching_marks)
    if not marks:
        return default
    return marks.pop() if len(marks) == 1 else None


def parse_number(cell: str, decimal_mark: str | None) -> float:
    """Return the value of `cell`, or NaN if it is empty. `decimal_mark` resolves an ambiguous cell.

    The message of a ValueError is a predicate, to be appended to a description of the cell.
    """
    text = _normalize_number(cell)
    if not text or text.lower() in _BOOLEAN_VALUES:
        return _BOOLEAN_VALUES.get(text.lower(), math.nan)
    if text.endswith("%"):
        return _parse_decimal(text[:-1].rstrip(), decimal_mark, "e-2")
    numerator, slash, denominator = text.partition("/")
    if not slash:
        return _parse_decimal(text, decimal_mark)
    divisor = _parse_decimal(denominator.strip(), decimal_mark)
    if not divisor:
        raise ValueError("divides by zero.")
    return _parse_decimal(numerator.strip(), decimal_mark) / divisor


def _parse_decimal(text: str, decimal_mark: str | None, exponent: str = "") -> float:
    if decimal_mark is None and _AMBIGUOUS_NUMBER.fullmatch(text):
        raise ValueError(
            "may have a decimal mark or a thousands separator.\nSpecify the mark with decimal='.' or decimal=','."
        )
    for mark in (",", ".") if decimal_mark == "," else (".", ","):
        if _NUMBER_PATTERNS[mark].fullmatch(text):
            text = re.sub(f"[{_THOUSANDS_SEPARATORS[mark]} '’]", "", text).replace(mark, ".")
            break
    try:
        return float(text + exponent)
    except ValueError:
        raise ValueError("is not a number.") from None


def _normalize_number(cell: str) -> str:
    if not cell.isascii():
        # NFKC normalization would turn 10² into 102.
        cell = "".join(
            " " if unicodedata.category(char) == "Zs" else char for char in cell.translate(_ASCII_TRANSLATION)
        )
    text = cell.strip()
    if text.endswith((")", "-")) and (match := _ACCOUNTING_NEGATIVE.fullmatch(text)):
        return "-" + (match[1] or match[2]).rstrip()
    return text
