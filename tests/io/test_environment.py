import pickle
import random

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.toy_text import FrozenLakeEnv

import sparsemdp as sm


@pytest.mark.parametrize(
    ("name", "state", "discount", "expected"),
    [
        ("FrozenLake-v1", 0, 0.99, 0.542025932),
        ("FrozenLake-v1", 0, 1, 14 / 17),
        ("FrozenLake8x8-v1", 0, 1, 1),
        ("CliffWalking-v1", 36, 0.99, -12.2478977),
        ("CliffWalking-v1", 36, 1, -13),
        ("Taxi-v4", 1, 0.99, 9.622069698),
        ("Taxi-v4", 1, 1, 11),
    ],
)
def test_from_gymnasium_matches_known_values(name, state, discount, expected):
    mdp = sm.from_gymnasium(gymnasium.make(name))
    solution = sm.solve(mdp, discount=discount)
    assert solution.values[state] == pytest.approx(expected)
    assert sm.evaluate(mdp, solution.policy, discount=discount).values[state] == pytest.approx(expected)


def test_from_gymnasium_preserves_goal_index():
    lake = sm.from_gymnasium(gymnasium.make("FrozenLake-v1").unwrapped)
    assert sm.solve_reachability(lake, [15], steps=100).values[0, 0] == pytest.approx(0.7441903)


def test_from_gymnasium_applies_clip_reward_and_rejects_sticky_action():
    env = gymnasium.make("CliffWalking-v1")
    assert sm.from_gymnasium(gymnasium.wrappers.ClipReward(env, -5, 0)).rewards.min() == -5
    with pytest.raises(sm.ModelError, match="StickyAction"):
        sm.from_gymnasium(gymnasium.wrappers.StickyAction(env, 0.5))


class StepPenalty(gymnasium.Wrapper):
    def step(self, action):
        state, reward, *remainder = self.env.step(action)
        return state, reward - 0.05, *remainder


class TabulatedStepPenalty(StepPenalty):
    def __init__(self, env):
        super().__init__(env)
        self.P = {
            state: {
                action: [(p, target, r - 0.05, is_terminated) for p, target, r, is_terminated in row]
                for action, row in rows.items()
            }
            for state, rows in env.unwrapped.P.items()
        }


class AliasedTable(StepPenalty):
    @property
    def P(self):
        return self.unwrapped.P


class FixedStart(gymnasium.Wrapper):
    def reset(self, **options):
        _, info = self.env.reset(**options)
        self.unwrapped.s = 4
        return 4, info


class HolePenalty(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward - (self.unwrapped.s == 5)


class DelayedPenalty(gymnasium.RewardWrapper):
    call_count = 0

    def reward(self, reward):
        self.call_count += 1
        return reward - (self.call_count > 10**6)


class PenalizedTimeLimit(StepPenalty, gymnasium.wrappers.TimeLimit):
    def __init__(self, env):
        super().__init__(env, 10)


class PenalizedLake(FrozenLakeEnv):
    def step(self, action):
        state, reward, *remainder = super().step(action)
        return state, reward - 0.05, *remainder


@pytest.mark.parametrize(
    "wrap",
    [
        StepPenalty,
        AliasedTable,
        FixedStart,
        HolePenalty,
        DelayedPenalty,
        PenalizedTimeLimit,
        gymnasium.wrappers.FlattenObservation,
        gymnasium.wrappers.NormalizeReward,
        gymnasium.wrappers.TimeAwareObservation,
        lambda env: gymnasium.wrappers.FrameStackObservation(env, 2),
        lambda env: gymnasium.wrappers.TransformObservation(env, lambda state: 15 - state, None),
        lambda env: gymnasium.wrappers.TransformAction(env, lambda action: 3 - action, None),
        lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: reward + random.random()),
        lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: reward - env.unwrapped.s),
        lambda env: PenalizedLake(),
    ],
)
def test_from_gymnasium_rejects_unsupported_wrapper_by_name(wrap):
    wrapper = wrap(gymnasium.make("FrozenLake-v1"))
    env = gymnasium.wrappers.RecordEpisodeStatistics(wrapper)
    env.reset(seed=0)
    with pytest.raises(sm.ModelError, match=type(wrapper).__name__):
        sm.from_gymnasium(env)
    assert len(env.step(0)) == 5


@pytest.mark.parametrize(
    "wrap", [TabulatedStepPenalty, lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: reward - 0.05)]
)
def test_step_penalty_matches_value_iteration_on_the_table(wrap):
    env = gymnasium.make("FrozenLake-v1")
    expected = [0] * 16
    for _ in range(500):
        expected = [
            max(
                sum(p * (r - 0.05 + 0.95 * expected[t] * (not is_terminated)) for p, t, r, is_terminated in row)
                for row in rows.values()
            )
            for rows in env.unwrapped.P.values()
        ]
    assert sm.solve(sm.from_gymnasium(wrap(env)), discount=0.95).values[:16] == pytest.approx(expected, abs=1e-6)


def test_from_gymnasium_applies_only_reward_wrappers_outside_the_table():
    inner = gymnasium.wrappers.TransformReward(gymnasium.make("CliffWalking-v1"), lambda reward: 7 * reward)
    doubled = gymnasium.wrappers.TransformReward(TabulatedStepPenalty(inner), lambda reward: 2 * reward)
    env = gymnasium.wrappers.TransformReward(doubled, lambda reward: reward + 1)
    assert sm.from_gymnasium(env).rewards[0] == pytest.approx(2 * -1.05 + 1)


def test_from_gymnasium_uses_initial_distribution_of_wrapper():
    env = FixedStart(gymnasium.make("FrozenLake-v1"))
    env.initial_state_distrib = np.eye(16)[4]
    assert np.flatnonzero(sm.from_gymnasium(env).sets["init"]).tolist() == [4]


def test_time_limit_is_the_default_step_count():
    env = gymnasium.make("FrozenLake-v1")
    lake = sm.from_gymnasium(gymnasium.wrappers.Autoreset(gymnasium.wrappers.TimeLimit(env, 500)))
    assert lake.max_episode_steps == 100
    solution = sm.solve_horizon(lake)
    assert solution.value(0) == pytest.approx(0.7441903)
    assert sm.simulate(lake, solution).actions.shape == (1, 100)
    assert sm.solve_horizon(lake, 0).steps == 0
    assert sm.from_gymnasium(gymnasium.wrappers.TimeLimit(env, 7)).max_episode_steps == 7
    with pytest.raises(ValueError, match="steps is required"):
        sm.solve_horizon(sm.from_gymnasium(env.unwrapped))


def test_save_preserves_initial_distribution_and_time_limit(tmp_path):
    env = gymnasium.make("FrozenLake-v1")
    env.unwrapped.initial_state_distrib = np.pad([0.75, 0.25], (0, 14))
    mdp = sm.from_gymnasium(env)
    sm.save(mdp, tmp_path / "lake.npz")
    for model in mdp, sm.load(tmp_path / "lake.npz"), pickle.loads(pickle.dumps(mdp)):
        assert model.max_episode_steps == 100
        assert sm.occupancy(model, np.zeros(16, int), discount=0)[:2] == pytest.approx([0.75, 0.25])
