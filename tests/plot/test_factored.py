import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_array_equal

import sparsemdp as sm


@pytest.fixture(scope="module")
def solution():
    return sm.solve(sm.examples.factored.hendrix(max_orders=(2, 3)), discount=0.9)


@pytest.fixture
def ax():
    return Figure().subplots()


def test_values_show_the_slice_of_two_variables(solution, ax):
    sm.plot.values(solution, variables=("b_2", "a_1"), fixed={"a_2": 1}, ax=ax)
    assert_array_equal(ax.images[0].get_array(), solution.values.reshape(3, 3, 4, 4)[:, 1, 0, :])
    assert (ax.get_xlabel(), ax.get_ylabel(), ax.get_title()) == ("b_2", "a_1", "Values\na_2 = 1, b_1 = 0")


def test_policy_shows_one_action_variable_along_one_variable(solution, ax):
    sm.plot.policy(solution, variables="b_2", action="order_b", ax=ax)
    assert ax.lines[0].get_ydata().tolist() == [solution.action((0, 0, 0, stock))[1] for stock in range(4)]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b_2", "order_b")


def test_horizon_along_one_variable_shows_every_step(solution, ax):
    horizon_solution = sm.solve_horizon(solution.mdp, 5)
    sm.plot.values(horizon_solution, variables="a_1", ax=ax)
    assert_array_equal(ax.images[0].get_array(), horizon_solution.values.reshape(6, 3, -1)[:, :, 0])
    assert np.size(sm.plot.overview(horizon_solution).axes) >= 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variables": "c"}, "no state variable 'c'"),
        ({"variables": ["a_1", "a_2", "b_1"]}, "one or two distinct"),
        ({"variables": "a_1", "fixed": {"a_1": 0}}, "not in fixed"),
        ({"fixed": {"a_1": 7}}, "values of a_1 are 0, 1, 2"),
        ({"action": "order"}, "no action variable 'order'"),
    ],
)
def test_invalid_slice_is_named(solution, ax, options, message):
    with pytest.raises(ValueError, match=message):
        sm.plot.policy(solution, ax=ax, **options)
