"""Settings that change after construction, and envs with joint actions or masks of their own."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

from mdp import MDP, evaluate, worlds
from planners import (
    RTDP,
    DynaQ,
    MonteCarlo,
    PosteriorSampling,
    PrioritizedSweeping,
    QLearning,
    RMax,
    SarsaLambda,
    monte_carlo_evaluation,
    td_evaluation,
)
from support.tapes import LEARNERS, Tape, loop

WORLD = worlds.gridworld_4x3().replace(discount=0.9)


@pytest.mark.parametrize(
    ("method", "name", "value"),
    [
        *((method, "discount", 0.5) for method in (*LEARNERS, RTDP)),
        *((method, "epsilon", 0) for method in LEARNERS if method not in (RMax, PosteriorSampling)),
        (QLearning, "temperature", 0.5),
        (QLearning, "step_size", 0.25),
        (SarsaLambda, "step_size", 0.25),
        (SarsaLambda, "trace_decay", 0.9),
        (SarsaLambda, "traces", "accumulating"),
        (MonteCarlo, "first_visit", False),
        (DynaQ, "planning_steps", 1),
        (PrioritizedSweeping, "threshold", 0.1),
        (RMax, "known_after", 2),
        (RMax, "max_reward", 0.01),
    ],
)
def test_an_assigned_setting_acts_as_one_that_was_passed(method, name, value):
    assigned = method(WORLD, seed=0)
    setattr(assigned, name, value)
    agents = assigned, method(WORLD, seed=0, **{name: value}), method(WORLD, seed=0)
    assigned, passed, default = (agent.learn(3000).q_values().tolist() for agent in agents)
    assert assigned == passed != default


@pytest.mark.parametrize("method", [*LEARNERS, RTDP])
def test_a_discount_changed_part_of_the_way_is_learned(method):
    agent = method(loop(), seed=0).learn(1000, total=50_000)
    assert agent.values()[0] > 5
    agent.discount = 0.5
    assert agent.learn(49_000).values()[0] == pytest.approx(2, abs=0.01)


def test_assigning_one_way_to_explore_clears_the_other(tmp_path):
    agent = QLearning(WORLD, temperature=1)
    agent.epsilon = 0.25
    agent.learn(1).save(tmp_path / "agent.npz")
    assert agent.diagnostics["exploration"] == 0.25
    assert QLearning.load(tmp_path / "agent.npz", WORLD).temperature is None


@pytest.mark.parametrize(
    ("method", "name", "value", "error"),
    [
        (QLearning, "initial", 1, AttributeError),
        (RTDP, "initial", 1, AttributeError),
        (PrioritizedSweeping, "step_size", 0.1, AttributeError),
        (RMax, "epsilon", 0.1, AttributeError),
        (RMax, "discount", 1, ValueError),
        (QLearning, "epsilon", 2, ValueError),
    ],
)
def test_an_assignment_that_cannot_hold_is_refused(method, name, value, error):
    agent = method(WORLD)
    before = getattr(agent, name)
    with pytest.raises(error):
        setattr(agent, name, value)
    assert getattr(agent, name) == before


class Dials(gym.Env):
    """One step, whose reward is the sum of two dials. `action_masks` may forbid one value."""

    observation_space = spaces.Discrete(1)
    action_space = spaces.MultiDiscrete([2, 3], start=[10, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        assert self.action_space.contains(action)
        return 0, float(action.sum()), True, False, {}


class MaskedDials(Dials):
    def action_masks(self):
        return np.array([True, True, True, True, False])


class MaskedTape(Tape):
    def action_masks(self):
        return np.array([False, True, False])


def trained(method, env):
    options = {"max_reward": 20, "known_after": 2} if method is RMax else {"epsilon": 1}
    return method(env, seed=0, **({} if method is PosteriorSampling else options)).learn(120)


@pytest.mark.parametrize("method", LEARNERS)
def test_multidiscrete_actions_are_numbered_jointly(method):
    agent = trained(method, Dials())
    assert agent.q_values().tolist() == [[9, 10, 11, 10, 11, 12]]
    assert agent(0).tolist() == [11, 1]
    assert evaluate(agent, Dials(), episodes=2).mean == 12


@pytest.mark.parametrize("method", LEARNERS)
def test_action_masks_are_obeyed(method):
    env = MaskedTape([[0, 1, 1, 1]], actions=spaces.Discrete(3))
    assert trained(method, env)(0) == 1
    assert set(env.taken) == {(0, 1), (1, 1)}
    agent = trained(method, MaskedDials())
    assert agent.metrics["return"].max() == evaluate(agent, MaskedDials(), episodes=2).mean == 11


def test_prediction_takes_multidiscrete_actions():
    assert td_evaluation(lambda _: np.array([11, 0]), Dials(), steps=3).values.tolist() == [11]
    found = monte_carlo_evaluation(trained(QLearning, Dials()), MaskedDials(), episodes=2)
    assert found.values.tolist() == [11]


def test_an_env_that_was_stepped_meanwhile_starts_a_new_episode():
    env = Tape([[0, 1, 1, 1, 2, 1]])
    agent = QLearning(env, discount=1, step_size=1).learn(1, total=4)
    evaluate(agent, env, episodes=1)
    assert agent.learn(3).metrics.length.tolist() == [3]


@pytest.mark.parametrize("method", [*LEARNERS, RTDP])
def test_a_checkpoint_resumes_where_the_same_labels_have_other_indices(method, tmp_path):
    # Labels of mixed types cannot be sorted, so they are numbered as they are met.
    states, actions = ["a", 1, (2,), "end"], ["on", 0, (1,)]
    rows = [
        (s, a, states[i + 1], 1.0, float(i + j))
        for i, s in enumerate(states[:3])
        for j, a in enumerate(actions)
    ]
    first, second = (
        MDP.from_transitions(x, discount=0.9, start="a", terminal=["end"])
        for x in (rows, rows[4:] + rows[:4])
    )
    order = np.ix_(
        [first.index(label) for label in second.state_labels],
        [first.action_labels.index(label) for label in second.action_labels],
    )
    assert first.state_labels != second.state_labels
    assert first.action_labels != second.action_labels
    agent = method(first, seed=0).learn(50, total=5000)
    agent.save(tmp_path / "agent.npz")
    loaded = method.load(tmp_path / "agent.npz", second)
    np.testing.assert_allclose(loaded.q_values(), agent.q_values()[order])
    assert set(loaded.learn(4950).metrics.length) == {3}
    assert evaluate(loaded, second).mean == pytest.approx(2 + 0.9 * 3 + 0.81 * 4)
    assert loaded.values()[second.index((2,))] == pytest.approx(4)
