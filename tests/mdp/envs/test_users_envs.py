"""An env is the user's env: its changes, masks, rewards and seeds all hold."""

import copy
import pickle
import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils import EzPickle

from mdp import Callback, EvaluationCallback, ModelError, evaluate, from_gymnasium, worlds
from mdp.envs.problem import Problem
from mdp.envs.stepper import Stepper
from mdp.policies.uniform import uniform_random
from planners import QLearning, solve


class Lever(gym.Env):
    """Five steps, each of which gives a reward of `prize` for action 1."""

    observation_space, action_space = gym.spaces.Discrete(6), gym.spaces.Discrete(2)

    def __init__(self):
        self.prize, self.clock = 1.0, 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return 0, {}

    def step(self, action):
        assert self.clock < 5, "stepped past the end"
        self.clock += 1
        return self.clock, self.pay(action), self.clock == 5, False, {}

    def pay(self, action):
        return self.prize * action


class Rebuilt(Lever, EzPickle):
    def __init__(self):
        Lever.__init__(self)
        EzPickle.__init__(self)


class Engine:
    """Like a physics engine, it cannot be copied."""

    def __init__(self):
        self.lock, self.gain = threading.Lock(), 1.0


class WithEngine(Rebuilt):
    def __init__(self):
        super().__init__()
        self.engine = Engine()

    def pay(self, action):
        return self.engine.gain * self.prize * action


def pull(observation):
    return 1


@pytest.mark.parametrize("kind", [Lever, Rebuilt, WithEngine])
def test_a_copy_keeps_changes_made_after_construction(kind):
    env = gym.wrappers.TimeLimit(kind(), 4)
    env.unwrapped.prize = -3.0
    problem = Problem(env)
    sent = pickle.loads(pickle.dumps(problem.factory()))
    for twin in problem.another_env(), sent(), copy.copy(problem).another_env():
        assert twin.unwrapped is not env.unwrapped
        assert evaluate(pull, twin, episodes=1).mean == -12


def test_a_change_that_a_copy_would_lose_asks_for_a_factory():
    env = WithEngine()
    env.engine.gain = 2.0
    with pytest.raises(ValueError, match="function that makes the env"):
        Problem(env).another_env()
    agent = QLearning(env, seed=0).learn(50)
    with pytest.raises(ValueError, match="function that makes the env"):
        agent.learn(10, total=60, callbacks=[EvaluationCallback(every=5)])
    assert evaluate(pull, env, episodes=1).mean == 10


def test_a_wrappers_function_reads_the_copy_and_not_the_original():
    core = Lever()
    env = gym.wrappers.TransformReward(core, lambda reward: core.clock)
    step = core.step
    core.step = lambda action: step(1 - action)
    assert evaluate(pull, Problem(env).another_env(), episodes=1).mean == 1 + 2 + 3 + 4 + 5
    assert core.clock == 0


def test_the_env_given_is_stepped_after_an_agent_has_trained_on_it():
    env = gym.wrappers.RecordEpisodeStatistics(Lever())
    agent = QLearning(env, seed=0).learn(100)
    evaluate(agent, env, episodes=7)
    assert env.episode_count == 20 + 7


@pytest.mark.parametrize("kind", [Lever, Rebuilt, WithEngine])
def test_scoring_during_learn_leaves_learning_undisturbed(kind):
    env, scores = kind(), []
    env.prize = 2.0
    scoring = Callback(lambda _: scores.append(evaluate(pull, env, episodes=2).mean), every=7)
    watched = QLearning(env, seed=0).learn(100, callbacks=[scoring])
    alone = QLearning(env, seed=0).learn(100)
    assert scores == [10] * 14
    assert np.array_equal(watched.q_values(), alone.q_values())


@pytest.mark.parametrize("play", [lambda env: evaluate(pull, env), lambda env: env.step(0)])
def test_learning_starts_a_new_episode_on_an_env_that_was_stepped_meanwhile(play):
    env = Lever()
    agent = QLearning(env, seed=0).learn(7, total=17)
    play(env)
    assert agent.learn(10).metrics[["step", "length"]].values.tolist() == [[5, 5], [12, 5], [17, 5]]


def test_learning_in_parts_continues_in_an_env_that_was_left_alone():
    parts = QLearning(gym.make("Taxi-v4"), seed=0).learn(33, total=300).learn(267)
    assert np.array_equal(parts.q_values(), QLearning("Taxi-v4", seed=0).learn(300).q_values())


class Masked(Lever):
    """Action 1 is forbidden at even steps, where it would cost 10."""

    def action_masks(self):
        return [True, self.clock % 2 == 1]

    def pay(self, action):
        return action * (1 if self.clock % 2 == 0 else -10)


def test_action_masks_is_obeyed_through_wrappers():
    def make():
        return gym.wrappers.TimeLimit(Masked(), 9)

    assert evaluate(uniform_random(make), make, seed=0).returns.min() == 0
    assert QLearning(make, seed=0).learn(500).metrics["return"].min() == 0
    # A function is never shown a mask, and the env says what that costs.
    assert evaluate(pull, make).mean == -28


def test_a_models_env_offers_action_masks():
    model = worlds.gambler()
    env = model.as_env()
    state, _ = env.reset(seed=0)
    assert np.array_equal(env.action_masks(), model.available[state])


def test_from_gymnasium_reads_action_masks():
    class NoWayDown(gym.Wrapper):
        def action_masks(self):
            return [True, self.unwrapped.s != 0, True, True]

    env = NoWayDown(gym.make("FrozenLake-v1", is_slippery=False))
    model = from_gymnasium(env, discount=0.9)
    assert model.available[[0, 1], 1].tolist() == [False, True]
    assert solve(model).policy(0) == 2
    assert from_gymnasium(env, discount=0.9, mask=False).available[0].all()


def test_a_mask_of_several_coordinates_lists_each_in_turn():
    class Dials(Lever):
        action_space = gym.spaces.MultiDiscrete([2, 3])

        def action_masks(self):
            return [0, 1, 1, 0, 0]

        def pay(self, action):
            return float(10 * action[0] + action[1])

    assert evaluate(uniform_random(Dials), Dials).interval == (50, 50)


@pytest.mark.parametrize("mask", [[0, 0], [1, 1, 1]])
def test_a_mask_that_cannot_be_meant_is_refused(mask):
    env = Lever()
    env.action_masks = lambda: mask
    with pytest.raises(ModelError, match="action_mask"):
        Stepper(env).reset(0)


def test_a_reward_may_be_an_array_of_one_number():
    def paying(shape):
        return gym.wrappers.TransformReward(Lever(), lambda reward: np.full(shape, reward))

    assert evaluate(pull, paying((1,))).mean == 5
    with pytest.raises(ModelError, match="one number"):
        evaluate(pull, paying((2,)))


def test_an_env_may_seed_a_random_state():
    class Legacy(Lever):
        def reset(self, *, seed=None, options=None):
            self.prize = np.random.RandomState(seed).uniform()
            return super().reset()

    first, second = (evaluate(pull, Legacy, episodes=9, seed=0).returns for _ in range(2))
    assert np.array_equal(first, second) and len(set(first)) == 9


def test_tensors_are_read_and_a_bare_module_is_told_how_to_wrap_itself():
    torch = pytest.importorskip("torch")
    assert evaluate(lambda _: torch.tensor(1), Lever).mean == 5
    lake = from_gymnasium("FrozenLake-v1", discount=0.9)
    assert evaluate(lambda _: torch.tensor(1), lake).mean == evaluate([1] * 16, lake).mean
    torque = torch.zeros(1, requires_grad=True)
    still = evaluate(lambda _: [0.0], "Pendulum-v1", episodes=1, seed=0).mean
    assert evaluate(lambda _: torque * 1, "Pendulum-v1", episodes=1, seed=0).mean == still
    with pytest.raises(ValueError, match=r"torch\.as_tensor"):
        evaluate(torch.nn.Linear(4, 2), "CartPole-v1")
