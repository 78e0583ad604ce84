"""Each importer at two model sizes, a factor of 10 apart."""

import io
import json
import tarfile
from types import SimpleNamespace

import numpy as np
import pytest

import sparsemdp as sm

N_ACTIONS = 4
PROBABILITIES = [0.5, 0.25, 0.125, 0.0625, 0.0625]


@pytest.mark.parametrize("width", [100, 316])
def test_function(benchmark, width):
    def generate_transitions(cell, move):
        x, y = cell
        yield 0.8, ((x + move[0]) % width, (y + move[1]) % width), -1
        yield 0.1, ((x + move[1]) % width, (y + move[0]) % width), -1
        yield 0.1, cell, 0

    benchmark.pedantic(sm.from_function, (generate_transitions, [(0, 1), (1, 0), (0, -1), (-1, 0)], (0, 0)), rounds=2)


@pytest.mark.parametrize("n_states", [10_000, 100_000])
def test_gymnasium(benchmark, n_states):
    targets = sample_targets(n_states).tolist()
    table = {
        state: {
            action: [(p, target, -1.0, target == 0) for p, target in zip(PROBABILITIES, row, strict=True)]
            for action, row in enumerate(rows)
        }
        for state, rows in enumerate(targets)
    }
    benchmark.pedantic(sm.from_gymnasium, (SimpleNamespace(P=table),), rounds=2)


@pytest.mark.parametrize("n_states", [50_000, 500_000])
def test_umb(benchmark, tmp_path, n_states):
    n_choices, targets = n_states * N_ACTIONS, sample_targets(n_states).ravel()
    counts = {"#states": n_states, "#choices": n_choices, "#branches": len(targets), "#choice-actions": N_ACTIONS}
    double = {"type": "double"}
    index = {
        "format-version": 1,
        "transition-system": {"time": "discrete", "#players": 1, "branch-probability-type": double, **counts},
        "annotations": {"rewards": {"time": {"applies-to": ["choices"], "type": double}}},
    }
    members = {
        "index.json": json.dumps(index).encode(),
        "state-to-choices.bin": np.arange(n_states + 1) * N_ACTIONS,
        "choice-to-branches.bin": np.arange(n_choices + 1) * len(PROBABILITIES),
        "branch-to-target.bin": targets,
        "branch-to-probability.bin": np.tile(PROBABILITIES, n_choices),
        "actions/choices/values.bin": np.arange(n_choices, dtype=np.uint32) % N_ACTIONS,
        "actions/choices/string-mapping.bin": np.arange(N_ACTIONS + 1),
        "actions/choices/strings.bin": b"nesw",
        "annotations/rewards/time/choices/values.bin": np.ones(n_choices),
    }
    with tarfile.open(tmp_path / "m.umb", "w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = memoryview(content).nbytes
            archive.addfile(member, io.BytesIO(bytes(content)))
    benchmark.pedantic(sm.load, (tmp_path / "m.umb",), rounds=2)


@pytest.mark.parametrize("n_states", [20_000, 200_000])
def test_prism(benchmark, tmp_path, n_states):
    targets = np.sort(sample_targets(n_states)).reshape(-1, len(PROBABILITIES)).tolist()
    prefixes = [f"{state} {action} " for state in range(n_states) for action in range(N_ACTIONS)]
    header = f"{n_states} {len(prefixes)} {len(prefixes) * len(PROBABILITIES)}\n"
    for name, suffixes in ("m.tra", [f" {p} go\n" for p in PROBABILITIES]), ("m.trew", [" 1.5\n"] * len(PROBABILITIES)):
        rows = zip(prefixes, targets, strict=True)
        lines = (
            f"{prefix}{target}{suffix}" for prefix, row in rows for target, suffix in zip(row, suffixes, strict=True)
        )
        (tmp_path / name).write_text(header + "".join(lines))
    (tmp_path / "m.sta").write_text("(x,y)\n" + "".join(f"{s}:({s // 500},{s % 500})\n" for s in range(n_states)))
    benchmark.pedantic(sm.load, (tmp_path / "m.tra",), rounds=2)


def sample_targets(n_states):
    first_targets = np.random.default_rng(0).integers(n_states, size=(n_states, N_ACTIONS, 1))
    return (first_targets + 7 * np.arange(len(PROBABILITIES))) % n_states
