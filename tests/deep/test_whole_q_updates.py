"""DQN, DQfD and cloning, from the env to the optimiser, on the literal steps of `four_steps`."""

import numpy as np
import pytest
from scipy.special import log_softmax

import deep
from mdp import Schedule
from support.four_steps import (
    CHOICES,
    NEXT_STATES,
    PUSHES,
    REWARDS,
    STATES,
    FourSteps,
    fill,
    flat,
    updates_of,
)

Q = np.array([[1.0, 2], [4, 0], [3, 5]])
SLOW_Q = np.array([[2.0, 6], [1, 3], [8, 4]])
MASKS = [[1, 1], [1, 1], [1, 0]]
PLAIN = {"discount": 0.5, "hidden": (), "batch_size": 4, "update_every": 4, "seed": 0}
PLAIN_Q = PLAIN | {"warmup_steps": 4, "dueling": False, "scale_rewards": False, "n_step": 1}
UNCUT = {"cut_returns": False}
# r + 0.5 x SLOW_Q(s', argmax Q(s', .)): 1 + 0.5 x 1, 2 + 0.5 x 4, -1 + 0.5 x 6, and 4 alone.
TARGETS = np.array([1.5, 4, 2, 4])
TWO_STEP_TARGETS = np.array([1 + 1 + 0.25 * 4, 4, -1 + 2, 4])
LOG = {
    "state": STATES,
    "action": CHOICES,
    "reward": REWARDS,
    "next_state": NEXT_STATES,
    "terminated": [False, False, False, True],
}


def table(weights):
    rows = weights.reshape(4, -1)
    return rows[:3] + rows[3]


def errors(weights, targets):
    return table(weights)[STATES, CHOICES] - targets


def filled(method, env=None, **settings):
    agent = method(env or FourSteps(), **PLAIN_Q | settings)
    fill(agent.network, Q, [0, 0])
    fill(agent.target, SLOW_Q, [0, 0])
    return agent


@pytest.mark.parametrize(
    ("settings", "masks", "targets", "loss"),
    [
        ({}, None, TARGETS, 24.25 / 4),
        ({"double": False}, None, [2.5, 6, 2, 4], 46.25 / 4),
        ({}, MASKS, [1.5, 6, 2, 4], 44.25 / 4),
        (UNCUT | {"n_step": 2}, None, TWO_STEP_TARGETS, 33 / 4),
        ({"scale_rewards": True}, None, [1, 3, 2.5, 2], 11.25 / 4),  # A typical reward is 2.
    ],
)
def test_dqn(settings, masks, targets, loss):
    agent = filled(deep.DQN, FourSteps(masks=masks), step_size=Schedule.linear(0.2, 0), **settings)
    (update,) = updates_of(agent)
    assert agent.diagnostics["loss"] == pytest.approx(loss)
    assert update.descends(lambda weights: np.mean(errors(weights, targets) ** 2))
    assert (update.network, update.step_size) == (agent.network, 0.1)


def test_the_huber_loss_is_linear_in_an_error_above_one():
    def loss(weights):
        sizes = np.abs(errors(weights, TARGETS))
        return np.mean(np.where(sizes < 1, sizes**2 / 2, sizes - 0.5))

    agent = filled(deep.DQN, huber=True)
    (update,) = updates_of(agent)
    assert agent.diagnostics["loss"] == pytest.approx((0.125 + 3.5 + 1.5 + 1.5) / 4)
    assert update.descends(loss)


def test_dueling_dqn():
    def loss(weights):
        advantages, values = table(weights)[:, :2], table(weights)[:, 2:]
        q = values + advantages - advantages.mean(axis=1, keepdims=True)
        return np.mean((q[STATES, CHOICES] - TARGETS) ** 2)

    agent = deep.DQN(FourSteps(), **PLAIN_Q | {"dueling": True})
    # The same Q as before. A state's value is larger than its advantages, yet is no action.
    fill(agent.network, np.column_stack([Q - 7, Q.mean(axis=1)]), [0, 0, 0])
    fill(agent.target, np.column_stack([SLOW_Q + 3, SLOW_Q.mean(axis=1)]), [0, 0, 0])
    (update,) = updates_of(agent)
    assert agent.diagnostics["loss"] == pytest.approx(24.25 / 4)
    assert update.descends(loss)


def test_noisy_dqn():
    # A draw z scales noise by sign(z) sqrt|z|: once for a row's one input, once for each output.
    inner = np.array([[0.5**0.5], [-1], [2], [-(3**0.5)]])
    outer = np.resize(inner, (4, 2))

    def q(weights, states):
        first, bias, mean, mean_bias, spread, spread_bias = np.split(weights, [3, 4, 6, 8, 10])
        hidden = np.maximum(first[states, None] + bias, 0)
        return hidden * mean + mean_bias + (inner * hidden * spread + spread_bias) * outer

    agent = deep.DQN(FourSteps(), **PLAIN_Q | {"hidden": (1,), "noisy": True})
    fill(agent.network, [1, 2, 3], 0, [1, 1.5], [0, 0], [0.5, 2], [0.25, 1])
    fill(agent.target, [3, 1, 2], 0, [2, -1], [1, 0], [1, 0.5], [0.5, 0.25])
    chosen = q(flat(agent.network), NEXT_STATES).argmax(axis=1)
    targets = REWARDS + [0.5, 0.5, 0.5, 0] * q(flat(agent.target), NEXT_STATES)[range(4), chosen]
    (update,) = updates_of(agent)
    assert set(chosen) == {0, 1}
    assert update.descends(lambda x: np.mean((q(x, STATES)[range(4), CHOICES] - targets) ** 2))


def test_prioritised_dqn():
    agent = filled(deep.DQN, prioritized=True, updates=2, step_size=0)
    even, weighted = updates_of(agent)
    assert even.descends(lambda weights: np.mean(errors(weights, TARGETS) ** 2))

    priorities = (np.array([0.5, 4, 2, 2]) + 0.001) ** 0.6
    assert agent.replay.state()["priorities"] == pytest.approx(priorities)
    # The second batch is drawn in these proportions, and half of the run corrects by 0.7.
    drawn = priorities.cumsum().searchsorted(np.array([1, 11, 21, 31]) / 32 * priorities.sum())
    importance = (priorities[drawn].min() / priorities[drawn]) ** 0.7
    assert weighted.descends(lambda x: np.mean(importance * errors(x, TARGETS)[drawn] ** 2))


@pytest.mark.parametrize("method", [deep.DQN, deep.DQfD])
@pytest.mark.parametrize(("updates", "moved"), [(1, 0), (2, 0.25), (3, 0.25), (4, 1 - 0.75**2)])
def test_the_slow_copy_follows_when_it_is_due(method, updates, moved):
    shown = {"demonstrations": LOG, "pretraining_updates": 0} if method is deep.DQfD else {}
    agent = filled(method, updates=updates, target_every=2, target_rate=0.25, step_size=0, **shown)
    updates_of(agent)
    assert table(flat(agent.target)) == pytest.approx(SLOW_Q + moved * (Q - SLOW_Q))


def dqfd_loss(weights, rows, importance, margin=3.0):
    """Rows 0 to 3 are demonstrations, and 4 to 7 the same steps as the agent's own."""
    q = table(weights)[STATES]
    margins = (q + margin * (CHOICES[:, None] != [0, 1])).max(axis=1) - q[range(4), CHOICES]
    td = errors(weights, TARGETS) ** 2 + errors(weights, TWO_STEP_TARGETS) ** 2
    losses = np.concatenate([td + 0.5 * margins, td])
    return np.mean(importance * losses[rows]) + 0.01 * np.sum(weights**2)


def test_dqfd():
    weights = {"margin": 3.0, "margin_weight": 0.5, "weight_decay": 0.01}
    shown = {"demonstrations": LOG, "pretraining_updates": 1}
    agent = filled(deep.DQfD, n_step=2, step_size=0, **weights, **shown)
    pretraining, later = updates_of(agent)
    assert dqfd_loss(pretraining.weights, range(4), 1) == (24.25 + 33 + 0.5 * 13) / 4 + 0.55
    assert pretraining.descends(lambda x: dqfd_loss(x, range(4), 1))

    # Priorities follow the one-step error. A new step gets the highest so far.
    priorities = (np.array([0.5, 4, 2, 2, 4, 4, 4, 4]) + 1) ** 0.6
    drawn = priorities.cumsum().searchsorted(np.array([1, 11, 21, 31]) / 32 * priorities.sum())
    importance = (priorities[drawn].min() / priorities[drawn]) ** 0.4
    assert drawn.tolist() == [0, 3, 5, 7]
    assert later.descends(lambda x: dqfd_loss(x, drawn, importance))
    assert agent.diagnostics["loss"] == pytest.approx(dqfd_loss(later.weights, drawn, importance))


def test_dqfd_holds_no_margin_against_an_unavailable_action():
    def env():
        return FourSteps(masks=[[1, 0], [1, 0], [1, 1]])

    shown = {"teacher": lambda state: 0, "demonstration_episodes": 2, "pretraining_updates": 1}
    with_margin, without = (
        updates_of(filled(deep.DQfD, env, margin=margin, **shown), 1)[0] for margin in (9, 0)
    )
    assert with_margin.gradient.tolist() == without.gradient.tolist()


def test_cloning_discrete_actions():
    def loss(weights):
        return -log_softmax(table(weights), axis=1)[STATES, [1, 0, 0, 1]].mean()

    # The labels are the teacher's, not the actions that were played.
    agent = deep.BehaviorCloning(FourSteps(), teacher=lambda s: 1 - s, step_size=0.1, **PLAIN)
    fill(agent.network, Q, [0, 0])
    (update,) = updates_of(agent)
    assert agent.diagnostics["loss"] == pytest.approx(np.log1p(np.exp([-1, -4])).mean())
    assert update.descends(loss)
    assert update.step_size == 0.1


def test_cloning_continuous_actions():
    log = {"state": STATES, "action": PUSHES}
    agent = deep.BehaviorCloning(FourSteps(continuous=True), demonstrations=log, **PLAIN)
    fill(agent.network, [1, 2, 3], 0)
    (update,) = updates_of(agent)
    assert agent.diagnostics["loss"] == pytest.approx((0.5**2 + 2.25**2 + 1 + 1) / 4)
    assert update.descends(lambda weights: np.mean((table(weights)[STATES, 0] - PUSHES) ** 2))
