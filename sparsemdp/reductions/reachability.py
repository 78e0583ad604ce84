"""Reduce the probability of reaching a goal to a stochastic shortest path problem."""

import numpy as np

from sparsemdp._kernels.acyclic import FRAME_BYTES, classify_acyclic_states
from sparsemdp.graph import Graph
from sparsemdp.graph.closed_classes import select_components
from sparsemdp.reductions.shortest_path import SSPProblem, TopologicalOrder, ValueEstimates, ZeroRewardMECs
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Mask


def reduce_reachability(graph: Graph, goal: Mask, avoid: Mask | None, minimize: bool) -> SSPProblem:
    """Fix the states of probability 0 or 1 by graph analysis. With `minimize`, the values are negated."""
    estimates = ValueEstimates.create_zeros(graph.csr)
    problem = _reduce_acyclic(graph, goal, goal if avoid is None else goal | avoid, minimize, estimates)
    if problem is not None:
        return problem
    enabled_pairs = None if avoid is None else graph.broadcast_to_pairs(~avoid)
    return (_reduce_min_probability if minimize else _reduce_max_probability)(graph, goal, enabled_pairs, estimates)


def _reduce_acyclic(
    graph: Graph, goal: Mask, terminal_mask: Mask, minimize: bool, estimates: ValueEstimates
) -> SSPProblem | None:
    """Return None if the non-terminal states have a cycle other than a self-loop."""
    n_states = graph.csr.n_states
    is_unresolved, order, frames = arrays.allocate_arena(
        (n_states, np.bool_), (n_states, np.int32), (n_states * FRAME_BYTES, np.uint8)
    )
    count = classify_acyclic_states(graph.csr, goal, terminal_mask, minimize, estimates, is_unresolved, order, frames)
    if count < 0:
        return None
    singletons = TopologicalOrder(order[:count], np.arange(count + 1, dtype=np.int32))
    return SSPProblem(graph, None, is_unresolved, None, estimates, topological_order=singletons)


def _reduce_max_probability(
    graph: Graph, goal: Mask, enabled_pairs: Mask | None, estimates: ValueEstimates
) -> SSPProblem:
    positive = graph.find_backward_reachable(goal, enabled_pairs)
    almost_sure, end_components = graph.restrict_to_almost_sure(goal, positive)
    graph.build_attractor_policy(almost_sure, estimates.policy_pairs)
    estimates.values[:] = almost_sure.mask
    is_unresolved = positive.mask ^ almost_sure.mask
    mecs = None
    if end_components is not None:
        components, internal_pairs = end_components
        components = select_components(components, is_unresolved[components.order[components.indptr[:-1]]])
        if components.count:
            mecs = ZeroRewardMECs(components, internal_pairs & graph.broadcast_to_pairs(is_unresolved))
    return SSPProblem(graph, None, is_unresolved, None, estimates, mecs)


def _reduce_min_probability(
    graph: Graph, goal: Mask, enabled_pairs: Mask | None, estimates: ValueEstimates
) -> SSPProblem:
    """No end component remains unresolved, since staying in one has probability 0."""
    positive = graph.find_positive_attractor(goal, enabled_pairs)
    assert positive.pairs is not None
    graph.select_first_pairs(positive.pairs, ~positive.mask, estimates.policy_pairs)
    may_miss = graph.find_backward_reachable(~positive.mask, graph.broadcast_to_pairs(~goal)).mask
    estimates.values[~may_miss] = -1
    return SSPProblem(graph, None, may_miss & positive.mask, None, estimates)
