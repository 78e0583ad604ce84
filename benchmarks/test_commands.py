"""Each command at two model sizes, a factor of 10 apart, excluding interpreter startup."""

import pytest

import sparsemdp as sm
from sparsemdp.cli import main

COMMANDS = [
    "info model.npz",
    "solve model.npz --discount 0.99 --output values.csv",
    "solve model.npz --discount 0.99 --json",
    "solve model.npz --discount 0.99 --plot plot.png",
    "solve model.csv --discount 0.99",
    "evaluate model.npz policy.csv --discount 0.99",
    "convert model.npz copy.csv",
    "convert model.csv copy.npz",
]


@pytest.fixture(scope="module", params=[0.2, 2])
def model_directory(request, tmp_path_factory):
    mdp, path = sm.examples.maze(scale=request.param), tmp_path_factory.mktemp("commands")
    for name in "model.npz", "model.csv":
        sm.save(mdp, path / name)
    sm.solve(mdp, discount=0.9).to_frame().to_csv(path / "policy.csv", index=False)
    return path


@pytest.mark.parametrize("command", COMMANDS)
def test_command(benchmark, model_directory, monkeypatch, command):
    monkeypatch.chdir(model_directory)
    assert benchmark.pedantic(main, (command.split(),), rounds=2) == 0
