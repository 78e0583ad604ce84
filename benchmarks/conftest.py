import functools

import pytest

from sparsemdp import examples
from sparsemdp.bench.reference import compute_optimal_values


def pytest_ignore_collect(collection_path):
    """Skip the scripts: some import baselines that may not be installed."""
    return True if collection_path.suffix == ".py" and not collection_path.name.startswith("test_") else None


class Case:
    """An example at one scale, in every form that the benchmarks need."""

    def __init__(self, name, scale):
        self.pairs, self.discount = examples.generate(name, scale), examples.find(name).discount
        self.mdp = self.pairs.build()

    @functools.cached_property
    def expected_values(self):
        return compute_optimal_values(self.pairs, self.discount, 1e-8)


@pytest.fixture(scope="module")
def case(request):
    """Return the `Case` for a parameter such as "maze-0.1"."""
    name, scale = request.param.split("-")
    return Case(name, float(scale))


@pytest.fixture(autouse=True)
def _group_by_model(request, benchmark):
    """Report the benchmarks of one file and model in one table."""
    parameters = getattr(getattr(request.node, "callspec", None), "params", {})
    if "case" in parameters:
        benchmark.group = f"{request.path.stem.removeprefix('test_')}: {parameters['case']}"
