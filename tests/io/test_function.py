import pytest

import sparsemdp as sm


def test_from_function_builds_gamblers_problem():
    def step(capital, stake):
        return [(0.4, capital + stake, capital + stake == 4), (0.6, capital - stake, 0), (0, "nowhere", None)]

    mdp = sm.from_function(step, lambda capital: range(1, min(capital, 4 - capital) + 1), 2, progress=True)
    assert sm.solve(mdp, discount=1).values == pytest.approx([0, 4 / 25, 2 / 5, 16 / 25, 0])
    assert mdp.sets["init"].nonzero()[0].tolist() == [2]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda state, _: [(1, (state[0] + 1,), 0)], "max_states=50"),
        (lambda state, _: [(1, [0], 0)], "hashable"),
        (lambda state, _: None, "returns None"),
        (lambda state, _: [(0.5, state, 0)], r"state \(0,\), action 'go' sum to 0.5"),
    ],
)
def test_from_function_rejects_invalid_step_function(step, message):
    with pytest.raises(sm.ModelError, match=message):
        sm.from_function(step, ["go"], (0,), max_states=50)
