"""Factored models in .npz files."""

import json

import numpy as np
import pytest

import sparsemdp as sm
from tests.factored_models import assert_matches_enumeration, generate_arguments


@pytest.mark.parametrize("seed", range(20))
def test_loaded_model_matches_enumeration_and_accepts_new_rewards(seed, tmp_path):
    arguments = generate_arguments(seed)
    sm.save(sm.FactoredMDP(**arguments), tmp_path / "model.npz")
    loaded = sm.load(tmp_path / "model.npz")
    assert_matches_enumeration(loaded, arguments)
    assert_matches_enumeration(loaded.with_rewards(arguments["rewards"]), arguments)


def test_transition_table_stores_the_sparse_form(tmp_path):
    mdp = sm.examples.factored.lost_sales(1)
    sm.save(mdp, tmp_path / "model.csv")
    np.testing.assert_allclose(sm.load(tmp_path / "model.csv").rewards, mdp.to_sparse().rewards)


def replace_manifest(**entries):
    return lambda vector: np.frombuffer(json.dumps(json.loads(vector.tobytes()) | entries).encode(), np.uint8)


@pytest.mark.parametrize(
    ("name", "modify", "message"),
    [
        ("sparsemdp_version", lambda vector: vector + 1, "version 4.*Upgrade"),
        ("factored_manifest", lambda vector: vector[:-1], "factored_manifest is corrupt"),
        ("factored_manifest", replace_manifest(copies={}), "exactly one factor or copy"),
        ("factored_manifest", replace_manifest(copies={"transit_1'": "stock"}), "source of another size"),
        ("factored_manifest", replace_manifest(rewards=[["demand"]]), "rewards.0 has invalid variables"),
        ("factored_manifest", replace_manifest(factors=None), "corrupt"),
        ("factored_manifest", replace_manifest(available=[["order"]]), "available.0 is missing"),
        ("factors.0.indices", lambda vector: vector + 1, "corrupt"),
        ("factors.0.indices", np.zeros_like, "repeated columns"),
        ("factors.0.indptr", lambda vector: vector[[0, 2, 1, *range(3, len(vector))]], "does not increase"),
        ("factors.0.data", lambda vector: vector / 2, "not a distribution"),
        ("rewards.0", lambda vector: vector * np.nan, "not finite"),
        ("rewards.0", lambda vector: vector[1:], "corrupt"),
        ("rewards.0", lambda vector: vector.astype(np.float32), "dtype float32"),
    ],
)
def test_corrupt_file_is_rejected(name, modify, message, tmp_path):
    path = tmp_path / "model.npz"
    sm.save(sm.examples.factored.lost_sales(2), path)
    with np.load(path) as archive:
        members = dict(archive)
    np.savez(path, **members | {name: modify(members[name])})
    with pytest.raises(sm.ModelError, match=f"model.npz.*{message}"):
        sm.load(path)
