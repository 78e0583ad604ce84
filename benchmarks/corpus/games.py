"""Games against an opponent with a fixed strategy."""

import numpy as np
from scipy.spatial import KDTree

from benchmarks.corpus.registry import register_model
from sparsemdp.examples import Pairs
from sparsemdp.examples.pairs import assemble_pairs
from sparsemdp.examples.primitives import scale_side_length


@register_model(discount=0.999)
def generate_pig(scale: float) -> Pairs:
    """The dice game Pig, against an opponent who rolls four times per turn (Neller and Presser 2004)."""
    goal = scale_side_length(70, scale, 3)
    own_scores, _, turn_totals = np.indices((goal,) * 3)
    is_playing = own_scores + turn_totals < goal
    won, lost = is_playing.sum() + np.arange(2)  # Two absorbing states.
    state_index = is_playing.cumsum().reshape(is_playing.shape) - 1
    own, opponent, turn_total = np.argwhere(is_playing).T[..., None]
    gains = np.polynomial.polynomial.polypow([0, 0, *[1 / 6] * 5], 4)
    gains[0] = 1 - gains.sum()

    def find_successors(own, opponent, turn_total):
        index = state_index[*(np.minimum(score, goal - 1) for score in (own, opponent, turn_total))]
        return np.select([own + turn_total >= goal, opponent >= goal], [won, lost], index)

    # The first five outcomes continue the turn, and the others are the gains of the opponent.
    continued, next_opponent = (
        find_successors(own, opponent, turn_total + np.arange(2, 7)),
        opponent + range(len(gains)),
    )
    successors = np.stack(
        [np.hstack([continued, find_successors(banked, next_opponent, 0)]) for banked in (own, own + turn_total)], 1
    )
    probabilities = np.array([[*[1 / 6] * 5, *gains / 6], [*[0] * 5, *gains]])
    rewards = np.vstack([((successors == won) * probabilities).sum(-1), np.zeros((2, 2))])
    absorbing = np.broadcast_to(np.array([won, lost])[:, None, None], (2, *successors.shape[1:]))
    return assemble_pairs(np.vstack([successors, absorbing]), probabilities, rewards)


@register_model(discount=0.99)
def generate_pursuit(scale: float) -> Pairs:
    """A cop chases a randomly walking robber on an irregular road network (Kehagias and Prałat 2012)."""
    vertex_count = scale_side_length(400, scale, 2) + 2
    points = np.random.default_rng(0).random((vertex_count, 2))
    _, neighbors = KDTree(points).query(points, 6)  # The first neighbour of a vertex is itself.
    cop, robber = np.indices((vertex_count, vertex_count)).reshape(2, -1, 1, 1)
    next_cop = neighbors[cop.ravel(), :, None]
    next_robber = np.where(next_cop == robber, robber, neighbors[robber.ravel(), None, 1:])
    successors = np.where(cop == robber, 0, next_cop * vertex_count + next_robber)  # State 0 is a capture.
    return assemble_pairs(successors, 1 / 5, np.where(cop == robber, 0, -1)[..., 0])


@register_model(discount=0.999)
def generate_selfish_mining(scale: float) -> Pairs:
    """Withholding of blocks from an honest blockchain network (Sapirshtein, Sompolinsky and Zohar 2016)."""
    max_length, power, connectivity, relative_revenue = scale_side_length(450, scale, 2), 0.4, 0.5, 0.55
    shape = max_length + 1, max_length + 1, 3
    private, public, fork = np.indices(shape).reshape(3, -1)
    irrelevant, relevant, active = range(3)
    lead = private - public

    def list_outcomes(private, public, is_race):
        """The next block is the attacker's, an honest one on the attacker's branch, or another honest one."""
        outcomes = [
            (private + 1, public, np.where(is_race, active, irrelevant)),
            (np.where(is_race, lead, private), np.where(is_race, 1, public + 1), relevant),
            (private, public + 1, relevant),
        ]
        return np.stack([np.ravel_multi_index(outcome, shape, "clip") for outcome in outcomes], -1)

    # The actions are adopt, override, wait and match.
    zeros, is_race = np.zeros_like(private), (fork == active) & (lead >= 0)
    branches = [(zeros, zeros, False), (lead - 1, zeros, False), (private, public, is_race), (private, public, True)]
    successors = np.stack([list_outcomes(*branch) for branch in branches], 1)
    probabilities = np.array([power, connectivity * (1 - power), (1 - connectivity) * (1 - power)])
    race_blocks = probabilities[1] * public
    rewards = np.stack([zeros, public + 1, is_race * race_blocks, race_blocks], 1) * (1 - relative_revenue)
    rewards[:, 0] = -relative_revenue * public
    can_grow = np.maximum(private, public) < max_length
    available = np.stack([zeros == 0, lead > 0, can_grow, can_grow & (fork == relevant) & (lead >= 0)], 1)
    return assemble_pairs(successors, probabilities, rewards, available)
