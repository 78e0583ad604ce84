"""Rewriting of a factored model into an equivalent one whose backups cost less, by summing out intermediates."""

import itertools
import logging
from collections.abc import Iterator

import numpy as np
import scipy.sparse as sp

from sparsemdp.model.factored.chunks import SAMPLE_ROW_COUNT, count_configurations
from sparsemdp.model.factored.expansion import build_rows
from sparsemdp.model.factored.factors import Factor, FactoredData, Table
from sparsemdp.operators.factored.planning import estimate_backup_cost, list_value_axes
from sparsemdp.operators.factored.program import contract_table
from sparsemdp.runtime.arrays import Int64Array
from sparsemdp.runtime.tuning import get_tuning

logger = logging.getLogger(__name__)

_CHUNK_ENTRIES = 2**20  # Bounds the temporaries of a merge.


def reduce_reward_term(data: FactoredData, table: Table, threads: int) -> Table:
    """Return the expectation over all intermediates, or `table` if that needs a table larger than the model's own."""
    variables, factors = set(table.variables), []
    max_size = count_configurations(data.state_variables, data.sizes)
    max_size = max(max_size, table.values.size, get_tuning().factored_unsliced_tensor_size)
    for factor in reversed(data.factors):
        if not variables.isdisjoint(factor.outputs):
            variables = variables.difference(factor.outputs).union(factor.parents)
            if count_configurations(variables, data.sizes) > max(max_size, factor.matrix.shape[0]):
                return table
            factors.append(factor)
    for factor in factors:
        table = contract_table(data, table, factor, threads)
    return table


def merge_factors(data: FactoredData) -> tuple[FactoredData, int]:
    """Greedily replace a factor and one that reads it by their product, while that reduces the cost of a backup.

    Also return the largest number of roundings that the merges add to a probability.
    """
    tuning, rounding_count = get_tuning(), 0
    n_states = count_configurations(data.state_variables, data.sizes)
    max_entries = max(tuning.factored_max_merged_entries_per_state * n_states, tuning.factored_small_merge_entries)
    if not any(_list_merges(data)):
        return data, 0
    cost = estimate_backup_cost(data)
    while cost > tuning.factored_min_merging_cost:
        candidates = []
        for merge in _list_merges(data):
            row_count, column_count = (
                count_configurations(names, data.sizes) for names in (merge.parents, merge.outputs)
            )
            if max(row_count, column_count, merge.source.matrix.nnz, merge.target.matrix.nnz) > max_entries:
                continue
            sample = merge.build_rows(np.random.default_rng(0).integers(row_count, size=SAMPLE_ROW_COUNT))
            if (entry_count := sample.nnz * row_count / SAMPLE_ROW_COUNT) <= max_entries:
                # The planner reads only the mean row length, so the sample can stand for the matrix.
                candidates.append((estimate_backup_cost(merge.apply(sample)), entry_count, row_count, merge))
        if not candidates or (best := min(candidates, key=lambda candidate: candidate[:2]))[0] >= cost:
            break
        cost, entry_count, row_count, merge = best
        chunks = np.array_split(np.arange(row_count), min(1 + int(entry_count) // _CHUNK_ENTRIES, row_count))
        rounding_count += int(np.diff(merge.source.matrix.indptr).max() * merge.max_summands_per_entry)
        data = merge.apply(sp.csr_array(sp.vstack([merge.build_rows(rows) for rows in chunks], format="csr")))
        logger.info("Merged two factors into %s given %s: cost %.3g", merge.outputs, merge.parents, cost)
    return data, rounding_count


class _Merge:
    """The product of two factors, without the outputs that nothing else reads."""

    def __init__(self, data: FactoredData, source_index: int, target_index: int) -> None:
        self._data, self.source, self.target = data, data.factors[source_index], data.factors[target_index]
        source, target = self.source, self.target
        # The factors between the two move behind the product if they descend from the source.
        self._before, self._after = list(data.factors[:source_index]), list[Factor]()
        descendants = set[str]()
        for factor in data.factors[source_index + 1 : target_index]:
            is_descendant = not descendants.union(source.outputs).isdisjoint(factor.parents)
            (self._after if is_descendant else self._before).append(factor)
            descendants.update(factor.outputs if is_descendant else ())
        self._after += data.factors[target_index + 1 :]
        self.is_acyclic = descendants.isdisjoint(target.parents)
        read_variables = set(list_value_axes(data)).union(
            *(factor.parents for factor in self._after), *(table.variables for table in data.rewards)
        )
        parents = {*source.parents, *target.parents}.difference(source.outputs)
        self.parents = tuple(name for name in data.sizes if name in parents)
        self.outputs = tuple(name for name in source.outputs + target.outputs if name in read_variables)
        has_summed_target = not read_variables.issuperset(target.outputs)
        self.max_summands_per_entry = int(np.diff(target.matrix.indptr).max()) if has_summed_target else 1

    def build_rows(self, rows: Int64Array) -> sp.csr_array:
        return build_rows(rows, self.parents, [self.source, self.target], self.outputs, self._data.sizes)

    def apply(self, matrix: sp.csr_array) -> FactoredData:
        return self._data._replace(factors=(*self._before, Factor(self.parents, self.outputs, matrix), *self._after))


def _list_merges(data: FactoredData) -> Iterator[_Merge]:
    for source, target in itertools.combinations(range(len(data.factors)), 2):
        is_read = not set(data.factors[source].outputs).isdisjoint(data.factors[target].parents)
        if is_read and (merge := _Merge(data, source, target)).is_acyclic and merge.outputs:
            yield merge
