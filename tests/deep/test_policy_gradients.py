"""Policy-gradient estimates against the exact gradient, and sampled scores against exact ones."""

import numpy as np
import pytest
import torch

import deep
from deep.parts import optimizers
from mdp import MDP, evaluate
from support.tiny_problems import quick, uneven_model

# Undiscounted, since the usual estimators leave out the discount on a step's own weight.
MODEL = MDP.from_transitions(
    [
        (0, 0, 1, 1.0, 0.0, False),
        (0, 1, 0, 0.5, 1.0, False),
        (0, 1, 2, 0.5, -1.0, True),
        (1, 0, 2, 1.0, 3.0, True),
        (1, 1, 0, 0.25, -2.0, False),
        (1, 1, 2, 0.75, 0.0, True),
    ],
    discount=1,
    start=0,
)
STEPS = 16_000


def exact_gradient(agent):
    """Central differences of the exact value, for each weight of the actor."""
    slopes = []
    for index in range(len(agent.actor.weights)):
        values = []
        for nudge in (0.01, -0.01):
            policy = agent.stochastic_policy()
            policy.network.weights[index] += nudge
            values.append(evaluate(policy, MODEL).mean)
        slopes.append((values[0] - values[1]) / 0.02)
    return np.array(slopes)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        (deep.REINFORCE, {"baseline": False}),
        (deep.REINFORCE, {"baseline": True}),
        (deep.A2C, {"trace_decay": 0.0}),
        (deep.A2C, {"trace_decay": 1.0}),
        (deep.PPO, {"trace_decay": 0.5, "epochs": 1, "batch_size": None}),
    ],
)
def test_the_estimate_is_the_exact_gradient(method, settings, monkeypatch):
    plain = {"entropy_bonus": 0, "scale_rewards": False, "hidden": (), "rollout_steps": STEPS}
    plain |= {"count_bonus": 0, "log_barrier": 0} if method is deep.PPO else {}
    agent = method(MODEL, seed=0, standardize_advantages=False, **plain, **settings)
    agent.actor.views.layers[0][0].detach()[:2] = torch.tensor([[0.5, 0], [0, 0.3]])
    scores = evaluate(agent.stochastic_policy(), MODEL)
    if settings.get("baseline", True):
        agent.critic.network.views.layers[0][0].detach()[:, 0] = torch.tensor(scores.values)
    exact, gradients = exact_gradient(agent), {}
    monkeypatch.setattr(
        optimizers.Adam, "step", lambda self, gradient, _: gradients.update({self: gradient})
    )
    agent.learn(STEPS + 50)
    # The loss is a mean over steps, and the value a sum over an episode's.
    estimate = -gradients[agent.optimizer].numpy() * scores.occupancy[:2].sum()
    assert np.abs(exact).max() > 0.4
    assert estimate == pytest.approx(exact, abs=0.07)  # The noisiest has a standard error of 0.02.


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_exact_and_sampled_scores_agree(name):
    model = uneven_model()
    agent = quick(name, model).learn(600 if name == "dqn" else 120)
    policy = agent.stochastic_policy() if name == "ppo" else agent
    low, high = evaluate(policy, model, episodes=4000, seed=0).interval
    assert low <= evaluate(policy, model).mean <= high


def test_an_agent_is_scored_greedy_and_its_stochastic_policy_sampled():
    rows = [("s", "exit", "end", 1.0, -1.0, True), ("s", "wait", "s", 1.0, -1.0, False)]
    model = MDP.from_transitions(rows, discount=1)
    agent = deep.PPO(model, hidden=())
    agent.actor.views.layers[0][0].detach()[:] = torch.tensor([0.4, 0.6]).log()
    assert evaluate(agent.stochastic_policy(), model).mean == pytest.approx(-2.5)
    assert evaluate(agent, model).mean == -np.inf
