"""Monte Carlo simulation of episodes under a policy."""

import operator
from typing import Any, NamedTuple

import numpy as np

from sparsemdp._kernels.episodes import compute_segmented_cumsum, run_episodes
from sparsemdp.analysis.episodes import Episodes
from sparsemdp.analysis.initial_distribution import read_initial_distribution
from sparsemdp.model import MDP
from sparsemdp.model.arguments import check_model, resolve_states, resolve_steps, validate_discount
from sparsemdp.model.csr import GroupedCSR
from sparsemdp.model.dispatch import accept_factored
from sparsemdp.model.frames import is_pandas
from sparsemdp.model.policies import Policy, PolicyLike, is_step_table, resolve_policy
from sparsemdp.model.selection import StateSelection
from sparsemdp.runtime import arrays
from sparsemdp.runtime.arrays import Float64Array, Int32Array, Int64Array, Mask
from sparsemdp.runtime.memory import fits_in_memory
from sparsemdp.runtime.threads import count_threads
from sparsemdp.solution import SolutionBase

_MAX_LINEAR_SCAN_NNZ = 16  # Longer rows are sampled by binary search, if the steps amortise computing the CDF.
_COPIED_ENTRIES_PER_STEP = 4  # Matrix entries whose extraction one simulated step amortises.


class SimulationInput(NamedTuple):
    """The arguments of the kernel. Each `*_cdf` holds cumulative probabilities, for binary search."""

    csr: GroupedCSR
    transition_cdf: Float64Array | None  # None selects a linear scan of each row.
    rewards: Float64Array
    action_ids: Int32Array
    policy_pairs: Int64Array | None  # None if `csr` holds only the pairs of the policy.
    policy_indptr: Int64Array | None  # This and `policy_cdf` are None for a deterministic policy.
    policy_cdf: Float64Array | None
    policy_stride: int  # Entries of `policy_pairs` per time step; 0 for a stationary policy.
    initial_states: Int64Array
    initial_cdf: Float64Array
    terminal_mask: Mask | None
    steps: int
    discount: float
    seed: int


@accept_factored
def simulate(
    mdp: MDP,
    policy: PolicyLike | SolutionBase,
    start: Any = None,
    *,
    steps: int | None = None,
    episodes: int = 1,
    discount: float = 1,
    until: StateSelection | None = None,
    keep: str = "all",
    seed: int | np.random.Generator | None = 0,
    threads: int | None = None,
) -> Episodes:
    """Simulate episodes under a policy. The reward of a step is the expected reward of its state-action pair.

    Parameters
    ----------
    policy
        One action per state, an (S, A) array of probabilities, a (steps, S) table of actions, any solution, or a dict
        or function from state labels to action labels.
    start
        The initial distribution: a dict from labels to probabilities, one probability per state, or states in any
        form that `until` accepts, sampled uniformly. By default, `mdp.sets["init"]`.
    steps
        The maximum length of an episode. By default, `mdp.max_episode_steps`.
    episodes
        The number of episodes.
    discount
        The discount factor of `returns`.
    until
        The terminal states: a label, a list of labels, a predicate on labels, a name in `mdp.sets`, a mask, or a numpy
        array of indices. For a `FactoredMDP`, each function is vectorised and names the state variables that it reads.
    keep
        "all" stores the trajectories, at 16 bytes per step. "returns" stores only the per-episode results.
    seed
        Episode k depends only on the seed and k, not on `episodes` or `threads`. None selects a random seed.

    Examples
    --------
    >>> from sparsemdp import MDP, simulate
    >>> mdp = MDP([[[0.7, 0.3], [0.4, 0.6]]], [5, -2])
    >>> result = simulate(mdp, [0, 0], start=0, steps=200, episodes=10_000, discount=0.9)
    >>> abs(result.mean - 1760 / 73) < 3 * result.standard_error
    True
    """
    check_model(mdp)
    threads = count_threads(threads)
    discount = validate_discount(discount)
    steps = _read_count(resolve_steps(mdp, steps), "steps", minimum=0)
    episodes = _read_count(episodes, "episodes", minimum=1)
    if keep not in ("all", "returns"):
        raise ValueError(f'keep must be "all" or "returns", not {keep!r}.')
    parsed_policy, policy_stride = _read_time_varying_policy(mdp, policy, steps, threads)
    initial_states, initial_probabilities = read_initial_distribution(mdp, start)

    csr, rewards, action_ids = mdp.csr, mdp.rewards, mdp.actions
    policy_pairs, policy_indptr = parsed_policy.pairs, parsed_policy.state_indptr
    total_steps = steps * episodes
    if not policy_stride and total_steps > len(policy_pairs) * csr.max_row_nnz // _COPIED_ENTRIES_PER_STEP:
        # A contiguous copy of the policy's rows improves cache locality and saves one lookup per step.
        csr = csr.select_rows(policy_pairs, policy_indptr, threads=threads)
        rewards, action_ids = rewards[policy_pairs], action_ids[policy_pairs]
    transition_cdf = policy_cdf = None
    if csr.max_row_nnz > _MAX_LINEAR_SCAN_NNZ and total_steps * csr.max_row_nnz > csr.n_entries:
        transition_cdf = compute_row_cdfs(csr.indptr, csr.data)
    if policy_indptr is not None and parsed_policy.weights is not None:
        policy_cdf = compute_row_cdfs(policy_indptr, parsed_policy.weights)
    inputs = SimulationInput(
        csr=csr,
        transition_cdf=transition_cdf,
        rewards=rewards,
        action_ids=action_ids,
        policy_pairs=policy_pairs if csr is mdp.csr else None,
        policy_indptr=policy_indptr,
        policy_cdf=policy_cdf,
        policy_stride=policy_stride,
        initial_states=initial_states,
        initial_cdf=np.cumsum(initial_probabilities),
        terminal_mask=None if until is None else resolve_states(mdp, until, "until"),
        steps=steps,
        discount=discount,
        seed=_read_seed(seed),
    )
    return _run_simulation(mdp, inputs, episodes, keep == "all", threads)


def compute_row_cdfs(indptr: Int64Array, probabilities: Float64Array) -> Float64Array:
    """Return the cumulative probabilities within each row."""
    cdf = arrays.allocate_float64(len(probabilities))
    compute_segmented_cumsum(indptr, probabilities, cdf)
    return cdf


def _run_simulation(
    mdp: MDP, inputs: SimulationInput, n_episodes: int, stores_trajectories: bool, threads: int
) -> Episodes:
    returns = arrays.allocate_float64(n_episodes)
    lengths = arrays.allocate_int64(n_episodes)
    last_states = arrays.allocate_int32(n_episodes)
    trajectories = _allocate_trajectories(n_episodes, inputs.steps) if stores_trajectories else None
    run_episodes(inputs, returns, lengths, last_states, trajectories, threads)
    if trajectories is None:
        return Episodes(returns, lengths, last_states, None, None, None, mdp)
    states, actions, rewards = trajectories
    shape = n_episodes, inputs.steps
    states, actions, rewards = states.reshape(n_episodes, -1), actions.reshape(shape), rewards.reshape(shape)
    return Episodes(returns, lengths, last_states, states, actions, rewards, mdp)


def _read_count(count: int, name: str, minimum: int) -> int:
    if not hasattr(count, "__index__") or not minimum <= operator.index(count) < 2**62:
        raise ValueError(f"{name} must be an integer in [{minimum}, 2^62), not {count!r}.")
    return operator.index(count)


def _read_seed(seed: int | np.random.Generator | None) -> int:
    try:
        return int(np.random.default_rng(seed).integers(2**63))
    except TypeError, ValueError:
        raise ValueError(f"seed must be a non-negative integer, a numpy Generator or None, not {seed!r}.") from None


def _read_time_varying_policy(
    mdp: MDP, policy: PolicyLike | SolutionBase, steps: int, threads: int
) -> tuple[Policy, int]:
    """Return the pairs of the policy, and their number per time step: 0 if the policy is stationary."""
    table: Any
    if isinstance(policy, SolutionBase):
        table = policy.policy
        if table.ndim == 3:
            raise ValueError("policy has probabilities that vary with the step, expected actions or one (S, A) array.")
        is_time_varying = table.ndim == 2 and not policy.is_stochastic
    else:
        table = policy
        is_time_varying = is_step_table(mdp, policy)
    if not is_time_varying:
        return resolve_policy(mdp, table, threads=threads), 0
    if len(table) < steps:
        raise ValueError(f"policy has actions for {len(table)} steps, expected at least steps={steps}.")
    policy_pairs = arrays.allocate_int64(max(steps, 1) * mdp.n_states)
    actions_by_step = table.iloc if is_pandas(table) else table
    for step, step_pairs in enumerate(policy_pairs.reshape(-1, mdp.n_states)[:steps]):
        step_pairs[:] = resolve_policy(mdp, actions_by_step[step], f"policy[{step}]", threads).pairs
    return Policy(policy_pairs), mdp.n_states


def _allocate_trajectories(n_episodes: int, steps: int) -> tuple[Int32Array, Int32Array, Float64Array]:
    n_bytes = 16 * n_episodes * steps
    if not fits_in_memory(n_bytes):
        raise MemoryError(
            f"the trajectories for episodes={n_episodes} and steps={steps} need {n_bytes / 1e9:,.1f} GB, which exceeds "
            'the available memory. Pass keep="returns".'
        )
    return (
        arrays.allocate_int32(n_episodes * (steps + 1)),
        arrays.allocate_int32(n_episodes * steps),
        arrays.allocate_float64(n_episodes * steps),
    )
