"""REINFORCE, A2C, PPO and TRPO, from the env to the optimiser, on the steps of `four_steps`."""

import numpy as np
import pytest
from scipy.special import log_softmax
from scipy.stats import norm

import deep
from mdp import Schedule
from support.four_steps import CHOICES, PUSHES, STATES, FourSteps, fill, flat, slopes, updates_of

VALUES = np.array([1.0, 2, 4])
# The TD errors are 1 + 1 - 1, 2 + 2 - 2 (cut short), -1 + 0.5 - 2, and 4 - 1 (terminated).
ADVANTAGES = {0.5: np.array([1.5, 2, -1.75, 3]), 1.0: np.array([2.0, 2, -1, 3])}
PLAIN = {
    "discount": 0.5,
    "hidden": (),
    "rollout_steps": 4,
    "entropy_bonus": 0.25,
    "critic_step_size": Schedule.linear(0.6, 0),
    "scale_rewards": False,
    "standardize_advantages": False,
    "seed": 0,
}
ALL = slice(None)


class Softmax:
    """The policy of a table of logits, in each of the four steps' states."""

    continuous, start = False, [1.0, 0, 0.5, 2, 0, 0, 0, 0]

    def __init__(self, weights):
        logs = log_softmax(weights[:6].reshape(3, 2) + weights[6:], axis=1)[STATES]
        self.logs, self.chosen = logs, logs[range(4), CHOICES]
        self.entropies = -(np.exp(logs) * logs).sum(axis=1)

    def divergence(self, other):
        return (np.exp(self.logs) * (self.logs - other.logs)).sum(axis=1).mean()


class Normal:
    """The policy of a table of means and one log deviation."""

    continuous, start = True, [0.25, -1, 0, 0, -0.5]

    def __init__(self, weights):
        self.means, self.deviation = weights[STATES] + weights[3], np.exp(weights[4])
        self.chosen = norm.logpdf(PUSHES, self.means, self.deviation)
        self.entropies = np.full(4, 0.5 * np.log(2 * np.pi * np.e * self.deviation**2))

    def divergence(self, other):
        spread = self.deviation**2 + (self.means - other.means) ** 2
        ratio = other.deviation / self.deviation
        return np.mean(np.log(ratio) + spread / (2 * other.deviation**2) - 0.5)


either_policy = pytest.mark.parametrize("policy", [Softmax, Normal])


def filled(method, policy, values=VALUES, **settings):
    agent = method(lambda: FourSteps(continuous=policy.continuous), **PLAIN | settings)
    fill(agent.actor, policy.start)
    fill(agent.critic.network, values, 0)
    return agent


def gradient_loss(policy, advantages):
    return lambda x: -np.mean(advantages * policy(x).chosen + 0.25 * policy(x).entropies)


def critic_loss(advantages, rows=ALL, unit=1):
    returns = (VALUES[STATES] + advantages) / unit
    return lambda x: np.mean((x[STATES] + x[3] - returns)[rows] ** 2)


@either_policy
def test_reinforce(policy):
    agent = filled(deep.REINFORCE, policy, step_size=Schedule.linear(0.2, 0))
    actor, critic = updates_of(agent)
    assert actor.descends(gradient_loss(policy, ADVANTAGES[1.0]))
    assert critic.descends(critic_loss(ADVANTAGES[1.0]))
    assert (actor.step_size, critic.step_size) == (0.1, 0.3)


def test_reinforce_without_a_baseline_waits_for_the_end_and_uses_plain_returns():
    agent = filled(deep.REINFORCE, Softmax, np.zeros(3), baseline=False, rollout_steps=3)
    (actor,) = updates_of(agent)
    assert actor.descends(gradient_loss(Softmax, np.array([2, 2, 1, 4])))


@either_policy
@pytest.mark.parametrize(("trace_decay", "envs"), [(0.5, 1), (1.0, 1), (0.5, 2)])
def test_a2c(policy, trace_decay, envs):
    sizes = {"envs": envs, "rollout_steps": 4 * envs}
    agent = filled(deep.A2C, policy, trace_decay=trace_decay, step_size=0.1, **sizes)
    actor, critic = updates_of(agent, 4 * envs)
    advantages = ADVANTAGES[trace_decay]
    assert actor.descends(gradient_loss(policy, advantages))
    assert critic.descends(critic_loss(advantages))
    assert (actor.step_size, critic.step_size) == (0.1, 0.3)
    loss = gradient_loss(policy, advantages)(actor.weights) + np.mean(advantages**2)
    assert agent.diagnostics["loss"] == pytest.approx(loss)


def test_advantages_are_standardised_but_returns_are_not():
    agent = filled(deep.A2C, Softmax, envs=1, trace_decay=1, standardize_advantages=True)
    actor, critic = updates_of(agent)
    assert actor.descends(gradient_loss(Softmax, np.array([1, 1, -5, 3]) / 3))
    assert critic.descends(critic_loss(ADVANTAGES[1.0]))


def test_scaling_divides_advantages_by_the_largest_reward_and_returns_by_their_size():
    actor, critic = updates_of(filled(deep.A2C, Softmax, envs=1, trace_decay=1, scale_rewards=True))
    unit = np.sqrt((3**2 + 4**2 + 1**2 + 4**2) / 4)
    assert actor.descends(gradient_loss(Softmax, ADVANTAGES[1.0] / 4))
    assert critic.weights[:3] == pytest.approx(VALUES / unit)
    assert critic.descends(critic_loss(ADVANTAGES[1.0], unit=unit))


@either_policy
@pytest.mark.parametrize(("batch_size", "batches"), [(None, [ALL]), (2, [[2, 0], [3, 1]])])
def test_ppo(policy, batch_size, batches):
    advantages, old, clipped = ADVANTAGES[0.5], policy(np.array(policy.start)).chosen, []

    def loss(weights, rows):
        ratios = np.exp(policy(weights).chosen - old)
        gains = np.minimum(ratios * advantages, ratios.clip(0.9, 1.1) * advantages)
        clipped.extend(gains < ratios * advantages)
        return -np.mean((gains + 0.25 * policy(weights).entropies)[rows])

    settings = {"epochs": 3, "batch_size": batch_size, "clip": 0.1, "step_size": 0.05}
    updates = updates_of(filled(deep.PPO, policy, envs=1, trace_decay=0.5, **settings))
    for actor, critic, rows in zip(updates[::2], updates[1::2], 3 * batches, strict=True):
        assert actor.descends(lambda weights, rows=rows: loss(weights, rows))
        assert critic.descends(critic_loss(advantages, rows))
        assert (actor.step_size, critic.step_size) == (0.05, 0.3)
    assert any(clipped)


@either_policy
def test_ppos_diagnostics(policy):
    settings = {"epochs": 2, "batch_size": None, "clip": 0.1, "step_size": 0.1}
    agent = filled(deep.PPO, policy, envs=1, trace_decay=0.5, **settings)
    old, new = (policy(update.weights) for update in updates_of(agent)[::2])
    ratios, advantages = np.exp(new.chosen - old.chosen), ADVANTAGES[0.5]
    expected = {
        "entropy": old.entropies.mean(),
        "approx_kl": np.mean(ratios - 1 - np.log(ratios)),
        "clip_fraction": np.mean(np.abs(ratios - 1) > 0.1),
        "explained_variance": 1 - advantages.var() / (advantages + VALUES[STATES]).var(),
    }
    assert expected["clip_fraction"] > 0
    assert {name: agent.diagnostics[name] for name in expected} == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize(
    ("policy", "limit", "halvings"),
    [(Softmax, 0.01, 0), (Softmax, 0.5, 0), (Normal, 0.01, 1), (Normal, 3, 1)],
)
def test_trpo(policy, limit, halvings):
    start, advantages = np.array(policy.start), ADVANTAGES[0.5]
    old = policy(start)

    def objective(weights):
        new = policy(weights)
        return np.mean(np.exp(new.chosen - old.chosen) * advantages + 0.25 * new.entropies)

    def divergence(weights):
        return old.divergence(policy(weights))

    gradient = slopes(objective, start)
    fisher = slopes(lambda weights: slopes(divergence, weights, 1e-4), start, 1e-4)
    direction = np.linalg.solve(fisher + 0.1 * np.eye(len(start)), gradient)
    tries = start + np.sqrt(2 * limit / (direction @ gradient)) * direction / [[1], [2], [4]]
    accepted = [divergence(x) <= limit and objective(x) > objective(start) for x in tries]
    assert accepted.index(True) == halvings

    settings = {"trace_decay": 0.5, "epochs": 2, "batch_size": None}
    agent = filled(deep.TRPO, policy, envs=1, max_divergence=limit, **settings)
    first, second = updates_of(agent)
    assert flat(agent.actor) == pytest.approx(tries[halvings], abs=1e-3)
    assert agent.diagnostics["divergence"] == pytest.approx(divergence(tries[halvings]), rel=1e-2)
    assert first.descends(critic_loss(advantages))
    assert second.descends(critic_loss(advantages))
    assert second.step_size == 0.3
