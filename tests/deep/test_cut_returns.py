"""DQN's returns stop before an action that it would not choose, until its values run away."""

import numpy as np
import pytest

import deep
from deep.parts.trace_cutting import CHECK_EVERY, max_return
from mdp import MDP, worlds
from planners import solve


def corridor(pay):
    """Five steps, of which either action takes the next."""
    rows = [(s, a, s + 1, 1, pay(s), s == 4) for s in range(5) for a in "ab"]
    return MDP.from_transitions(rows, discount=0.5, start=0)


def played(model, **settings):
    return deep.DQN(model, seed=0, **settings).learn(10)


def cut(agent, best, value=0.0):
    """The first episode's returns, if `best` lists each state's greedy action."""
    cutter, indices = agent.additions.cutter, np.arange(5)
    lengths = cutter.lengths(indices, lambda rows: value - 1 + np.eye(2)[best[rows]], 3, 0.5)
    return agent.replay.batch(indices, lengths, 0.5)


def test_a_return_stops_before_the_first_action_that_is_not_greedy():
    agent = played(corridor(lambda state: 8.0**state))
    best = agent.replay.stored().actions[:5].copy()
    assert cut(agent, best).returns.ravel().tolist() == [21, 168, 1344, 2560, 4096]
    best[2] = 1 - best[2]  # A return's own first action may be anything.
    batch = cut(agent, best)
    assert batch.returns.ravel().tolist() == [5, 8, 1344, 2560, 4096]
    assert batch.discounts.ravel().tolist() == [0.25, 0.5, 0, 0, 0]
    assert batch.next_observations[:2].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("pay", "discount", "most"),
    [
        (lambda state: state, 0.5, 4 + 3 / 0.5),
        (lambda state: state, 1, np.inf),
        (lambda state: state - 3, 1, 1),
        (lambda state: -1, 0.5, 0),
    ],
)
def test_the_ceiling_is_the_best_reward_on_every_step_and_the_best_ending(pay, discount, most):
    assert max_return(played(corridor(pay)).replay.stored(), discount) == most


@pytest.mark.parametrize(("value", "discount"), [(6.9, 0.5), (7.1, 0.125)])
def test_nothing_is_cut_once_values_pass_the_ceiling(value, discount, tmp_path):
    model = corridor(lambda state: 7.0 * (state == 4))
    agent = played(model, scale_rewards=False)
    others = 1 - agent.replay.stored().actions[:5]
    for _ in range(CHECK_EVERY):
        cut(agent, others, value)
    agent.save(tmp_path / "agent.npz")
    assert cut(deep.DQN.load(tmp_path / "agent.npz", model), others).discounts[0] == discount


def test_a_large_penalty_or_a_new_prize_explains_high_values():
    agent = played(corridor(lambda state: 7.0 * (state == 4)), scale_rewards=False)
    rewards, others = agent.replay.fields.rewards, 1 - agent.replay.stored().actions[:5]
    for penalty, prize, value, passed in (-9, 7, 8, 0), (0, 7, 8, 7), (0, 7, 1, 7), (0, 9, 8, 0):
        rewards[[0, 4]] = penalty, prize
        for _ in range(CHECK_EVERY):
            cut(agent, others, value)
        assert agent.additions.cutter.passed == passed


def test_cut_returns_value_the_greedy_policy_and_whole_ones_the_explorer():
    rows = [(s, "on", s + 1, 1, 0, s == 3) for s in range(4)]
    rows += [(s, "off", s, 1, -1, True) for s in range(4)]
    model = MDP.from_transitions(rows, discount=1, start=0)
    settings = {"seed": 0, "epsilon": 1, "n_step": 4, "warmup_steps": 200, "update_every": 2}
    agents = [deep.DQN(model, cut_returns=x, **settings).learn(2000) for x in (True, False)]
    found = [agent.q_values([0])[0, model.action_labels.index("on")] for agent in agents]
    assert found == pytest.approx([solve(model).start_value, -7 / 8], abs=0.08)


def test_without_cutting_an_index_defaults_to_one_step():
    for given, wanted in [
        ({}, (4, True)),
        ({"n_step": 3}, (3, True)),
        ({"cut_returns": False}, (1, False)),
    ]:
        agent = deep.DQN(worlds.forest(), **given)
        assert (agent.n_step, agent.cut_returns) == wanted


def test_vectors_can_be_cut_too():
    settings = {"seed": 0, "prioritized": True, "warmup_steps": 50}
    agents = [deep.DQN("CartPole-v1", cut_returns=x, **settings).learn(200) for x in (True, False)]
    assert [agent.additions.cutter.batches > 0 for agent in agents] == [True, False]
    assert not agents[0].network.weights.equal(agents[1].network.weights)


@pytest.mark.parametrize(
    ("step_reward", "settings", "slowed"),
    [
        (0, {}, True),
        (-0.1, {}, False),
        (0, {"discount": 1}, False),
        (0, {"step_size": 1e-3}, False),
        (0, {"cut_returns": False}, False),
    ],
)
def test_without_step_rewards_dense_layers_slow_down_and_cutting_resumes_halfway(
    step_reward, settings, slowed, tmp_path
):
    model = corridor(lambda state: 7.0 if state == 4 else step_reward)
    usual = {"discount": 0.9, "warmup_steps": 10, "update_every": 1, "batch_size": 4, "seed": 0}
    agent = deep.DQN(model, **usual | settings).learn(150, total=400)
    agent.additions.cutter.passed[...] = 1e9
    agent.save(tmp_path / "agent.npz")
    agent = deep.DQN.load(tmp_path / "agent.npz", model)
    assert agent.optimizer.dense_share == (1 / 30 if slowed else 1)
    assert agent.learn(40).additions.cutter.passed == 1e9
    assert (agent.learn(40).additions.cutter.passed == 0) == slowed
