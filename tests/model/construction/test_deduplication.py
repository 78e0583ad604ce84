"""Deduplication of periodic row sequences, which the kernel compares in chunks."""

import logging
import math
import re

import numpy as np
import pytest
import scipy.sparse as sp

import sparsemdp as sm
from sparsemdp.runtime.tuning import Tuning, use_tuning
from tests.models import assert_same_model


def build_periodic_pairs():
    """Every state has the same 100 rows, of 2 or 4 entries."""
    states, actions = np.divmod(np.arange(40_000), 100)
    lengths = 2 + 2 * (actions % 3 == 0)
    indptr = np.append(0, np.cumsum(lengths)).astype(np.int32)
    columns = np.repeat(actions, lengths) + np.arange(indptr[-1]) - np.repeat(indptr[:-1], lengths)
    matrix = sp.csr_array((np.repeat(1 / lengths, lengths), columns.astype(np.int32), indptr), shape=(40_000, 400))
    return matrix, np.zeros(40_000), states, actions


@pytest.mark.parametrize("seed", range(5))
def test_deduplication_preserves_rows_that_break_the_period(seed):
    matrix, *vectors = build_periodic_pairs()
    shifted_rows, reweighted_rows = np.random.default_rng(seed).choice(40_000, (2, 50), replace=False)
    matrix.indices[matrix.indptr[shifted_rows + 1] - 1] += 7
    matrix.data[matrix.indptr[reweighted_rows]] += 0.125
    matrix.data[matrix.indptr[reweighted_rows] + 1] -= 0.125
    mdp = sm.MDP.from_pairs(matrix, *vectors)
    assert mdp.csr.n_rows <= 200
    assert (mdp.transitions != matrix).nnz == 0


@pytest.mark.parametrize("offset", [-5, 2**31 - 1])
def test_deduplication_rejects_invalid_indptr_within_periodic_rows(offset):
    matrix, *vectors = build_periodic_pairs()
    matrix.indptr[30_050] = offset
    with pytest.raises(sm.ModelError, match="malformed at state 300, action 49"):
        sm.MDP.from_pairs(matrix, *vectors)


@pytest.mark.parametrize(
    ("tuning", "expected_row_count", "expected_log"),
    [
        (Tuning(), 100, "100 of 40000 rows are distinct"),
        (Tuning(min_deduplication_work=math.inf), 40_000, "^$"),
        (Tuning(min_sampled_duplicate_rows=1000, max_distinct_entry_fraction=0), 40_000, "skipped"),
        (Tuning(deduplication_insertion_cost=1000), 40_000, "abandoned"),
    ],
)
def test_deduplication_tuning_changes_only_storage(tuning, expected_row_count, expected_log, caplog):
    expected = sm.MDP.from_pairs(*build_periodic_pairs())
    with caplog.at_level(logging.INFO, "sparsemdp.model"), use_tuning(tuning):
        actual = sm.MDP.from_pairs(*build_periodic_pairs())
    assert actual.csr.n_rows == expected_row_count
    assert re.search(expected_log, caplog.text)
    assert_same_model(actual, expected)
