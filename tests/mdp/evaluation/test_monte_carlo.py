"""Sampled scores: their intervals cover, and their episodes are distinct and whole."""

import random

import gymnasium as gym
import numpy as np
import pytest

from mdp import MDP, Policy, TabularPolicy, evaluate, from_gymnasium
from mdp.envs.problem import Problem
from mdp.envs.stepper import Stepper
from mdp.evaluation import monte_carlo
from mdp.policies.uniform import uniform_random


class Draws(gym.Env):
    """An episode of `length` steps, the last of which gives the reward `draw(self)`."""

    observation_space = action_space = gym.spaces.Discrete(1)

    def __init__(self, draw, rng=None, length=1):
        self.draw, self.rng, self.length = draw, rng, length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return 0, {}

    def step(self, action):
        self.steps += 1
        ended = self.steps == self.length
        return 0, float(self.draw(self)) if ended else 0.0, ended, False, {}


class First(Policy):
    def act(self, observations, context):
        return np.zeros(len(observations), int)


def coverage(truth, *arguments, runs=100, **options):
    intervals = np.array([evaluate(*arguments, seed=k, **options).interval for k in range(runs)])
    return np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1]))


def lottery(prize, unused=0):
    rows = [(0, "play", 0, 0.995, 1, True), (0, "play", 0, 0.005, prize, True)]
    return MDP.from_transitions([*rows, (0, "quit", 0, 1, unused, True)], discount=1)


@pytest.mark.parametrize("policy", [[0], First()])
@pytest.mark.parametrize("prize", [1000, -1000, 0])
def test_an_interval_allows_for_a_models_rare_outcome(policy, prize):
    assert coverage(0.995 + 0.005 * prize, policy, lottery(prize), episodes=100) >= 0.95


@pytest.mark.parametrize("policy", [[0], First()])
def test_a_huge_reward_that_the_policy_cannot_get_does_not_widen_it(policy):
    first, second = (evaluate(policy, lottery(9, x), episodes=50, seed=0) for x in (0, -1e12))
    assert first.interval == second.interval


def test_no_success_gives_the_binomial_interval_on_a_model_and_on_its_env():
    lake = from_gymnasium("FrozenLake-v1", discount=1)
    expected = pytest.approx((0, 1 - 0.025 ** (1 / 10)))
    assert evaluate(TabularPolicy.uniform(lake), lake, episodes=10, seed=1).interval == expected
    assert (
        evaluate(TabularPolicy.uniform(lake), "FrozenLake-v1", episodes=10, seed=1).interval
        == expected
    )


@pytest.mark.parametrize("usual", [0, 10])
def test_an_interval_allows_for_an_envs_rare_reward(usual):
    env = Draws(lambda env: usual - 10 * (env.np_random.random() < 0.02))
    assert coverage(usual - 0.2, First(), env, episodes=40, runs=60) >= 0.95


def test_deterministic_episodes_have_an_interval_of_no_width():
    assert evaluate(First(), lambda: Draws(lambda _: 0)).interval == (0, 0)
    assert evaluate(First(), "CliffWalking-v1", horizon=5).interval == (-5, -5)
    chain = MDP.from_transitions(
        [(0, 0, 1, 1, 2), (1, 0, 2, 1, 3)], discount=1, start=0, terminal=[2]
    )
    assert evaluate(First(), chain).interval == pytest.approx((5, 5))


@pytest.mark.parametrize("kind", [np.random.default_rng, np.random.RandomState, random.Random])
def test_copies_of_an_env_with_its_own_generator_differ(kind):
    def make():
        return Draws(lambda env: env.rng["noise"].random(), {"noise": kind(0)})

    first, second = (evaluate(First(), make, seed=0).returns for _ in range(2))
    assert len(set(first)) == 100 and np.array_equal(first, second)
    problem = Problem(make())
    steppers = [Stepper(problem.another_env()) for _ in range(4)]
    for seed, stepper in enumerate(steppers):
        stepper.reset(seed)
    assert len({stepper.step(0)[1] for stepper in steppers}) == 4


def test_episodes_differ_even_if_the_generator_is_out_of_reach():
    def make():
        return Draws(lambda env: next(env.rng), iter(np.random.default_rng(0).random(200)))

    assert len(set(evaluate(First(), make, seed=0).returns)) == 100


@pytest.mark.parametrize("discount", [1, 0.9999])
def test_a_long_episode_is_run_to_its_end_and_an_endless_one_names_its_horizon(
    discount, monkeypatch
):
    monkeypatch.setattr(monte_carlo, "_MAX_PYTHON_STEPS", 50)
    long = evaluate(First(), Draws(lambda _: 1, length=70), episodes=2, discount=discount)
    assert long.mean == pytest.approx(discount**69) and long.horizon is None
    assert evaluate(First(), Draws(None, length=-1), episodes=2, discount=discount).horizon == 50
    loop = MDP.from_transitions([(0, 0, 0, 1, -1)], discount=discount)
    score = evaluate(First(), loop, episodes=2)
    assert score.horizon == 50 and score.mean == pytest.approx(evaluate([0], loop, horizon=50).mean)


@pytest.mark.parametrize(("usual", "rare"), [(0, 1), (1, 0)])
def test_an_interval_allows_for_a_rare_fall_into_an_absorbing_state(usual, rare):
    rows = [("start", 0, "usual", 0.995, 0), ("start", 0, "rare", 0.005, 0)]
    rows += [("usual", 0, "usual", 1, usual), ("rare", 0, "rare", 1, rare)]
    model = MDP.from_transitions(rows, discount=0.9, start="start")
    assert coverage(evaluate([0] * 3, model).mean, [0] * 3, model, episodes=50, runs=50) >= 0.95


def test_no_steps_give_a_return_of_exactly_zero():
    assert evaluate(lambda _: 0, "CartPole-v1", horizon=0, episodes=3).interval == (0, 0)


def test_the_parts_of_a_tuple_action_may_differ_in_shape():
    class Parameterized(gym.Env):
        observation_space = gym.spaces.Discrete(1)
        action_space = gym.spaces.Tuple([gym.spaces.Discrete(2), gym.spaces.Box(0, 1, (2,))])

        def reset(self, *, seed=None, options=None):
            return 0, {}

        def step(self, action):
            return 0, float(action in self.action_space), True, False, {}

    for policy in uniform_random(Parameterized()), lambda _: (1, np.zeros(2, np.float32)):
        assert evaluate(policy, Parameterized(), episodes=3).mean == 1
