import numpy as np
import pytest

import sparsemdp as sm
from sparsemdp.runtime.tuning import Tuning, use_tuning

MATRIX_FREE = Tuning(factored_small_expansion_size=0, factored_max_expansion_ratio=0)


@pytest.fixture(params=[Tuning(), MATRIX_FREE], ids=["expanded", "matrix_free"])
def representation(request):
    with use_tuning(request.param):
        yield


@pytest.fixture
def inventory():
    return sm.FactoredMDP(
        states={"stock": range(7), "arriving": range(4)},
        actions={"order": range(4)},
        shocks={"demand": ([0, 1, 2, 3], [0.2, 0.3, 0.3, 0.2])},
        transitions={
            "stock": lambda stock, arriving, demand: np.minimum(np.maximum(stock - demand, 0) + arriving, 6),
            "arriving": lambda order: order,
        },
        rewards=lambda stock, demand: -np.maximum(stock - demand, 0) - 4 * np.maximum(demand - stock, 0),
        available=lambda stock, order: stock + order <= 7,
    )
