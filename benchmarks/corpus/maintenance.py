"""Maintenance and replacement."""

import math

import numpy as np

from benchmarks.corpus.primitives import expand_factored
from benchmarks.corpus.registry import register_model
from sparsemdp.examples import Pairs
from sparsemdp.examples.pairs import assemble_pairs
from sparsemdp.examples.primitives import scale_side_length


@register_model(discount=0.99)
def generate_maintenance(scale: float) -> Pairs:
    """Four components that wear independently, replaced in any subset at a shared setup cost (Cho and Parlar 1991)."""
    level_count = scale_side_length(11, scale, 4)
    wear = np.indices((level_count,) * 4).reshape(4, -1).T[:, None, None]
    subsets = np.indices((2,) * 4).reshape(4, -1).T
    rates = np.array([0.1, 0.15, 0.2, 0.25])
    next_wear = np.minimum(wear * (1 - subsets)[:, None] + subsets, level_count - 1)
    probabilities = np.where(subsets, rates, 1 - rates).prod(1)
    costs = 3 * subsets.sum(1) + 8 * subsets.any(1) + 40 * (wear[:, 0] == level_count - 1).sum(-1)
    return assemble_pairs(next_wear @ level_count ** np.arange(3, -1, -1), probabilities, -costs)


@register_model(discount=0.95)
def generate_sysadmin(scale: float) -> Pairs:
    """A ring of computers with spreading faults and one reboot per period (Guestrin, Koller and Parr 2001)."""
    computer_count = max(round(10 + math.log(scale, 4)), 3)
    states = np.arange(2**computer_count)
    is_up = states[:, None] >> np.arange(computer_count) & 1
    up_probabilities = np.where(is_up, np.where(np.roll(is_up, 1, 1), 0.95, 0.7), 0.05)
    is_rebooted = np.eye(computer_count + 1, computer_count, dtype=bool)
    probabilities = np.ones((len(states), computer_count + 1, 1))
    for up_probability in np.where(is_rebooted, 1, up_probabilities[:, None]).transpose(2, 0, 1)[..., None]:
        probabilities = np.concatenate([probabilities * (1 - up_probability), probabilities * up_probability], -1)
    return assemble_pairs(states, probabilities, is_up.sum(1, keepdims=True))


@register_model(discount=0.99)
def generate_inspection(scale: float) -> Pairs:
    """A machine with hidden faults: the state is its age and the belief that it is faulty (Ross 1971)."""
    max_age = scale_side_length(200, scale, 2)

    def compute_alarm_probability(belief, decision):
        is_exact = decision == "inspect"
        return np.where(is_exact, belief, 0.1 + 0.3 * belief)

    def compute_signal_probability(alarm, belief, decision):
        probability = compute_alarm_probability(belief, decision)
        return np.where(alarm, probability, 1 - probability)

    def update_belief(belief, age, decision, alarm):
        posterior = belief * np.where(alarm, 0.4, 0.6) / compute_signal_probability(alarm, belief, "produce")
        posterior = np.select([decision == "inspect", decision == "produce"], [alarm, posterior], 0)
        return np.minimum(posterior + (1 - posterior) * (0.005 + 0.05 * age / max_age), 1)

    return expand_factored(
        states={"age": range(max_age + 1), "belief": np.linspace(0, 1, 5 * max_age)},
        actions={"decision": ["produce", "inspect", "repair", "replace"]},
        shocks={"alarm": ([False, True], compute_signal_probability)},
        transitions={
            "age": lambda age, decision: np.where(decision == "replace", 0, np.minimum(age + 1, max_age)),
            "belief": update_belief,
        },
        rewards=lambda belief, decision: (
            -4 * belief - (decision == "inspect") - 10 * (decision == "repair") - 40 * (decision == "replace")
        ),
    )
