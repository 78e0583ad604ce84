"""Conversion of array-likes to the dtypes that kernels take, with errors for values that do not convert."""

import numbers
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sparsemdp.errors import ModelError
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int64Array

MAX_ID_COUNT = 2**31 - 1  # States and action ids are stored in 32 bits.
_REMEDY_BY_ATTRIBUTE = {"toarray": " Convert it with .toarray().", "policy": " Pass its .policy."}
_MAX_CHUNK_ENTRIES = 1 << 22  # Per numpy conversion call, which Ctrl-C cannot interrupt.
FLOAT64, INT32, INT64 = np.dtype(np.float64), np.dtype(np.int32), np.dtype(np.int64)


def is_kernel_compatible(values: object, dtype: np.dtype[Any]) -> TypeGuard[NDArray[Any]]:
    """Return whether a kernel can read `values` as `dtype` without conversion."""
    return (
        type(values) is np.ndarray and values.dtype is dtype and (flags := values.flags).c_contiguous and flags.aligned
    )


def convert_to_float64(values: ArrayLike, name: str, error_type: type[ValueError] = ModelError) -> Float64Array:
    """Return a contiguous float64 array, which may alias `values`."""
    if is_kernel_compatible(values, FLOAT64):
        return values
    array = _convert_to_numeric_array(values, name, error_type)
    try:
        with np.errstate(over="raise"):
            return _convert_to_contiguous(array, np.float64)
    except (TypeError, ValueError, OverflowError, FloatingPointError) as cause:
        raise error_type(f"{name} must hold real numbers that fit in float64: {cause}.") from cause


def convert_to_float64_vector(values: ArrayLike, length: int, name: str, item_name: str) -> Float64Array:
    """Convert an argument that has one entry for each of the model's `length` states or pairs."""
    vector = convert_to_float64(values, name, ValueError)
    if vector.shape != (length,):
        raise ValueError(f"{name} has shape {vector.shape}, but the model has {length} {item_name}.")
    return vector


def convert_to_int64(values: ArrayLike, name: str, error_type: type[ValueError] = ModelError) -> Int64Array:
    """Return a contiguous int64 vector, which may alias `values`. Floats with integer values are accepted."""
    if is_kernel_compatible(values, INT64) and values.ndim == 1:
        return values
    array = _convert_to_numeric_array(values, name, error_type)
    if array.ndim != 1:
        raise error_type(f"{name} must be a vector, not an array of shape {array.shape}.")
    if array.dtype.kind not in "bi" and array.dtype != np.uint32:
        array = convert_to_float64(array, name, error_type)
        is_invalid = ~(np.abs(array) <= 2.0**53) | (array != np.floor(array))
        if is_invalid.any():
            index = is_invalid.argmax()
            raise error_type(f"{name}[{index}] is {array[index]}, but must be an integer from 0 to {MAX_ID_COUNT - 1}.")
    return _convert_to_contiguous(array, np.int64)


def check_range(
    ids: Int64Array, stop: int, name: str, error_type: type[ValueError] = ModelError, *, start: int = 0
) -> None:
    """Raise unless all `ids` are in range(start, stop)."""
    if len(ids) and (ids.min() < start or ids.max() >= stop):
        index = ((ids < start) | (ids >= stop)).argmax()
        raise error_type(f"{name}[{index}] is {ids[index]}, outside the range {start} to {stop - 1}.")


def check_lengths(expected_length: int, item_name: str, **vectors: NDArray[Any]) -> None:
    for name, vector in vectors.items():
        if vector.shape != (expected_length,):
            raise ModelError(
                f"{name} has shape {vector.shape}, but needs one entry for each of the {expected_length} {item_name}."
            )


def _convert_to_numeric_array(values: ArrayLike, name: str, error_type: type[ValueError]) -> NDArray[Any]:
    if type(values).__module__.startswith("numpy.ma") and np.ma.is_masked(values):  # numpy.ma is slow to import.
        raise error_type(f"{name} has masked entries. Replace them with .filled().")
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as cause:
        raise error_type(f"{name} is not a regular array: {cause}") from cause
    if array.dtype.kind == "O" and array.ndim == 0 and not isinstance(array.item(), numbers.Number):
        remedy = "".join(hint for attribute, hint in _REMEDY_BY_ATTRIBUTE.items() if hasattr(values, attribute))
        raise error_type(f"{name} must be an array or a list of numbers, not {type(values).__name__}.{remedy}")
    if array.dtype.kind not in "biufO":
        raise error_type(f"{name} must hold real numbers, not {array.dtype}.")
    return array


def _convert_to_contiguous(array: NDArray[Any], dtype: type[np.generic]) -> NDArray[Any]:
    if array.size <= _MAX_CHUNK_ENTRIES or (array.dtype == dtype and array.flags.c_contiguous):
        array = np.asarray(array, dtype, order="C")
        return array if array.flags.aligned else array.copy()
    converted = arrays.allocate(array.size, dtype).reshape(array.shape)
    chunk_length = 1 + _MAX_CHUNK_ENTRIES * len(array) // array.size
    for start in range(0, len(array), chunk_length):
        converted[start : start + chunk_length] = array[start : start + chunk_length]
    return converted
