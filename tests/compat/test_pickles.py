"""Objects whose pickled state has the attribute names of release 0.2.0."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from sparsemdp.compat import mdpsolver
from sparsemdp.compat.mdptoolbox import example, mdp


def copy_with_old_names(instance, **old_names):
    """Rename attributes, then copy through `__setstate__`, as unpickling does."""
    instance = copy.deepcopy(instance)
    for name, old_name in old_names.items():
        vars(instance)[old_name] = vars(instance).pop(name)
    return copy.copy(instance)


def test_q_learning_resumes_with_stored_visit_counts():
    expected = mdp.QLearning(*example.forest(), 0.9)
    np.random.seed(0)  # noqa: NPY002
    expected.run()
    actual = copy_with_old_names(expected, _visit_counts="_tries")
    for learner in actual, expected:
        np.random.seed(1)  # noqa: NPY002
        learner.run()
    assert_array_equal(actual.Q, expected.Q)


def test_mdpsolver_keeps_output_type_and_row_sum():
    solver = mdpsolver.model()
    solver.mdp(0.5, np.ones((1, 1)), tranMatWithZeros=[[[1 - 1e-7]]])
    solver.solve()
    solver = copy_with_old_names(solver, _returns_arrays="_gives_arrays", _worst_row_sum="_worst_sum")
    assert isinstance(solver.getValueVector(), np.ndarray)
    assert solver.getValue() == pytest.approx(2, abs=1e-3)
    assert "0.9999999" in solver.checkModel()[0]
