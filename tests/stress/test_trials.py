import numpy as np
import pytest

from tests.stress.trials import SUITES, TINY_TRIALS


@pytest.mark.parametrize("name", TINY_TRIALS)
@pytest.mark.slow
def test_tiny_trial_passes(name):
    for seed in range(1000, 1010):
        TINY_TRIALS[name](np.random.default_rng(seed))


@pytest.mark.parametrize("name", SUITES["undiscounted"])
@pytest.mark.slow
def test_undiscounted_trial_passes(name):
    for seed in range(2):
        SUITES["undiscounted"][name](np.random.default_rng(seed), n_states=1500)
