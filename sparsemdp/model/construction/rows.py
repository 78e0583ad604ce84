"""Validation, deduplication and copying of the transition rows, with the error messages for invalid rows."""

import logging
import math
from collections.abc import Callable

import numpy as np

from sparsemdp._kernels.copying import copy_rows
from sparsemdp._kernels.deduplication import deduplicate_rows, has_sampled_duplicates
from sparsemdp.errors import ModelError
from sparsemdp.model.construction.source import RowSource
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array
from sparsemdp.runtime.tuning import get_tuning

logger = logging.getLogger(__name__)

ROW_SUM_TOLERANCE = 1e-6
_INCLUSIVE_ROW_SUM_TOLERANCE = ROW_SUM_TOLERANCE * (1 + 1e-9)  # Accepts 3 × 0.333333, as exact arithmetic would.
_MAX_ROUNDING_ERROR = 0.05  # Of a row sum: ten probabilities rounded to two decimals.
UNIFORMIZATION_ADVICE = (
    "uniformize them: divide all rates by one constant, at least the largest row sum, and add self-loops for the rest"
)


class _RoundedSumError(ModelError):
    """A row sum differs from 1 by no more than rounding explains."""


def build_grouped_csr(
    source: RowSource, state_indptr: Int64Array, describe_pair: Callable[[int], str], *, normalize: bool, threads: int
) -> GroupedCSR:
    """Copy `source`, which has one row per pair. Raise ModelError for the first row that is not a distribution."""
    n_columns = source.n_columns
    row_of_pair, first_pair_of_row = _find_duplicate_rows(source, threads) or (None, None)
    distinct_rows = source if first_pair_of_row is None else source.select_rows(first_pair_of_row)

    def create_error(row: int) -> ModelError:
        pair = row if first_pair_of_row is None else int(first_pair_of_row[row])
        return _create_row_error(source, pair, describe_pair(pair), n_columns)

    tolerance = math.inf if normalize else _INCLUSIVE_ROW_SUM_TOLERANCE
    indptr = arrays.allocate_int64(distinct_rows.n_rows + 1)
    try:
        indices, data, max_row_nnz = copy_rows(
            distinct_rows, tolerance, indptr, _allocate_entries, create_error, threads
        )
    except _RoundedSumError as error:
        message = str(error)
    else:
        return GroupedCSR(state_indptr, row_of_pair, indptr, indices, data, n_columns, max_row_nnz, indices)
    # Advise normalize=True only if rounding explains every row: one row of rates may sum to about 1 by chance.
    copy_rows(distinct_rows, _MAX_ROUNDING_ERROR, indptr, _allocate_entries, create_error, threads)
    raise ModelError(message)


def _allocate_entries(n_entries: int) -> tuple[Int32Array, Float64Array]:
    return arrays.allocate_int32(n_entries), arrays.allocate_float64(n_entries)


def _find_duplicate_rows(source: RowSource, threads: int) -> tuple[Int32Array, Int64Array] | None:
    """Return each pair's distinct row and each distinct row's first pair, or None if duplicates are too rare."""
    tuning = get_tuning()
    if source.work < tuning.min_deduplication_work:
        return None
    n_rows, n_entries = source.n_rows, source.work - source.n_rows
    sample_count = min(n_rows, tuning.deduplication_sample_factor * math.isqrt(n_rows))
    short_row_factor = max(1, tuning.deduplication_reference_row_nnz * n_rows // max(n_entries, 1))
    min_duplicate_count = tuning.min_sampled_duplicate_rows * short_row_factor
    if not has_sampled_duplicates(
        source, sample_count, min_duplicate_count, tuning.max_distinct_entry_fraction, arrays.allocate_int64
    ):
        logger.info("Row deduplication skipped: under %d of %d sampled rows recur", min_duplicate_count, sample_count)
        return None
    row_of_pair = arrays.allocate_int32(n_rows)
    max_distinct_entries = int(tuning.max_distinct_entry_fraction * n_entries)
    first_pair_of_row = deduplicate_rows(
        source, max_distinct_entries, tuning.deduplication_insertion_cost, row_of_pair, arrays.allocate_int64, threads
    )
    if first_pair_of_row is None:
        logger.info("Row deduplication abandoned: distinct rows cost over %d entries", max_distinct_entries)
        return None
    logger.info("Row deduplication: %d of %d rows are distinct", len(first_pair_of_row), n_rows)
    return row_of_pair, first_pair_of_row


def _create_row_error(source: RowSource, row: int, pair_description: str, n_columns: int) -> ModelError:
    """Return the error that states why `copy_rows` rejected `row`."""
    entries = source.get_row(row)
    if entries is None:
        return ModelError(
            f"the matrix is malformed at {pair_description}: its indptr decreases or points outside the data."
        )
    columns, probabilities = entries
    is_out_of_range = (columns < 0) | (columns >= n_columns)
    if is_out_of_range.any():
        column = columns[is_out_of_range.argmax()]
        return ModelError(f"{pair_description} leads to state {column}, but the states are 0 to {n_columns - 1}.")
    is_invalid = ~((probabilities >= 0) & np.isfinite(probabilities))
    if is_invalid.any():
        index = is_invalid.argmax()
        return ModelError(
            f"{pair_description} has probability {probabilities[index]} in column {columns[index]}.\n"
            "Probabilities must be finite and not negative."
        )
    with np.errstate(over="ignore"):
        row_sum = probabilities.sum()
    cause = f"the probabilities of {pair_description} sum to {row_sum:.10g}, not 1."
    if abs(row_sum - 1) <= _MAX_ROUNDING_ERROR:
        return _RoundedSumError(f"{cause}\nIf they were rounded, rescale them with normalize=True.")
    if row_sum == 0:
        return ModelError(
            f"{cause}\nIf the action is unavailable in that state, omit the pair, or mark it with available= or a "
            "reward of -inf."
        )
    return ModelError(
        f"{cause}\nCheck for a missing, repeated or mistyped entry. If they are rates of a continuous-time model "
        f"(CTMC), {UNIFORMIZATION_ADVICE}. Only counts or weights may be rescaled with normalize=True; for rates the "
        "results would be wrong."
    )
