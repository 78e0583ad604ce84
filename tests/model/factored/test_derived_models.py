"""`with_rewards` with other available pairs, and tabulation by threads."""

import pickle

import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.model.factored import chunks
from sparsemdp.runtime.tuning import Tuning, use_tuning
from tests.factored_models import assert_matches_enumeration, generate_arguments


@pytest.mark.parametrize("seed", range(30))
def test_with_rewards_replaces_the_available_pairs(seed):
    arguments = generate_arguments(seed)
    for original, changed in (arguments, arguments | {"available": []}), (arguments | {"available": []}, arguments):
        mdp = sm.FactoredMDP(**original).with_rewards(changed["rewards"], available=changed["available"])
        assert_matches_enumeration(mdp, changed)


@pytest.mark.parametrize("has_intermediate", [False, True])
def test_with_rewards_rejects_a_pair_without_a_valid_transition(has_intermediate):
    mdp = sm.FactoredMDP(
        states={"stock": range(5)},
        actions={"order": range(3)},
        intermediates={"total": (range(7), lambda stock, order: stock + order)},
        transitions={"stock": (lambda total: total) if has_intermediate else (lambda stock, order: stock + order)},
        rewards=lambda order: -order,
        available=lambda stock, order: (order == 0) | (stock + order <= 2),
    )
    for model in mdp, pickle.loads(pickle.dumps(mdp)):
        assert model.with_rewards(lambda order: order, available=lambda stock, order: stock + order <= 4).n_pairs == 12
        with pytest.raises(sm.ModelError, match=r"available admits a pair at (total=5|stock=3, order=2)"):
            model.with_rewards(lambda order: order, available=[])


@pytest.mark.parametrize("seed", range(20))
def test_threaded_tabulation_matches_enumeration(seed, monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", 2)
    arguments = generate_arguments(seed)
    with use_tuning(Tuning(factored_min_threaded_table_size=0)):
        assert_matches_enumeration(sm.FactoredMDP(**arguments), arguments)


def test_error_of_a_thread_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_SIZE", 2)
    with use_tuning(Tuning(factored_min_threaded_table_size=0)), pytest.raises(sm.ModelError, match="IndexError"):
        sm.FactoredMDP(
            states={"x": range(20)},
            actions={"u": range(2)},
            transitions={"x": lambda x: x},
            rewards=lambda x: np.zeros(3)[9 * (x == 7)],
        )
