"""Contractions of random dynamic Bayesian networks, against enumeration."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp

from sparsemdp.bounds.discounted import bound_backup_error
from sparsemdp.model.factored.factors import Factor, FactoredData, Table
from sparsemdp.model.policies import Policy
from sparsemdp.operators.factored.bellman import FactoredOperator
from sparsemdp.operators.factored.pair_matrix import build_pair_matrix
from sparsemdp.runtime.tuning import Tuning, use_tuning

TUNINGS = {
    "default": Tuning(),
    "sliced": Tuning(factored_unsliced_tensor_size=0, factored_max_tensor_size_per_state=0.3),
    "merged": Tuning(factored_min_merging_cost=0, factored_min_reordered_columns=0),
    "dense": Tuning(factored_min_dense_columns=0, factored_min_dense_fraction=0),
    "few lanes": Tuning(factored_target_lane_count=4, factored_min_vectorized_actions=2, factored_fused_tile_width=4),
}


def create_random_data(seed, state_sizes=None, action_sizes=None):
    rng = np.random.default_rng(seed)

    def sample(names, max_count):
        return tuple(rng.permutation(names)[: rng.integers(max_count + 1)].tolist())

    def get_shape(names):
        return [sizes[name] for name in names]

    state_sizes = state_sizes or rng.integers(1, 5, rng.integers(1, 4)).tolist()
    action_sizes = action_sizes or rng.integers(1, 4, rng.integers(1, 3)).tolist()
    states = {f"s{k}": size for k, size in enumerate(state_sizes)}
    actions = {f"a{k}": size for k, size in enumerate(action_sizes)}
    intermediates = {f"i{k}": int(rng.integers(1, 4)) for k in range(rng.integers(3))}
    sizes = states | actions | intermediates | {f"{name}'": size for name, size in states.items()}
    known, factors, copies, pending = [*states, *actions], [], {}, [*intermediates]
    for name, size in states.items():
        sources = [source for source in (*known, *intermediates) if sizes[source] == size]
        if rng.random() < 0.4:
            copies[f"{name}'"] = str(rng.choice(sources))
        else:
            pending.append(f"{name}'")
    while pending:
        count = rng.integers(1, 3)
        outputs, pending, parents = tuple(pending[:count]), pending[count:], sample(known, 3)
        matrix = rng.random((math.prod(get_shape(parents)), math.prod(get_shape(outputs))))
        matrix *= (rng.random(matrix.shape) < 0.4) | (matrix == matrix.max(axis=1, keepdims=True))
        factors.append(Factor(parents, outputs, sp.csr_array(matrix / matrix.sum(axis=1, keepdims=True))))
        known += [name for name in outputs if name in intermediates]
    scopes = [sample(known, 4) for _ in range(rng.integers(4))]
    rewards = [
        Table(names, np.asarray(rng.normal(size=get_shape(names)) * 10.0 ** rng.integers(4))) for names in scopes
    ]
    available = []
    for _ in range(rng.integers(3)):
        names = (*sample([*states], 2), str(rng.choice([*actions])))
        available.append(Table(names, rng.random(get_shape(names)) < 0.7))
        if rng.random() < 0.5:  # An interval of actions.
            available[-1].values[...] = np.arange(sizes[names[-1]]) >= rng.integers(
                sizes[names[-1]], size=(*get_shape(names[:-1]), 1)
            )
        available[-1].values[..., -1] = True
    return FactoredData(sizes, (*states,), (*actions,), (*factors,), copies, (*rewards,), (*available,))


def compute_exact_q_values(data, values, discount):
    """Return Q by state and action as fractions, with None for an unavailable pair."""

    def ravel(assignment, names):
        index = 0
        for name in names:
            index = index * data.sizes[name] + assignment[data.copies.get(name, name)]
        return index

    def compute_expectation(assignment, factors):
        if not factors:
            reward = sum(Fraction(table.values.flat[ravel(assignment, table.variables)]) for table in data.rewards)
            next_state = ravel(assignment, [f"{name}'" for name in data.state_variables])
            return reward + Fraction(discount) * Fraction(values[next_state])
        parents, outputs, matrix = factors[0]
        entries = slice(*matrix.indptr[ravel(assignment, parents) :][:2])
        weights, total = list(map(Fraction, matrix.data[entries])), 0
        for column, weight in zip(matrix.indices[entries], weights, strict=True):
            outcome = zip(outputs, np.unravel_index(column, [data.sizes[name] for name in outputs]), strict=True)
            total += weight * compute_expectation(assignment | dict(outcome), factors[1:])
        return total / sum(weights)

    names, q_values = data.state_variables + data.action_variables, []
    for indices in itertools.product(*(range(data.sizes[name]) for name in names)):
        pair = dict(zip(names, indices, strict=True))
        is_available = all(table.values.flat[ravel(pair, table.variables)] for table in data.available)
        q_values.append(compute_expectation(pair, data.factors) if is_available else None)
    return np.array(q_values, object).reshape(len(values), -1)


def compute_dense_q_values(data, values, discount):
    labels = {name: index for index, name in enumerate(data.sizes)}
    pair_variables = data.state_variables + data.action_variables
    operands = [item for name in pair_variables for item in (np.ones(data.sizes[name]), [labels[name]])]
    for parents, outputs, matrix in data.factors:
        names = parents + outputs
        operands += [matrix.toarray().reshape([data.sizes[name] for name in names]), [labels[name] for name in names]]

    def compute_expectation(names, tensor):
        axes = [labels[data.copies.get(name, name)] for name in names]
        return np.einsum(tensor, axes, *operands, [labels[name] for name in pair_variables], optimize="greedy")

    tensor = discount * values.reshape([data.sizes[name] for name in data.state_variables])
    tables = [([f"{name}'" for name in data.state_variables], tensor), *data.rewards]
    q_values = sum(compute_expectation(*table) for table in tables)
    for names, mask in data.available:
        q_values = np.where(compute_expectation(names, mask * 1.0) > 0, q_values, -np.inf)
    return q_values.reshape(len(values), -1)


def run_backup(operator, values):
    out, policy_pairs = np.empty(len(values)), np.zeros(len(values), np.int64)
    return out, policy_pairs, operator.backup(values, out, policy_pairs)


@pytest.mark.parametrize("seed", range(60))
def test_backup_is_within_its_rounding_bound_of_exact_values(seed):
    data, minimize, discount = create_random_data(seed), seed % 2 == 1, [0, 0.3, 0.99, 1][seed // 2 % 4]
    sign = -1 if minimize else 1
    values = np.random.default_rng(seed).normal(size=math.prod(data.sizes[name] for name in data.state_variables))
    expected = compute_exact_q_values(data, sign * values, discount)
    for tuning in TUNINGS.values():
        with use_tuning(tuning):
            operator = FactoredOperator.from_data(data, discount, minimize, 1)
            out, policy_pairs, stats = run_backup(operator, values)
            max_input, max_row_nnz = discount * np.abs(values).max(), operator.transitions.max_row_nnz
            bound = bound_backup_error(max_row_nnz, max_input, stats.max_abs_value) + operator.bound_reward_error()
        for value, row, action in zip(out, expected, operator.get_actions(policy_pairs), strict=True):
            assert abs(Fraction(value) - max(sign * q for q in row if q is not None)) <= bound < 1e-8
            assert abs(Fraction(value) - sign * row[action]) <= bound


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize(
    ("state_sizes", "action_sizes"),
    [(None, None), ((5, 5, 5), (5,)), ((7, 11, 11), (3, 11)), ((3, 40), (40, 2)), ((2, 3), (600,)), ((2,) * 8, (2, 2))],
)
def test_operators_match_dense_contraction(state_sizes, action_sizes, tuning):
    for seed in range(15):
        data = create_random_data(seed, state_sizes, action_sizes)
        values = np.random.default_rng(seed).normal(size=math.prod(data.sizes[name] for name in data.state_variables))
        expected = compute_dense_q_values(data, values, 0.9)
        with use_tuning(TUNINGS[tuning]):
            operator = FactoredOperator.from_data(data, 0.9, False, 2)
            q_values = operator.compute_q_values(values).reshape(expected.shape)
            out, policy_pairs, stats = run_backup(operator, values)
            chain = operator.restrict_to_policy(Policy(policy_pairs))
            policy_values = chain.compute_q_values(values)
        matrix = build_pair_matrix(data, policy_pairs, 1).to_csr()
        np.testing.assert_allclose(q_values, expected, rtol=0, atol=1e-9)
        for actual in out, expected.ravel()[policy_pairs], policy_values, chain.rewards + 0.9 * (matrix @ values):
            np.testing.assert_allclose(actual, expected.max(axis=1), rtol=0, atol=1e-9)
        assert stats[:4] == ((out - values).min(), (out - values).max(), out.min(), out.max())


@pytest.mark.parametrize("tuning", TUNINGS)
@pytest.mark.parametrize("action_sizes", [(3, 4), (2, 300)])
def test_ties_go_to_lowest_available_action(action_sizes, tuning):
    for seed in range(10):
        data = create_random_data(seed, (4, 5), action_sizes)._replace(rewards=())
        with use_tuning(TUNINGS[tuning]):
            operator = FactoredOperator.from_data(data, 0.9, False, 1)
            actions = operator.get_actions(run_backup(operator, np.zeros(20))[1])
        np.testing.assert_array_equal(actions, compute_dense_q_values(data, np.zeros(20), 0.9).argmax(axis=1))


def test_backup_does_not_depend_on_thread_count():
    data, values = create_random_data(3, (20, 20, 21), (20,)), np.random.default_rng(0).normal(size=8400)
    serial, threaded = (run_backup(FactoredOperator.from_data(data, 0.9, False, count), values) for count in (1, 2))
    np.testing.assert_equal(serial, threaded)
