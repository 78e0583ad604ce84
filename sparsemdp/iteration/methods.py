"""The textbook methods (Puterman, chapter 6), for both discounted and total reward."""

from collections.abc import Iterator

from sparsemdp.iteration.iterate import Iterate, Method
from sparsemdp.model.policies import Policy
from sparsemdp.runtime import arrays
from sparsemdp.runtime.tuning import get_tuning
lazy from sparsemdp.iteration.linear_program import solve_linear_program


def run_value_iteration(iterate: Iterate) -> Iterator[None]:
    iterate.is_contracting = True
    while True:
        yield
        iterate.advance()
        iterate.backup()


def run_gauss_seidel(iterate: Iterate) -> Iterator[None]:
    iterate.is_contracting = True
    while True:
        iterate.sweep()
        yield


def run_policy_iteration(iterate: Iterate, linear_solver: str | None = None) -> Iterator[None]:
    """The driver stops on the error bound and not on a repeated policy, so ties cannot make this cycle."""
    iterate.select_linear_solver(linear_solver)
    while True:
        if iterate.stats.max_abs_residual:
            iterate.evaluate_policy(iterate.compute_final_rtol())
            iterate.backup()
        yield


def run_modified_policy_iteration(iterate: Iterate) -> Iterator[None]:
    scratch_pairs = arrays.allocate_int64(len(iterate.policy_pairs))
    while True:
        yield
        target_span = iterate.compute_target_span()
        policy_operator = iterate.operator.restrict_to_policy(Policy(iterate.policy_pairs))
        for _ in range(get_tuning().modified_policy_iteration_order):
            iterate.advance()
            if policy_operator.backup(iterate.values, iterate.backed_up, scratch_pairs).span <= target_span:
                break
        iterate.advance()
        iterate.backup()


def run_linear_programming(iterate: Iterate) -> Iterator[None]:
    """HiGHS is accurate to about 1e-7 and drops tiny probabilities, so policy iteration supplies further digits."""
    values = solve_linear_program(iterate.operator, iterate.values, iterate.control)
    if values is not None:
        iterate.values[: len(values)] = values
        iterate.backup()
    yield
    yield from run_policy_iteration(iterate)


NAMED_METHODS: dict[str, Method[Iterate]] = {
    "value_iteration": run_value_iteration,
    "gauss_seidel": run_gauss_seidel,
    "policy_iteration": run_policy_iteration,
    "modified_policy_iteration": run_modified_policy_iteration,
    "linear_program": run_linear_programming,
}
