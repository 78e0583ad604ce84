import numpy as np
import pytest

from sparsemdp.linalg.krylov import BiCGSTAB, KrylovResult


@pytest.fixture
def diverging_bicgstab(monkeypatch):
    def return_nan(bicgstab, *_):
        bicgstab.x.fill(np.nan)
        return KrylovResult(False, 1)

    monkeypatch.setattr(BiCGSTAB, "solve", return_nan)
