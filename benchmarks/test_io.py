"""Loading ten million transitions, against pandas.read_csv alone."""

import numpy as np
import pandas as pd
import pytest

import sparsemdp as sm
from sparsemdp.io.tables.writing import CategoricalColumn, write_table


@pytest.fixture(scope="module", params=["ids", "text", "irregular"])
def table_file(request, tmp_path_factory):
    """Return the path, and the number of lines above the header."""
    rng, n_states, n_actions, n_successors = np.random.default_rng(0), 500_000, 4, 5
    states, actions, _ = np.indices((n_states, n_actions, n_successors)).reshape(3, -1)
    rows = rng.dirichlet(np.ones(n_successors), 1000)
    path = tmp_path_factory.mktemp("io") / "model.csv"
    columns = {
        "state": states,
        "action": actions,
        "next_state": rng.integers(n_states, size=len(states)),
        "probability": rng.choice(rows, n_states * n_actions).ravel(),
        "reward": rng.normal(size=len(states)).round(2),
    }
    if request.param == "text":
        names = np.array([f"s{state}" for state in range(n_states)], object)
        columns["action"] = CategoricalColumn(actions, np.array(["north", "east", "south", "west"], object))
        columns.update({field: CategoricalColumn(columns[field], names) for field in ("state", "next_state")})
    if request.param == "irregular":
        columns["batch"] = states // 1000
    write_table(path, columns)
    if request.param == "irregular":
        path.write_bytes(b"A title\n" + path.read_bytes().replace(b"0\n", b"0\n\n", 1000) + b"\n")
    yield path, int(request.param == "irregular")
    path.unlink()


def test_read_csv(benchmark, table_file):
    path, preamble_line_count = table_file
    benchmark.pedantic(pd.read_csv, (path,), {"skiprows": preamble_line_count}, rounds=5)


def test_load(benchmark, table_file):
    benchmark.pedantic(sm.load, table_file[:1], rounds=5)


def test_npz(benchmark, table_file, tmp_path):
    sm.save(sm.load(table_file[0]), tmp_path / "model.npz")
    benchmark.pedantic(sm.load, (tmp_path / "model.npz",), rounds=5)
