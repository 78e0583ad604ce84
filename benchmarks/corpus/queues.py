"""Control of queues."""

import numpy as np
from scipy import stats

from benchmarks.corpus.primitives import create_bernoulli_shock, create_event_shock, expand_factored
from benchmarks.corpus.registry import register_model
from sparsemdp.examples import Pairs
from sparsemdp.examples.pairs import assemble_pairs
from sparsemdp.examples.primitives import scale_side_length


@register_model(discount=0.999)
def generate_admission(scale: float) -> Pairs:
    """Admission of three call classes to a shared link: a simplex of states (Ross and Tsang 1989)."""
    capacity = scale_side_length(80, scale, 3)
    is_feasible = np.indices((capacity + 1,) * 3).sum(0) <= capacity
    calls, state_index = np.argwhere(is_feasible), is_feasible.cumsum().reshape(is_feasible.shape) - 1
    admitted = np.indices((2, 2, 2)).reshape(3, -1).T
    steps = np.vstack([np.eye(3, dtype=int), -np.eye(3, dtype=int), np.zeros(3, int)])
    successors = state_index[*np.clip(calls[:, None] + steps, 0, capacity).transpose(2, 0, 1)]
    arrival_rates, service_rates = capacity * np.array([0.3, 0.2, 0.08]), np.array([0.5, 0.4, 0.2])
    total_rate = arrival_rates.sum() + capacity * service_rates.sum()
    rates = np.concatenate(np.broadcast_arrays(admitted * arrival_rates, calls[:, None] * service_rates), -1)
    probabilities = np.concatenate([rates, total_rate - rates.sum(-1, keepdims=True)], -1) / total_rate
    available = (calls.sum(1) < capacity)[:, None] | ~admitted.any(1)
    return assemble_pairs(successors[:, None], probabilities, probabilities[..., :3] @ [1, 3, 8], available)


@register_model(discount=0.995)
def generate_polling(scale: float) -> Pairs:
    """One server that pays a setup cost to switch among three queues (Duenyas and Van Oyen 1996)."""
    lengths = range(scale_side_length(45, scale, 3))

    def update_queue(index, length, event, target):
        return np.clip(length + (event == index) - ((event == 3) & (target == index)), 0, lengths[-1])

    return expand_factored(
        states={"position": range(3), "queue_a": lengths, "queue_b": lengths, "queue_c": lengths},
        actions={"target": range(3)},
        shocks={"event": create_event_shock(0.2, 0.25, 0.35, 1)},
        transitions={
            "position": lambda target: target,
            "queue_a": lambda queue_a, event, target: update_queue(0, queue_a, event, target),
            "queue_b": lambda queue_b, event, target: update_queue(1, queue_b, event, target),
            "queue_c": lambda queue_c, event, target: update_queue(2, queue_c, event, target),
        },
        rewards=[
            lambda queue_a, queue_b, queue_c: -0.3 * queue_a - 0.2 * queue_b - 0.1 * queue_c,
            lambda position, target: -5 * (position != target),
        ],
    )


@register_model(discount=0.99)
def generate_rybko_stolyar(scale: float) -> Pairs:
    """Two servers and four queues on two routes in opposite directions (Rybko and Stolyar 1992)."""
    lengths = range(scale_side_length(22, scale, 4))

    def is_served(length, completes, is_selected):
        return (length > 0) & completes & is_selected

    def update_queue(length, arrives, departs):
        return np.clip(length + arrives - departs, 0, lengths[-1])

    return expand_factored(
        states={"a": lengths, "b": lengths, "c": lengths, "d": lengths},
        actions={"serve_a": [False, True], "serve_b": [False, True]},  # Otherwise the servers work on d and c.
        shocks={"event": create_event_shock(0.08, 0.08, 0.12, 0.12, 0.28, 0.28)},
        transitions={
            "a": lambda a, event, serve_a: update_queue(a, event == 0, (event == 2) & serve_a),
            "b": lambda a, b, event, serve_a, serve_b: update_queue(
                b, is_served(a, event == 2, serve_a), (event == 3) & serve_b
            ),
            "c": lambda c, event, serve_b: update_queue(c, event == 1, (event == 4) & ~serve_b),
            "d": lambda c, d, event, serve_a, serve_b: update_queue(
                d, is_served(c, event == 4, ~serve_b), (event == 5) & ~serve_a
            ),
        },
        rewards=lambda a, b, c, d: -(a + b + c + d),
    )


@register_model(discount=0.99)
def generate_batch_service(scale: float) -> Pairs:
    """Dispatch of a vehicle that loads two customer classes in priority order (Papadaki and Powell 2003)."""
    lengths = range(scale_side_length(200, scale, 2))
    capacity = len(lengths) // 3
    return expand_factored(
        states={"urgent": lengths, "regular": lengths},
        actions={"dispatch": [0, 1]},
        shocks={"new_urgent": stats.binom(6, 0.3), "new_regular": stats.binom(10, 0.4)},
        transitions={
            "urgent": lambda urgent, dispatch, new_urgent: np.minimum(
                np.maximum(urgent - dispatch * capacity, 0) + new_urgent, lengths[-1]
            ),
            "regular": lambda urgent, regular, dispatch, new_regular: np.minimum(
                np.maximum(regular - dispatch * np.maximum(capacity - urgent, 0), 0) + new_regular, lengths[-1]
            ),
        },
        rewards=lambda urgent, regular, dispatch: -0.2 * urgent - 0.1 * regular - capacity * dispatch,
    )


@register_model(discount=0.995)
def generate_wireless_scheduling(scale: float) -> Pairs:
    """One transmitter, two queues and randomly varying channels (Tassiulas and Ephremides 1993)."""
    lengths = range(scale_side_length(80, scale, 2))
    fading = np.array([[0.8, 0.2, 0], [0.1, 0.8, 0.1], [0, 0.2, 0.8]])

    def update_queue(length, sent, arrival):
        return np.minimum(np.maximum(length - sent, 0) + arrival, lengths[-1])

    return expand_factored(
        states={"queue_a": lengths, "queue_b": lengths, "rate_a": range(3), "rate_b": range(3)},
        actions={"user": range(2), "power": [1, 2]},
        shocks={"new_a": create_bernoulli_shock(0.6), "new_b": create_bernoulli_shock(0.7)},
        transitions={
            "queue_a": lambda queue_a, rate_a, user, power, new_a: update_queue(
                queue_a, (user == 0) * power * rate_a, new_a
            ),
            "queue_b": lambda queue_b, rate_b, user, power, new_b: update_queue(
                queue_b, (user == 1) * power * rate_b, new_b
            ),
            "rate_a": fading,
            "rate_b": fading,
        },
        rewards=lambda queue_a, queue_b, power: -0.1 * (queue_a + queue_b) - power**2,
    )


@register_model(discount=0.999)
def generate_slow_servers(scale: float) -> Pairs:
    """One queue and eight servers of unequal speed, whose occupancy is a bit mask (Lin and Kumar 1984)."""
    server_count, length_count = 8, scale_side_length(500, scale)
    length, busy = np.indices((length_count, 2**server_count)).reshape(2, -1, 1, 1)
    server_bits = 1 << np.arange(server_count)
    assigned = np.append(0, server_bits)[:, None]  # Action 0 assigns no customer.
    available = (assigned == 0) | ((length > 0) & (busy & assigned == 0))
    costs = length + np.bitwise_count(busy)
    # Event 0 is an arrival, and the others are service completions.
    next_length = np.minimum(length - (assigned > 0) + (np.arange(server_count + 1) == 0), length_count - 1)
    next_busy = (busy | assigned) & ~np.append(0, server_bits)
    service_rates = 0.7 ** np.arange(server_count)
    _, probabilities = create_event_shock(0.85 * service_rates.sum(), *service_rates)
    return assemble_pairs(next_length * 2**server_count + next_busy, probabilities, -costs[..., 0], available[..., 0])
