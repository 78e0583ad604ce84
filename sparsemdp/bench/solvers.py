"""The registry of solvers that can be benchmarked."""

import importlib.metadata
from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from sparsemdp.bench import baselines
from sparsemdp.bench.isolation import Timer
from sparsemdp.examples import Pairs
from sparsemdp.model import MDP
from sparsemdp.runtime.arrays import Float64Array
from sparsemdp.runtime.config import VERSION
from sparsemdp.solvers.cumulative import solve
from sparsemdp.solvers.discounted.solve import METHODS

SPARSEMDP = "sparsemdp"


class SolverSpec(NamedTuple):
    package: str
    job: Callable[[Timer, Pairs, float, float], Float64Array]  # (timer, pairs, discount, tol) -> V*


def build_and_solve(timer: Timer, pairs: Pairs, discount: float, tol: float, method: str = "auto") -> Float64Array:
    if method != "auto":
        importlib.import_module("scipy.optimize")  # Named methods import it lazily, and imports are never timed.
    with timer:
        mdp = MDP.from_pairs(pairs.transitions, pairs.rewards, pairs.states, pairs.actions)
        solution = solve(mdp, discount=discount, tol=tol, method=method)
    return solution.values


# The baselines that are most often fastest come first, since the best time so far sets the timeout of the rest.
SOLVERS = {
    SPARSEMDP: SolverSpec(SPARSEMDP, build_and_solve),
    **{name: SolverSpec(SPARSEMDP, partial(build_and_solve, method=name)) for name in METHODS if name != "auto"},
    "quantecon-mpi100": SolverSpec("quantecon", partial(baselines.run_quantecon, method="mpi", k=100)),
    "quantecon-mpi20": SolverSpec("quantecon", partial(baselines.run_quantecon, method="mpi", k=20)),
    "quantecon-mpi5": SolverSpec("quantecon", partial(baselines.run_quantecon, method="mpi", k=5)),
    "quantecon-pi": SolverSpec("quantecon", partial(baselines.run_quantecon, method="pi")),
    "storm": SolverSpec("stormpy", baselines.run_storm),
    "mdpsolver-mpi": SolverSpec("mdpsolver", baselines.run_mdpsolver),
    "mdpsolver-mpi-gs": SolverSpec("mdpsolver", partial(baselines.run_mdpsolver, update="gs")),
    "mdpsolver-vi": SolverSpec("mdpsolver", partial(baselines.run_mdpsolver, algorithm="vi")),
    "pymdptoolbox-pi": SolverSpec("pymdptoolbox", baselines.run_pymdptoolbox),
}


def get_installed_version(package: str) -> str | None:
    try:
        return VERSION if package == SPARSEMDP else importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


def select_solvers(requested_names: Iterable[str] = ("all",)) -> list[str]:
    """Expand solver and group names into solver names, in execution order."""
    installed_names = [name for name, spec in SOLVERS.items() if get_installed_version(spec.package)]
    groups = {
        **{
            family: [name for name in SOLVERS if name.startswith(f"{family}-")]
            for family in ("quantecon", "mdpsolver", "pymdptoolbox")
        },
        "methods": [name for name in installed_names if SOLVERS[name].package == SPARSEMDP],
        "peers": [name for name in installed_names if SOLVERS[name].package != SPARSEMDP],
        "all": installed_names,
    }
    selected_names = set()
    for request in requested_names:
        if request not in SOLVERS and request not in groups:
            raise ValueError(f"unknown solver {request!r}, expected one of: {', '.join([*SOLVERS, *groups])}.")
        names = groups.get(request, [request])
        if any(SOLVERS[name].package == "mdpsolver" and name not in installed_names for name in names):
            raise ModuleNotFoundError(
                f"solver {request!r} needs the package mdpsolver, which no extra includes. Run: pip install mdpsolver"
            )
        if not names or not set(names) <= set(installed_names):
            raise ModuleNotFoundError(
                f'{request!r} needs the extra "bench". In the sparsemdp checkout, run: pip install -e ".[bench]"'
            )
        selected_names.update(names)
    return [name for name in SOLVERS if name in selected_names]
