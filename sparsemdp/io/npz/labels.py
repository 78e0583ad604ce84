"""Encode labels of built-in types as JSON, which unlike a pickle is safe to load."""

import itertools
import json
from collections.abc import Callable, Sequence
from datetime import date
from fractions import Fraction
from typing import Any

import numpy as np

from sparsemdp.errors import ModelError

# A subclass, such as a named tuple or an IntEnum, is stored as the equal value of its base type.
_JSON_TYPES = (type(None), int, float, str, tuple)
# The encoder and decoder of each type that is stored as an object with one key, the type's name.
_TAGGED_CODECS: dict[type, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    bytes: (bytes.hex, bytes.fromhex),
    frozenset: (lambda members: sorted(members, key=repr), lambda members: frozenset(_convert_to_tuples(members))),
    complex: (lambda number: [number.real, number.imag], lambda parts: complex(*parts)),
    Fraction: (Fraction.as_integer_ratio, lambda parts: Fraction(parts[0], parts[1])),
    date: (date.isoformat, date.fromisoformat),
}
_DECODERS = {label_type.__name__: decoder for label_type, (_, decoder) in _TAGGED_CODECS.items()}
_NUMPY_SCALAR_TYPES = {np.dtype(code).type for code in "?bhilqBHILQefdFDSU"}  # Those that equal a built-in value.


def encode_labels(labels: Sequence[Any], description: str) -> bytes:
    level = labels  # Validate the types one nesting level at a time.
    while level:
        label_types = set(map(type, level))
        unsupported_types = (
            {label_type for label_type in label_types if not issubclass(label_type, _JSON_TYPES)}
            - _TAGGED_CODECS.keys()
            - _NUMPY_SCALAR_TYPES
        )
        if unsupported_types:
            label = next(label for label in level if type(label) in unsupported_types)
            raise ValueError(
                f"the {description} cannot be saved: {label!r} has the unsupported type {type(label).__name__}.\n"
                "Use numbers, strings, bytes, dates, None, and tuples or frozensets of them."
            )
        container_types = {label_type for label_type in label_types if issubclass(label_type, tuple | frozenset)}
        nested = [label for label in level if type(label) in container_types] if container_types else []
        level = list(itertools.chain.from_iterable(nested))
    return json.dumps(labels, default=_encode_tagged, separators=(",", ":"), check_circular=False).encode()


def decode_labels(text: bytes, description: str) -> tuple[Any, ...]:
    try:
        return _convert_to_tuples(json.loads(text, object_hook=_decode_tagged))
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as cause:
        raise ModelError(f"{description} is corrupt: {cause!r}.") from cause


def _encode_tagged(label: Any) -> Any:
    if isinstance(label, np.generic):
        return label.item()
    return {type(label).__name__: _TAGGED_CODECS[type(label)][0](label)}


def _decode_tagged(tagged: dict[str, Any]) -> Any:
    ((name, content),) = tagged.items()
    return _DECODERS[name](content)


def _convert_to_tuples(items: list[Any]) -> tuple[Any, ...]:
    if list not in map(type, items):
        return tuple(items)
    return tuple([_convert_to_tuples(item) if type(item) is list else item for item in items])
