"""DDPG, TD3, SAC and the model-based agents, from the env to the optimiser, on `four_steps`.

An actor is (slope, bias), and a critic Q(s, a) = slope x s + bias + gain x a.
"""

import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import norm

import deep
from deep.model_based import mlp
from mdp import Dynamics, Schedule
from support.four_steps import (
    NEXT_STATES,
    NORMALS,
    PUSHES,
    REWARDS,
    STATES,
    FourSteps,
    Unsurprising,
    fill,
    flat,
    updates_of,
)

CRITICS, TARGET_CRITICS = [[1.0, 0, 2], [-1.0, 1, -1]], [[2.0, -1, 1], [0.0, 1, 3]]
ACTOR, TARGET_ACTOR = [0.5, -0.25], np.arctanh([0.8, 0])
DISCOUNTS = np.array([0.5, 0.5, 0.5, 0])
PLAIN = {
    "discount": 0.5,
    "hidden": (),
    "normalize": False,
    "scale_rewards": False,
    "batch_size": 4,
    "warmup_steps": 4,
    "update_every": 4,
    "updates": 1,
    "n_step": 1,
    "step_size": Schedule.linear(0.2, 0),
    "critic_step_size": Schedule.linear(0.6, 0),
    "target_rate": 0.25,
    "seed": 0,
}


def env():
    return FourSteps(continuous=True, vector=True)


def q(critic, states, actions):
    return critic[0] * states + critic[1] + critic[2] * actions


def lowest(critics, states, actions):
    values = np.array([q(critic, states, actions) for critic in critics])
    assert set(values.argmin(axis=0)[:3]) == {0, 1}, "each critic must matter"
    return values.min(axis=0)


def filled(method, actor, **settings):
    agent = method(env(), **PLAIN | settings)
    fill(agent.actor, actor)
    for networks, weights in (agent.critics, CRITICS), (agent.targets, TARGET_CRITICS):
        for network, numbers in zip(networks, weights, strict=False):
            fill(network, numbers)
    if isinstance(agent, deep.DDPG):
        fill(agent.target_actor, TARGET_ACTOR)
    return agent


def critic_loss(targets, states=STATES, actions=PUSHES):
    return lambda critic: np.mean((q(critic, states, actions) - targets) ** 2)


def actor_loss(critic):
    return lambda actor: -q(critic, STATES, np.tanh(actor[0] * STATES + actor[1])).mean()


def assert_polyak_updated(target, before, network):
    assert flat(target) == pytest.approx(before + 0.25 * (flat(network) - before))


# The target actor gives tanh(s' artanh 0.8): 0.8 in state 1, 40/41 in state 2, and 0 in state 0.
@pytest.mark.parametrize(
    ("n_step", "targets"),
    [
        (1, [1 + 0.5 * 1.8, 2 + 0.5 * (3 + 40 / 41), -1 - 0.5, 4]),
        (2, [2 + 0.25 * (3 + 40 / 41), 2 + 0.5 * (3 + 40 / 41), 1, 4]),
    ],
)
def test_ddpg(n_step, targets):
    agent = filled(deep.DDPG, ACTOR, n_step=n_step)
    critic, actor = updates_of(agent)
    assert critic.descends(critic_loss(targets))
    assert agent.diagnostics["loss"] == pytest.approx(critic_loss(targets)(CRITICS[0]))
    assert actor.descends(actor_loss(flat(agent.critics[0])))
    assert (actor.step_size, critic.step_size) == (0.1, 0.3)
    assert_polyak_updated(agent.targets[0], TARGET_CRITICS[0], agent.critics[0])
    assert_polyak_updated(agent.target_actor, TARGET_ACTOR, agent.actor)


@pytest.mark.parametrize("plain", [False, True])
def test_a_saturated_actor_is_pulled_back(plain):
    # Its outputs are -20 in state 0 and 10 in state 1, where tanh passes no gradient on.
    _, actor = updates_of(filled(deep.DDPG, [30, -20], plain=plain))
    slope, bias = 0.01 * 7, 0.01 * (7 - 17)
    assert actor.gradient == pytest.approx([0, 0] if plain else [slope, bias], abs=1e-6)


@pytest.mark.parametrize(
    ("noise", "targets"),
    [
        # The draws 0.5, -1 and 4 (cut to 2.5) move those actions to 0.9, 40/41 - 0.2 and 0.5.
        (0.2, [1 + 0.5 * 1.9, 2 + 0.5 * (1 + 3 * (40 / 41 - 0.2)), -1 - 0.5 * 0.5, 4]),
        # Here the first and third stop at the bound, 1.
        (0.5, [1 + 0.5 * 2, 2 + 0.5 * (1 + 3 * (40 / 41 - 0.5)), -1, 4]),
    ],
)
def test_td3(noise, targets):
    agent = filled(deep.TD3, ACTOR, updates=2, target_noise=noise)
    *critics, actor = updates_of(agent)
    # Neither the actor nor a target network moves in the first update, so the targets stay.
    assert [each.network for each in critics] == 2 * agent.critics
    assert all(each.descends(critic_loss(targets)) for each in critics)
    assert actor.descends(actor_loss(flat(agent.critics[0])))
    assert (actor.step_size, critics[0].step_size) == (0.1, 0.3)
    for each in zip(agent.targets, TARGET_CRITICS, agent.critics, strict=True):
        assert_polyak_updated(*each)
    assert_polyak_updated(agent.target_actor, TARGET_ACTOR, agent.actor)


# The slopes and then the biases of (mean, log deviation), and the temperature's log change.
SOFT_ACTOR = np.array([-0.5, 0.25, 0.25, -1.5, np.log(2)])


def draw(actor, states):
    """A squashed normal action in each state, and its log density."""
    mean, deviation = actor[0] * states + actor[2], np.exp(actor[1] * states + actor[3])
    raw = mean + deviation * NORMALS[: len(states)]
    return np.tanh(raw), norm.logpdf(raw, mean, deviation) - np.log(1 - np.tanh(raw) ** 2)


def soft_values(critics, actor, states):
    actions, logs = draw(actor, states)
    return lowest(critics, states, actions) - 0.3 * 2 * logs


@pytest.mark.parametrize("tune", [True, False])
def test_sac(tune):
    def loss(actor):
        entropy = -draw(SOFT_ACTOR, STATES)[1].mean()
        values = soft_values([flat(each) for each in agent.critics], actor, STATES)
        return -values.mean() + tune * actor[4] * (entropy - -1)

    agent = filled(deep.SAC, SOFT_ACTOR, temperature=0.3, tune_temperature=tune)
    first, second, actor = updates_of(agent)
    targets = REWARDS + DISCOUNTS * soft_values(TARGET_CRITICS, SOFT_ACTOR, NEXT_STATES)
    assert [first.network, second.network] == agent.critics
    assert first.descends(critic_loss(targets))
    assert second.descends(critic_loss(targets))
    assert actor.descends(loss)
    assert (actor.step_size, first.step_size) == (0.1, 0.3)
    assert agent.diagnostics["temperature"] == pytest.approx(0.6)
    for each in zip(agent.targets, TARGET_CRITICS, agent.critics, strict=True):
        assert_polyak_updated(*each)


@pytest.mark.parametrize("method", [deep.LearnedMPC, deep.DeepDyna])
def test_a_model_is_fitted_to_the_change_of_state_the_reward_and_the_termination(
    method, monkeypatch
):
    def standard(*columns):
        return np.column_stack([(x - x.mean()) / x.std() for x in columns])

    def loss(weights):
        outputs = standard(STATES, PUSHES) @ weights[:6].reshape(2, 3) + weights[6:]
        squares = (outputs[:, :2] - standard(NEXT_STATES - STATES, REWARDS)) ** 2
        return squares.mean() + np.log1p(np.exp([1, 1, 1, -1] * outputs[:, 2])).mean()

    monkeypatch.setattr(mlp, "spawn", lambda seed, count: [Unsurprising()])
    agent = method(env(), warmup_steps=4, members=1, model_hidden=(), model_updates=2, seed=0)
    first, second, *_ = updates_of(agent)
    assert first.descends(loss)
    assert second.descends(loss)
    assert (first.step_size, second.step_size) == (0.01, 0.005)
    assert agent.dynamics.networks == [first.network]


class Drift(Dynamics):
    """Stands for a fitted model: the state rises by 1, and ends the episode on reaching 3."""

    action_space, observation_space = spaces.Box(-1, 1, (1,)), spaces.Box(-9, 9, (1,))
    held_out_errors = (0.0,)

    def step(self, states, actions, rng):
        return states + 1, -np.abs(actions[:, 0] - states[:, 0] / 4), states[:, 0] + 1 >= 3

    def start(self, count, rng):
        return np.zeros((count, 1))


def test_learned_mpc_takes_the_first_action_of_the_best_plan(monkeypatch):
    monkeypatch.setattr(deep.MLPDynamics, "fit", lambda *given, **settings: Drift())
    search = {"horizon": 2, "hold": 1, "samples": 400, "iterations": 5}
    agent = deep.LearnedMPC(env(), warmup_steps=4, seed=0, **search).learn(12)
    taken = agent.buffer.stored().actions[4:, 0]
    assert taken == pytest.approx(np.tile(STATES, 2) / 4, abs=0.05)


def test_deep_dyna_mixes_real_steps_with_those_that_its_model_gives(monkeypatch):
    monkeypatch.setattr(deep.MLPDynamics, "fit", lambda *given, **settings: Drift())
    settings = {"rollouts": 6, "rollout_length": 3, "real_share": 0.25, "temperature": 0.3}
    agent = filled(deep.DeepDyna, SOFT_ACTOR, **settings)
    critic, *_ = updates_of(agent)

    imagined = agent.imagined.stored()
    states, actions = imagined.observations[:, 0], imagined.actions[:, 0]
    # Rollouts start from real states, and go on from where they arrive unless they have ended.
    starts = states[:6]
    assert set(starts) == {0, 1}
    assert states[6:].tolist() == [*starts + 1, *starts[starts == 0] + 2]
    # One quarter is real: the middle step. The rest is spread evenly over the imagined ones.
    rows = (np.array([1, 3, 5]) / 6 * len(states)).astype(int)
    states, actions = np.append(STATES[2], states[rows]), np.append(PUSHES[2], actions[rows])
    rewards = np.append(REWARDS[2], -np.abs(actions - states / 4)[1:])
    following = np.append(NEXT_STATES[2], states[1:] + 1)
    assert 3 in following
    targets = rewards + 0.5 * (following < 3) * soft_values(TARGET_CRITICS, SOFT_ACTOR, following)
    assert critic.descends(critic_loss(targets, states, actions))
