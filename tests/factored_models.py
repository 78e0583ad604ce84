"""Seeded random factored models, and their enumeration in plain Python, which shares no code with the package."""

import inspect
import itertools
import math
import random

import numpy as np

import sparsemdp as sm


def create_lookup(names, domains, table):
    """Return a vectorised function with the parameters `names`, whose results are the entries of `table`."""

    def look_up(**arguments):
        matches = [np.asarray(arguments[name])[..., None] == np.asarray(domains[name]) for name in names]
        return table[tuple(match.argmax(-1) for match in matches)]

    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names]
    look_up.__signature__ = inspect.Signature(parameters)
    return look_up


def generate_arguments(seed, max_grid_size=3):
    """Return the arguments of a small `FactoredMDP`. Shocks and intermediates read only earlier ones."""
    rng, generator = random.Random(seed), np.random.default_rng(seed)
    domains = {}

    def draw_grid():
        size = rng.choice([1, *range(2, max_grid_size + 1), *range(2, max_grid_size + 1)])
        start = rng.randint(-2, 2)
        integers, floats = rng.sample(range(-9, 9), size), [k / 4 for k in rng.sample(range(-9, 9), size)]
        strings = rng.sample([f"level {k}" for k in range(size)], size)
        return rng.choice([range(size), range(start, start + size), integers, floats, sorted(floats), strings])

    def draw_inputs(candidates, max_count=3):
        return rng.sample(list(candidates), min(len(candidates), rng.choice([0, *list(range(1, max_count + 1)) * 3])))

    def get_shape(names):
        return tuple(len(domains[name]) for name in names)

    def draw_distributions(shape):
        weights = generator.random(shape) * (generator.random(shape) < 0.7)
        weights[..., rng.randrange(shape[-1])] += 0.1
        return weights / weights.sum(-1, keepdims=True)

    def draw_variable_function(grid):
        names = draw_inputs(domains)
        table = np.asarray(generator.choice(list(grid), get_shape(names)))
        if table.dtype.kind == "f" and rng.random() < 0.7:
            between = generator.uniform(min(grid), max(grid), table.shape)
            table = np.where(generator.random(table.shape) < 0.6, between, table)
        return create_lookup(names, domains, table)

    states = {f"x{k}": draw_grid() for k in range(rng.randint(1, 3))}
    actions = {f"u{k}": draw_grid() for k in range(rng.randint(1, 2))}
    domains |= states | actions
    pair_variables, shocks, intermediates = list(domains), {}, {}
    for k in range(rng.randint(0, 5)):
        grid = draw_grid()
        if rng.random() < 0.5:
            intermediates[f"m{k}"] = grid, draw_variable_function(grid)
            domains[f"m{k}"] = grid
        else:
            names = [*(draw_inputs(domains, 2) if rng.random() < 0.5 else []), f"e{k}"]
            domains[f"e{k}"] = grid
            table = draw_distributions(get_shape(names))
            shocks[f"e{k}"] = grid, table if len(names) == 1 else create_lookup(names, domains, table)
    transitions = {}
    for name, grid in states.items():
        kind = rng.random()
        if kind < 0.15:
            transitions[name] = draw_distributions((len(grid), len(grid)))
        elif kind < 0.35:
            source = rng.choice([other for other in domains if len(domains[other]) == len(grid)])
            transitions[name] = create_lookup([source], domains, np.asarray(grid))
        else:
            transitions[name] = draw_variable_function(grid)
    rewards = []
    for _ in range(rng.randint(1, 3)):
        names = draw_inputs(domains)
        rewards.append(create_lookup(names, domains, np.asarray(generator.normal(size=get_shape(names)))))
    available = []
    for _ in range(rng.choice([0, 0, 1, 2])):
        names = draw_inputs(pair_variables)
        mask = np.asarray(generator.random(get_shape(names)) < 0.6)
        mask[tuple(-1 if name in actions else slice(None) for name in names)] = True  # The last action remains.
        available.append(create_lookup(names, domains, mask))
    return {
        "states": states,
        "actions": actions,
        "shocks": shocks,
        "intermediates": intermediates,
        "transitions": transitions,
        "rewards": rewards,
        "available": available,
    }


def generate_model(seed, max_grid_size=3):
    return sm.FactoredMDP(**generate_arguments(seed, max_grid_size))


def list_parameters(function):
    return list(inspect.signature(function).parameters) if callable(function) else []


def call_function(function, assignment):
    return np.asarray(function(**{name: assignment[name] for name in list_parameters(function)})).item()


def split_value(grid, value):
    """Return the (grid point, weight) pairs of `value`."""
    if value in grid:
        return [(value, 1.0)]
    lower, upper = max(point for point in grid if point < value), min(point for point in grid if point > value)
    return [(lower, (upper - value) / (upper - lower)), (upper, (value - lower) / (upper - lower))]


def enumerate_outcomes(arguments, assignment):
    """Yield every completion of `assignment` by shocks and intermediates, with its positive probability."""
    shocks = arguments.get("shocks", {})
    pending = {
        name: item for name, item in (shocks | arguments.get("intermediates", {})).items() if name not in assignment
    }
    if not pending:
        yield assignment, 1.0
        return
    name = next(name for name, (_, rule) in pending.items() if {*list_parameters(rule)} <= {*assignment, name})
    grid, rule = pending[name]
    if name not in shocks:
        branches = split_value(grid, call_function(rule, assignment))
    elif callable(rule):
        branches = [(value, call_function(rule, assignment | {name: value})) for value in grid]
    else:
        branches = zip(grid, rule, strict=True)
    for value, weight in branches:
        if weight > 0:
            for outcome, probability in enumerate_outcomes(arguments, assignment | {name: value}):
                yield outcome, weight * probability


def enumerate_model(arguments):
    """Return dense transitions (S, A, S), rewards (S, A) and the mask (S, A) of available pairs.

    `rewards` and `available` must be lists, and each shock (values, probabilities).
    """
    state_grids, action_grids = arguments["states"], arguments["actions"]
    states, actions = (list(itertools.product(*grids.values())) for grids in (state_grids, action_grids))
    state_indices = {state: index for index, state in enumerate(states)}
    transitions = np.zeros((len(states), len(actions), len(states)))
    rewards, available = np.zeros(transitions.shape[:2]), np.zeros(transitions.shape[:2], bool)
    for (s, state), (a, action) in itertools.product(enumerate(states), enumerate(actions)):
        pair = dict(zip([*state_grids, *action_grids], state + action, strict=True))
        if not all(call_function(condition, pair) for condition in arguments.get("available", [])):
            continue
        available[s, a] = True
        for outcome, probability in enumerate_outcomes(arguments, pair):
            rewards[s, a] += probability * sum(call_function(term, outcome) for term in arguments["rewards"])
            marginals = []
            for name, grid in state_grids.items():
                rule = arguments["transitions"][name]
                if callable(rule):
                    marginals.append(split_value(grid, call_function(rule, outcome)))
                else:
                    marginals.append(list(zip(grid, rule[list(grid).index(pair[name])], strict=True)))
            for branches in itertools.product(*marginals):
                next_state, weights = zip(*branches, strict=True)
                transitions[s, a, state_indices[next_state]] += probability * math.prod(weights)
    return transitions, rewards, available


def build_reference_mdp(arguments):
    """Return the unlabelled `MDP` of the enumeration."""
    transitions, rewards, available = enumerate_model(arguments)
    return sm.MDP(transitions.transpose(1, 0, 2), rewards, available=available)


def assert_matches_enumeration(mdp, arguments):
    transitions, rewards, available = enumerate_model(arguments)
    sparse = mdp.to_sparse()
    assert (mdp.n_states, mdp.n_actions) == (sparse.n_states, sparse.n_actions) == available.shape
    assert mdp.n_pairs == available.sum()
    np.testing.assert_array_equal([sparse.states, sparse.actions], available.nonzero())
    np.testing.assert_allclose(sparse.transitions.toarray(), transitions[available], rtol=1e-11, atol=0)
    np.testing.assert_allclose(sparse.rewards, rewards[available], rtol=1e-12, atol=1e-13)
