import pytest

import sparsemdp as sm
from sparsemdp import examples


@pytest.mark.parametrize(
    ("name", "expected", "digits"),
    [
        ("two_state", {0: 1760 / 73, 1: 1060 / 73}, 10),
        ("three_state", {0: 10, 1: 2, 2: 0}, 10),
        ("slippery_grid", {0: -7.1556115214}, 9),
        ("four_by_three", {8: 0.705308219}, 9),
        ("rare_event", {0: 0.5}, 6),
        ("gambler", {25: 4 / 25, 50: 2 / 5, 75: 16 / 25}, 9),
        ("car_rental", {0: 421.4140634, 440: 636.9896068}, 7),
    ],
)
def test_solution_matches_published_values(name, expected, digits):
    example = examples.find(name)
    values = sm.solve(example(), discount=example.discount, tol=10.0**-digits / 4).values
    assert values[list(expected)] == pytest.approx(list(expected.values()), abs=10.0**-digits, rel=0)


def test_gambler_policy_has_no_zero_stake():
    solution = sm.solve(examples.gambler(goal=4), discount=1)
    assert solution.values == pytest.approx([0, 4 / 25, 2 / 5, 16 / 25, 0], abs=1e-8)
    assert solution.policy[1:4].tolist() == [1, 2, 1]


def test_three_state_has_expected_policy():
    assert sm.solve(examples.three_state(), discount=0.9).policy.tolist() == [0, 1, 0]


@pytest.mark.parametrize(
    ("generate", "message"),
    [
        (lambda: examples.gambler(goal=0), "goal must be"),
        (lambda: examples.gambler(win=1.5), "win must be"),
        (lambda: examples.slippery_grid(2.5), "width must be"),
        (lambda: examples.rare_event(-1), "length must be"),
    ],
)
def test_generators_reject_invalid_parameters(generate, message):
    with pytest.raises(ValueError, match=message):
        generate()
