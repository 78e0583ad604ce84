"""Invalid factored models raise ModelError with the cause and the location."""

import itertools
import math
import re
import tracemalloc

import numpy as np
import pytest
from scipy import stats

import sparsemdp as sm
from sparsemdp.runtime import memory
from tests.model.factored.test_tabulation import build_model

COIN = {"d": ([0, 1], [0.5, 0.5])}
FLOAT_STATES = {"x": [0.0, 1.0]}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"states": [range(3)]}, "states must be a dict by variable name"),
        ({"actions": {}}, "actions is empty"),
        ({"states": {"x": 4}}, "write range(4)"),
        ({"states": {"x": {1, 2}}}, "states['x'] must be a range, a vector of numbers or a list of strings"),
        ({"states": {"x": []}}, "at least one item"),
        ({"states": {"x": [1, "a"]}}, "mixed or nested"),
        ({"states": {"x": [(0, 1), (1, 0)]}}, "mixed or nested"),
        ({"states": {"x": np.eye(2)}}, "shape (2, 2)"),
        ({"states": {"x": [1, 2, 1]}}, "states['x'] contains 1 twice"),
        ({"states": {"x": [0, math.nan]}}, "states['x'] contains nan"),
        ({"states": {"x y": range(2)}}, "states has the key 'x y'"),
        ({"actions": {"x": range(2)}}, "'x' is in both states and actions"),
        ({"transitions": lambda x: x}, "transitions must be a dict"),
        ({"transitions": {}}, "transitions has no entry for 'x'"),
        ({"transitions": {"x": lambda x: x, "u": lambda u: u}}, "transitions has the key 'u'"),
        ({"transitions": {"x": 1}}, "must be a function or a 4 × 4 stochastic matrix, but has shape ()"),
        ({"transitions": {"x": np.eye(3)}}, "has shape (3, 3)"),
        ({"transitions": {"x": np.eye(4) * 0.9}}, "row 0 of transitions['x'] sums to 0.9 instead of 1 at x=0"),
        ({"transitions": {"x": np.eye(4)[[0, 0, 2, 3]].T}}, "transpose it"),
        ({"transitions": {"x": 2 * np.eye(4) - 0.25}}, "invalid probability -0.25 in row 0, column 1"),
        ({"transitions": {"x": lambda x, u: x + u}}, "transitions['x'] gives 4 at x=3, u=1.\nThat is not on the grid"),
        ({"transitions": {"x": lambda x, d: x - d}, "shocks": COIN}, "gives -1 at x=0, d=1"),
        ({"transitions": {"x": lambda x: x / 2}}, "gives 0.5 at x=1"),
        ({"transitions": {"x": lambda: "a"}}, "gives 'a'."),
        ({"states": {"x": ["a", "b"]}, "transitions": {"x": lambda u: u}, "rewards": []}, "gives 0 at u=0"),
        ({"states": FLOAT_STATES, "transitions": {"x": lambda x: x + 0.5}}, "gives 1.5 at x=1.0.\nThat is outside"),
        ({"states": FLOAT_STATES, "transitions": {"x": lambda x: x / x}}, "gives nan at x=0.0"),
        ({"transitions": {"x": lambda x, u: x + u}, "available": lambda x, u: x + u != 2}, "gives 4 at x=3, u=1"),
        ({"rewards": lambda xx: xx}, "rewards has the parameter 'xx', but can read only x, u. Did you mean 'x'?"),
        ({"rewards": sm.declare_inputs(["y"], abs)}, "has the parameter 'y'"),
        ({"rewards": lambda *inputs: 0}, "only variadic parameters"),
        ({"rewards": np.zeros(4)}, "rewards must be a function or a list of functions"),
        ({"rewards": [lambda x: x, 1]}, "rewards[1] must be a function"),
        ({"rewards": itertools.count().__next__}, "rewards gives 0 and then 1"),
        ({"rewards": lambda x: None}, "rewards returned None"),
        ({"rewards": lambda x: "a"}, "rewards returned strings"),
        ({"rewards": lambda x: 1j * x}, "returned dtype complex128"),
        ({"rewards": lambda x: np.zeros(2)[x]}, "rewards raised IndexError"),
        ({"rewards": lambda x: np.log(x)}, "rewards gives -inf at x=0.\nRewards must be finite"),
        ({"rewards": lambda x, d: 1 / (x - 2 - d), "shocks": COIN}, "rewards gives inf at x=2, d=0"),
        ({"rewards": lambda m: 1 / m, "intermediates": {"m": (range(4), lambda x: 3 - x)}}, "gives inf at x=3, m=0"),
        (
            {"rewards": lambda m: m, "intermediates": {"m": (range(3), lambda x: x)}},
            "intermediates['m'] gives 3 at x=3",
        ),
        ({"intermediates": {"m": lambda x: x}}, "intermediates['m'] must be (grid, function)"),
        ({"intermediates": {"a": (range(2), lambda b: b), "b": (range(2), lambda a: a)}}, "in a cycle: a → b → a"),
        ({"available": lambda x: x != 2}, "no action is available at x=2"),
        ({"available": [lambda x, u: u <= x, lambda u: u == 1]}, "no action is available at x=0"),
        ({"available": lambda u: u}, "available returned dtype int64, expected Booleans"),
        ({"available": lambda d: d > 0, "shocks": COIN}, "available has the parameter 'd', but can read only x, u"),
        ({"shocks": {"d": ([0, 1], [0.5, 0.4])}}, "the probabilities of shocks['d'] sum to 0.9 instead of 1"),
        ({"shocks": {"d": ([0, 1], [1.5, -0.5])}}, "invalid probability -0.5 for the value 1"),
        ({"shocks": {"d": ([0, 1], [1])}}, "have shape (1,), expected (2,)"),
        (
            {"shocks": {"d": ([0, 1], lambda d, x: np.where(x == 2, 0.4, 0.5))}, "transitions": {"x": lambda d: d}},
            "sum to 0.8 instead of 1 at x=2",
        ),
        ({"shocks": {"d": stats.norm()}}, "Discretise a continuous distribution"),
        ({"shocks": {"d": stats.poisson}}, "shocks['d'] must be frozen"),
        ({"shocks": {"d": stats.poisson([1, 2])}}, "with scalar parameters"),
        ({"shocks": {"d": stats.poisson(-1)}}, "invalid parameters"),
        ({"shocks": {"d": stats.zipf(2)}}, "Truncate it"),
    ],
)
def test_invalid_argument_names_cause_and_location(overrides, message):
    with pytest.raises(sm.ModelError, match=re.escape(message)):
        build_model(**overrides)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, u: max(x - u, 0),
        lambda x, u: x if u else 0,
        lambda x: math.sqrt(x),
        lambda x, u: np.max(x - u, 0),
        lambda x, u: np.max(x - u, 1),
        lambda x, u: np.max([x, u]),
        lambda x: np.sum(x),
        lambda x: x - x.mean(),
        lambda x: x.ravel(),
        lambda x: np.cumsum(x, -1),
        lambda x, generator=np.random.default_rng(0): generator.random(x.shape),  # noqa: B008
    ],
)
def test_function_that_is_not_vectorized_is_rejected(function):
    with pytest.raises(sm.ModelError, match=r"(?s)rewards.*must be vectorised"):
        build_model(rewards=function)


@pytest.mark.parametrize("label", [4, (1, 1), "a", 0.5, None])
def test_unknown_label_is_rejected(label):
    with pytest.raises(KeyError, match="there is no state"):
        build_model().state_number(label)


@pytest.mark.parametrize(("indices", "error"), [([4], IndexError), ([-1], IndexError), ([0.5], TypeError)])
def test_invalid_index_is_rejected(indices, error):
    with pytest.raises(error, match="state ind"):
        build_model().decode_states(indices)


LARGE = {
    "states": {"x": range(3000), "y": range(3000)},
    "actions": {"u": range(3000)},
    "shocks": {"d": stats.randint(0, 3000)},
    "transitions": {"x": lambda x: x, "y": lambda u: u},
}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"states": {"x": range(10**6), "y": range(10**4)}}, "gives 10,000,000,000 states"),
        ({"states": {"x": range(10**15)}}, "states['x'] needs a table"),
        ({"rewards": lambda x, y, u: x + y + u}, "rewards needs a table over x (3,000) × y (3,000) × u (3,000)"),
        ({"available": lambda x, y, u: x + y >= u}, "27,000,000,000 configurations"),
        ({"transitions": {"x": lambda x, y, u: (x + y + u) % 3, "y": lambda y: y}}, "the transition of x needs"),
        ({"transitions": {"x": lambda x, y, d: (x + y + d) % 3000, "y": lambda y: y}}, "x (3,000) × y (3,000): 9,000"),
    ],
)
def test_oversized_model_is_rejected_before_allocation(overrides, message, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 2**30)
    tracemalloc.start()
    try:
        with pytest.raises(sm.ModelError, match=re.escape(message)):
            build_model(**LARGE | overrides)
        assert tracemalloc.get_traced_memory()[1] < 2**26
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (LARGE, "27,000,000,000 pairs"),
        (
            LARGE
            | {
                "states": {"x": range(3000), "y": range(100)},
                "actions": {"u": [0]},
                "transitions": {"x": lambda x, d: (x + d // 3) % 3000, "y": lambda y: y},
            },
            "300,000,000 transitions",
        ),
    ],
)
def test_oversized_sparse_form_is_rejected_with_its_size(overrides, message, monkeypatch):
    monkeypatch.setattr(memory, "get_available_bytes", lambda: 2**30)
    mdp = build_model(**overrides)
    with pytest.raises(sm.ModelError, match=message):
        mdp.to_sparse()
