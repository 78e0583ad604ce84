"""Iteration over the configurations of several variables, in chunks of broadcastable index arrays."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from sparsemdp.errors import ModelError
from sparsemdp.model.factored.factors import Table
from sparsemdp.runtime.arrays import Int64Array
from sparsemdp.runtime.memory import fits_in_memory
from sparsemdp.runtime.threads import count_threads
from sparsemdp.runtime.tuning import get_tuning

type Indices = Mapping[str, NDArray[Any]]  # The grid indices of each variable. The arrays broadcast together.
type Sizes = Mapping[str, int]

CHUNK_SIZE = 3 * 2**16  # Elements, so that the temporaries of a formula stay in the cache.
SAMPLE_ROW_COUNT = 256  # Rows from which the size of a sparse matrix is extrapolated.


class Chunk(NamedTuple):
    """Some configurations of the variables. `shape` has one element for each, in C order."""

    rows: slice
    shape: tuple[int, ...]
    indices: Indices
    trailing: Sequence[str] = ()  # The variables that span the axes after the first. The others share axis 0.

    def gather(self, table: Table) -> NDArray[Any]:
        """Return `gather_entries(table, self.indices)`, by slicing the trailing axes instead of indexing them."""
        leading = [name for name in table.variables if name not in self.trailing]
        axes = [table.variables.index(name) for name in (*leading, *self.trailing) if name in table.variables]
        entries = table.values.transpose(axes)[tuple(self.indices[name].reshape(-1) for name in leading)]
        shape = [
            size if name in table.variables else 1 for name, size in zip(self.trailing, self.shape[1:], strict=True)
        ]
        return np.reshape(entries, (-1, *shape))

    def slice_last_axis(self, columns: slice) -> Chunk:
        """Return the part with these values of the last trailing variable, whose `rows` and `gather` are invalid."""
        name = self.trailing[-1]
        indices = {**self.indices, name: self.indices[name][..., columns]}
        return self._replace(shape=(*self.shape[:-1], indices[name].size), indices=indices)

    def flatten(self, array: NDArray[Any]) -> NDArray[Any]:
        """Return one entry of the broadcastable `array` per configuration."""
        return np.broadcast_to(array, self.shape).reshape(-1)


def iterate_chunks(
    variables: Sequence[str], sizes: Sizes, outcome_count: int = 1, unsplit: Sequence[str] = (), scale: int = 1
) -> Iterator[Chunk]:
    """Yield all configurations in C order. The caller expands each one to `outcome_count` elements.

    The trailing variables have an axis each, so a formula that reads few of them is evaluated at few points. The
    leading variables share axis 0. The variables `unsplit` follow `variables`, and are always trailing. `scale`
    multiplies the size of a chunk.
    """
    variables = [*variables, *unsplit]
    max_row_count = max(count_configurations(unsplit, sizes), scale * CHUNK_SIZE // outcome_count)
    split = next(k for k in range(len(variables) + 1) if count_configurations(variables[k:], sizes) <= max_row_count)
    leading, trailing = variables[:split], variables[split:]
    trailing_shape = get_shape(trailing, sizes)
    trailing_indices = dict(zip(trailing, np.indices((1, *trailing_shape), sparse=True)[1:], strict=True))
    leading_count, trailing_count = count_configurations(leading, sizes), math.prod(trailing_shape)
    step = max_row_count // trailing_count
    for start in range(0, leading_count, step):
        stop = min(start + step, leading_count)
        leading_indices = unravel_indices(np.arange(start, stop).reshape(-1, *(1,) * len(trailing)), leading, sizes)
        rows = slice(start * trailing_count, stop * trailing_count)
        yield Chunk(rows, (stop - start, *trailing_shape), leading_indices | trailing_indices, trailing)


def map_chunks[Result](
    function: Callable[[Chunk], Result], variables: Sequence[str], sizes: Sizes, outcome_count: int = 1
) -> Iterator[Result]:
    """Yield `function` of each chunk in order. Threads share a large table, since numpy releases the GIL."""
    tuning = get_tuning()
    # glibc adapts its trim threshold to the largest block freed. Otherwise each chunk would fault its pages in.
    np.empty(8 * CHUNK_SIZE)
    if count_configurations(variables, sizes) * outcome_count < tuning.factored_min_threaded_table_size:
        yield from map(function, iterate_chunks(variables, sizes, outcome_count))
        return
    threads = min(count_threads(), tuning.factored_max_tabulation_threads)
    chunks = iterate_chunks(variables, sizes, outcome_count, scale=tuning.factored_threaded_chunk_scale)
    if threads == 1:
        yield from map(function, chunks)
        return
    with ThreadPoolExecutor(threads) as executor:
        yield from executor.map(function, chunks, buffersize=threads + 1)


def select_chunk(rows: Int64Array, variables: Sequence[str], sizes: Sizes) -> Chunk:
    """Return the configurations with the flat indices `rows`."""
    return Chunk(slice(0, len(rows)), rows.shape, unravel_indices(rows, variables, sizes))


def get_shape(variables: Iterable[str], sizes: Sizes) -> tuple[int, ...]:
    return tuple(sizes[name] for name in variables)


def count_configurations(variables: Iterable[str], sizes: Sizes) -> int:
    return math.prod(get_shape(variables, sizes))


def compute_strides(sizes: Sizes, variables: Sequence[str], element_stride: int = 1) -> dict[str, int]:
    """Return the strides of C order. A repeated variable selects a diagonal."""
    strides: dict[str, int] = {}
    for variable in reversed(variables):
        strides[variable] = strides.get(variable, 0) + element_stride
        element_stride *= sizes[variable]
    return strides


def project_keys(keys: NDArray[Any], variables: Sequence[str], targets: Sequence[str], sizes: Sizes) -> NDArray[Any]:
    """Convert flat indices over `variables` to flat indices over `targets`, whose other variables have index 0.

    Variables that are adjacent in both are converted together, so the result may be `keys` itself.
    """
    strides, target_strides = compute_strides(sizes, variables), compute_strides(sizes, targets)
    runs: list[list[int]] = []  # The stride, the target stride and the size of adjacent variables.
    for name in reversed(variables):
        if name not in target_strides or sizes[name] == 1:
            continue
        if runs and [strides[name], target_strides[name]] == [stride * runs[-1][2] for stride in runs[-1][:2]]:
            runs[-1][2] *= sizes[name]
        else:
            runs.append([strides[name], target_strides[name], sizes[name]])
    key_count = count_configurations(variables, sizes)
    if max(key_count, count_configurations(targets, sizes)) > np.iinfo(keys.dtype).max:
        keys = keys.astype(np.int64)
    terms = []
    for stride, target_stride, size in runs:
        index = keys if stride == 1 else keys // stride
        index = index if stride * size == key_count else index - index // size * size  # Faster than %.
        terms.append(index if target_stride == 1 else index * target_stride)
    return sum(terms[1:], terms[0]) if terms else np.broadcast_to(keys.dtype.type(0), keys.shape)


def ravel_indices(indices: Indices, variables: Sequence[str], sizes: Sizes) -> Int64Array:
    """Return the flat C-order index of `variables`, as a broadcastable array."""
    terms, stride = [], 1
    for name in reversed(variables):
        index = indices[name].astype(np.int64, copy=False)
        terms.append(index if stride == 1 else index * stride)
        stride *= sizes[name]
    terms.sort(key=np.size)  # The partial sums of the small terms are small too.
    return np.asarray(sum(terms[1:], terms[0])) if terms else np.zeros((), np.int64)


def unravel_indices(flat_indices: NDArray[Any], variables: Sequence[str], sizes: Sizes) -> dict[str, NDArray[Any]]:
    indices = {}
    for name in reversed(variables[1:]):
        quotient = flat_indices // sizes[name]
        indices[name], flat_indices = flat_indices - quotient * sizes[name], quotient
    return indices | dict.fromkeys(variables[:1], flat_indices)


def gather_entries(table: Table, indices: Indices) -> NDArray[Any]:
    """Return the entries of `table` at `indices`, as a broadcastable array."""
    sizes = dict(zip(table.variables, table.values.shape, strict=True))
    return np.asarray(table.values.reshape(-1).take(ravel_indices(indices, table.variables, sizes)))


def check_table_size(description: str, variables: Sequence[str], sizes: Sizes, bytes_per_row: float) -> None:
    """Raise ModelError if a table with one row per configuration of `variables` does not fit in memory."""
    row_count = count_configurations(variables, sizes)
    if not fits_in_memory(byte_count := row_count * math.ceil(bytes_per_row)):
        axes = " × ".join(f"{name} ({sizes[name]:,})" for name in variables)
        raise ModelError(
            f"{description} needs a table over {axes}: {row_count:,} configurations and {format_bytes(byte_count)}, "
            "which exceeds the available memory.\n"
            "Use smaller grids, or split the function with intermediates so that each part reads fewer variables."
        )


def format_bytes(byte_count: int) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.1f} MB"
