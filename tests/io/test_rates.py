"""The error for an invalid row sum distinguishes rates from rounded probabilities."""

import pytest

import sparsemdp as sm
from tests.io.samples import write_and_load


@pytest.mark.parametrize("rates", [(1, 9), (1.01, 9), (0.1, 0.9)])
def test_rates_get_uniformization_advice(tmp_path, rates):
    forward_rate, backward_rate = rates
    for build_model in (
        lambda: sm.MDP([[[0, forward_rate], [backward_rate, 0]]], [0, 1]),
        lambda: write_and_load(tmp_path, "m.tra", f"2 2\n0 1 {forward_rate}\n1 0 {backward_rate}\n"),
        lambda: write_and_load(tmp_path, "t.csv", f"s,a,to,p,r\n0,0,1,{forward_rate},0\n1,0,0,{backward_rate},1\n"),
        lambda: write_and_load(tmp_path, "t.csv", f"s,a,to,rate,r\n0,0,1,{forward_rate},0\n1,0,0,{backward_rate},1\n"),
    ):
        with pytest.raises(sm.ModelError, match=r"continuous-time.*uniformize") as error:
            build_model()
        assert "rounded" not in str(error.value)


def test_uniformized_rates_give_the_stationary_reward():
    mdp = sm.MDP([[[1 - 1 / 9, 1 / 9], [9 / 9, 0]]], [0, 1])
    assert sm.solve_average(mdp).gain == pytest.approx(0.1, abs=1e-6)


def test_rounded_probabilities_get_normalization_advice():
    with pytest.raises(sm.ModelError, match=r"sum to 0.99, not 1.\nIf they were rounded.*normalize=True.$") as error:
        sm.MDP([[[0.33, 0.66], [0.5, 0.51]]], [0, 1])
    assert type(error.value) is sm.ModelError
