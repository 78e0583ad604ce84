"""Small files of each format, and a comparable snapshot of a model."""

import io
import json
import tarfile
from fractions import Fraction

import numpy as np

import sparsemdp as sm

TABLE = """state,action,next_state,probability,reward
low,order,NA,0.75,-1250.5
low,order,low,0.25,-2
low,wait,low,1,0
NA,wait,low,0.125,8
NA,wait,NA,0.875,0
"""
TABLE_SNAPSHOT = (
    [[[0.25, 0.75], [1, 0], [0.125, 0.875]], [-938.375, 0, 1], [0, 0, 1], [0, 1, 1]],
    [["low", "NA"], ["order", "wait"]],
    {},
)
TRA = "3 3 4\n0 0 2 1/4 go\n0 0 1 [0.75,0.75] go\n0 1 0 1 stay\n1 0 2 1.0 go\n"
PEXP = (
    f"# Transitions (MDP)\n{TRA}\n# States\n(x,b)\n0:(0,true)\n1:(1,false)\n2:(-2,false)\n\n"
    '# Labels\n0="init" 1="goal"\n0: 0\n2: 1\n\n# Reward structure "time"\n# State rewards\n3 1\n1 2\n\n'
    '# Reward structure: "time"\n# Transition rewards\n3 3 1\n0 0 2 8\n\n'
    '# Reward structure "fuel"\n# State rewards\n3 1\n0 5\n'
)


def build_labelled_model():
    return sm.MDP(
        [np.eye(3), [[0.25, 0.75, 0], [0, 0, 1], [0.1, 0.2, 0.7]], np.eye(3)],
        [[1, 2, -np.inf], [-np.inf, 0.1, -np.inf], [3, 4, -np.inf]],
        state_labels=[(1, ("é", None), 2.5), "=1+1", frozenset({b"x", Fraction(1, 3)})],
        action_labels=np.array(["stay", "go", "never"]),
        sets={"init": [0], "goal": [1, 2]},
    )


def build_umb(system=(), members=()):
    """Return the model of PEXP as a UMB archive, with its time rewards and rational probabilities."""
    counts = {"time": "discrete", "#players": 1, "#states": 3, "#choices": 3, "#branches": 4, "#choice-actions": 2}
    index = {
        "format-version": 1,
        "transition-system": {**counts, "branch-probability-type": {"type": "rational"}, **dict(system)},
        "annotations": {
            "aps": {"g": {"alias": "goal"}},
            "rewards": {"time": {"applies-to": ["states", "branches"], "type": {"type": "double"}}},
        },
    }
    members = {
        "index.json": json.dumps(index).encode(),
        "state-to-choices.bin": np.int64([0, 2, 3, 3]),
        "choice-to-branches.bin": np.int64([0, 2, 3, 4]),
        "branch-to-target.bin": np.int64([2, 1, 0, 2]),
        "branch-to-probability.bin": np.int64([1, 4, 3, 4, 1, 1, 1, 1]),
        "state-is-initial.bin": np.int64([1]),
        "actions/choices/values.bin": np.uint32([0, 1, 0]),
        "actions/choices/string-mapping.bin": np.int64([0, 2, 6]),
        "actions/choices/strings.bin": b"gostay",
        "annotations/aps/g/states/values.bin": np.int64([4]),
        "annotations/rewards/time/states/values.bin": np.float64([0, 2, 0]),
        "annotations/rewards/time/branches/values.bin": np.float64([8, 0, 0, 0]),
        **dict(members),
    }
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, content in members.items():
            if content is None:
                continue
            member = tarfile.TarInfo(name)
            member.size = len(bytes(content))
            archive.addfile(member, io.BytesIO(bytes(content)))
    return file.getvalue()


def snapshot_model(mdp):
    labels = [None if labels is None else labels.tolist() for labels in (mdp.state_labels, mdp.action_labels)]
    vectors = [vector.tolist() for vector in (mdp.transitions.toarray(), mdp.rewards, mdp.states, mdp.actions)]
    return vectors, labels, {name: mask.tolist() for name, mask in mdp.sets.items()}


def write_and_load(directory, name, content, **options):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return sm.load(directory / name, **options)
