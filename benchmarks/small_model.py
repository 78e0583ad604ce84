"""Models of 10 to 1,000 states in a warm process: the speedup of the API and of the drop-in module over QuantEcon.

Each cell is QuantEcon's time over ours, for a model of states × actions. The API is compared with QuantEcon's fastest
method. "dense" is the product formulation, "pairs" the pair formulation with dense rows, and "sparse" has 5 successors.
"random" chains mix at once, and "banded" ones slowly.
"""

import re
import time
import timeit
from functools import partial
from itertools import product

import numpy as np
import scipy.sparse as sp
from quantecon import markov

import sparsemdp as sm
from benchmarks.common import TOL, measure_interleaved, parse_options, print_header, print_row
from sparsemdp.compat import quantecon as drop_in

BLAS_SPIN_SECONDS = 0.15  # Idle BLAS threads occupy the cores for about this long, so calls are not interleaved.
HORIZON = 20
SPARSE_ROW_NNZ = 5
MAX_LINEAR_PROGRAM_STATES = 100  # QuantEcon's simplex method takes seconds beyond this.


def draw_transitions(rng, formulation, chain, state_count, action_count):
    """Return Q in the form that QuantEcon takes."""
    pair_count = state_count * action_count
    states = np.repeat(np.arange(state_count), action_count)[:, None]
    if formulation == "sparse":
        max_distance = 3 if chain == "banded" else state_count
        columns = (states + rng.integers(-max_distance, max_distance + 1, (pair_count, SPARSE_ROW_NNZ))) % state_count
        rows = np.repeat(np.arange(pair_count), SPARSE_ROW_NNZ)
        weights = rng.dirichlet(np.ones(SPARSE_ROW_NNZ), pair_count)
        return sp.csr_matrix((weights.ravel(), (rows, columns.ravel())), (pair_count, state_count))
    weights = rng.random((pair_count, state_count))
    if chain == "banded":
        weights /= 1 + (np.arange(state_count) - states) ** 4
    weights /= weights.sum(axis=1, keepdims=True)
    return weights.reshape(state_count, action_count, state_count) if formulation == "dense" else weights


def list_drop_in_calls(module, arguments, values, policy):
    """Return, by name, functions that return an array."""
    problem = module.DiscreteDP(*arguments)
    methods = ["pi", "mpi", "vi"]
    if not sp.issparse(problem.Q) and len(values) <= MAX_LINEAR_PROGRAM_STATES:
        methods.append("lp")

    def solve(method, problem=None):
        return (problem or module.DiscreteDP(*arguments)).solve(method, epsilon=2 * TOL, max_iter=10**6).v

    return {
        "DiscreteDP": lambda: module.DiscreteDP(*arguments).R,
        **{f"solve {method}": partial(solve, method, problem) for method in methods},
        **{f"DiscreteDP + solve {method}": partial(solve, method) for method in ("pi", "mpi")},
        "bellman_operator": partial(problem.bellman_operator, values),
        "compute_greedy": partial(problem.compute_greedy, values),
        "evaluate_policy": partial(problem.evaluate_policy, policy),
        "T_sigma": lambda: problem.T_sigma(policy)(values),
        "backward_induction": lambda: module.backward_induction(problem, HORIZON)[0],
    }


def list_api_calls(arguments, values, policy):
    """Return, by name, a function and the names of its equivalents in `list_drop_in_calls`."""
    rewards, transitions, discount, *pair_ids = arguments
    if pair_ids:
        build_model = partial(sm.MDP.from_pairs, transitions, rewards, *pair_ids)
    else:
        build_model = partial(sm.MDP, transitions.transpose(1, 0, 2).copy(), rewards)
    mdp = build_model()
    return {
        "MDP + solve": (
            lambda: sm.solve(build_model(), discount=discount, tol=TOL).values,
            ["DiscreteDP + solve pi", "DiscreteDP + solve mpi"],
        ),
        "with_rewards + solve": (
            lambda: sm.solve(mdp.with_rewards(rewards), discount=discount, tol=TOL).values,
            ["solve pi", "solve mpi"],
        ),
        "evaluate": (lambda: sm.evaluate(mdp, policy, discount=discount).values, ["evaluate_policy"]),
        "bellman": (partial(sm.bellman, mdp, values, discount=discount), ["bellman_operator"]),
        "bellman with a policy": (partial(sm.bellman, mdp, values, policy, discount=discount), ["T_sigma"]),
        "greedy": (partial(sm.greedy, mdp, values, discount=discount), ["compute_greedy"]),
        "solve_horizon": (lambda: sm.solve_horizon(mdp, HORIZON, discount=discount).values, ["backward_induction"]),
    }


def measure_calls(calls, names, repeat_count):
    """Return the minimum seconds of each of `names`."""
    seconds = {}
    for name in names:
        call_count = 1 + int(3e-4 / timeit.timeit(calls[name], number=1))
        seconds[name] = measure_interleaved([calls[name]], repeat_count, call_count)[0]
    return seconds


def measure_model(formulation, state_count, action_count, options):
    """Yield each selected call's name, its seconds and QuantEcon's."""
    rng = np.random.default_rng(options.seed)
    transitions = draw_transitions(rng, formulation, options.chain, state_count, action_count)
    pair_ids = () if formulation == "dense" else drop_in.sa_indices(state_count, action_count)
    arguments = rng.random(transitions.shape[:-1]), transitions, options.discount, *pair_ids
    operands = 10 * rng.random(state_count), rng.integers(action_count, size=state_count)
    baselines = list_drop_in_calls(markov, arguments, *operands)
    entries = list_api_calls(arguments, *operands)
    entries |= {name: (call, [name]) for name, call in list_drop_in_calls(drop_in, arguments, *operands).items()}
    calls = {name: call for name, (call, _) in entries.items() if re.search(options.filter, name)}
    baseline_names = {baseline_name for name in calls for baseline_name in entries[name][1]}
    for name, call in calls.items():
        np.testing.assert_allclose(call(), baselines[entries[name][1][0]](), rtol=0, atol=2 * TOL)
    baseline_seconds = measure_calls(baselines, baseline_names, options.repeat)
    time.sleep(BLAS_SPIN_SECONDS)
    for name, seconds in measure_calls(calls, calls, options.repeat).items():
        yield name, seconds, min(baseline_seconds[baseline_name] for baseline_name in entries[name][1])


def main():
    options = parse_options(
        __doc__,
        formulations=["dense", "pairs", "sparse"],
        states=[10, 30, 100, 300, 1000],
        actions=[2, 10, 50],
        chain="random",
        discount=0.95,
        filter="",
        cell="{speedup:.1f}",
        repeat=7,
        seed=0,
    )
    shapes = list(product(map(int, options.states), map(int, options.actions)))
    for formulation in options.formulations:
        cells_by_call = {}
        for shape in shapes:
            for name, seconds, baseline_seconds in measure_model(formulation, *shape, options):
                cell = options.cell.format(speedup=baseline_seconds / seconds, microseconds=1e6 * seconds)
                cells_by_call.setdefault(name, {})[shape] = cell
        print_header(formulation, *(f"{state_count} × {action_count}" for state_count, action_count in shapes))
        for name, cells in cells_by_call.items():
            print_row(name, *(cells.get(shape, "") for shape in shapes))
        print()


if __name__ == "__main__":
    main()
