"""Models estimated from data, with dense or nearly dense rows. The data are simulated."""

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import softmax

from benchmarks.corpus.registry import register_model
from sparsemdp.examples import Pairs
from sparsemdp.examples.pairs import assemble_pairs
from sparsemdp.examples.primitives import scale_side_length


@register_model(discount=0.95)
def generate_dense(scale: float) -> Pairs:
    """A draw from a Dirichlet distribution over models, as in posterior sampling (Strens 2000)."""
    rng, state_count = np.random.default_rng(0), scale_side_length(800, scale, 2)
    probabilities = rng.dirichlet(np.full(state_count, 0.3), (state_count, 12))
    return assemble_pairs(np.arange(state_count), probabilities, rng.random((state_count, 12)))


@register_model(discount=0.99)
def generate_treatment(scale: float) -> Pairs:
    """Transition counts between patient clusters, with very unequal sample sizes (Komorowski et al. 2018)."""
    rng, state_count, dose_count = np.random.default_rng(0), scale_side_length(1000, scale, 2), 25
    severity = rng.random(state_count)
    mean_severity = severity[:, None] + rng.normal(0, 0.03, (state_count, dose_count))
    weights = softmax(-abs(mean_severity[..., None] - severity) / 0.1, -1)
    weights[..., 0] = 0.01 * severity[:, None] ** 2  # State 0 is death, and state 1 is discharge.
    weights[..., 1] = 0.02 * (1 - severity[:, None])
    weights[:2] = np.eye(2, state_count)[:, None]
    sample_sizes = 1 + (state_count * rng.lognormal(-1.5, 1.5, mean_severity.shape)).astype(int)
    probabilities = rng.multinomial(sample_sizes, weights / weights.sum(-1, keepdims=True)) / sample_sizes[..., None]
    rewards = 100 * (probabilities[..., 1] - probabilities[..., 0])
    rewards[:2] = 0
    return assemble_pairs(np.arange(state_count), probabilities, rewards)


@register_model(discount=0.99)
def generate_kernel_regression(scale: float) -> Pairs:
    """Gaussian kernel weights between sampled transitions of a planar navigation task (Ormoneit and Sen 2002)."""
    rng, sample_count = np.random.default_rng(0), scale_side_length(750, scale, 2)
    steps = 0.05 * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])
    origins = rng.random((len(steps), sample_count, 2))
    # The states are the sampled destinations, grouped by action.
    destinations = np.clip(origins + steps[:, None] + rng.normal(0, 0.01, origins.shape), 0, 1)
    distances = np.stack([cdist(destinations.reshape(-1, 2), points, "sqeuclidean") for points in origins], 1)
    probabilities = softmax(-distances / (2 * 0.05**2), -1)
    sample_rewards = -np.linalg.norm(destinations - 0.8, axis=-1)
    successors = np.arange(len(steps) * sample_count).reshape(len(steps), -1)
    return assemble_pairs(successors, probabilities, (probabilities * sample_rewards).sum(-1))
