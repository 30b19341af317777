"""`policy[state]` answers in labels for every kind of policy, or says why it cannot."""

import numpy as np
import pytest

import deep
from mdp import MDP, ModelError, Policy, PolicyError, as_policy, evaluate, from_simulator, worlds
from planners import QLearning, backward_induction, solve

ROWS = [
    (30, "b", 10, 1, 1),
    (30, "a", 30, 1, 0),
    (10, "c", 20, 1, 5),
    (10, "a", 30, 1, 0),
    (20, "b", 40, 1, 2),
]
MODEL = MDP.from_transitions(ROWS, discount=0.5, start=30, terminal=[40])


def test_the_gamblers_stake_is_a_stake():
    assert solve(worlds.gambler()).policy[50] == 50


def test_agents_their_snapshots_and_their_files_answer_as_they_are_scored(tmp_path):
    table, network = QLearning(MODEL, seed=0).learn(500), deep.DQN(MODEL, seed=0)
    network.save(tmp_path / "dqn.npz")
    assert [table[state] for state in (30, 10, 20, 40)] == ["b", "c", "b", None]
    assert network[40] is network.snapshot()[40] is None
    for policy in (table, network, network.snapshot(), deep.load(tmp_path / "dqn.npz")):
        said = {state: policy[state] for state in (10, 20, 30)}
        assert np.array_equal(evaluate(said, MODEL).values, evaluate(policy, MODEL).values)
        with pytest.raises(ModelError, match="no state 1"):
            policy[1]
        with pytest.raises(TypeError, match="not iterable"):
            list(policy)


def test_a_stochastic_policy_gives_the_probabilities_of_available_actions():
    probabilities = deep.PPO(MODEL, seed=0).stochastic_policy()[10]
    assert probabilities.keys() == {"a", "c"} and sum(probabilities.values()) == pytest.approx(1)


def test_an_agent_that_reads_observations_is_asked_by_state():
    model = from_simulator("CliffWalking-v1", discount=0.9)
    agent, state = deep.DQN(model, seed=0), model.start.argmax()
    label, action = model.state_labels[state], agent(model.observations[state])
    assert agent[label] == as_policy(agent.snapshot(), model)[label] == action


class Left(Policy):
    def act(self, observations, context):
        return np.zeros(len(observations), int)


def test_what_cannot_answer_says_what_to_do():
    with pytest.raises(PolicyError, match=r"policy\.at\(step\)\[state\]"):
        backward_induction(MODEL, 2).policy[10]
    for policy in (Left(), deep.DQN("CartPole-v1")):
        with pytest.raises(PolicyError, match=r"Call policy\(observation\)"):
            policy[0]
    with pytest.raises(PolicyError, match="has memory"):
        deep.PPO(MODEL, recurrent=True)[10]
